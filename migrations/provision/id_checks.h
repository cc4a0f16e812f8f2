/* Whether the shards can give an id twice, for the preflight and for `verify`. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Finds ranges that overlap or leave a new shard no ids, and if the cluster `will_be_split`, what
 * widths_check finds. It reads no row.
 */
MUST_CHECK bool id_checks_plan(struct cluster *cluster, bool will_be_split,
                               struct findings *findings, shardring_error **error);
/* The same for the cluster as it is, and the sequences that will give an id which some row has. */
MUST_CHECK bool id_checks_audit(struct cluster *cluster, struct findings *findings,
                                shardring_error **error);
