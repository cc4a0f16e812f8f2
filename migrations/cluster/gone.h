/* Whether a shard is gone, so that its rows may be given up. */
#pragma once

#include "migrations/cluster/cluster.h"

/*
 * Fails unless there is evidence of it: no server at the shard's address, or one that says the
 * database is not there. What this host gets wrong is no evidence. The cluster has been synced.
 */
MUST_CHECK bool gone_check(struct cluster *cluster, const struct shard *shard,
                           shardring_error **error);
