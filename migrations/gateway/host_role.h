/* A session in the gateway with the rights that this host's role has on the shards, and no more. */
#pragma once

#include "migrations/gateway/gateway.h"

/*
 * After gateway_find has found one: opens its session, with pinned settings. The operator logs in
 * as the gateway's owner if it can, and any other role as itself. A login that is refused has
 * SQLSTATE_LOGIN_REFUSED.
 */
MUST_CHECK bool host_role_connect(struct gateway *gateway, shardring_error **error);
/* Fails unless that session reads each connected shard as this host's role there. */
MUST_CHECK bool host_role_check(struct gateway *gateway, shardring_error **error);
/* Until its transaction is rolled back, the session has the settings that any reader gets. */
MUST_CHECK bool host_role_unpin(struct gateway *gateway, shardring_error **error);
