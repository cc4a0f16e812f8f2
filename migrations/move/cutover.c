/* The handover: arming the target, and the one commit that changes the owner. */
#include "migrations/move/internal.h"

#include <string.h>

#include "router/base/clock.h"
#include "schema/sql.h"

enum {
    FIRST_LOCK_WAIT_MS = 10,
    TABLE_LOCK_WAIT_MS = 100,
    FEW_ENTRIES = 500, /* always worth a try in the last round */
    MISSES_TO_MENTION = 3
};

/* What one try at the cutover came to. */
enum outcome { CUT_OVER, LOCKED_OUT, TOO_SLOW, TABLES_DIFFER };

/* The target admits nobody yet: a standby that has only this must not serve its older rows. */
bool move_arm(struct move *move, shardring_error **error)
{
    while (!move->has_turn && atomic_exchange(&move->crew->turn_taken, true))
        if (!watch_sleep(move_watch(move), 10, error))
            return false;
    move->has_turn = true;

    return move_begin_target(move, error) &&
           ownership_assign(move->target, move->plan->tokens, "arriving", error) &&
           session_runf(move->target, error,
                        "CALL shardring.define('arrival_epoch', %" PRId64 "::int8); COMMIT",
                        INT64_MAX);
}

/*
 * These commit with the last round and with the cutover. A router that slept through a move there
 * and back believes in this target already; the epoch keeps it out until there is a ring that says
 * so. Equal receipts prove that the target has this try's last round.
 */
static bool write_receipts(struct move *move, shardring_error **error)
{
    const bool written = session_runf(
        move->target, error,
        "CALL shardring.define('arrival_epoch', %" PRId64 "::int8);"
        "INSERT INTO shardring.receipts (move, receipt) VALUES ('%s', gen_random_uuid())"
        "    ON CONFLICT (move) DO UPDATE SET receipt = excluded.receipt RETURNING receipt",
        move->cluster->map->epoch + 1, move->plan->name);

    return written &&
           session_run(move->source,
                       "INSERT INTO shardring.receipts (move, receipt) VALUES ($1, $2)",
                       PARAMS(move->plan->name, PQgetvalue(move->target->result, 0, 0)), error);
}

/* Keeps out all that leaves_compare would notice, and none of the application's reads or writes. */
static bool lock_tables(const struct move *move, struct session *session, shardring_error **error)
{
    struct arena arena = {0};
    struct lines names = {.separator = ", "};

    lines_add(&names, "shardring.strays");
    for (size_t i = 0; i < move->shapes.count; i++)
        lines_add(&names, "%s", move->shapes.items[i].table->name);

    const PGresult *parents =
        inspect(session, &arena, move->cluster->map, sql_move_lock_parents, NULL, error);
    const bool done =
        parents &&
        session_runf(session, error,
                     "SET LOCAL lock_timeout = %d; LOCK %s IN ROW EXCLUSIVE MODE; %s",
                     TABLE_LOCK_WAIT_MS, lines_finish(&names, &arena), PQgetvalue(parents, 0, 0));
    arena_free(&arena);
    return done;
}

/* No one sees these writes before the commit, so they need not lengthen the pause. */
static bool give_up_ranges(struct move *move, const char *map, shardring_error **error)
{
    if (!move_check_tenure(move, move->source, error) ||
        !session_run(move->source, "LOCK shardring.cluster IN EXCLUSIVE MODE", NULL, error))
        return false;

    const char *set = ownership_of(move->source, move->plan->tokens, error);
    if (set && strcmp(set, "leaving") != 0)
        return fail(error, SHARDRING_MISUSE,
                    "another operator has ended the move from shard \"%s\"", move->plan->source);
    return set && ownership_assign(move->source, move->plan->tokens, "", error) &&
           session_run(move->source, "CALL shardring.store($1)", PARAMS(map), error);
}

/*
 * The pause: from asking for the turnstile to the commit. The server's timeouts end it if this
 * process goes silent. A fifth of the time is kept for the commit, which cannot be called off.
 */
static bool pause_and_ship(struct move *move, int64_t lock_wait, int64_t limit, int64_t *entries,
                           shardring_error **error)
{
    const int64_t max_pause = move->cluster->config->max_pause, max_rate = move->meter.max_rate;

    move->meter.max_rate = 0;
    move->deadline = max_pause ? clock_now() + max_pause - max_pause / 5 : 0;
    const bool done =
        session_runf(move->source, error,
                     "SET LOCAL lock_timeout = %" PRId64 "; SET LOCAL statement_timeout = %" PRId64
                     "; SET LOCAL idle_in_transaction_session_timeout = %" PRId64
                     "; LOCK shardring.turnstile IN ACCESS EXCLUSIVE MODE",
                     lock_wait, max_pause, max_pause) &&
        round_ship(move, limit, entries, error) &&
        (*entries > limit || session_run(move->target, "COMMIT", NULL, error));
    move->deadline = 0;
    move->meter.max_rate = max_rate;
    return done;
}

/* Lets the application go on after a try that it was too busy for. Any other failure stands. */
static bool back_off(struct move *move, shardring_error *failure, enum outcome *outcome,
                     shardring_error **error)
{
    if (error_has_sqlstate(failure, "55P03") || error_has_sqlstate(failure, "40P01")) {
        *outcome = LOCKED_OUT;
    } else if (shardring_error_code(failure) == SHARDRING_TIMEOUT) {
        *outcome = TOO_SLOW;
        move_disconnect(move);
    } else if (failure) {
        return error_pass(error, failure);
    }
    shardring_error_free(failure);
    session_rollback(move->source);
    session_rollback(move->target);
    return move->source || (move_connect_source(move, error) && move_connect_target(move, error));
}

