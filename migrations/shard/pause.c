/* Fitting the wait for a lock to the transactions in its way, within max_pause. */
#include "migrations/shard/pause.h"

#include <inttypes.h>

#include "migrations/shard/gateway_readers.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum {
    FIRST_LOCK_WAIT_MS = 20,
    QUIET_MS = 500, /* before anyone is named */
    LONGEST_POLL_MS = 200,
    HARMLESS_WAIT_MS = 40, /* shorter than any lock_timeout that an application would set */
    GATEWAY_GRACE_MS = 3000,
    DETOUR_MISSES = 2,
    MISFITS_TO_MENTION = 2,
    LONGEST_REST_MS = 10000
};

static int64_t larger(int64_t one, int64_t other)
{
    return one > other ? one : other;
}

static int64_t smaller(int64_t one, int64_t other)
{
    return one < other ? one : other;
}

/* When the watchdog acts. A fifth is kept for a commit, which cannot be called off. */
static int64_t patience(const struct pause *pause)
{
    const int64_t max_pause = pause->sink.config->max_pause;

    return max_pause - max_pause / 5;
}

int64_t pause_longest_lock_wait(const struct pause *pause)
{
    const int64_t limit = patience(pause);

    return limit ? larger(limit - limit / 16 - pause->work, FIRST_LOCK_WAIT_MS) : INT32_MAX;
}

struct pause pause_new(struct blocker_sink sink, const char *subject)
{
    return (struct pause){.sink = sink, .subject = subject, .lock_wait = FIRST_LOCK_WAIT_MS};
}

bool pause_connect(const struct pause *pause, struct session *session, shardring_error **error)
{
    return watchdog_connect(session, error) &&
           (!pause->has_detour ||
            session_run(session, "CALL shardring.set_pausing(true)", NULL, error));
}

bool pause_begin(const struct pause *pause, struct session *session, enum counting counting,
                 shardring_error **error)
{
    return watchdog_start(session, counting, patience(pause), error) &&
           (!pause->ends_readers || watchdog_end_readers(session, error));
}

const char *pause_detour(const struct pause *pause)
{
    return pause->has_detour && pause->detour_misses < DETOUR_MISSES &&
                   pause->lock_wait > HARMLESS_WAIT_MS
               ? "LOCK shardring.turnstile; "
               : "";
}

bool pause_end_detour(const struct pause *pause, struct session *session, shardring_error **error)
{
    return !pause->has_detour ||
           session_run(session, "CALL shardring.set_pausing(false)", NULL, error);
}

/* 55P03 is a lock timeout, and 40P01 a deadlock. */
bool pause_gave_way(const shardring_error *failure, const struct verdict *verdict)
{
    return verdict->reason != VERDICT_NONE || error_has_sqlstate(failure, "55P03") ||
           error_has_sqlstate(failure, "40P01");
}

bool pause_own_sql_gave_way(const shardring_error *failure, const struct verdict *verdict)
{
    return pause_gave_way(failure, verdict) || error_has_sqlstate(failure, "57014");
}

static void tell(struct pause *pause, const char *who)
{
    pause->sink.blocked(pause->sink.context, who);
    pause->told = true;
}

/*
 * A try waits too briefly for the server to cancel autovacuum, so wait longer, for a lock that
 * stalls nobody. If that fails, the worker is waited for as any other holder is.
 */
static bool cancel_vacuums(struct pause *pause, struct session *session, const char *holders,
                           shardring_error **error)
{
    if (!*holders)
        return true;

    enum { TABLE, STATEMENTS };
    SCOPED_ARENA arena = {0};
    SCOPED(error_clear) shardring_error *failure = NULL;
    const PGresult *found =
        session_rows(session, &arena, sql_shard_vacuums, PARAMS(holders), error);

    if (PQntuples(found) == 0)
        return found != NULL;
    tell(pause, format(&arena, "autovacuum to leave %s on shard \"%s\"",
                       PQgetvalue(found, 0, TABLE), session->shard));
    return session_run(session, PQgetvalue(found, 0, STATEMENTS), NULL, &failure) ||
           session->connection || error_repeat(error, failure);
}

/* What schema/shard/holders.sql says. */
struct holders {
    const char *who;     /* "" once all have gone */
    bool only_gateway;   /* they are all its readers */
    const char *refusal; /* why this role cannot end those, or "" */
};

static bool read_holders(struct session *session, const char *transactions, struct arena *arena,
                         struct holders *holders, shardring_error **error)
{
    enum { WHO, ONLY_GATEWAY, REFUSAL };
    const PGresult *row =
        session_rows(session, arena, gateway_readers_with(arena, sql_shard_holders),
                     PARAMS(transactions), error);

    if (row)
        *holders = (struct holders){PQgetvalue(row, 0, WHO), result_bool(row, 0, ONLY_GATEWAY),
                                    PQgetvalue(row, 0, REFUSAL)};
    return row != NULL;
}

