/* The operator's part in reference writes. To make one, see router/reference.h. */
#pragma once

#include "migrations/cluster.h"

/*
 * Takes a half-spread write to the shards that lack it, with a notice if there was one. The
 * cluster must be synced, and its sessions outside any transaction.
 */
MUST_CHECK bool reference_finish(struct cluster *cluster, shardring_error **error);

/*
 * Waits out the reference write in progress, and holds off others until reference_release or the
 * end of the session. A write needs every shard, so one full member's session is enough: take the
 * first shard's, outside a transaction, and then call reference_finish.
 */
MUST_CHECK bool reference_hold(struct session *session, shardring_error **error);
void reference_release(struct session *session);
