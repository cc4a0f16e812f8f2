/* Measuring changes, and foretelling the time of the next. */
#include "migrations/plan/duration.h"

#include <math.h>
#include <string.h>

enum {
    DEFAULT_RATE = 10 << 20,
    TELLING_BYTES = 8 << 20, /* a smaller change shows the fixed costs, not the rate */
    RECENT_CHANGES = 5,
    LEAST_MOVE_MS = 250
};

/* The work of a change, whose moves come ordered by source. Starts as {0}. */
struct load {
    const char *source;
    int64_t sources, bytes, of_source, of_busiest;
};

static void load_add(struct load *load, const char *source, int64_t bytes)
{
    if (!load->source || strcmp(load->source, source) != 0) {
        load->source = source;
        load->sources++;
        load->of_source = 0;
    }
    load->bytes += bytes;
    load->of_source += bytes;
    if (load->of_source > load->of_busiest)
        load->of_busiest = load->of_source;
}

/* A source serves one job at a time. */
static int64_t load_jobs(const struct load *load, const struct config *config)
{
    return load->sources == 0 ? 1 : load->sources < config->jobs ? load->sources : config->jobs;
}

/* The bytes of the job that ends last. */
static double load_longest(const struct load *load, int64_t jobs)
{
    return fmax((double)load->of_busiest, (double)load->bytes / (double)jobs);
}

static void recall_rate(struct cluster *cluster, struct pace *pace)
{
    json_t *history = journal_history(cluster, NULL);
    int64_t bytes = 0, milliseconds = 0;

    for (size_t i = json_array_size(history); i > 0 && pace->measured < RECENT_CHANGES; i--) {
        const json_t *noted = json_object_get(json_array_get(history, i - 1), "pace");

        bytes += json_get_integer(noted, "bytes");
        milliseconds += json_get_integer(noted, "milliseconds");
        pace->measured += noted != NULL;
    }
    if (milliseconds > 0)
        pace->rate = 1 + llround(1000 * (double)bytes / (double)milliseconds);
    json_decref(history);
}

struct pace pace_forecast(const struct proposal *proposal)
{
    const struct config *config = proposal->cluster->config;
    const struct plan *plan = proposal->plan;
    struct load load = {0};

    for (size_t i = 0; i < plan->move_count; i++)
        load_add(&load, proposal->target->shards[plan->moves[i].source].name,
                 proposal->estimate.moves[i].bytes);

    struct pace pace = {.rate = DEFAULT_RATE, .jobs = load_jobs(&load, config)};
    if (plan->move_count > 0)
        recall_rate(proposal->cluster, &pace);

    const double allowed = (double)config->max_rate / (double)pace.jobs;
    pace.is_capped = allowed > 0 && allowed < (double)pace.rate;
    pace.seconds = load_longest(&load, pace.jobs) / (pace.is_capped ? allowed : (double)pace.rate);

    const double least = (double)plan->move_count * LEAST_MOVE_MS / 1000 / (double)pace.jobs;
    pace.has_small_moves = pace.seconds < least;
    pace.seconds = fmax(pace.seconds, least);
    return pace;
}

void pace_note(struct cluster *cluster, struct change *change, int64_t milliseconds)
{
    struct load load = {0};

    for (size_t i = 0; i < change->move_count; i++)
        load_add(&load, change->moves[i].source, json_get_integer(change->moves[i].note, "bytes"));

    const int64_t jobs = load_jobs(&load, cluster->config), max_rate = cluster->config->max_rate;
    const double bytes = load_longest(&load, jobs);
    /* A change that spent half its time under max_rate would only measure that setting. */
    const bool held_back =
        max_rate > 0 && 1000 * bytes * (double)jobs / (double)max_rate > (double)milliseconds / 2;

    if (change->state != CHANGE_DONE || load.bytes < TELLING_BYTES || held_back)
        return;
    journal_set(
        cluster, change->entry, "pace",
        json_pack("{sI sI}", "bytes", (json_int_t)bytes, "milliseconds", (json_int_t)milliseconds));
    journal_note(cluster, change);
}