static void name_holders(struct pause *pause, const char *shard, const struct holders *holders)
{
    SCOPED_ARENA arena = {0};
    const char *who =
        format(&arena, "%s, using %s on shard \"%s\"", holders->who, pause->subject, shard);

    tell(pause, holders->only_gateway && *holders->refusal
                    ? format(&arena, "the gateway: %s. %s", who, holders->refusal)
                    : who);
}

/* Whether these holders are to be ended, and not waited for. Says so the first time. */
static bool decide_to_end(struct pause *pause, const char *shard, const struct holders *holders)
{
    SCOPED_ARENA arena = {0};

    if (!holders->only_gateway || pause->ends_nobody)
        return false;
    if (pause->gateway_since == 0)
        pause->gateway_since = clock_now();
    if (*holders->refusal || clock_now() - pause->gateway_since < GATEWAY_GRACE_MS)
        return false;
    if (!pause->ends_readers) {
        tell(pause, format(&arena,
                           "the gateway to leave shard \"%s\": ending %s, and any more of its "
                           "sessions that are in the way",
                           shard, holders->who));
        pause->ends_readers = true;

        /* How long its readers took says nothing of the tries to come. */
        pause->drain = pause->enough = 0;
        pause->misfits = pause->detour_misses = 0;
    }
    return true;
}

/*
 * The age of another role's transaction is hidden, so watch how long the holders take to end. That
 * is also the wait that would have got the lock. Those that the next try will end do not count.
 * Gives -1 on failure.
 */
static int64_t await_holders(struct pause *pause, struct session *session, const char *transactions,
                             shardring_error **error)
{
    const int64_t start = clock_now();
    /* Once there is advice, name only a holder that the advice would not cover. */
    int64_t next_naming = start + larger(QUIET_MS, pause->enough), last_seen = start;
    int64_t others_seen = start;

    while (*transactions) {
        SCOPED_ARENA arena = {0};
        struct holders holders;

        if (!read_holders(session, transactions, &arena, &holders, error))
            return -1;
        last_seen = clock_now();
        if (!*holders.who)
            break;
        if (decide_to_end(pause, session->shard, &holders))
            return others_seen - start;
        if (!holders.only_gateway)
            others_seen = last_seen;
        if (last_seen >= next_naming) {
            name_holders(pause, session->shard, &holders);
            next_naming = last_seen + 4 * (int64_t)QUIET_MS;
        }
        if (pause->meanwhile && last_seen - start >= QUIET_MS &&
            !pause->meanwhile(pause->sink.context, error))
            return -1;
        if (!session_sleep(session->stop_check,
                           smaller(2 + (last_seen - start) / 16, LONGEST_POLL_MS), error))
            return -1;
    }
    return last_seen - start;
}

/* Looks at whom a running statement waits for. If that fails, the statement goes on waiting. */
static void look_at_blockers(struct pause *pause, struct session *session, int64_t *next_naming)
{
    SCOPED_ARENA arena = {0};
    struct session *other = watchdog_borrow(session);
    const char *pid = format_integer(&arena, session->pid);
    const char *blockers = session_value(other, sql_shard_blockers, PARAMS(pid), NULL);
    struct holders holders;

    if (!blockers || !*blockers ||
        !read_holders(other, format(&arena, "%s", blockers), &arena, &holders, NULL) ||
        !*holders.who) {
        *next_naming = larger(*next_naming, clock_now() + QUIET_MS);
    } else if (decide_to_end(pause, session->shard, &holders)) {
        (void)!session_run(other, gateway_readers_with(&arena, sql_shard_end_gateway_readers),
                           PARAMS(pid), NULL);
    } else if (clock_now() >= *next_naming) {
        name_holders(pause, session->shard, &holders);
        *next_naming = clock_now() + 4 * (int64_t)QUIET_MS;
    }
}

bool pause_run_concurrently(struct pause *pause, struct session *session, const char *sql,
                            shardring_error **error)
{
    int64_t next_look = clock_now() + LONGEST_POLL_MS, next_naming = clock_now() + QUIET_MS;

    if (!session_send(session, sql, NULL, error))
        return false;
    while (PQisBusy(session->connection)) {
        if (clock_now() >= next_look) {
            look_at_blockers(pause, session, &next_naming);
            next_look = clock_now() + LONGEST_POLL_MS;
        }
        if (!session_read(session, error))
            return false;
    }
    return session_receive(session, error) != NULL;
}

/* The next of 1, 2, 5, 10, 20 and so on. */
static int64_t round_up(int64_t milliseconds)
{
    for (int64_t unit = 1;; unit *= 10)
        if (milliseconds <= 5 * unit)
            return milliseconds <= unit ? unit : milliseconds <= 2 * unit ? 2 * unit : 5 * unit;
}

static const char *spell_time(struct arena *arena, int64_t milliseconds)
{
    return milliseconds % 1000 == 0 ? format(arena, "%" PRId64 "s", milliseconds / 1000)
                                    : format(arena, "%" PRId64 "ms", milliseconds);
}

