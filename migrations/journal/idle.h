/* What must hold before anything in the cluster is changed. */
#pragma once

#include "migrations/journal/journal.h"

/*
 * Reads the newest map and change from the shards. Fails if that change is open, or a shard is down
 * or behind. `newest` may be NULL; otherwise it is set even after a failure.
 */
MUST_CHECK bool idle_require(struct cluster *cluster, struct change **newest,
                             shardring_error **error);
