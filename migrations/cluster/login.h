/* Logging in to a shard as the operator: at the right database, and one operator at a time. */
#pragma once

#include "migrations/shard/session.h"
#include "router/login/keyring.h"

/*
 * Opens a session at the address in `shard`, and asks which shard of which cluster that database
 * is. It must be `shard` of `map`, unless `is_new`; then the session's `is_member` says if it is.
 */
struct session *login_open(struct keyring *keyring, const struct map *map,
                           const struct shard *shard, bool is_new, enum access access,
                           struct stop_check stop_check, shardring_error **error);

/* Takes the operator's lock, until the session ends. Waits a few seconds for another operator. */
MUST_CHECK bool login_lock(struct session *session, shardring_error **error);
/* Describes who holds that lock: "" if nobody does, and NULL on failure. */
const char *cluster_operator(struct session *session);

#include <string.h>

#include "router/map/map_rows.h"
#ifndef IDENTITY_QUERY /* until the router has it */
#define IDENTITY_QUERY "SELECT id, shard, format FROM shardring.cluster"
enum { IDENTITY_CLUSTER, IDENTITY_SHARD, IDENTITY_FORMAT };
enum identity { IS_NO_SHARD, IS_OTHER_CLUSTER, IS_OTHER_SHARD, IS_THAT_SHARD };
static inline enum identity identity_compare(const PGresult *answer, const char *cluster,
                                             const char *shard)
{
    if (PQntuples(answer) != 1)
        return IS_NO_SHARD;
    if (strcmp(PQgetvalue(answer, 0, IDENTITY_CLUSTER), cluster) != 0)
        return IS_OTHER_CLUSTER;
    return strcmp(PQgetvalue(answer, 0, IDENTITY_SHARD), shard) == 0 ? IS_THAT_SHARD
                                                                     : IS_OTHER_SHARD;
}
#endif
