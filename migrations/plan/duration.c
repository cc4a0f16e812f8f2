/* Measuring how fast changes go, and estimating the time of the next. */
#include "migrations/plan/duration.h"

#include <math.h>
#include <string.h>

#include "migrations/journal/history.h"

enum {
    DEFAULT_RATE = 10 << 20,
    LEAST_MEASURED_BYTES = 8 << 20, /* a smaller change shows the fixed costs, not the rate */
    RECENT_CHANGES = 5,
    LEAST_MOVE_MS = 250
};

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

    (void)!history_read(cluster, &history, NULL);
    for (size_t i = history.count; i-- > 0 && pace->measured < RECENT_CHANGES;) {
        bytes += history.changes[i]->pace.bytes;
        milliseconds += history.changes[i]->pace.milliseconds;
        pace->measured += history.changes[i]->pace.bytes > 0;
    }
    if (milliseconds > 0)
        pace->rate = 1 + llround(1000 * (double)bytes / (double)milliseconds);
}

struct pace duration_forecast(const struct proposal *proposal)
{
    const struct config *config = proposal->cluster->config;
    const struct ring_diff *plan = proposal->plan;
    struct work work = {0};

    for (size_t i = 0; i < plan->move_count; i++)
        work_add(&work, proposal->target->shards[plan->moves[i].source].name,
                 proposal->estimate.moves[i].bytes);

    struct pace pace = {.rate = DEFAULT_RATE, .jobs = work_jobs(&work, config)};
    if (plan->move_count > 0)
        recall_rate(proposal->cluster, &pace);

    const double allowed = (double)config->max_rate / (double)pace.jobs;
    pace.is_capped = allowed > 0 && allowed < (double)pace.rate;
    pace.seconds = work_longest(&work, pace.jobs) / (pace.is_capped ? allowed : (double)pace.rate);

    const double least = (double)plan->move_count * LEAST_MOVE_MS / 1000 / (double)pace.jobs;
    pace.has_small_moves = pace.seconds < least;
    pace.seconds = fmax(pace.seconds, least);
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
