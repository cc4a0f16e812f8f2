/* Tables that are to be sharded while some of their rows are on the wrong shard. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Finds such rows in the sharded tables of `added`, and prints the commands that bring them to
 * their shards. No row is lost if those fail halfway, run twice, or run under writes.
 */
MUST_CHECK bool misplaced_check(struct cluster *cluster, const struct map *added,
                                struct findings *findings, shardring_error **error);
