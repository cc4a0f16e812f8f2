/*
 * A cluster set up by hand, so that a test can put it in states that shardctl passes through too
 * quickly, or never leaves it in. Every shard has an empty table `items (key, value)`.
 */
#pragma once

#include "router/map/map.h"
#include "tests/support/cluster/testbed.h"

/* Their tokens lie in the lower and the upper half of the ring. */
#define LOW shardring_key_int(2)
#define HIGH shardring_key_int(1)

struct stage {
    const char *catalog; /* as it was at the start, unless a router has saved to it */
    struct map *map;
    struct database *a, *b;
};

/* Shard a owns LOW and shard b owns HIGH. A NULL server is the shared one. */
struct stage *stage_new(struct server *for_a, struct server *for_b);
/* Adds a shard that owns nothing to stage->map. */
struct database *stage_add(struct stage *stage, const char *name, struct server *server);
/* Gives one key to a shard in stage->map. */
void stage_assign(struct stage *stage, shardring_key key, const char *name);
/* Has a shard store stage->map, and own what that gives it. */
void stage_tell(const struct stage *stage, struct database *shard);

/* A router that logs in as the application. `options` may be NULL. */
shardring *stage_router(const struct stage *stage, const char *const *options);
/* A router with just these options. */
shardring *open_router(const char *catalog, const char *const *options);

/* The first value of a statement that must succeed, or "" if it has none. */
const char *exec_ok(shardring *router, shardring_key key, const char *sql);
/* The error of a statement that must fail with this code. */
const shardring_error *exec_fails(shardring *router, shardring_key key, const char *sql,
                                  shardring_code code);
PGconn *begin_ok(shardring *router, shardring_key key, unsigned flags);
const shardring_error *commit_fails(shardring *router, PGconn *connection, shardring_code code);

/* Waits until routers have this many connections to the shard. */
void await_connections(struct database *shard, int count);

/*
 * Runs the tests, and then again with stage_router reaching shards a and b through PgBouncer.
 * Returns how many failed.
 */
int run_direct_and_pooled(const struct CMUnitTest *tests, size_t count);
