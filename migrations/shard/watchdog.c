/* Starting schema/shard/watchdog.sql, and reading its verdict. */
#include "migrations/shard/watchdog.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/base/reason.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum { START_WAIT_MS = 10000, VERDICT_WAIT_MS = 2000 };

/* The columns of schema/shard/watchdog.sql. */
enum { COLUMN_REASON, COLUMN_TIMEOUT, COLUMN_HOLDERS, COLUMN_RELATION, COLUMN_MODE };

static void forget_result(struct session *watchdog)
{
    PQclear(watchdog->result);
    watchdog->result = NULL;
}

static void dismiss(struct session *session)
{
    session_close(session->watchdog);
    session->watchdog = NULL;
}

bool watchdog_adopt(struct session *session, struct session *watchdog, shardring_error **error)
{
    dismiss(session);
    session->watchdog = watchdog;

    if (watchdog && session_runf(watchdog, error, "SET shardring.watched = %d", session->pid)) {
        forget_result(watchdog);
        return true;
    }
    dismiss(session);
    return false;
}

bool watchdog_is_connected(const struct session *session)
{
    return session->watchdog && session->watchdog->connection;
}

static bool is_running(const struct session *watchdog)
{
    return watchdog->connection && PQtransactionStatus(watchdog->connection) == PQTRANS_ACTIVE;
}

static enum verdict_reason reason_in(const PGresult *row)
{
    const char *reason = PQntuples(row) == 1 ? PQgetvalue(row, 0, COLUMN_REASON) : "";

    return !*reason                          ? VERDICT_NONE
           : strcmp(reason, "deadlock") == 0 ? VERDICT_DEADLOCK
           : strcmp(reason, "timeout") == 0  ? VERDICT_TIMEOUT
                                             : VERDICT_PAUSE;
}

bool watchdog_check(struct session *session, shardring_error **error)
{
    struct session *watchdog = session->watchdog;

    if (is_running(watchdog)) {
        if (!session_has_answer(watchdog))
            return true;
        if (!session_receive(watchdog, error))
            return false;
    }
    return reason_in(watchdog->result) == VERDICT_NONE ||
           reason_fail(error, REASON_TRY_AGAIN, "gave way to the application on shard \"%s\"",
                       session->shard);
}

bool watchdog_start(struct session *session, enum counting counting, int64_t patience,
                    shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *sql =
        format(&arena, "SET shardring.patience = %" PRId64 "; SET shardring.counts_work = %s;\n%s",
               patience, counting == COUNT_ALL ? "on" : "off", sql_shard_watchdog);

    if (!session_send(session->watchdog, sql, NULL, error))
        return false;

    /* Ask the watched session, which also proves that the two are on one server. */
    for (const int64_t deadline = clock_now() + START_WAIT_MS; clock_now() < deadline;) {
        if (!session_sleep(session->stop_check, 2, error) || !watchdog_check(session, error) ||
            !session_run(session, sql_shard_is_watched, NULL, error))
            return false;
        if (result_bool(session->result, 0, 0))
            return true;
    }
    dismiss(session);
    fail(error, SHARDRING_UNAVAILABLE, "a second session on shard \"%s\" did not answer in time",
         session->shard);
    return error_shard(error, session->shard);
}

struct verdict watchdog_finish(struct session *session, struct arena *arena)
{
    struct session *watchdog = session->watchdog;
    struct verdict verdict = {VERDICT_NONE, "", "", "", ""};

    session_rollback(session);
    if (!watchdog)
        return verdict;

    /* If the session was lost, its backend may live on. The watchdog then goes on without us. */
    const int64_t deadline = clock_now() + VERDICT_WAIT_MS;
    while (is_running(watchdog) && PQisBusy(watchdog->connection))
        if (clock_now() >= deadline || !session_read(watchdog, NULL)) {
            dismiss(session);
            return verdict;
        }
    if (is_running(watchdog))
        session_receive(watchdog, NULL);

    const PGresult *row = watchdog->result;
    if (PQntuples(row) == 1)
        verdict = (struct verdict){
            .reason = reason_in(row),
            .timeout = format(arena, "%s", PQgetvalue(row, 0, COLUMN_TIMEOUT)),
            .holders = format(arena, "%s", PQgetvalue(row, 0, COLUMN_HOLDERS)),
            .relation = format(arena, "%s", PQgetvalue(row, 0, COLUMN_RELATION)),
            .mode = format(arena, "%s", PQgetvalue(row, 0, COLUMN_MODE)),
        };
    forget_result(watchdog);

    /* A last cancel may have met the rollback above. */
    session_rollback(session);
    return verdict;
}
