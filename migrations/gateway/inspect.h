/* What `status` and `verify` say of the gateway. Both take a synced cluster, and change nothing. */
#pragma once

#include "migrations/gateway/gateway.h"

/*
 * The "gateway" of `status --json`; NULL if there is none, or no shard answers. What this host's
 * role cannot see, or not within a few seconds, is null there.
 */
json_t *gateway_inspect(struct cluster *cluster);

/*
 * What could give a wrong answer is a problem. What gives errors or is slow is a warning, since no
 * row depends on the gateway. It fails only if the shards' record cannot be read.
 */
MUST_CHECK bool gateway_verify(struct cluster *cluster, struct findings *findings,
                               shardring_error **error);
