/* Measuring how fast changes go, and estimating the time of the next. */
#include "migrations/plan/duration.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/journal/history.h"

enum {
    DEFAULT_RATE = 10 << 20,
    LEAST_MEASURED_BYTES = 8 << 20, /* a smaller change shows the fixed costs, not the rate */
    RECENT_CHANGES = 5,
    ENTRIES_TO_SEARCH = 200, /* of the journal, for those */
    LEAST_MOVE_MS = 250,
    PINGS = 5
};

/* Round trips to the source and to the target: within the pause, and in a whole move of few rows.
 */
enum { PAUSE_TO_SOURCE = 3, PAUSE_TO_TARGET = 1, MOVE_TO_SOURCE = 200, MOVE_TO_TARGET = 200 };
enum { PAUSE_WORK_MS = 2 }; /* a short last round, and two commits */

/* The shortest of a few, since a busy host only ever adds to it. */
static bool ping(void *context, struct session *session, uint32_t index, shardring_error **error)
{
    double *shortest = (double *)context + index;

    *shortest = INFINITY;
    for (int i = 0; i < PINGS; i++) {
        struct timespec began, ended;

        clock_gettime(CLOCK_MONOTONIC, &began);
        if (!session_run(session, "SELECT", NULL, error))
            return false;
        clock_gettime(CLOCK_MONOTONIC, &ended);
        *shortest = fmin(*shortest, (double)(ended.tv_sec - began.tv_sec) * 1e3 +
                                        (double)(ended.tv_nsec - began.tv_nsec) / 1e6);
    }
    return true;
}

bool duration_measure(struct proposal *proposal, shardring_error **error)
{
    proposal->round_trips =
        arena_array(&proposal->arena, proposal->target->shard_count, sizeof(double));
    return each_shard_work(proposal->cluster, SHARDS_ALL, ping, proposal->round_trips, error);
}

double duration_pause(const struct proposal *proposal, const struct ring_diff_move *move)
{
    return PAUSE_TO_SOURCE * proposal->round_trips[move->source] +
           PAUSE_TO_TARGET * proposal->round_trips[move->target] + PAUSE_WORK_MS;
}

void duration_check_pause(struct proposal *proposal)
{
    const int64_t max_pause = proposal->cluster->config->max_pause;
    const struct ring_diff *plan = proposal->plan;
    const struct ring_diff_move *slowest = NULL;
    struct arena *arena = &proposal->arena;

    for (const struct ring_diff_move *move = plan->moves; move < plan->moves + plan->move_count;
         move++)
        if (!slowest || duration_pause(proposal, move) > duration_pause(proposal, slowest))
            slowest = move;
    if (!slowest || max_pause == 0)
        return;

    /* The cutover keeps a fifth of max_pause for its commit. */
    const double pause = duration_pause(proposal, slowest);
    if (pause <= (double)max_pause * 4 / 5)
        return;

    const char *source = proposal->target->shards[slowest->source].name;
    const char *target = proposal->target->shards[slowest->target].name;
    findings_put(
        &proposal->findings, SEVERITY_PROBLEM,
        format(arena,
               "the cutover from \"%s\" to \"%s\" does not fit into a pause of %" PRId64 " ms",
               source, target, max_pause),
        format(arena,
               "It takes about %.0f ms, and needs some to spare. A round trip from this host takes "
               "%.1f ms to \"%s\", and %.1f ms to \"%s\".",
               pause, proposal->round_trips[slowest->source], source,
               proposal->round_trips[slowest->target], target),
        format(arena, "Pass --max-pause %.0fms, or run shardctl nearer to the shards.",
               10 * ceil(pause / 5)));
}

/* The work of a change, whose moves come ordered by source. Starts as {0}. */
struct work {
    const char *source;
    int64_t sources, bytes, of_source, of_busiest;
};

static void work_add(struct work *work, const char *source, int64_t bytes)
{
    if (!work->source || strcmp(work->source, source) != 0) {
        work->source = source;
        work->sources++;
        work->of_source = 0;
    }
    work->bytes += bytes;
    work->of_source += bytes;
    if (work->of_source > work->of_busiest)
        work->of_busiest = work->of_source;
}

