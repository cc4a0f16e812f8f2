/* Waits that poll, and name whoever is in the way. */
#include "migrations/shard/waiting.h"

#include "router/base/clock.h"
#include "schema/sql.h"

enum { QUIET_MS = 500, LONGEST_POLL_MS = 100, LONGEST_LOCK_WAIT_MS = 40 };

/* Takes the value of `now` once, then polls `blockers` with it until that names nobody. */
static bool wait_out(struct session *session, const char *now, const char *blockers,
                     struct blocker_sink sink, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const int64_t start = clock_now();
    const PGresult *moment = session_rows(session, &arena, now, NULL, error);
    const char *who = NULL;
    bool told = false;

    for (int64_t pause = 1; moment; pause += pause < LONGEST_POLL_MS ? pause : 0) {
        who = session_value(session, blockers, PARAMS(PQgetvalue(moment, 0, 0)), error);
        if (!who || !*who)
            break;
        if (clock_now() - start >= QUIET_MS) {
            sink.blocked(sink.context, format(&arena, "%s on shard \"%s\"", who, session->shard));
            told = true;
        }
        if (!session_sleep(session->stop_check, pause, error))
            return false;
    }
    if (told && who)
        sink.blocked(sink.context, NULL);
    return who != NULL;
}

bool wait_for_transactions(struct session *session, struct blocker_sink sink,
                           shardring_error **error)
{
    return wait_out(session, sql_shard_transactions_now, sql_shard_transactions, sink, error);
}

bool wait_for_writers(struct session *session, struct blocker_sink sink, shardring_error **error)
{
    return wait_for_transactions(session, sink, error) &&
           wait_out(session, sql_shard_prepared_now, sql_shard_prepared, sink, error);
}

bool wait_for_standbys(struct session *session, struct blocker_sink sink, shardring_error **error)
{
    return wait_out(session, "SELECT pg_current_wal_flush_lsn()", sql_shard_standbys, sink, error);
}

static bool name_holders(struct session *session, const char *relation, struct blocker_sink sink,
                         shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *who = session_value(session, sql_shard_holders, PARAMS(relation, ""), error);

    if (who && *who)
        sink.blocked(sink.context,
                     format(&arena, "%s, using %s on shard \"%s\"", who, relation, session->shard));
    return who != NULL;
}

bool wait_and_run_ddl(struct session *session, const char *sql, const char *relation,
                      struct blocker_sink sink, shardring_error **error)
{
    const int64_t start = clock_now();
    shardring_error *failure = NULL;

    for (int timeout = 10; !session_runf(
             session, &failure, "BEGIN; SET LOCAL lock_timeout = %d; %s; COMMIT", timeout, sql);
         timeout += timeout < LONGEST_LOCK_WAIT_MS ? 10 : 0) {
        if (!error_has_sqlstate(failure, "55P03") && !error_has_sqlstate(failure, "40P01"))
            return error_pass(error, failure);
        error_clear(&failure);
        if (clock_now() - start >= QUIET_MS && !name_holders(session, relation, sink, error))
            return false;
        if (!session_sleep(session->stop_check, 4 * (int64_t)timeout, error))
            return false;
    }
    if (clock_now() - start >= QUIET_MS)
        sink.blocked(sink.context, NULL);
    return true;
}
