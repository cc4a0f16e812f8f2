/* Repairing shards that are behind the cluster. journal/behind.h finds them. */
#pragma once

#include "migrations/cluster/cluster.h"

/*
 * Makes each shard claim what the ring gives it, and sets its other rows aside. No move may be
 * under way. Fails if a shard lacks tokens, since it then lacks their rows too.
 */
MUST_CHECK bool repair_shards(struct cluster *cluster, shardring_error **error);
