/* Opening and closing a router, replacing its view, and taking it over after a fork. */
#include "router/route/router.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "router/base/text.h"
#include "router/host/catalog.h"

static bool same_login(const struct shard *one, const struct shard *other)
{
    bool same = strcmp(one->name, other->name) == 0 && strcmp(one->address, other->address) == 0 &&
                text_equal(one->user, other->user) && one->replica_count == other->replica_count;

    for (size_t i = 0; same && i < one->replica_count; i++)
        same = strcmp(one->replicas[i], other->replicas[i]) == 0;
    return same;
}

static struct pool *find_pool(const struct view *view, const struct shard *shard)
{
    for (size_t i = 0; view && i < view->map->shard_count; i++)
        if (same_login(&view->shards[i], shard))
            return view->pools[i];
    return NULL;
}

static bool supersedes(const struct map *map, const struct view *view)
{
    if (!view)
        return true;
    if (!map->ring || strcmp(map->cluster, view->map->cluster) != 0)
        return false;
    if (map->revision != view->map->revision)
        return map->revision > view->map->revision;
    for (size_t i = 0; i < map->shard_count; i++)
        if (!find_pool(view, &map->shards[i]))
            return true;
    return false;
}

/* A pool is kept from view to view for as long as its shard's addresses and user do. */
static struct view *view_new(shardring *router, struct map *map, struct view *previous)
{
    struct view *view = calloc(1, sizeof *view + map->shard_count * sizeof(struct pool *));
    struct pool *pools = router->pools;

    if (!view)
        return NULL;
    *view =
        (struct view){.ring = *map->ring, .shards = map->shards, .map = map, .previous = previous};
    for (size_t i = 0; i < map->table_count; i++)
        if (map->tables[i].role == TABLE_SHARDED)
            view->kinds |= UINT32_C(1) << map->tables[i].kind;

    size_t count = 0;
    for (; count < map->shard_count; count++) {
        if ((view->pools[count] = find_pool(previous, &map->shards[count])))
            continue;
        if (!(view->pools[count] = pool_new(&router->connector, &map->shards[count])))
            break;
        view->pools[count]->next = pools;
        pools = view->pools[count];
    }
    if (count == map->shard_count) {
        router->pools = pools;
        return view;
    }
    for (struct pool *next; pools != router->pools; pools = next) {
        next = pools->next;
        pool_free(pools);
    }
    free(view);
    return NULL;
}

bool router_adopt(shardring *router, struct map *map)
{
    pthread_mutex_lock(&router->lock);
    struct view *old = atomic_load(&router->view);
    struct view *view = supersedes(map, old) ? view_new(router, map, old) : NULL;
    if (view)
        atomic_store(&router->view, view);
    pthread_mutex_unlock(&router->lock);

    if (!view) {
        map_free(map);
        return false;
    }
    for (size_t i = 0; old && i < old->map->shard_count; i++)
        if (!find_pool(view, &old->shards[i]))
            pool_retire(old->pools[i]);
    connector_log(&router->connector, SHARDRING_LOG_INFO, NULL,
                  "routing by revision %" PRId64 " of the map, at epoch %" PRId64, map->revision,
                  map->epoch);
    return true;
}

const char *shardring_locate(shardring *router, shardring_key key)
{
    const struct view *view = router_view(router);

    return view->shards[ring_lookup(&view->ring, key.token)].name;
}

/* Returns whether the mutex was held, by a thread that this process does not have. */
static bool reset_mutex(pthread_mutex_t *mutex)
{
    if (pthread_mutex_trylock(mutex) == 0)
        return pthread_mutex_unlock(mutex) != 0;
    *mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return true;
}

/* They are the whole process's, so any thread of the application may have held one at the fork. */
static bool sqlite_is_locked(void)
{
    for (int id = SQLITE_MUTEX_STATIC_MAIN; id <= SQLITE_MUTEX_STATIC_VFS3; id++) {
        sqlite3_mutex *mutex = sqlite3_mutex_alloc(id);

        if (sqlite3_mutex_try(mutex) != SQLITE_OK)
            return true;
        sqlite3_mutex_leave(mutex);
    }
    return false;
}

