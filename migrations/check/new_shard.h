/* Whether a database can become a shard. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

MUST_CHECK bool new_shard_check(struct cluster *cluster, const struct shard *shard,
                                struct findings *findings, shardring_error **error);
