/* Arming the target, and the cutover: the one commit that changes the owner. */
#include "migrations/move/internal.h"

#include <string.h>

#include "migrations/shard/install.h"
#include "migrations/shard/pause.h"
#include "schema/sql.h"

enum {
    TABLE_LOCK_WAIT_MS = 100,
    FEW_ENTRIES = 500 /* always worth a try in the last round */
};

struct cutover {
    struct map *next_map;
    struct pause pause;

    /* Of the current try. */
    struct arena arena;
    enum {
        TABLES_LOCKED, /* by a schema change */
        TABLES_DIFFER,
        GAVE_WAY, /* in the pause */
        CUT_OVER
    } outcome;
    struct verdict verdict;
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
 * This commits with the last round. A router that missed a move there and back sends keys to this
 * target already; the epoch keeps it out until it has read the next ring. Gives the receipt.
 */
static const char *prepare_target(struct move *move, struct arena *arena, shardring_error **error)
{
    const char *sql =
        format(arena,
               "CALL shardring.define('arrival_epoch', %" PRId64 "::int8);"
               "INSERT INTO shardring.receipts (move, receipt) VALUES ('%s', gen_random_uuid())"
               "    ON CONFLICT (move) DO UPDATE SET receipt = excluded.receipt RETURNING receipt",
               move->cluster->map->epoch + 1, move->plan->name);

    if (!sessions_begin_target(move, error) || !lock_tables(move, move->target, arena, error))
        return NULL;
    const PGresult *row = session_rows(move->target, arena, sql, NULL, error);
    return row ? PQgetvalue(row, 0, 0) : NULL;
}

/* As many log entries as the latest round's pace would ship in half of what the link leaves. */
static int64_t entry_limit(const struct move *move)
{
    const int64_t max_pause = move->cluster->config->max_pause, latency = move->round.latency;

    if (max_pause == 0)
        return INT64_MAX - 1;
    if (max_pause <= latency)
        return FEW_ENTRIES;
    return FEW_ENTRIES + move->round.entries * (max_pause - latency) /
                             (2 * (move->round.milliseconds - latency) + 1);
}

/* All of one try but the source's commit. The outcome says whether that may follow. */
static bool prepare_commit(struct move *move, struct cutover *cutover, shardring_error **error)
{
    struct arena *arena = &cutover->arena;
    const int64_t limit = entry_limit(move);
    enum tables tables;

    cutover->outcome = TABLES_LOCKED;
    cutover->pause.work = move->round.milliseconds;
    if (!pause_connect(&cutover->pause, move->source, error))
        return false;

    /* The target goes first, so that the source holds no lock while that takes its time. */
    const char *receipt = prepare_target(move, arena, error);
    if (!receipt)
        return false;

    /* Lock first: the comparison below stays true only while no schema change can start. */
    if (!session_run(move->source, "BEGIN", NULL, error) ||
        !lock_tables(move, move->source, arena, error))
        return false;

    /* The log cannot tell of TRUNCATE, ATTACH and their like, but the fingerprints do. */
    if (!partitions_compare(move, &tables, error))
        return false;
    if (tables != TABLES_SAME) {
        cutover->outcome = TABLES_DIFFER;
        return true;
    }

    /*
     * No one sees these writes before the commit, so they need not lengthen the pause. Equal
     * receipts prove that the target has this try's last round.
     */
    if (!give_up_ranges(move, cutover->next_map, error) ||
        !session_run(move->source, "INSERT INTO shardring.receipts (move, receipt) VALUES ($1, $2)",
                     PARAMS(move->plan->name, receipt), error))
        return false;

    /* The watchdog runs before the turnstile is asked for, so the pause ends whatever we do. */
    if (!pause_begin(&cutover->pause, move->source, COUNT_ALL, error))
        return false;
    cutover->outcome = GAVE_WAY;
    move->is_pausing = true;
    move->meter.max_rate = 0;

    /*
     * Once the lock is granted no write to a moving key is open, so this last round ships all that
     * is left. The target commits before the source, so whoever reads the next ring finds every
     * row.
     */
    const char *lock =
        format(arena, "SET LOCAL lock_timeout = %" PRId64 "; LOCK shardring.turnstile",
               cutover->pause.lock_wait);
    if (!ship_changes(move, lock, limit, error))
        return false;
    if (move->round.entries <= limit)
        cutover->outcome = CUT_OVER;
    return true;
}

/* Readies the sessions for another try, after one that gave way. Any other failure stands. */
static bool back_off(struct move *move, struct cutover *cutover, shardring_error *failure,
                     shardring_error **error)
{
    if (!pause_own_sql_gave_way(failure, &cutover->verdict) &&
        reason_of(failure) != REASON_TRY_AGAIN)
        return error_pass(error, failure);
    shardring_error_free(failure);

    if (!move->source->connection || !move->target->connection) {
        sessions_close(move);
        if (!sessions_open(move, error))
            return false;
    }
    if (cutover->outcome != CUT_OVER)
        return true;

    /* The COMMIT was sent. Only the source knows whether it came before the watchdog acted. */
    const char *set = ownership_ask_source(move, error);
    if (!set)
        return false;
    if (strcmp(set, "leaving") != 0)
        return reason_fail(error, REASON_TRY_AGAIN, "shard \"%s\" did not confirm the cutover",
                           move->plan->source);
    session_rollback(move->source);
    cutover->outcome = GAVE_WAY;
    return true;
}

static bool try_cutover(struct move *move, struct cutover *cutover, shardring_error **error)
{
    shardring_error *failure = NULL;
    bool done = prepare_commit(move, cutover, &failure);

    move->is_pausing = false;
    move->meter.max_rate = move->workers->max_rate;

    /* The commit point. If the answer is lost, the next attempt asks the source. */
    if (done && cutover->outcome == CUT_OVER)
        done = session_run(move->source, "COMMIT", NULL, &failure);

    /* The source lets go first, since the application waits there. */
    cutover->verdict = watchdog_finish(move->source, &cutover->arena);
    session_rollback(move->target);

    /* A log that is too long for the pause counts as a pause that was too long. */
    if (done && cutover->outcome == GAVE_WAY)
        cutover->verdict.reason = VERDICT_PAUSE;
    return done || back_off(move, cutover, failure, error);
}

static bool keep_log_short(void *move, shardring_error **error)
{
    return catch_up_begin_round(move, error) && catch_up_end_round(move, error);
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
    case TABLES_LOCKED:
        return name_table_holders(move, move->source, &cutover->arena, error) &&
               name_table_holders(move, move->target, &cutover->arena, error) &&
               sessions_sleep(move, TABLE_LOCK_WAIT_MS, error);
    case TABLES_DIFFER:
        /* Disarm, since a new partition may need a copy, and that begins by emptying it. */
        return cutover_disarm(move, error) && checksum_step(move, error) &&
               cutover_arm_step(move, error);
    case GAVE_WAY:
        /* It never gives up. With no mover the log would grow, and a quiet moment may yet come. */
        return pause_rest(&cutover->pause, move->source, &cutover->verdict, error);
    default:
        pause_end(&cutover->pause);
        return true;
    }
}

bool cutover_step(struct move *move, shardring_error **error)
{
    struct cutover cutover = {.next_map = settle_next_map(move, move->plan->target),
                              .pause = pause_new(progress_sink(move), "the moving keys")};
    bool done = true;

    cutover.pause.meanwhile = keep_log_short;
    while (done && cutover.outcome != CUT_OVER) {
        /* Catch up just before each try, so that its last round is short. */
        done = catch_up_step(move, error) && try_cutover(move, &cutover, error) &&
               after_try(move, &cutover, error);
        arena_free(&cutover.arena);
    }
    map_free(cutover.next_map);
    return done;
}
