/* Fetching maps from the shards and the catalog, and passing a newer one on to the catalog. */
#include "router/route/refresh.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/host/catalog.h"
#include "router/map/map_rows.h"

enum {
    /* Every shard is sent every map, so a few that agree with ours speak for the rest. */
    ENOUGH_ANSWERS = 3,
    /* The most milliseconds between fruitless surveys. */
    LONGEST_REST = 1000,
};

static struct map *read_catalog(shardring *router)
{
    if (router->catalog_unsafe)
        return NULL;
    pthread_mutex_lock(&router->catalog_lock);
    struct map *map = catalog_peek(router->catalog);
    keyring_reread(router->connector.keyring);
    pthread_mutex_unlock(&router->catalog_lock);
    return map;
}

static void save_view(shardring *router)
{
    if (router->catalog_unsafe)
        return;
    pthread_mutex_lock(&router->catalog_lock);
    catalog_offer_map(router->catalog, router_view(router)->map);
    pthread_mutex_unlock(&router->catalog_lock);
}

static bool has_new_shard(const struct map *map, const struct map *known)
{
    for (size_t i = 0; i < map->shard_count; i++)
        if (!map_shard(known, map->shards[i].name))
            return true;
    return false;
}

/* The shards' maps name no users. A new shard's is the catalog's, or else that of its `herald`. */
static bool find_users(shardring *router, struct map *map, const struct map *known,
                       const struct shard *herald)
{
    struct map *stored = has_new_shard(map, known) ? read_catalog(router) : NULL;
    const bool ok =
        map_inherit_users(map, known, herald->user) &&
        (!stored || strcmp(stored->cluster, map->cluster) != 0 || map_take_users(map, stored));

    map_free(stored);
    return ok;
}

void refresh_and_release(shardring *router, struct connection *connection)
{
    const struct shard *herald = connection->shard;

    connection_rollback(connection);
    PGresult *rows = connection_query(connection, map_query, 0, NULL, NULL);
    pool_release(connection);

    struct map *map = rows ? map_from_result(rows, NULL) : NULL;
    const struct map *known = router_view(router)->map;

    PQclear(rows);
    if (!map || map->revision <= known->revision || !find_users(router, map, known, herald))
        map_free(map);
    else if (router_adopt(router, map))
        save_view(router);
}

/* One thread fetches each revision, once. If that fails, a refusal will make good the loss. */
void release_and_keep_up(shardring *router, struct connection *connection)
{
    const int64_t revision = connection->revision;

    if (revision > router_view(router)->map->revision && !connection->broken &&
        atomic_exchange(&router->revision_sought, revision) != revision)
        refresh_and_release(router, connection);
    else
        pool_release(connection);
}

/* Returns whether the shard answered. */
static bool ask(shardring *router, struct pool *pool, int64_t known)
{
    bool full = false;
    struct connection *connection = pool_acquire_for_map(pool, POOL_PATIENCE, &full, NULL);

    if (!connection)
        return full;

    PGresult *revision = connection_query(connection, "SELECT shardring.revision()", 0, NULL, NULL);
    const bool answered = PQntuples(revision) == 1;

    if (answered && strtoll(PQgetvalue(revision, 0, 0), NULL, 10) > known)
        refresh_and_release(router, connection);
    else
        pool_release(connection);
    PQclear(revision);
    return answered;
}

static void survey(shardring *router, const struct view *stale, const struct pool *suspect)
{
    const size_t count = stale->map->shard_count;
    int answers = 0;

    for (size_t i = 0; i < count && answers < ENOUGH_ANSWERS && router_view(router) == stale; i++) {
        struct pool *pool = stale->pools[router->survey_start++ % count];

        /* A shard that was removed before an upgrade never gets it, but knows where its keys went.
         */
        if ((pool->outdated || pool != suspect) && !pool_has_outage(pool))
            answers += ask(router, pool, stale->map->revision);
    }
    router->survey_answered = answers > 0;

    struct map *stored = router_view(router) == stale ? read_catalog(router) : NULL;
    if (stored)
        router_adopt(router, stored);
}

/* Another thread's survey will serve this one too, but it may be stuck on a frozen server. */
static bool take_turn(shardring *router)
{
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    return pthread_mutex_timedlock(&router->survey_lock, &until) == 0;
}

bool refresh_by_survey(shardring *router, const struct view *stale, const struct pool *suspect)
{
    if (!take_turn(router))
        return true;

    const int64_t start = clock_now();
    if (router_view(router) == stale && (!suspect || start >= router->next_survey)) {
        survey(router, stale, suspect);

        /* However many calls fail on a dead shard, the live ones are asked a tenth of the time. */
        const int64_t now = clock_now(),
                      rest = router_view(router) == stale ? 9 * (now - start) : 0;
        router->next_survey = now + (rest < LONGEST_REST ? rest : LONGEST_REST);
    }
    const bool answered = router->survey_answered;
    pthread_mutex_unlock(&router->survey_lock);
    return answered;
}
