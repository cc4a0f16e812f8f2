/* The workers that share out a change's moves. */
#include "migrations/move/internal.h"

#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/cluster/reserve.h"
#include "migrations/provision/clone.h"

struct attempt {
    struct move move;
    move_work *work;
};

static bool attempt_work(void *context, shardring_error **error)
{
    struct attempt *attempt = context;
    const bool done = attempt->work(&attempt->move, error);

    sessions_close(&attempt->move);
    return done;
}

static bool work_on(struct workers *workers, struct change_move *plan, move_work *work,
                    shardring_error **error)
{
    struct cluster *cluster = workers->cluster;
    struct attempt attempt = {{.workers = workers, .cluster = cluster, .plan = plan}, work};

    /* Finished moves are recovered too, unless closing the change has dropped one of the shards. */
    const bool needed = work == move_recover ? map_shard(cluster->map, plan->source) &&
                                                   map_shard(cluster->map, plan->target)
                                             : plan->outcome == MOVE_UNFINISHED;
    const bool done = !needed || cluster_retry(cluster, attempt_work, &attempt, error);

    /* Halt before the turn is free: whether this move's epoch has been used is not known. */
    if (!done && atomic_exchange(&workers->halted, true))
        error_clear(error);
    move_give_up_turn(&attempt.move);
    arena_free(&attempt.move.arena);
    return done;
}

static bool work_on_each(struct workers *workers, move_work *work, shardring_error **error)
{
    for (size_t i = 0; i < workers->change->move_count; i++)
        if (!work_on(workers, &workers->change->moves[i], work, error))
            return false;
    return true;
}

/* The first waiting move whose source is free, or -1. A busy source's worker takes its others. */
static ptrdiff_t claim_move(struct workers *workers)
{
    const struct change *change = workers->change;

    for (size_t i = 0; i < change->move_count; i++) {
        bool ready = workers->states[i] == WORK_WAITING;

        for (size_t j = 0; ready && j < change->move_count; j++)
            ready = workers->states[j] != WORK_RUNNING ||
                    strcmp(change->moves[j].source, change->moves[i].source) != 0;
        if (ready) {
            workers->states[i] = WORK_RUNNING;
            return (ptrdiff_t)i;
        }
    }
    return -1;
}

static void *run_worker(void *context)
{
    struct workers *workers = context;

    pthread_mutex_lock(&workers->cluster->mutex);
    for (ptrdiff_t i; !atomic_load(&workers->halted) && (i = claim_move(workers)) >= 0;) {
        shardring_error *failure = NULL;

        pthread_mutex_unlock(&workers->cluster->mutex);
        work_on(workers, &workers->change->moves[i], move_run, &failure);
        pthread_mutex_lock(&workers->cluster->mutex);
        workers->states[i] = WORK_OVER;
        if (failure)
            workers->failure = failure;
    }
    pthread_mutex_unlock(&workers->cluster->mutex);
    return NULL;
}

static bool note_start_time(void *context, struct session *session, uint32_t index,
                            shardring_error **error)
{
    struct workers *workers = context;
    const PGresult *row = session_query(session, "SELECT " SERVER_STARTED, NULL, error);

    if (row)
        atomic_store(&workers->started[index], result_integer(row, 0, 0));
    return row != NULL;
}

/* Notes which servers these are, and only then checks what they remember. */
static bool check_servers(void *context, shardring_error **error)
{
    struct workers *workers = context;

    return each_shard_work(workers->cluster, SHARDS_ALL, note_start_time, workers, error) &&
           fill_confirm(workers->cluster, workers->change->id, error);
}

static bool make_reserves(void *context, shardring_error **error)
{
    const struct workers *workers = context;
    const struct change *change = workers->change;
    struct shard_walk walk = each_shard(workers->cluster, SHARDS_MEMBERS);

    while (each_shard_next(&walk, error)) {
        bool involved = false;

        for (size_t i = 0; i < change->move_count; i++)
            involved |= strcmp(change->moves[i].source, walk.session->shard) == 0 ||
                        strcmp(change->moves[i].target, walk.session->shard) == 0;
        if (involved && !reserve_make(walk.session, error))
            return false;
    }
    return !walk.failed;
}

static int64_t count_workers(const struct cluster *cluster, const struct change *change)
{
    int64_t sources = 0;

    for (size_t i = 0; i < change->move_count; i++)
        sources += i == 0 || strcmp(change->moves[i].source, change->moves[i - 1].source) != 0;
    return sources == 0 ? 1 : sources < cluster->config->jobs ? sources : cluster->config->jobs;
}

/* A move that was between arm and settle has the next epoch, so it comes before any other. */
static shardring_error *run_moves(struct cluster *cluster, struct change *change, bool recover)
{
    const int64_t count = count_workers(cluster, change);
    SCOPED_ARENA arena = {0};
    struct workers workers = {
        .cluster = cluster,
        .change = change,
        .max_rate = (cluster->config->max_rate + count - 1) / count,
        .end = change->keep_source ? STEP_PURGE : STEP_COUNT,
        .starts_over = true,
        .states = arena_array(&arena, change->move_count, sizeof *workers.states),
    };
    pthread_t *threads = arena_array(&arena, (size_t)count, sizeof *threads);
    int64_t started = 0;

    if (cluster_retry(cluster, check_servers, &workers, &workers.failure) &&
        (!recover || work_on_each(&workers, move_recover, &workers.failure)) &&
        cluster_retry(cluster, make_reserves, &workers, &workers.failure)) {
        while (started + 1 < count &&
               pthread_create(&threads[started], NULL, run_worker, &workers) == 0)
            started++;
        run_worker(&workers);
        while (started > 0)
            pthread_join(threads[--started], NULL);
    }
    return workers.failure;
}

bool workers_run(struct cluster *cluster, struct change *change, shardring_error **error)
{
    /* A new tenure stops any earlier mover that is only away. */
    if (change->resumed) {
        change->tenure = change->serial;
        if (!journal_record(cluster, change, error))
            return false;
    }

    shardring_error *failure = run_moves(cluster, change, change->resumed);
    while (reason_of(failure) == REASON_START_OVER) {
        shardring_error_free(failure);
        failure = run_moves(cluster, change, true);
    }
    if (failure)
        return error_pass(error, failure);
    reserve_release(cluster, RESERVE_TO_CLOSE);
    return true;
}

bool workers_undo(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct workers workers = {.cluster = cluster, .change = change, .end = STEP_COUNT};

    if (change->filled && !work_on_each(&workers, undo_move, error))
        return false;
    for (size_t i = 0; !change->filled && i < change->move_count; i++)
        change->moves[i].outcome = MOVE_UNDONE;
    reserve_release(cluster, RESERVE_TO_CLOSE);
    return true;
}

bool workers_wind_down(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct workers workers = {.cluster = cluster, .change = change, .end = STEP_COUNT};

    reserve_release(cluster, RESERVE_TO_CLOSE);
    return work_on_each(&workers, undo_wind_down, error);
}
