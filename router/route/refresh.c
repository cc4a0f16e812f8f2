/* Fetching maps from the shards and the catalog, and passing a newer one on to the catalog. */
#include "router/route/refresh.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/host/catalog.h"
#include "router/map/map_rows.h"

enum {
    /* Every shard is sent every map, so it is enough that a few have none newer. */
    ENOUGH_ANSWERS = 3,
    /* The most milliseconds between surveys that find nothing. */
    LONGEST_INTERVAL = 1000,
    /* Milliseconds to wait for another call's survey. */
    SURVEY_WAIT = 1000,
};

static bool lock_catalog(shardring *router)
{
    return task_lock(connector_task(&router->connector), &router->catalog_lock, NO_DEADLINE);
}

static struct map *read_catalog(shardring *router)
{
    if (router->no_catalog || !lock_catalog(router))
        return NULL;

    struct map *map = catalog_peek(router->catalog);
    keyring_reread(router->connector.keyring);
    pthread_mutex_unlock(&router->catalog_lock);
    return map;
}

void refresh_save(shardring *router)
{
    if (!atomic_load(&router->unsaved) || router->no_catalog ||
        !atomic_exchange(&router->unsaved, false))
        return;
    if (!lock_catalog(router)) {
        atomic_store(&router->unsaved, true); /* this call is cancelled, so the next one saves */
        return;
    }

    const struct view *view = view_hold(router);
    catalog_offer_map(router->catalog, view->map);
    pthread_mutex_unlock(&router->catalog_lock);
    view_release(router, view);
}

static bool has_new_shard(const struct map *map, const struct map *known)
{
    for (size_t i = 0; i < map->shard_count; i++)
        if (!map_shard(known, map->shards[i].name))
            return true;
    return false;
}

/* The shards' maps name no users. A new shard gets the catalog's, or else the sender's. */
static bool find_users(shardring *router, struct map *map, const struct map *known,
                       const struct shard *sender)
{
    struct map *stored = has_new_shard(map, known) ? read_catalog(router) : NULL;
    const bool ok =
        map_inherit_users(map, known, sender->user) &&
        (!stored || strcmp(stored->cluster, map->cluster) != 0 || map_take_users(map, stored));

    map_free(stored);
    return ok;
}

void refresh_fetch_and_release(shardring *router, struct connection *connection)
{
    const struct shard *sender = connection->shard;

    PGresult *rows = connection_query(connection, map_query, 0, NULL, NULL);
    pool_release(connection);

    struct map *map = rows ? map_from_result(rows, NULL) : NULL;
    const struct view *known = view_hold(router);

    PQclear(rows);
    if (!map || map->revision <= known->map->revision ||
        !find_users(router, map, known->map, sender))
        map_free(map);
    else if (view_adopt(router, map))
        atomic_store(&router->unsaved, true);
    view_release(router, known);
}

/* One thread fetches each revision, once. If that fails, the next refusal fetches it. */
void refresh_release(shardring *router, struct connection *connection)
{
    const int64_t revision = connection->revision;

    if (revision > atomic_load(&router->revision) && !connection->broken &&
        atomic_exchange(&router->revision_sought, revision) != revision)
        refresh_fetch_and_release(router, connection);
    else
        pool_release(connection);
    refresh_save(router);
}

/* Returns whether the shard answered. */
static bool ask(shardring *router, struct pool *pool, int64_t known)
{
    bool full = false;
    struct connection *connection = pool_acquire_for_map(pool, POOL_SHORT_WAIT, &full, NULL);

    if (!connection)
        return full;

    PGresult *revision = connection_query(connection, "SELECT shardring.revision()", 0, NULL, NULL);
    const bool answered = PQntuples(revision) == 1;

    if (answered && strtoll(PQgetvalue(revision, 0, 0), NULL, 10) > known)
        refresh_fetch_and_release(router, connection);
    else
        pool_release(connection);
    PQclear(revision);
    return answered;
}

static void survey(shardring *router, const struct view *stale, const struct pool *failed)
{
    const size_t count = stale->map->shard_count;
    int answers = 0;

    for (size_t i = 0; i < count && answers < ENOUGH_ANSWERS && !view_is_stale(router, stale);
         i++) {
        struct pool *pool = stale->pools[router->survey_start++ % count];

        /* A shard that was removed before an upgrade stays outdated, but has a newer map. */
        if ((pool->outdated || pool != failed) && !pool_has_outage(pool))
            answers += ask(router, pool, stale->map->revision);
    }
    router->survey_answered = answers > 0;

    struct map *stored = view_is_stale(router, stale) ? NULL : read_catalog(router);
    if (stored)
        view_adopt(router, stored);
}

bool refresh_by_survey(shardring *router, const struct view *stale, const struct pool *failed)
{
    struct task *task = connector_task(&router->connector);

    /* Another call's survey will serve this one too, but it may be stuck on a frozen server. */
    if (!task_lock(task, &router->survey_lock, clock_deadline(SURVEY_WAIT)))
        return true;

    const int64_t start = clock_now();
    if (!view_is_stale(router, stale) && (!failed || start >= router->next_survey)) {
        survey(router, stale, failed);

        const bool cut_short = task_is_cancelled(task); /* then it proves nothing */
        router->survey_answered |= cut_short;

        /* However many calls fail on a dead shard, the live ones are asked a tenth of the time. */
        const int64_t now = clock_now(),
                      interval = cut_short || view_is_stale(router, stale) ? 0 : 9 * (now - start);
        router->next_survey = now + clock_earlier(interval, LONGEST_INTERVAL);
    }
    const bool answered = router->survey_answered;
    pthread_mutex_unlock(&router->survey_lock);
    refresh_save(router);
    return answered;
}
