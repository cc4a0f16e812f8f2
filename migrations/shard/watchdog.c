/* Starting schema/watch/watchdog.sql, and reading its reports. */
#include "migrations/shard/watchdog.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/base/reason.h"
#include "migrations/shard/gateway_readers.h"
#include "migrations/shard/locks.h"
#include "router/base/clock.h"
#include "router/base/input.h"
#include "router/base/text.h"
#include "router/login/connect.h"
#include "schema/sql.h"

enum { REPORT_WAIT_MS = 2000, ROOM_WAIT_MS = 200 };

static void dismiss(struct session *session)
{
    session_close(session->watchdog);
    session->watchdog = NULL;
}

static void keep_report(void *context, const PGresult *notice)
{
    struct session *watchdog = context;

    if (text_equal(PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED), "INFO"))
        must_succeed(
            text_set(&watchdog->report, PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY)));
}

static void forget_report(struct session *watchdog)
{
    must_succeed(text_set(&watchdog->report, NULL));
}

/* Takes in what the watchdog has sent. Does not wait. */
static bool is_running(struct session *watchdog)
{
    return watchdog && watchdog->connection && input_read(watchdog->connection) &&
           PQisBusy(watchdog->connection);
}

/* Waits a short time for the loop's end, or for a report. Dismisses a watchdog that is late. */
static void await(struct session *session, bool report)
{
    const int64_t deadline = clock_now() + REPORT_WAIT_MS;
    struct session *watchdog = session->watchdog;

    while (is_running(watchdog) && !(report && watchdog->report)) {
        if (clock_now() >= deadline) {
            dismiss(session);
            return;
        }
        poll(&(struct pollfd){PQsocket(watchdog->connection), .events = POLLIN}, 1, INPUT_INTERVAL);
    }
}

/* Readies it for another loop, unless a lease keeps the present one going. */
static void await_end(struct session *session)
{
    if (watch_lease(session->watch) == LEASE_NONE)
        await(session, false);
    if (!session->watchdog || is_running(session->watchdog))
        return;
    if (PQtransactionStatus(session->watchdog->connection) == PQTRANS_ACTIVE)
        session_receive(session->watchdog, NULL);
    if (PQtransactionStatus(session->watchdog->connection) != PQTRANS_IDLE)
        dismiss(session);
}

static bool log_in(struct session *session, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    PGconn *connection = watch_connect(session->watch, session->connection);

    if (PQstatus(connection) != CONNECTION_OK) {
        connect_fail(connection, error);
        PQfinish(connection);
        error_shard(error, session->shard);
        return error_context(error, "cannot connect a watchdog to shard \"%s\"", session->shard);
    }
    session->watchdog =
        session_start(connection, session->shard, session->watches, session->stop_check, error);
    if (session->watchdog &&
        session_runf(
            session->watchdog, error,
            "%s %s; SET application_name = 'shardctl watchdog';"
            "SET shardring.watched = %d; SET shardring.dead_after = %" PRId64 ";"
            "SET shardring.end_readers = %s",
            sql_shard_settings, watch_mark(session->watchdog->watch), session->pid,
            watches_dead_after(session->watches),
            session_literal(session->watchdog, &arena,
                            gateway_readers_with(&arena, sql_shard_end_gateway_readers)))) {
        PQsetNoticeReceiver(connection, keep_report, session->watchdog);
        return true;
    }
    dismiss(session);
    return false;
}

bool watchdog_connect(struct session *session, shardring_error **error)
{
    shardring_error *failure = NULL;

    if (!session->connection)
        return session_lose(session, error);
    await_end(session);
    if (session->watchdog || log_in(session, &failure))
        return true;
    if (!error_has_sqlstate(failure, SQLSTATE_TOO_MANY_CLIENTS))
        return error_pass(error, failure);

    /* No pause may begin without a watchdog, while a probe can be done without. */
    error_clear(&failure);
    watches_make_room(session->watches, session->shard);
    return session_sleep(session->stop_check, ROOM_WAIT_MS, error) &&
           (log_in(session, error) ||
            error_hint(error, "Raise the CONNECTION LIMIT of the role or the database, or the "
                              "server's max_connections."));
}

void watchdog_disconnect(struct session *session)
{
    await_end(session);
    if (!is_running(session->watchdog))
        dismiss(session);
}

struct session *watchdog_borrow(struct session *session)
{
    return watchdog_connect(session, NULL) && !is_running(session->watchdog) ? session->watchdog
                                                                             : NULL;
}

