/* Arming the target, and the cutover: the one commit that changes the owner. */
#include "migrations/move/internal.h"

#include <string.h>

#include "migrations/shard/install.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum {
    FIRST_LOCK_WAIT_MS = 10,
    TABLE_LOCK_WAIT_MS = 100,
    FEW_ENTRIES = 500, /* always worth a try in the last round */
    SLOW_TRIES_TO_MENTION = 3
};

struct cutover {
    struct map *next_map;
    int64_t max_pause;                    /* 0 for no limit */
    int64_t lock_wait, longest_lock_wait; /* for the turnstile */
    int slow_tries;

    /* Of the current try. */
    struct arena arena;
    enum { CUT_OVER, LOCKED_OUT, TOO_SLOW, TABLES_DIFFER } outcome;
};

/* The target admits nobody yet: a standby that has only this must not serve its older rows. */
bool cutover_arm_step(struct move *move, shardring_error **error)
{
    /* One move at a time, so that the next epoch means one thing. */
    while (!move->has_turn && atomic_exchange(&move->workers->turn_taken, true))
        if (!sessions_sleep(move, 10, error))
            return false;
    move->has_turn = true;

    return sessions_begin_target(move, error) &&
           ownership_assign(move->target, move->plan->tokens, "arriving", error) &&
           session_runf(move->target, error,
                        "CALL shardring.define('arrival_epoch', %" PRId64 "::int8); COMMIT",
                        INT64_MAX);
}

/* Under the fence, or a mover that was away would disarm its successor's target. */
bool cutover_disarm(struct move *move, shardring_error **error)
{
    return sessions_begin_target(move, error) &&
           ownership_assign(move->target, move->plan->tokens, "", error) &&
           session_run(move->target, "COMMIT", NULL, error);
}

/* Keeps out all that would change a fingerprint, and none of the application's reads or writes. */
static bool lock_tables(const struct move *move, struct session *session, struct arena *arena,
                        shardring_error **error)
{
    const PGresult *parents =
        inspect(session, arena, move->cluster->map, sql_move_lock_parents, NULL, error);
    struct lines names = {.separator = ", "};

    if (!parents)
        return false;
    lines_add(&names, "shardring.strays");
    for (size_t i = 0; i < move->shapes.count; i++)
        lines_add(&names, "%s", move->shapes.items[i].table->name);
    return session_runf(session, error,
                        "SET LOCAL lock_timeout = %d; LOCK %s IN ROW EXCLUSIVE MODE; %s",
                        TABLE_LOCK_WAIT_MS, lines_finish(&names, arena), PQgetvalue(parents, 0, 0));
}

static bool give_up_ranges(struct move *move, const struct map *next_map, shardring_error **error)
{
    /* A mover that has been superseded must not publish its map. */
    if (!sessions_check_tenure(move, move->source, error))
        return false;

    /* Lock before asking, so that no `abort` can settle the ranges between here and the commit. */
    if (!session_run(move->source, "LOCK shardring.cluster IN EXCLUSIVE MODE", NULL, error))
        return false;
    const char *set = ownership_of(move->source, move->plan->tokens, error);
    if (!set)
        return false;
    if (strcmp(set, "leaving") != 0)
        return fail(error, SHARDRING_MISUSE,
                    "another operator has ended the move from shard \"%s\"", move->plan->source);

    /* These commit together, so a router that the source refuses finds there where to go. */
    return ownership_assign(move->source, move->plan->tokens, "", error) &&
           install_map(move->source, next_map, error);
}

/*
 * These commit with the last round and with the cutover. A router that missed a move there and back
 * sends keys to this target already; the epoch keeps it out until it has read the next ring. Equal
 * receipts prove that the target has this try's last round.
 */
