/* After the cutover: publishing the new ring, and making the target a plain owner. */
#include "migrations/move/internal.h"

#include <string.h>

#include "migrations/cluster/publish.h"

struct map *settle_next_map(const struct move *move, const char *owner)
{
    struct map *map = must(map_copy(move->cluster->map));
    const uint32_t index = shard_index(map, map_shard(map, owner));

    map_set_ring(map, must(ring_assign(map->ring, &move->plan->ranges, index)));
    map->epoch++;
    map->revision++;
    return map;
}

bool settle_is_published(const struct move *move)
{
    struct cluster *cluster = move->cluster;

    pthread_mutex_lock(&cluster->mutex);
    const uint32_t owner = ring_lookup(cluster->map->ring, move->plan->ranges.items[0].first);
    const bool published = strcmp(cluster->map->shards[owner].name, move->plan->target) == 0;
    pthread_mutex_unlock(&cluster->mutex);
    return published;
}

/* A shard that is out of reach now gets the ring when the change closes. */
bool settle_publish(struct move *move, struct map *next, shardring_error **error)
{
    struct cluster *cluster = move->cluster;

    pthread_mutex_lock(&cluster->mutex);
    if (next) {
        map_set_ring(cluster->map, next->ring);
        next->ring = NULL;
        cluster->map->epoch = next->epoch;
        cluster->map->revision = next->revision;
    }
    const bool done = publish_map(cluster, PUBLISH_BEST_EFFORT, NULL, NULL, error);
    pthread_mutex_unlock(&cluster->mutex);
    map_free(next);
    return done;
}

bool settle_target(struct move *move, shardring_error **error)
{
    move->log_suffix = ""; /* the fence goes below */

    /* A snapshot from before the last round would read the arrived rows as they used to be. */
    if (!wait_for_transactions(move->target, progress_sink(move), error))
        return false;

    /* From here on the target admits routers of any epoch. */
    if (!ownership_assign(move->target, move->plan->tokens, "settled", error))
        return false;

    /* Last: until the tokens are settled, these notes are the evidence after a failover. */
    return ownership_forget(move, move->target, error);
}

bool settle_step(struct move *move, shardring_error **error)
{
    /* The cutover stored the next ring on the source, where the cluster may have read it since. */
    struct map *next = settle_is_published(move) ? NULL : settle_next_map(move, move->plan->target);

    /* Publish first, so that routers find the target while the wait below lasts. */
    if (!settle_publish(move, next, error) || !settle_target(move, error))
        return false;

    /* The cutover waited for every writer of the logs, so they can go at once. */
    if (!row_log_retire(move->source, false, progress_sink(move), error))
        return false;

    /* Before the purge, which would delete what the source took after it had lost a cutover. */
    return failover_keep_diverged(move, error);
}
