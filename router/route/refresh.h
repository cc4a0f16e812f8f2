/* Finding a newer map. All of it is best effort: view_is_stale() shows whether one was found. */
#pragma once

#include "router/route/router.h"

/* Reads the map of the shard at the other end, and then releases the connection. */
void refresh_fetch_and_release(shardring *router, struct connection *connection);
/* Offers the catalog a map that was fetched so, once. The calls below do this themselves. */
void refresh_save(shardring *router);

/* Releases a connection, but first reads its shard's map if enter() reported a newer one. */
void refresh_release(shardring *router, struct connection *connection);

/*
 * A survey: asks the shards other than `failed`, and then the catalog, for a map newer than
 * `stale`. Unless `failed` is NULL, it is skipped soon after another. Returns false if no shard
 * answered.
 */
bool refresh_by_survey(shardring *router, const struct view *stale, const struct pool *failed);