static bool write_receipts(struct move *move, shardring_error **error)
{
    if (!session_runf(
            move->target, error,
            "CALL shardring.define('arrival_epoch', %" PRId64 "::int8);"
            "INSERT INTO shardring.receipts (move, receipt) VALUES ('%s', gen_random_uuid())"
            "    ON CONFLICT (move) DO UPDATE SET receipt = excluded.receipt RETURNING receipt",
            move->cluster->map->epoch + 1, move->plan->name))
        return false;
    return session_run(move->source,
                       "INSERT INTO shardring.receipts (move, receipt) VALUES ($1, $2)",
                       PARAMS(move->plan->name, PQgetvalue(move->target->result, 0, 0)), error);
}

/* As many log entries as the latest round's pace would ship in half the pause. */
static int64_t entry_limit(const struct move *move, int64_t max_pause)
{
    if (max_pause == 0)
        return INT64_MAX - 1;
    return FEW_ENTRIES + move->round.entries * max_pause / (2 * move->round.milliseconds + 1);
}

/* All of one try but the source's commit. The outcome says whether that may follow. */
static bool prepare_commit(struct move *move, struct cutover *cutover, shardring_error **error)
{
    const int64_t max_pause = cutover->max_pause, limit = entry_limit(move, max_pause);
    enum tables tables;

    /* Lock first: the comparison below stays true only while no schema change can start. */
    if (!sessions_begin_target(move, error) ||
        !lock_tables(move, move->target, &cutover->arena, error))
        return false;
    if (!session_run(move->source, "BEGIN", NULL, error) ||
        !lock_tables(move, move->source, &cutover->arena, error))
        return false;

    /* The log cannot tell of TRUNCATE, ATTACH and their like, but the fingerprints do. */
    if (!partitions_compare(move, &tables, error))
        return false;
    if (tables != TABLES_SAME) {
        cutover->outcome = TABLES_DIFFER;
        return true;
    }

    /* No one sees these writes before the commits, so they need not lengthen the pause. */
    if (!give_up_ranges(move, cutover->next_map, error) || !write_receipts(move, error))
        return false;

    /*
     * The pause begins. A fifth of it is kept for the source's commit, which cannot be cancelled.
     * The server's timeouts end it if this process goes silent.
     */
    move->meter.max_rate = 0;
    move->deadline = max_pause ? clock_now() + max_pause - max_pause / 5 : 0;
    if (!session_runf(move->source, error,
                      "SET LOCAL lock_timeout = %" PRId64 "; SET LOCAL statement_timeout = %" PRId64
                      "; SET LOCAL idle_in_transaction_session_timeout = %" PRId64
                      "; LOCK shardring.turnstile IN ACCESS EXCLUSIVE MODE",
                      cutover->lock_wait, max_pause, max_pause))
        return false;

    /*
     * No write to a moving key is open now, so this last round ships all that is left. The target
     * commits before the source, so whoever reads the next ring finds every row.
     */
    if (!ship_changes(move, "", limit, error))
        return false;
    cutover->outcome = move->round.entries > limit ? TOO_SLOW : CUT_OVER;
    return true;
}

/* Lets the application go on after a try that it was too busy for. Any other failure stands. */
static bool back_off(struct move *move, struct cutover *cutover, shardring_error *failure,
                     shardring_error **error)
{
    if (error_has_sqlstate(failure, "55P03") || error_has_sqlstate(failure, "40P01")) {
        cutover->outcome = LOCKED_OUT;
    } else if (reason_of(failure) == REASON_TRY_AGAIN) {
        cutover->outcome = TOO_SLOW;
        sessions_close(move);
    } else if (failure) {
        return error_pass(error, failure);
    }
    shardring_error_free(failure);
    session_rollback(move->source);
    session_rollback(move->target);
    return move->source || sessions_open(move, error);
}

static bool try_cutover(struct move *move, struct cutover *cutover, shardring_error **error)
{
    shardring_error *failure = NULL;
    const bool prepared = prepare_commit(move, cutover, &failure);

    move->deadline = 0;
    move->meter.max_rate = move->workers->max_rate;
    if (!prepared || cutover->outcome != CUT_OVER)
        return back_off(move, cutover, failure, error);

    /* The commit point. If the answer is lost, the next attempt asks the source. */
    return session_run(move->source, "COMMIT", NULL, error);
}

