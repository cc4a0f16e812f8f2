/* The workers that share out a change's moves. */
#include "migrations/move/internal.h"

#include <string.h>

#include "migrations/change/change.h"
#include "migrations/provision/fill.h"
#include "migrations/shard/salvage.h"

enum move_state { MOVE_WAITING, MOVE_RUNNING, MOVE_OVER };

struct roster {
    struct crew crew;
    enum move_state *states;  /* under the cluster's mutex */
    shardring_error *failure; /* the first */
};

/* A change that is closing may have dropped one from the map. */
static bool has_both_shards(const struct crew *crew, const struct change_move *plan)
{
    return map_shard(crew->cluster->map, plan->source) &&
           map_shard(crew->cluster->map, plan->target);
}

static bool work_on(struct crew *crew, struct change_move *plan,
                    bool (*way)(void *, shardring_error **), shardring_error **error)
{
    struct move move = move_of(crew, plan);
    const bool done = (way == move_recover ? !has_both_shards(crew, plan) : *move_outcome(plan)) ||
                      cluster_retry(crew->cluster, way, &move, error);

    /* Before the turn is free: whether this move's epoch has been used is not known. */
    if (!done && atomic_exchange(&crew->halted, true))
        error_clear(error);
    move_release(&move);
    return done;
}

/* The first waiting move whose source is free, or -1. A busy source's worker comes back for more.
 */
static ptrdiff_t claim(struct roster *roster)
{
    const struct change *change = roster->crew.change;

    for (size_t i = 0; i < change->move_count; i++) {
        bool ready = roster->states[i] == MOVE_WAITING;

        for (size_t j = 0; ready && j < change->move_count; j++)
            ready = roster->states[j] != MOVE_RUNNING ||
                    strcmp(change->moves[j].source, change->moves[i].source) != 0;
        if (ready) {
            roster->states[i] = MOVE_RUNNING;
            return (ptrdiff_t)i;
        }
    }
    return -1;
}

static void *work(void *context)
{
    struct roster *roster = context;
    struct crew *crew = &roster->crew;

    pthread_mutex_lock(&crew->cluster->mutex);
    for (ptrdiff_t i; !atomic_load(&crew->halted) && (i = claim(roster)) >= 0;) {
        shardring_error *failure = NULL;

        pthread_mutex_unlock(&crew->cluster->mutex);
        work_on(crew, &crew->change->moves[i], move_run, &failure);
        pthread_mutex_lock(&crew->cluster->mutex);
        roster->states[i] = MOVE_OVER;
        if (failure)
            roster->failure = failure;
    }
    pthread_mutex_unlock(&crew->cluster->mutex);
    return NULL;
}

static bool work_on_each(struct crew *crew, bool (*way)(void *, shardring_error **),
                         shardring_error **error)
{
    for (size_t i = 0; i < crew->change->move_count; i++)
        if (!work_on(crew, &crew->change->moves[i], way, error))
            return false;
    return true;
}

static bool record(void *context, shardring_error **error)
{
    const struct crew *crew = context;

    return journal_write(crew->cluster, crew->change, true, error);
}

/* A new tenure stops any earlier mover that is only away. */
static bool take_over(struct cluster *cluster, struct change *change, shardring_error **error)
{
    json_t *entry = change->entry;

    journal_set(cluster, entry, "tenure", json_integer(json_get_integer(entry, "serial")));
    return cluster_retry(cluster, record, &(struct crew){.cluster = cluster, .change = change},
                         error);
}