static void take_over(shardring *router)
{
    reset_mutex(&router->lock);
    reset_mutex(&router->survey_lock);
    router->catalog_unsafe |= reset_mutex(&router->catalog_lock) || sqlite_is_locked();
    router->loans = NULL;
    router->revision_sought = 0;
    keyring_after_fork(router->connector.keyring);
    for (struct pool *pool = router->pools; pool; pool = pool->next)
        pool_after_fork(pool);
}

void router_claim(shardring *router)
{
    const pid_t self = getpid();

    for (pid_t owner; (owner = atomic_load(&router->process)) != self;) {
        if (owner != -self && atomic_compare_exchange_strong(&router->process, &owner, -self)) {
            take_over(router);
            atomic_store(&router->process, self);
        } else {
            sched_yield(); /* another of the child's threads is taking over */
        }
    }
}

/* The file first, wherever it stands in the list, so that the other options override it. */
static struct config *read_options(const char *const *options, shardring_error **error)
{
    const char *path = NULL;

    for (const char *const *option = options; option && option[0]; option += 2) {
        if (!option[1]) {
            fail(error, SHARDRING_MISUSE, "option \"%s\" has no value", option[0]);
            return NULL;
        }
        if (strcmp(option[0], "config") == 0)
            path = option[1];
    }

    struct config *config = config_load(path, error);
    for (const char *const *option = options; config && option && option[0]; option += 2) {
        if (strcmp(option[0], "config") != 0 &&
            !config_set(config, "router", option[0], option[1], error)) {
            config_free(config);
            return NULL;
        }
    }
    return config;
}

static bool read_catalog(shardring *router, shardring_error **error)
{
    struct catalog *catalog = catalog_open(router->catalog, false, error);
    struct map *map = catalog ? catalog_read_map(catalog, error) : NULL;

    catalog_close(catalog);
    if (!map)
        return false;
    if (!map->ring) {
        map_free(map);
        fail(error, SHARDRING_MISUSE, "catalog \"%s\" has no shard yet", router->catalog);
        return error_hint(error, "Add the first one: shardctl add NAME DSN");
    }
    if (!router_adopt(router, map))
        return fail_no_memory(error);
    router->connector.cluster = map->cluster;
    return true;
}

shardring *shardring_open(const char *catalog, const char *const *options, shardring_error **error)
{
    shardring *router = malloc(sizeof *router);

    if (!router) {
        fail_no_memory(error);
        return NULL;
    }
    *router = (shardring){.process = getpid(),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .catalog_lock = PTHREAD_MUTEX_INITIALIZER,
                          .survey_lock = PTHREAD_MUTEX_INITIALIZER};

    struct config *config = router->connector.config = read_options(options, error);
    if (config)
        router->catalog = catalog_absolute_path(config_catalog(config, catalog), error);
    if (router->catalog && read_catalog(router, error))
        router->connector.keyring = keyring_open(router->catalog, config, KEYRING_ROUTER, error);
    if (router->connector.keyring)
        return router;
    shardring_close(router);
    return NULL;
}

void shardring_close(shardring *router)
{
    if (!router)
        return;
    router_claim(router);
    for (struct pool *pool = router->pools, *next; pool; pool = next) {
        next = pool->next;
        pool_free(pool);
    }
    for (struct view *view = router->view, *previous; view; view = previous) {
        previous = view->previous;
        map_free(view->map);
        free(view);
    }
    keyring_close(router->connector.keyring);
    config_free(router->connector.config);
    pthread_mutex_destroy(&router->lock);
    pthread_mutex_destroy(&router->catalog_lock);
    pthread_mutex_destroy(&router->survey_lock);
    free(router->catalog);
    free(router);
}
