/* After the cutover: publishing the new ring, and making the target a plain owner. */
#include "migrations/move_parts.h"

#include <string.h>

struct map *move_next_map(const struct move *move)
{
    struct map *map = must(map_copy(move->cluster->map));
    const uint32_t target = shard_index(map, map_shard(map, move->plan->target));

    map_set_ring(map, must(ring_assign(map->ring, &move->plan->ranges, target)));
    map->epoch++;
    map->revision++;
    return map;
}

/* The ring that the cutover stored, unless the cluster has read it from the source since. */
static void adopt_ring(struct move *move)
{
    struct map *map = move->cluster->map;
    const uint32_t owner = ring_lookup(map->ring, move->plan->ranges.items[0].first);

    if (strcmp(map->shards[owner].name, move->plan->target) == 0)
        return;

    struct map *next = move_next_map(move);
    map_set_ring(map, next->ring);
    next->ring = NULL;
    map->epoch = next->epoch;
    map->revision = next->revision;
    map_free(next);
}

/* A shard that is out of reach now gets the ring when the change closes. */
static bool publish_ring(struct move *move, shardring_error **error)
{
    struct cluster *cluster = move->cluster;
    struct arena arena = {0};

    pthread_mutex_lock(&cluster->mutex);
    adopt_ring(move);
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
    /* A snapshot from before the last round would read the arrived rows as they used to be. */
    return wait_for_transactions(move->target, move_blockers(move), error) &&
           ownership_assign(move->target, move->plan->tokens, "settled", error) &&
           move_forget(move->target, move->plan, error);
}

bool move_settle(struct move *move, shardring_error **error)
{
    const char *set = ownership_of(move->target, move->plan->tokens, error);

    if (set && !*set) {
        fail(error, SHARDRING_MISUSE, "neither \"%s\" nor \"%s\" owns the ranges of their move",
             move->plan->source, move->plan->target);
        error_detail(error, "The source has handed them over, and the target has forgotten it, as "
                            "after a failover. The source's rows have not been deleted.");
        return error_hint(error, "Bring back the target's former primary.");
    }
    return set && publish_ring(move, error) && settle_target(move, error) &&
           log_retire(move, error);
}
