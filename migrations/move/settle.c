/* After the cutover: publishing the new ring, and making the target a plain owner. */
#include "migrations/move/internal.h"

#include <string.h>

struct map *move_next_map(const struct move *move, const char *owner)
{
    struct map *map = must(map_copy(move->cluster->map));
    const uint32_t index = shard_index(map, map_shard(map, owner));

    map_set_ring(map, must(ring_assign(map->ring, &move->plan->ranges, index)));
    map->epoch++;
    map->revision++;
    return map;
}

bool move_is_published(const struct move *move)
{
    struct cluster *cluster = move->cluster;

    pthread_mutex_lock(&cluster->mutex);
    const uint32_t owner = ring_lookup(cluster->map->ring, move->plan->ranges.items[0].first);
    const bool published = strcmp(cluster->map->shards[owner].name, move->plan->target) == 0;
    pthread_mutex_unlock(&cluster->mutex);
    return published;
}

/* A shard that is out of reach now gets the ring when the change closes. */
bool move_publish(struct move *move, struct map *next, shardring_error **error)
{
    struct cluster *cluster = move->cluster;
    struct arena arena = {0};

    pthread_mutex_lock(&cluster->mutex);
    if (next) {
        map_set_ring(cluster->map, next->ring);
        next->ring = NULL;
        cluster->map->epoch = next->epoch;
        cluster->map->revision = next->revision;
    }

    const char *map = json_text(&arena, map_to_json(cluster->map));
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        if (session)
            (void)!session_run(session, "CALL shardring.store($1)", PARAMS(map), NULL);
    }
    const bool done = catalog_write_map(cluster->catalog, cluster->map, error);
    pthread_mutex_unlock(&cluster->mutex);
    arena_free(&arena);
    return done;
}

bool settle_target(struct move *move, shardring_error **error)
{
    move->mark = ""; /* the arrival and its fence go */

    /* A snapshot from before the last round would read the arrived rows as they used to be. */
    return wait_for_transactions(move->target, move_blockers(move), error) &&
           ownership_assign(move->target, move->plan->tokens, "settled", error) &&
           move_forget(move->target, move->plan, error);
}

/* The cutover stored the next ring on the source, where the cluster may have read it since. */
bool move_settle(struct move *move, shardring_error **error)
{
    struct map *next = move_is_published(move) ? NULL : move_next_map(move, move->plan->target);
    const bool done = move_publish(move, next, error) && settle_target(move, error) &&
                      log_retire(move->source, false, move_blockers(move), error) &&
                      failover_keep_diverged(move, error);

    map_free(next);
    return done;
}
