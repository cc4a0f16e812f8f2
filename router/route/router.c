/* Opening and closing a router, and taking it over after a fork. */
#include "router/route/router.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "router/host/catalog.h"
#include "router/route/resolver.h"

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
    router->no_catalog |= reset_mutex(&router->catalog_lock) || sqlite_is_locked();
    router->loans = NULL;
    router->transactions = NULL;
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

static uint32_t hash_of(const char *sql)
{
    return shardring_key_text(sql, strlen(sql)).token;
}

void router_note_claimer(shardring *router, const char *sql)
{
    const uint32_t hash = hash_of(sql);

    atomic_store(&router->claimers[hash % CLAIMERS], hash);
    atomic_store(&router->has_claimers, true);
}

bool router_knows_claimer(shardring *router, const char *sql)
{
    if (!atomic_load(&router->has_claimers))
        return false;

    const uint32_t hash = hash_of(sql);
    return atomic_load(&router->claimers[hash % CLAIMERS]) == hash;
}

int64_t router_lock_timeout(const shardring *router)
{
    const int64_t timeout = router->connector.config->lock_timeout;
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return timeout ? timeout + shardring_key_int(now.tv_nsec).token % timeout : 0;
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

/* Takes `map`. */
static bool adopt_first_map(shardring *router, struct map *map, shardring_error **error)
{
    router->connector.cluster = memcpy(router->cluster, map->cluster, sizeof router->cluster);
    return view_adopt(router, map) || fail_no_memory(error);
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
    return adopt_first_map(router, map, error);
}

static shardring *router_new(shardring_error **error)
{
    shardring *router = malloc(sizeof *router);

    if (!router) {
        fail_no_memory(error);
        return NULL;
    }
    *router = (shardring){.connector = {.resolve = resolver_attend, .router = router},
                          .process = getpid(),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .catalog_lock = PTHREAD_MUTEX_INITIALIZER,
                          .survey_lock = PTHREAD_MUTEX_INITIALIZER};
    return router;
}

shardring *router_borrowing(struct config *config, struct keyring *keyring, struct map *map,
                            shardring_error **error)
{
    shardring *router = router_new(error);

    if (!router) {
        map_free(map);
        return NULL;
    }
    router->borrows = router->no_catalog = true;
    router->connector.config = config;
    router->connector.keyring = keyring;
    if (adopt_first_map(router, map, error))
        return router;
    shardring_close(router);
    return NULL;
}

shardring *shardring_open(const char *catalog, const char *const *options, shardring_error **error)
{
    shardring *router = router_new(error);

    if (!router)
        return NULL;

    struct config *config = router->connector.config = read_options(options, error);
    if (config)
        router->catalog = catalog_absolute_path(config_catalog(config, catalog), error);
    if (router->catalog && read_catalog(router, error))
        router->connector.keyring = keyring_open(router->catalog, config, KEYRING_ROUTER, error);
    if (!router->connector.keyring) {
        shardring_close(router);
        return NULL;
    }
    keyring_serve_tasks(router->connector.keyring, &router->connector.tasks);
    return router;
}

void shardring_close(shardring *router)
{
    if (!router)
        return;
    router_claim(router);
    view_free_all(router);
    for (struct transaction_link *link = router->transactions, *next; link; link = next) {
        next = link->next;
        free(link);
    }
    if (!router->borrows) {
        keyring_close(router->connector.keyring);
        config_free(router->connector.config);
    }
    task_slot_close(&router->connector.tasks);
    pthread_mutex_destroy(&router->lock);
    pthread_mutex_destroy(&router->catalog_lock);
    pthread_mutex_destroy(&router->survey_lock);
    free(router->catalog);
    free(router);
}