/* A source serves one worker at a time. */
static int64_t work_jobs(const struct work *work, const struct config *config)
{
    return work->sources == 0 ? 1 : work->sources < config->jobs ? work->sources : config->jobs;
}

/* The bytes of the worker that ends last. */
static double work_longest(const struct work *work, int64_t jobs)
{
    return fmax((double)work->of_busiest, (double)work->bytes / (double)jobs);
}

static void recall_rate(struct cluster *cluster, struct pace *pace)
{
    SCOPED(history_free) struct history history = {0};
    int64_t bytes = 0, milliseconds = 0;

    (void)!history_read_newest(cluster, ENTRIES_TO_SEARCH, &history, NULL);
    for (size_t i = history.count; i-- > 0 && pace->measured < RECENT_CHANGES;) {
        bytes += history.changes[i]->pace.bytes;
        milliseconds += history.changes[i]->pace.milliseconds;
        pace->measured += history.changes[i]->pace.bytes > 0;
    }
    if (milliseconds > 0)
        pace->rate = 1 + llround(1000 * (double)bytes / (double)milliseconds);
}

/* The copy of each table that has rows takes one more round trip to the target. */
static double count_tables(const struct proposal *proposal, size_t move)
{
    const size_t tables = proposal->cluster->map->table_count;
    double count = 0;

    for (size_t i = 0; i < tables; i++)
        count += proposal->estimate.tables[move * tables + i].rows > 0;
    return count;
}

struct pace duration_forecast(const struct proposal *proposal)
{
    const struct config *config = proposal->cluster->config;
    const struct ring_diff *plan = proposal->plan;
    struct work work = {0};
    double round_trips_ms = 0;

    for (size_t i = 0; i < plan->move_count; i++) {
        const struct ring_diff_move *move = &plan->moves[i];

        work_add(&work, proposal->target->shards[move->source].name,
                 proposal->estimate.moves[i].bytes);
        round_trips_ms +=
            MOVE_TO_SOURCE * proposal->round_trips[move->source] +
            (MOVE_TO_TARGET + count_tables(proposal, i)) * proposal->round_trips[move->target];
    }

    struct pace pace = {.rate = DEFAULT_RATE, .jobs = work_jobs(&work, config)};
    if (plan->move_count > 0)
        recall_rate(proposal->cluster, &pace);

    const double allowed = (double)config->max_rate / (double)pace.jobs;
    pace.is_capped = allowed > 0 && allowed < (double)pace.rate;
    pace.seconds = work_longest(&work, pace.jobs) / (pace.is_capped ? allowed : (double)pace.rate);

    const double least = (double)plan->move_count * LEAST_MOVE_MS / 1000 / (double)pace.jobs;
    const double waiting = round_trips_ms / 1000 / (double)pace.jobs;
    pace.has_small_moves = pace.seconds < least + waiting;
    pace.seconds = fmax(pace.seconds, least) + waiting;
    return pace;
}

void duration_note(struct cluster *cluster, struct change *change, int64_t milliseconds)
{
    struct work work = {0};

    for (size_t i = 0; i < change->move_count; i++)
        work_add(&work, change->moves[i].source,
                 change->moves[i].bytes > 0 ? change->moves[i].bytes : 0);

    const int64_t jobs = work_jobs(&work, cluster->config), max_rate = cluster->config->max_rate;
    const double bytes = work_longest(&work, jobs);
    /* A change that spent half its time under max_rate would only measure that setting. */
    const bool held_back =
        max_rate > 0 && 1000 * bytes * (double)jobs / (double)max_rate > (double)milliseconds / 2;

    if (change->state != CHANGE_DONE || work.bytes < LEAST_MEASURED_BYTES || held_back)
        return;
    change->pace.bytes = (int64_t)bytes;
    change->pace.milliseconds = milliseconds;
    journal_note(cluster, change);
}
