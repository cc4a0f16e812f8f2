/* Opening and closing a router, and taking it over after a fork. */
#include "router/route/router.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "router/host/catalog.h"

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
    router->arriving = 0;
    router->revision_sought = 0;
    keyring_after_fork(router->connector.keyring);
    for (struct pool *pool = router->pools; pool; pool = pool->next)
        pool_after_fork(pool);
    for (struct shard_record *record = router->records; record; record = record->next)
        for (size_t i = 0; i < COUNTERS; i++)
            record->counts[i] = 0;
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
    router->connector.cluster = memcpy(router->cluster, map->cluster, sizeof router->cluster);
    return view_adopt(router, map) || fail_no_memory(error);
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
    view_free_all(router);
    keyring_close(router->connector.keyring);
    config_free(router->connector.config);
    pthread_mutex_destroy(&router->lock);
    pthread_mutex_destroy(&router->catalog_lock);
    pthread_mutex_destroy(&router->survey_lock);
    free(router->catalog);
    free(router);
}