/* Starts the loop unless it runs, and waits for its first word. */
static bool run(struct session *session, shardring_error **error)
{
    struct session *watchdog = session->watchdog;

    if (PQtransactionStatus(watchdog->connection) != PQTRANS_ACTIVE &&
        !session_send(watchdog, sql_watch_watchdog, NULL, error))
        return false;
    watchdog->heard = clock_now();
    while (watchdog->connection && PQisBusy(watchdog->connection) && !watchdog->report)
        if (!session_read(watchdog, error))
            return false;
    if (!watchdog->report)
        return session_receive(watchdog, error) && session_lose(watchdog, error);
    forget_report(watchdog);
    return true;
}

/* Leases */

static bool enforce_lease(struct session *session, shardring_error **error)
{
    shardring_error *failure = NULL;

    while (watch_lease(session->watch) == LEASE_PENDING)
        if (!session_sleep(session->stop_check, 1, error))
            return false;
    if (watch_lease(session->watch) == LEASE_NONE || is_running(session->watchdog))
        return true;
    if (watchdog_connect(session, &failure)) {
        forget_report(session->watchdog);
        if (run(session, &failure))
            return true;
    }
    /* If the server is down, the session's own next statement says so. */
    if (shardring_error_code(failure) != SHARDRING_UNAVAILABLE)
        return error_pass(error, failure);
    error_clear(&failure);
    return true;
}

bool watchdog_hold(struct session *const *sessions, size_t count, shardring_error **error)
{
    bool done = true;

    /* The last lease's loop must be over, or it might end just as this one begins. */
    for (size_t i = 0; i < count; i++) {
        await_end(sessions[i]);
        watch_hold(sessions[i]->watch);
    }
    for (size_t i = 0; done && i < count; i++)
        done = enforce_lease(sessions[i], error);
    for (size_t i = 0; !done && i < count; i++)
        watchdog_release(sessions[i]);
    return done;
}

void watchdog_release(struct session *session)
{
    watch_release(session->watch);
}

/* Pauses */

bool watchdog_start(struct session *session, enum counting counting, int64_t patience,
                    shardring_error **error)
{
    if (!watchdog_connect(session, error))
        return false;
    forget_report(session->watchdog);
    return session_runf(session, error, "SELECT pg_catalog.pg_advisory_xact_lock_shared(%s, %d)",
                        counting == COUNT_ALL ? LOCK_MARK_OF_PAUSE : LOCK_MARK_OF_WAITS,
                        (int)clock_earlier(patience, INT32_MAX)) &&
           (session->watchdog->owes_verdict = run(session, error));
}

bool watchdog_end_readers(struct session *session, shardring_error **error)
{
    return session_run(session,
                       "SELECT pg_catalog.pg_advisory_xact_lock_shared(" LOCK_MARK_OF_ENDING ", 0)",
                       NULL, error);
}

static struct verdict read_verdict(const char *report, struct arena *arena)
{
    json_auto_t *seen = report ? json_loads(report, 0, NULL) : NULL;
    const char *reason = json_get_string(seen, "reason");

    return (struct verdict){
        .reason = !*reason                          ? VERDICT_NONE
                  : strcmp(reason, "deadlock") == 0 ? VERDICT_DEADLOCK
                  : strcmp(reason, "timeout") == 0  ? VERDICT_TIMEOUT
                                                    : VERDICT_PAUSE,
        .timeout = format(arena, "%s", json_get_string(seen, "timeout")),
        .holders = format(arena, "%s", json_get_string(seen, "holders")),
        .relation = format(arena, "%s", json_get_string(seen, "relation")),
        .mode = format(arena, "%s", json_get_string(seen, "mode")),
    };
}

bool watchdog_check(struct session *session, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct session *watchdog = session->watchdog;

    if (!is_running(watchdog) && !watchdog->report)
        return session_lose(watchdog, error);
    return !watchdog->report || read_verdict(watchdog->report, &arena).reason == VERDICT_NONE ||
           reason_fail(error, REASON_TRY_AGAIN, "gave way to the application on shard \"%s\"",
                       session->shard);
}

struct verdict watchdog_finish(struct session *session, struct arena *arena)
{
    session_rollback(session);
    if (!session->watchdog || !session->watchdog->owes_verdict)
        return read_verdict(NULL, arena);
    session->watchdog->owes_verdict = false;

    /* If the session was lost, its backend may live on. The watchdog then goes on without us. */
    await(session, true);

    /* A last cancel may have met the rollback above. */
    session_rollback(session);
    return read_verdict(session->watchdog ? session->watchdog->report : NULL, arena);
}
