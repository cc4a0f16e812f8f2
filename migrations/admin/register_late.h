/* Registering tables on a cluster that has several shards already. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Checks the map's tables from the index `known` on. With `prepare`, which needs their guards, it
 * fills their empty copies and divides their sequences; without, it notes that it would. It can be
 * run again.
 */
MUST_CHECK bool register_late(struct cluster *cluster, size_t known, bool prepare,
                              struct findings *findings, shardring_error **error);
