/* Registering tables on a cluster that has several shards already. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/* Finds what stands in the way of the tables of `added`, and notes what preparing them would do. */
MUST_CHECK bool register_late_check(struct cluster *cluster, const struct map *added,
                                    struct findings *findings, shardring_error **error);

/*
 * Once they are guarded: checks them again, fills their empty copies and divides their sequences.
 * Repeatable.
 */
MUST_CHECK bool register_late_prepare(struct cluster *cluster, const struct map *added,
                                      struct findings *findings, shardring_error **error);