/* Each try stalls the moving keys, so make none while a holder from the last is still there. */
static bool wait_for_holders(struct move *move, struct arena *arena, shardring_error **error)
{
    const PGresult *holders = session_rows(move->source, arena, sql_shard_holders,
                                           PARAMS("shardring.turnstile", ""), error);

    for (bool first = true; holders && sessions_sleep(move, first ? 20 : 200, error);
         first = false) {
        const char *who =
            session_value(move->source, sql_shard_holders,
                          PARAMS("shardring.turnstile", PQgetvalue(holders, 0, 1)), error);

        if (!who)
            return false;
        if (!*who) {
            progress_blocked(move, NULL);
            return true;
        }
        if (!first)
            progress_blocked(move, format(arena, "%s, which holds a moving key on shard \"%s\"",
                                          who, move->plan->source));

        /* Keep the log short meanwhile. */
        if (!catch_up_begin_round(move, error) || !catch_up_end_round(move, error))
            return false;
    }
    return false;
}

static bool name_table_holders(struct move *move, struct session *session, struct arena *arena,
                               shardring_error **error)
{
    const char *who = session_value(session, sql_move_schema_changes, NULL, error);

    if (who && *who)
        progress_blocked(move, format(arena, "%s on shard \"%s\"", who, session->shard));
    return who != NULL;
}

/* Deals with what stopped the last try, if anything did. */
static bool after_try(struct move *move, struct cutover *cutover, shardring_error **error)
{
    switch (cutover->outcome) {
    case LOCKED_OUT:
        cutover->lock_wait += cutover->lock_wait / 2;
        return wait_for_holders(move, &cutover->arena, error) &&
               name_table_holders(move, move->source, &cutover->arena, error) &&
               name_table_holders(move, move->target, &cutover->arena, error);
    case TOO_SLOW:
        if (++cutover->slow_tries == SLOW_TRIES_TO_MENTION)
            cluster_notice(move->cluster,
                           "the last round on shard \"%s\" does not fit into a pause of %" PRId64
                           " ms. The cutover is tried until it does; or stop, and resume with a "
                           "higher --max-pause",
                           move->plan->source, cutover->max_pause);
        return sessions_sleep(move, cutover->slow_tries < 10 ? 100 * cutover->slow_tries : 1000,
                              error);
    case TABLES_DIFFER:
        /* Disarm, since a new partition may need a copy, and that begins by emptying it. */
        return cutover_disarm(move, error) && checksum_step(move, error) &&
               cutover_arm_step(move, error);
    default:
        return true;
    }
}

/* Below deadlock_timeout, so that in a deadlock the mover gives up and the application does not. */
static bool limit_lock_wait(struct move *move, struct cutover *cutover, shardring_error **error)
{
    const PGresult *half = session_query(move->source, sql_move_longest_lock_wait, NULL, error);

    if (!half)
        return false;
    int64_t longest = result_integer(half, 0, 0);
    if (cutover->max_pause && longest > cutover->max_pause / 2)
        longest = cutover->max_pause / 2;
    cutover->longest_lock_wait = longest < 1 ? 1 : longest;
    return true;
}

bool cutover_step(struct move *move, shardring_error **error)
{
    struct cutover cutover = {.next_map = settle_next_map(move, move->plan->target),
                              .max_pause = move->cluster->config->max_pause,
                              .lock_wait = FIRST_LOCK_WAIT_MS,
                              .outcome = LOCKED_OUT};
    bool done = limit_lock_wait(move, &cutover, error);

    while (done && cutover.outcome != CUT_OVER) {
        if (cutover.lock_wait > cutover.longest_lock_wait)
            cutover.lock_wait = cutover.longest_lock_wait;

        /* Catch up just before each try, so that its last round is short. */
        done = catch_up_step(move, error) && try_cutover(move, &cutover, error) &&
               after_try(move, &cutover, error);
        arena_free(&cutover.arena);
    }
    map_free(cutover.next_map);
    return done;
}
