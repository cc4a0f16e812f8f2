/* For `shardctl verify`: is every row where the ring says, and are all shards alike? */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/* Checks everything. `rows` gets the number of sharded rows that each shard owns, by its index. */
MUST_CHECK bool audit_cluster(struct cluster *cluster, struct findings *findings, int64_t *rows,
                              shardring_error **error);