static bool try_cutover(struct move *move, const char *map, int64_t lock_wait, int64_t limit,
                        enum outcome *outcome, shardring_error **error)
{
    shardring_error *failure = NULL;
    enum tables tables = TABLES_SAME;
    int64_t entries = 0;

    const bool ready = move_begin_target(move, &failure) &&
                       lock_tables(move, move->target, &failure) &&
                       session_run(move->source, "BEGIN", NULL, &failure) &&
                       lock_tables(move, move->source, &failure) &&
                       leaves_compare(move, &tables, &failure) && tables == TABLES_SAME &&
                       give_up_ranges(move, map, &failure) && write_receipts(move, &failure) &&
                       pause_and_ship(move, lock_wait, limit, &entries, &failure);

    *outcome = tables != TABLES_SAME ? TABLES_DIFFER : entries > limit ? TOO_SLOW : CUT_OVER;
    if (!ready || *outcome != CUT_OVER)
        return back_off(move, failure, outcome, error);

    /* The commit point. If the answer is lost, the next attempt asks the source. */
    return session_run(move->source, "COMMIT", NULL, error);
}

/* Each try stalls the moving keys, so make none while a holder from the last is still there. */
static bool outwait_holders(struct move *move, shardring_error **error)
{
    struct arena arena = {0};
    const struct blocker_sink sink = move_blockers(move);
    const PGresult *holders = session_rows(move->source, &arena, sql_shard_holders,
                                           PARAMS("shardring.turnstile", ""), error);
    struct round round;
    const char *who = NULL;

    for (int64_t pause = 20; holders && watch_sleep(move_watch(move), pause, error); pause = 200) {
        who = session_value(move->source, sql_shard_holders,
                            PARAMS("shardring.turnstile", PQgetvalue(holders, 0, 1)), error);
        if (!who || !*who)
            break;
        if (pause > 20)
            sink.blocked(sink.context,
                         format(&arena, "%s, which holds a moving key on shard \"%s\"", who,
                                move->plan->source));
        who = NULL;
        if (!round_begin(move, &round, error) || !round_end(move, &round, error))
            break;
    }
    if (who)
        sink.blocked(sink.context, NULL);
    arena_free(&arena);
    return who != NULL;
}

static bool name_table_holders(struct move *move, struct session *session, shardring_error **error)
{
    const char *who = session_value(session, sql_move_schema_changes, NULL, error);

    if (who && *who)
        move_blockers(move).blocked(
            move, format(&move->arena, "%s on shard \"%s\"", who, session->shard));
    return who != NULL;
}

/* Below deadlock_timeout, so that in a deadlock the mover gives up and the application does not. */
static bool longest_lock_wait(struct move *move, int64_t *longest, shardring_error **error)
{
    const int64_t max_pause = move->cluster->config->max_pause;
    const PGresult *half = session_query(
        move->source, "SELECT setting::int8 / 2 FROM pg_settings WHERE name = 'deadlock_timeout'",
        NULL, error);

    if (!half)
        return false;
    *longest = result_integer(half, 0, 0);
    if (max_pause && *longest > max_pause / 2)
        *longest = max_pause / 2;
    if (*longest < 1)
        *longest = 1;
    return true;
}

/* As many entries as the last round's pace would ship in half the pause. */
static int64_t entry_limit(const struct move *move, const struct round *last)
{
    const int64_t max_pause = move->cluster->config->max_pause;

    if (max_pause == 0)
        return INT64_MAX - 1;
    return FEW_ENTRIES + last->entries * max_pause / (2 * last->milliseconds + 1);
}

static bool after_slow_try(struct move *move, int misses, shardring_error **error)
{
    if (misses == MISSES_TO_MENTION)
        cluster_notice(move->cluster,
                       "the last round on shard \"%s\" does not fit into a pause of %" PRId64
                       " ms. The cutover is tried until it does; or stop, and resume with a higher "
                       "--max-pause",
                       move->plan->source, move->cluster->config->max_pause);
    return watch_sleep(move_watch(move), misses < 10 ? 100 * misses : 1000, error);
}

/* Disarmed, since a new partition may need a copy, and that begins by emptying it. */
static bool verify_again(struct move *move, shardring_error **error)
{
    return move_begin_target(move, error) &&
           ownership_assign(move->target, move->plan->tokens, "", error) &&
           session_run(move->target, "COMMIT", NULL, error) && move_verify(move, error) &&
           move_arm(move, error);
}

bool move_cut_over(struct move *move, shardring_error **error)
{
    struct arena arena = {0};
    struct map *next = move_next_map(move, move->plan->target);
    const char *map = json_text(&arena, map_to_json(next));
    int64_t lock_wait = FIRST_LOCK_WAIT_MS, longest = 0;
    int misses = 0;
    bool done = longest_lock_wait(move, &longest, error);

    for (enum outcome outcome = LOCKED_OUT; done && outcome != CUT_OVER;) {
        struct round last;

        if (lock_wait > longest)
            lock_wait = longest;
        done = rounds_run(move, &last, error) &&
               try_cutover(move, map, lock_wait, entry_limit(move, &last), &outcome, error);
        if (done && outcome == LOCKED_OUT) {
            lock_wait += lock_wait / 2;
            done = outwait_holders(move, error) && name_table_holders(move, move->source, error) &&
                   name_table_holders(move, move->target, error);
        } else if (done && outcome == TOO_SLOW) {
            done = after_slow_try(move, ++misses, error);
        } else if (done && outcome == TABLES_DIFFER) {
            done = verify_again(move, error);
        }
    }
    map_free(next);
    arena_free(&arena);
    return done;
}
