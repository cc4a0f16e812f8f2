/* Opening the cluster, and agreeing with its shards on the map. */
#include "migrations/cluster/cluster.h"

#include <inttypes.h>
#include <stdlib.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/links.h"
#include "migrations/shard/inspect.h"
#include "router/map/map_rows.h"

struct cluster *cluster_new(const struct config *config, enum access access,
                            struct observer observer)
{
    struct cluster *cluster = must(calloc(1, sizeof *cluster));
    pthread_mutexattr_t recursive;

    cluster->config = config;
    cluster->access = access;
    cluster->observer = observer;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&cluster->mutex, &recursive);
    pthread_mutexattr_destroy(&recursive);
    return cluster;
}

struct cluster *cluster_open(const char *catalog, const struct config *config, enum access access,
                             struct observer observer, shardring_error **error)
{
    struct cluster *cluster = cluster_new(config, access, observer);

    if ((cluster->catalog = catalog_open(catalog, access == ACCESS_OPERATE, error)) &&
        (cluster->map = catalog_read_map(cluster->catalog, error)) &&
        (cluster->keyring = keyring_open(catalog, config, KEYRING_OPERATOR, error)))
        return cluster;
    cluster_close(cluster);
    return NULL;
}

void cluster_close(struct cluster *cluster)
{
    if (!cluster)
        return;
    links_close(cluster);
    keyring_close(cluster->keyring);
    map_free(cluster->map);
    catalog_close(cluster->catalog);
    pthread_mutex_destroy(&cluster->mutex);
    free(cluster);
}

uint32_t shard_index(const struct map *map, const struct shard *shard)
{
    return (uint32_t)(shard - map->shards);
}

bool shard_is_joining(const struct map *map, const struct shard *shard)
{
    return shard->weight == 0 &&
           (!map->ring || ring_share(map->ring, shard_index(map, shard)) == 0);
}

const char *shard_tokens(struct arena *arena, const struct ring *ring, uint32_t shard)
{
    struct ranges ranges = {0};

    must_succeed(!ring || ring_ranges(ring, shard, &ranges));
    const char *tokens = arena_keep(arena, ranges_format(&ranges));
    ranges_free(&ranges);
    return tokens;
}

struct session *cluster_any(const struct cluster *cluster, shardring_error **error)
{
    const struct map *map = cluster->map;

    for (size_t i = 0; i < map->shard_count; i++) {
        struct session *session = cluster_member(cluster, map->shards[i].name);

        if (session && !shard_is_joining(map, &map->shards[i]))
            return session;
    }
    if (cluster_require_all(cluster, error))
        fail(error, SHARDRING_UNAVAILABLE, "no shard answers");
    return NULL;
}

/* Adopts the shard's map if it is the `highest` so far, and no older than the catalog's. */
static bool adopt(struct cluster *cluster, const struct shard *shard, struct session *session,
                  int64_t *highest, shardring_error **error)
{
    const PGresult *result = session_query(session, "SELECT shardring.revision()", NULL, error);
    if (!result)
        return false;

    const int64_t revision = result_integer(result, 0, 0);
    if (revision <= *highest || revision < cluster->map->revision)
        return true;

    result = session_query(session, map_query, NULL, error);
    struct map *map = result ? map_from_result(result, error) : NULL;
    if (!map)
        return false;
    must_succeed(map_inherit_users(map, cluster->map, shard->user));
    map_free(cluster->map);
    cluster->map = map;
    *highest = map->revision;
    return true;
}

static bool check_not_behind(const struct cluster *cluster, int64_t highest,
                             shardring_error **error)
{
    /* An only shard's new primary may have missed a map, which then only the catalog has. */
    if (cluster->detour && cluster->map->shard_count == 1)
        return true;
    if (highest > 0 || cluster->access == ACCESS_READ || !cluster_require_all(cluster, NULL))
        return true;
    fail(error, SHARDRING_MISUSE, "the catalog is newer than every shard");
    error_detail(error, "No shard knows revision %" PRId64 " of the map, as after a restore.",
                 cluster->map->revision);
    return error_hint(error,
                      "Bring it into line with `shardctl join DSN`, and run `shardctl verify`.");
}

bool cluster_sync(struct cluster *cluster, shardring_error **error)
{
    int64_t highest = 0;

    links_forget_failures(cluster);
    for (size_t i = 0; i < cluster->map->shard_count;) {
        const struct shard *shard = &cluster->map->shards[i++];
        const shardring_error *failure = links_try(cluster, shard);
        const int64_t before = highest;

        if (failure && shardring_error_code(failure) == SHARDRING_MISUSE)
            return error_repeat(error, failure);

        struct session *session = cluster_member(cluster, shard->name);
        if (session && !adopt(cluster, shard, session, &highest, error))
            return false;
        if (highest != before)
            i = 0; /* the new map may list other shards */
    }
    return check_not_behind(cluster, highest, error);
}

bool cluster_follow_renames(struct cluster *cluster, shardring_error **error)
{
    struct session *session = cluster_any(cluster, error);

    return session && inspect_renames(session, cluster->map, error);
}

bool cluster_require_all(const struct cluster *cluster, shardring_error **error)
{
    if (cluster->map->shard_count == 0) {
        fail(error, SHARDRING_MISUSE, "the cluster has no shard yet");
        return error_hint(error, "Add your database first: shardctl add NAME DSN");
    }
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const shardring_error *failure = cluster_failure(cluster, cluster->map->shards[i].name);

        if (failure)
            return error_repeat(error, failure);
    }
    return true;
}

bool cluster_publish(struct cluster *cluster, shardring_error **error)
{
    struct arena arena = {0};
    const char *map = json_text(&arena, map_to_json(cluster->map));
    bool done = true;

    for (size_t i = 0; done && i < cluster->map->shard_count; i++) {
        const char *name = cluster->map->shards[i].name;
        struct session *session = cluster_session(cluster, name, error);

        done = session && (!cluster_member(cluster, name) ||
                           session_run(session, "CALL shardring.store($1)", PARAMS(map), error));
    }
    arena_free(&arena);
    return done && catalog_write_map(cluster->catalog, cluster->map, error);
}
