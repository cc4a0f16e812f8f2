/* Waits that poll, and name whoever is in the way. */
#include "migrations/shard/waiting.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/shard/gateway_readers.h"
#include "migrations/shard/pause.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum { QUIET_MS = 500, LONGEST_POLL_MS = 100 };

/* Takes the value of `now` once, then polls `blockers` with it until that names nobody. */
static bool wait_out(struct session *session, const char *now, const char *blockers,
                     struct blocker_sink sink, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *moment = session_rows(session, &arena, now, NULL, error);
    const char *who = NULL;
    int64_t next_naming = clock_now() + QUIET_MS;
    bool told = false;

    for (int64_t pause = 1; moment; pause += pause < LONGEST_POLL_MS ? pause : 0) {
        who = session_value(session, blockers, PARAMS(PQgetvalue(moment, 0, 0)), error);
        if (!who || !*who)
            break;
        if (clock_now() >= next_naming) {
            sink.blocked(sink.context, format(&arena, "%s on shard \"%s\"", who, session->shard));
            next_naming = clock_now() + 4 * (int64_t)QUIET_MS;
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
    SCOPED_ARENA arena = {0};
    return wait_out(session, sql_shard_transactions_now,
                    gateway_readers_with(&arena, sql_shard_transactions), sink, error);
}

bool wait_for_writers(struct session *session, struct blocker_sink sink, shardring_error **error)
{
    return wait_for_transactions(session, sink, error) &&
           wait_out(session, sql_shard_prepared_now, sql_shard_prepared, sink, error);
}

bool wait_for_parts(struct session *session, struct blocker_sink sink, shardring_error **error)
{
    return wait_out(session, sql_shard_parts_now, sql_shard_prepared, sink, error);
}

/* One message, so that no round trip is made under the lock. The name is for the watchdog. */
static bool try_ddl(const struct pause *pause, struct session *session, const char *sql,
                    shardring_error **error)
{
    return pause_connect(pause, session, error) && session_run(session, "BEGIN", NULL, error) &&
           pause_begin(pause, session, COUNT_ALL, error) &&
           session_runf(session, error,
                        "SET LOCAL lock_timeout = %" PRId64 "; %s%s;"
                        " SET LOCAL application_name = 'shardctl commit'; COMMIT",
                        pause->lock_wait, pause_detour(pause), sql);
}

static bool keep_trying_ddl(struct pause *pause, struct session *session, const char *sql,
                            shardring_error **error)
{
    for (;;) {
        SCOPED_ARENA arena = {0};
        shardring_error *failure = NULL;
        const bool ran = try_ddl(pause, session, sql, &failure);
        const struct verdict verdict = watchdog_finish(session, &arena);

        if (ran)
            return true;
        if (!session->connection || !pause_own_sql_gave_way(failure, &verdict))
            return error_pass(error, failure);
        shardring_error_free(failure);
        if (!pause_rest(pause, session, &verdict, error) || !pause_may_go_on(pause, error))
            return false;
    }
}

bool wait_and_run_ddl(struct session *session, const char *sql, const char *relation,
                      struct blocker_sink sink, shardring_error **error)
{
    struct pause pause = pause_new(sink, relation);

    pause.may_detour = strncmp(relation, "shardring.", strlen("shardring.")) != 0;
    const bool done = keep_trying_ddl(&pause, session, sql, error);

    if (!pause_end_detour(&pause, session, done ? error : NULL) || !done)
        return false;
    pause_end(&pause);
    return true;
}
