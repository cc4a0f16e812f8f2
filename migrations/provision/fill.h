/* What a change does for its new shards before any move starts. Both calls can be repeated. */
#pragma once

#include "migrations/cluster/cluster.h"

MUST_CHECK bool fill_shards(struct cluster *cluster, int64_t change, shardring_error **error);
/* Fills them again if some shard has no record that they were filled, as after a failover. */
MUST_CHECK bool fill_confirm(struct cluster *cluster, int64_t change, shardring_error **error);
