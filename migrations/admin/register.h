/* Registering tables with the cluster. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Adds tables, named as SQL spells them, to the map in memory, and runs the preflight. `key` is for
 * sharded ones. A cluster that is open for changes also has them guarded, and on several shards
 * filled. They are not registered until register_commit.
 */
MUST_CHECK bool register_add(struct cluster *cluster, const char *const *names, size_t count,
                             enum table_role role, const char *key, struct findings *findings,
                             shardring_error **error);
MUST_CHECK bool register_remove(struct cluster *cluster, const char *const *names, size_t count,
                                struct findings *findings, shardring_error **error);

/* Stores what `findings` has accepted, publishes the map's tables, and fits the guards to them. */
MUST_CHECK bool register_commit(struct cluster *cluster, const struct findings *findings,
                                shardring_error **error);

/*
 * Looks up a table or an index as the application would, on the database's own search path. Gives
 * one row of schema/admin/resolve.sql, or none. `key` may be NULL.
 */
enum { RESOLVED_NAME, RESOLVED_ROOT, RESOLVED_KEY, RESOLVED_KIND, RESOLVED_IS_OURS };
const PGresult *register_resolve(struct session *session, struct arena *arena, const char *name,
                                 const char *key, shardring_error **error);

/* register_late.c: registering tables on a cluster that has several shards already. */

/*
 * Checks the map's tables from the index `known` on. With `prepare`, which needs their guards, it
 * fills their empty copies and divides their sequences; without, it notes that it would. It can be
 * run again.
 */
MUST_CHECK bool register_late(struct cluster *cluster, size_t known, bool prepare,
                              struct findings *findings, shardring_error **error);