/* Notes which servers these are, and only then checks what they remember. */
static bool meet_servers(void *context, shardring_error **error)
{
    struct crew *crew = context;
    struct cluster *cluster = crew->cluster;

    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        struct session *session = cluster_session(cluster, cluster->map->shards[i].name, error);

        if (!session || !session_run(session, "SELECT " SERVER_STARTED, NULL, error))
            return false;
        atomic_store(&crew->started[i], result_integer(session->result, 0, 0));
    }
    return fill_confirm(cluster, change_id(crew->change), error);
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
    const int64_t workers = count_workers(cluster, change);
    struct arena arena = {0};
    struct roster roster = {
        .crew = {.cluster = cluster,
                 .change = change,
                 .max_rate = (cluster->config->max_rate + workers - 1) / workers,
                 .end = change->keep_source ? STEP_PURGE : STEP_COUNT,
                 .starts_over = true},
        .states = arena_array(&arena, change->move_count, sizeof *roster.states),
    };
    pthread_t *threads = arena_array(&arena, (size_t)workers, sizeof *threads);
    int64_t started = 0;

    if (cluster_retry(cluster, meet_servers, &roster.crew, &roster.failure) &&
        (!recover || work_on_each(&roster.crew, move_recover, &roster.failure))) {
        while (started + 1 < workers && pthread_create(&threads[started], NULL, work, &roster) == 0)
            started++;
        work(&roster);
        while (started > 0)
            pthread_join(threads[--started], NULL);
    }
    arena_free(&arena);
    return roster.failure;
}

bool workers_run(struct cluster *cluster, struct change *change, shardring_error **error)
{
    if (change->resumed && !take_over(cluster, change, error))
        return false;

    shardring_error *failure = run_moves(cluster, change, change->resumed);
    while (failure && strcmp(shardring_error_message(failure), MOVES_START_OVER) == 0) {
        shardring_error_free(failure);
        failure = run_moves(cluster, change, true);
    }
    return !failure || error_pass(error, failure);
}

bool workers_undo(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct crew crew = {.cluster = cluster, .change = change, .end = STEP_COUNT};

    if (change_is_filled(change))
        return work_on_each(&crew, move_undo, error);
    for (size_t i = 0; i < change->move_count; i++)
        journal_set(cluster, change->moves[i].note, "outcome", json_string("undone"));
    return true;
}

static bool is_lost(const struct change *change, const char *shard)
{
    return json_object_get(json_object_get(change->plan, "lost"), shard) != NULL;
}

/* Copies of lost ranges are neither served nor deleted: they go into tables of their own. */
static bool set_aside(struct move *move, struct session *session, shardring_error **error)
{
    const struct salvage salvage = {move->cluster->map, move->plan->tokens, move->plan->name,
                                    "from a lost shard"};

    return session_run(session, "BEGIN", NULL, error) && salvage_take(&salvage, session, error) &&
           move_forget(session, move->plan, error) && session_run(session, "COMMIT", NULL, error);
}

static const char *wind_down_target(struct move *move, shardring_error **error)
{
    const char *set = move_connect_target(move, error) && move_raise_fence(move, error)
                          ? ownership_of(move->target, move->plan->tokens, error)
                          : NULL;

    if (set && *set)
        return settle_target(move, error) ? "kept" : NULL;
    return set && set_aside(move, move->target, error) ? "lost" : NULL;
}

static const char *wind_down_source(struct move *move, shardring_error **error)
{
    bool cut_over = false;

    if (!move_connect_source(move, error) || !undo_source(move, &cut_over, error))
        return NULL;
    if (!cut_over)
        return "undone";
    return log_retire(move->source, false, move_blockers(move), error) &&
                   set_aside(move, move->source, error)
               ? "lost"
               : NULL;
}

static bool wind_down(void *context, shardring_error **error)
{
    struct move *move = context;
    const bool source_lost = is_lost(move->crew->change, move->plan->source);
    const bool target_lost = is_lost(move->crew->change, move->plan->target);

    if (!source_lost && !target_lost)
        return move_undo(move, error);

    move_announce(move, "wind-down", "ending the move");
    const char *outcome = !target_lost   ? wind_down_target(move, error)
                          : !source_lost ? wind_down_source(move, error)
                                         : "lost";
    move_disconnect(move);
    if (outcome)
        journal_set(move->cluster, move->plan->note, "outcome", json_string(outcome));
    return outcome != NULL;
}

bool workers_wind_down(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct crew crew = {.cluster = cluster, .change = change, .end = STEP_COUNT};
    bool done = true;

    for (size_t i = 0; done && i < change->move_count; i++) {
        struct move move = move_of(&crew, &change->moves[i]);

        done = *move_outcome(move.plan) || cluster_retry(cluster, wind_down, &move, error);
        move_release(&move);
    }
    return done;
}
