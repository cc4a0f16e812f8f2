/* A change that moves rows, as a table of phases: open it, fill the new shards, move, close. */
#include "migrations/change/phases.h"

#include "migrations/close/close.h"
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

enum phase { PHASE_OPEN, PHASE_FILL, PHASE_MOVES, PHASE_CLOSE, PHASE_COUNT };

static const struct {
    change_work *running, *aborting; /* NULL if there is nothing to do */
} phases[PHASE_COUNT] = {
    [PHASE_OPEN] = {journal_record, record_abort},
    [PHASE_FILL] = {fill, NULL},
    [PHASE_MOVES] = {workers_run, workers_undo},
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
