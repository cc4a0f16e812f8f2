/* Finding a newer map. All of it is best effort: router_view() shows whether one was found. */
#pragma once

#include "router/route/router.h"

/* Reads the map of the shard at the other end, and then releases the connection. */
void refresh_and_release(shardring *router, struct connection *connection);

/* Releases a connection, but first reads its shard's map if enter() spoke of a newer one. */
void release_and_keep_up(shardring *router, struct connection *connection);

/*
 * Asks the shards other than `suspect`, and then the catalog, for something newer than `stale`.
 * Surveys on account of a suspect are spaced out. Returns false if no shard answered.
 */
bool refresh_by_survey(shardring *router, const struct view *stale, const struct pool *suspect);
