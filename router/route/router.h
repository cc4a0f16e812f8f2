/* The inside of a router. router/README.md says how the parts fit. */
#pragma once

#include "router/map/token.h"
#include "router/wire/pool.h"

/* A map, and the pool of each of its shards. Immutable, and kept until the router is closed. */
struct view {
    struct ring ring; /* a copy of the map's, which saves two loads in each lookup */
    const struct shard *shards;
    struct map *map;
    uint32_t kinds; /* bit k is set if some table has keys of kind k */
    struct view *previous;
    struct pool *pools[];
};

struct shardring {
    _Atomic(struct view *) view;
    struct connector connector;
    char *catalog;
    _Atomic pid_t process; /* whose connections these are; negative while a child takes over */

    pthread_mutex_t lock; /* over these lists and the changing of `view`; never held during I/O */
    struct pool *pools;   /* retired ones too */
    struct connection *loans;

    _Atomic int64_t revision_sought; /* the highest that a thread has started to fetch */

    pthread_mutex_t catalog_lock; /* held while in SQLite */
    bool catalog_unsafe;          /* the parent forked while some thread was in SQLite */

    pthread_mutex_t survey_lock; /* held through a survey, and over what follows */
    int64_t next_survey;
    size_t survey_start;  /* the shard to ask first */
    bool survey_answered; /* some shard did, last time */
};

static inline const struct view *router_view(shardring *router)
{
    return atomic_load_explicit(&router->view, memory_order_acquire);
}

/* Whether the key's kind is known, and some table has it or no table is sharded yet. */
static inline bool router_accepts_key(const struct view *view, shardring_key key)
{
    return key_kind_name(key.kind) && (!view->kinds || view->kinds & UINT32_C(1) << key.kind);
}

/* Comes before any use of the pools: in a forked child, it drops the parent's connections. */
void router_claim(shardring *router);

/*
 * Takes `map`, and routes by it from now on if it is of this cluster and newer, or as new with
 * other users. Returns whether it does.
 */
bool router_adopt(shardring *router, struct map *map);
