/* Logging in to a shard as the operator: at the right database, and one operator at a time. */
#pragma once

#include "migrations/shard/session.h"
#include "router/login/keyring.h"

struct cluster;

/*
 * Opens a session at the address in `shard`, and asks which shard of which cluster that database
 * is. It must be `shard` of the map, unless `is_new`; then the session's `is_member` says if it is.
 */
struct session *login_open(const struct cluster *cluster, const struct shard *shard, bool is_new,
                           struct stop_check stop_check, shardring_error **error);

/* The same for a database that need be no shard. */
struct session *login_open_any(const struct cluster *cluster, const struct shard *shard,
                               struct stop_check stop_check, shardring_error **error);

/* Takes the operator's lock, until the session ends. Waits a few seconds for another operator. */
MUST_CHECK bool login_lock(struct session *session, shardring_error **error);
/* Describes who holds that lock: "" if nobody does, and NULL on failure. */
const char *login_lock_holder(struct session *session);
