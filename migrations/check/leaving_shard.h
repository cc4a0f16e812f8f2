/* The rows that would be left behind on a shard that leaves the cluster. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Finds, on each shard that `after` lacks or gives no weight, the tables with rows that no move
 * takes and that no other shard has. What the operator may not read counts as having some.
 */
MUST_CHECK bool leaving_shard_check(struct cluster *cluster, const struct map *after,
                                    enum severity severity, struct findings *findings,
                                    shardring_error **error);

/* Once the moves are over: fails if there are such rows, which may have been written meanwhile. */
MUST_CHECK bool leaving_shard_require_empty(struct cluster *cluster, const struct map *after,
                                            shardring_error **error);
