/* The steps of a move, and finding the one to go on from. */
#include "migrations/move/internal.h"

#include <string.h>

#include "migrations/check/unique_conflicts.h"

struct move_step {
    const char *name, *activity;
    bool (*run)(struct move *move, shardring_error **error);
};

static const struct move_step move_steps[STEP_COUNT] = {
    [STEP_MARK] = {"mark", "waiting for older transactions", move_mark},
    [STEP_COPY] = {"copy", "copying rows", move_copy},
    [STEP_CATCH_UP] = {"catch-up", "copying changed rows", move_catch_up},
    [STEP_VERIFY] = {"verify", "comparing checksums", move_verify},
    [STEP_ARM] = {"arm", "readying the target", move_arm},
    [STEP_CUT_OVER] = {"cut-over", "handing the keys over", move_cut_over},
    [STEP_SETTLE] = {"settle", "publishing the new ring", move_settle},
    [STEP_PURGE] = {"purge", "deleting moved rows from the source", move_purge},
};

struct move move_of(struct crew *crew, struct change_move *plan)
{
    return (struct move){.crew = crew, .cluster = crew->cluster, .plan = plan};
}

static void give_up_turn(struct move *move)
{
    if (move->has_turn)
        atomic_store(&move->crew->turn_taken, false);
    move->has_turn = false;
}

void move_release(struct move *move)
{
    move_disconnect(move);
    give_up_turn(move);
    arena_free(&move->arena);
}

const char *move_outcome(const struct change_move *plan)
{
    return json_get_string(plan->note, "outcome");
}

/* A marked move goes on with its copy if its logs and its tables are still as the mark left them.
 */
static bool locate_marked(struct move *move, shardring_error **error)
{
    enum tables tables = TABLES_CHANGED;

    if (!leaves_load(move, error) ||
        (move->leaf_count > 0 && !leaves_compare(move, &tables, error)))
        return false;
    for (size_t i = 0; i < move->shapes.count; i++)
        if (!move->shapes.items[i].logging)
            tables = TABLES_CHANGED;
    move->step = tables == TABLES_CHANGED ? STEP_MARK : STEP_COPY;
    return true;
}

/*
 * The fence comes first: after it, no earlier mover can begin a cutover, so the source's answer
 * stays true. A move that was armed is disarmed, since another may now take its epoch.
 */
bool move_locate(struct move *move, shardring_error **error)
{
    arena_free(&move->arena);
    move->leaf_count = 0;
    move->floor = 0;
    move->step = STEP_MARK;

    if (move->crew->starts_over && atomic_load(&move->crew->restarted))
        return fail(error, SHARDRING_MISUSE, MOVES_START_OVER);
    if (!move_connect_source(move, error) || !move_connect_target(move, error) ||
        !move_raise_fence(move, error))
        return false;

    const char *set = ownership_ask_source(move, error);
    if (!set)
        return false;
    set = format(&move->arena, "%s", set);
    session_rollback(move->source);
    if (!failover_reconcile(move, set, error))
        return false;
    if (move->step >= STEP_SETTLE)
        return true;
    give_up_turn(move);
    return strcmp(set, "leaving") != 0 || locate_marked(move, error);
}

static bool run_steps(struct move *move, enum step end, shardring_error **error)
{
    for (; move->step < end; move->step++) {
        const struct move_step *step = &move_steps[move->step];

        if (move->step > move->furthest) {
            move->furthest = move->step;
            move->cluster->advances++;
        }
        move_announce(move, step->name, step->activity);
        if (!move_watch(move).check(move, error) || !step->run(move, error))
            return false;
        if (move->step == STEP_SETTLE)
            give_up_turn(move);
    }
    if (end == STEP_COUNT)
        journal_set(move->cluster, move->plan->note, "outcome", json_string("moved"));
    return true;
}

/* A statement that failed may only be the symptom of a changed table, or of a clash of values. */
static void diagnose(struct move *move, shardring_error **error)
{
    enum tables tables;

    if (move->leaf_count == 0 || move->step > STEP_CUT_OVER || !move_connect_source(move, NULL) ||
        !move_connect_target(move, NULL) || !leaves_compare(move, &tables, NULL))
        return;
    if (tables == TABLES_CHANGED)
        fail_tables_changed(move, error);
    else if (tables == TABLES_GREW && error_has_sqlstate(*error, "23514"))
        /* The row's partition has yet to be made on the target. */
        (void)(move_require_same_tables(move, error) && error_recode(error, SHARDRING_TIMEOUT));
    else if (error_has_sqlstate(*error, "23") && failover_explains_clash(move))
        error_recode(error, SHARDRING_TIMEOUT);
    else if (error_has_sqlstate(*error, "23505"))
        conflicts_explain(move->cluster->map, move->source, move->plan->tokens, move->target,
                          error);
}

static bool finish_attempt(struct move *move, bool done, shardring_error **error)
{
    /* Hanging up first frees every lock at once, the turnstile's too. */
    move_disconnect(move);
    if (!done && shardring_error_code(*error) == SHARDRING_SQL && *shardring_error_sqlstate(*error))
        diagnose(move, error);
    move_disconnect(move);
    return done;
}

bool move_run(void *context, shardring_error **error)
{
    struct move *move = context;

    return finish_attempt(move, move_locate(move, error) && run_steps(move, move->crew->end, error),
                          error);
}

bool move_recover(void *context, shardring_error **error)
{
    struct move *move = context;
    bool done = move_locate(move, error);

    /* A failover may have taken back some of a move that was finished. */
    if (move->step < STEP_COUNT)
        journal_set(move->cluster, move->plan->note, "outcome", NULL);
    done = done && (move->step != STEP_SETTLE || run_steps(move, STEP_SETTLE + 1, error));

    move_disconnect(move);
    return done;
}