/* Notes why the pause is not enough, and what would be. `drain` is that of several tries. */
static void note_misfit(struct pause *pause, const char *shard, const struct verdict *verdict,
                        int64_t drain)
{
    SCOPED_ARENA arena = {0};
    const int64_t max_pause = pause->sink.config->max_pause, needed = drain + pause->work;
    const int64_t enough = round_up(2 * larger(needed, max_pause));
    const char *obstacle, *remedy;

    if (pause->misfits++ == 0)
        pause->misfit_since = clock_now();
    if (verdict->reason == VERDICT_TIMEOUT) {
        obstacle = format(&arena, "%s, and its sessions would wait longer", verdict->timeout);
        remedy = "raise that timeout for now, or stop those sessions for a moment";
    } else if (verdict->reason == VERDICT_DEADLOCK) {
        obstacle =
            "each try would deadlock with a transaction that takes its locks in another order";
        remedy = "stop those transactions for a moment";
    } else if (enough <= pause->enough) {
        return; /* the same advice in other figures would only be noise */
    } else {
        const char *limit = spell_time(&arena, max_pause);

        pause->enough = enough;
        if (verdict->reason != VERDICT_PAUSE || drain > max_pause / 2)
            obstacle = format(&arena,
                              "transactions take about %" PRId64 " ms to end, too long "
                              "for a pause of %s",
                              drain, limit);
        else
            obstacle = format(&arena, "the work%s does not fit into a pause of %s",
                              pause->work ? " and its round trips" : "", limit);
        remedy = format(&arena, "use --max-pause %s", spell_time(&arena, enough));
    }
    snprintf(pause->obstacle, sizeof pause->obstacle, "%s on shard \"%s\": %s", pause->subject,
             shard, obstacle);
    snprintf(pause->remedy, sizeof pause->remedy, "%s", remedy);
}

/* `rested` is how long the holders went on after the try. */
static void adapt(struct pause *pause, const char *shard, const struct verdict *verdict,
                  int64_t rested)
{
    const int64_t waited = pause->lock_wait, longest = pause_longest_lock_wait(pause);

    /* A busy server's watchdog may miss a short wait. It sees a longer one. */
    if (verdict->reason == VERDICT_NONE && !*verdict->holders) {
        pause->lock_wait += waited / 4;
        return;
    }

    /* One long transaction says nothing of the load, so go by the shorter of the last two tries. */
    const int64_t drain = smaller(waited + rested, pause->drain);
    pause->drain = waited + rested;
    if (drain == 0)
        return;

    /* A wait that is known to be too short would stall the application for nothing. */
    if (drain > longest)
        pause->lock_wait = FIRST_LOCK_WAIT_MS;
    else if (*verdict->holders)
        pause->lock_wait = smaller(larger(drain + drain / 8, waited + waited / 4), longest);

    if (drain > longest || waited >= longest || verdict->reason == VERDICT_PAUSE ||
        verdict->reason == VERDICT_TIMEOUT)
        note_misfit(pause, shard, verdict, drain);
}

bool pause_rest(struct pause *pause, struct session *session, const struct verdict *verdict,
                shardring_error **error)
{
    const int64_t start = clock_now(), waited = pause->lock_wait;
    const bool detoured = *pause_detour(pause);

    if (!cancel_vacuums(pause, session, verdict->holders, error))
        return false;

    const int64_t rested = await_holders(pause, session, verdict->holders, error);
    if (rested < 0)
        return false;
    adapt(pause, session->shard, verdict, rested);

    /* Long transactions on other tables must not hold this one up for good. */
    pause->detour_misses += detoured && pause->drain > pause_longest_lock_wait(pause);
    pause->has_detour |=
        pause->may_detour && larger(pause->drain, pause->lock_wait) > HARMLESS_WAIT_MS;
    if (pause->misfits >= MISFITS_TO_MENTION) {
        SCOPED_ARENA arena = {0};

        tell(pause,
             format(&arena, "a quieter moment to lock %s. To go on now, interrupt this and %s",
                    pause->obstacle, pause->remedy));
    }

    /* Tries that are likely to stall the application for nothing come ever more seldom. */
    const int64_t rest = verdict->reason == VERDICT_NONE
                             ? smaller(3 * waited, QUIET_MS)
                             : smaller(patience(pause) * pause->misfits + waited, LONGEST_REST_MS);
    return session_sleep(session->stop_check, start + rest - clock_now(), error);
}

bool pause_may_go_on(const struct pause *pause, shardring_error **error)
{
    const int64_t limit = pause->sink.config->retry_time;

    if (limit == 0 || pause->misfits <= MISFITS_TO_MENTION ||
        clock_now() - pause->misfit_since < limit)
        return true;
    fail(error, SHARDRING_SQL, "cannot lock %s", pause->obstacle);
    return error_hint(error, "Try again at a quieter time, or %s.", pause->remedy);
}

void pause_end(const struct pause *pause)
{
    if (pause->told)
        pause->sink.blocked(pause->sink.context, NULL);
}
