/* A change that moves rows, as a table of phases: open, fill the new shards, move, refresh, close.
 */
#include "migrations/change/phases.h"

#include <string.h>

#include "migrations/close/close.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/gateway/gateway.h"
#include "migrations/move/move.h"
#include "migrations/provision/clone.h"

static bool try_to_fill(void *context, shardring_error **error)
{
    const struct journal_work *work = context;

    return fill_shards(work->cluster, work->change->id, error);
}

static bool fill(struct cluster *cluster, struct change *change, shardring_error **error)
{
    if (change->filled)
        return true;
    if (cluster_retry(cluster, try_to_fill, &(struct journal_work){cluster, change}, error)) {
        change->filled = true;
        return journal_record(cluster, change, error);
    }
    /* A new shard that cannot be filled would only keep the reference tables closed to writes. */
    if (shardring_error_code(*error) == SHARDRING_SQL) {
        journal_note_error(cluster, change, *error);
        (void)!close_and_publish(cluster, change, CHANGE_ABORTED, NULL);
    }
    return false;
}

/* The gateway must have a new shard before that gets keys, and must not rely on a leaving one. */
static bool tell_gateway(struct cluster *cluster, struct change *change, shardring_error **error)
{
    const struct map *map = cluster->map;
    bool shards_change = false;

    (void)error;
    for (const struct shard *shard = map->shards; shard < map->shards + map->shard_count; shard++)
        shards_change |= shard->weight == 0 || change_weight(change, shard->name) == 0;
    if (shards_change)
        gateway_follow(cluster);
    return true;
}

static bool has_changed_rows(const struct change *change, const char *shard)
{
    if (change->state != CHANGE_ABORTING && change_weight(change, shard) == 0)
        return false; /* it leaves */
    for (size_t i = 0; i < change->move_count; i++)
        if (strcmp(change->moves[i].source, shard) == 0 ||
            strcmp(change->moves[i].target, shard) == 0)
            return true;
    return false;
}

/* An abort does not wait for a shard that is down. */
static bool try_to_refresh(void *context, shardring_error **error)
{
    const struct journal_work *work = context;
    struct cluster *cluster = work->cluster;
    const bool aborting = work->change->state == CHANGE_ABORTING;
    struct shard_walk walk =
        each_shard(cluster, aborting ? SHARDS_CONNECTED_OWNERS : SHARDS_OWNERS);

    while (each_shard_next(&walk, error))
        if (has_changed_rows(work->change, walk.session->shard) &&
            !views_refresh(cluster, walk.session, clone_model(cluster, error), STALE_SHARDED,
                           error))
            return false;
    return !walk.failed;
}

static bool refresh(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return !change->filled || change->move_count == 0 ||
           cluster_retry(cluster, try_to_refresh, &(struct journal_work){cluster, change}, error);
}

/* While the sources keep their old rows, the change stays open. */
static bool close_done(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return change->keep_source && change->move_count > 0
               ? journal_record(cluster, change, error)
               : close_and_publish(cluster, change, CHANGE_DONE, error);
}

/* An abort does not wait for a shard that is down, unless a move needs it. */
static bool record_abort(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return journal_write(cluster, change, false, error);
}

static bool close_aborted(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return close_and_publish(cluster, change, CHANGE_ABORTED, error);
}

enum phase {
    PHASE_OPEN,
    PHASE_FILL,
    PHASE_GATEWAY,
    PHASE_MOVES,
    PHASE_VIEWS,
    PHASE_CLOSE,
    PHASE_COUNT
};

static const struct {
    change_work *running, *aborting; /* NULL if there is nothing to do */
} phases[PHASE_COUNT] = {
    [PHASE_OPEN] = {journal_record, record_abort},
    [PHASE_FILL] = {fill, NULL},
    [PHASE_GATEWAY] = {tell_gateway, NULL},
    [PHASE_MOVES] = {workers_run, workers_undo},
    [PHASE_VIEWS] = {refresh, refresh},
    [PHASE_CLOSE] = {close_done, close_aborted},
};

bool phases_run(struct cluster *cluster, struct change *change, shardring_error **error)
{
    const bool aborting = change->state == CHANGE_ABORTING;

    for (enum phase phase = PHASE_OPEN; phase < PHASE_COUNT; phase++) {
        change_work *work = aborting ? phases[phase].aborting : phases[phase].running;

        if (work && !work(cluster, change, error))
            return false;
    }
    return true;
}
