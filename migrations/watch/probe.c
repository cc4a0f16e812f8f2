/* A probe's connections and statements. Each wait has a deadline. */
#include "migrations/watch/probe.h"

#include <inttypes.h>
#include <poll.h>

#include "migrations/base/arena.h"
#include "router/base/clock.h"
#include "router/base/conninfo.h"
#include "router/base/input.h"
#include "router/login/connect.h"
#include "schema/sql.h"

enum { CHECK_INTERVAL_MS = 5, SWEEP_INTERVAL_MS = 500 };

static void hang_up(PGconn **connection)
{
    PQfinish(*connection);
    *connection = NULL;
}

void probe_close(struct probe *probe)
{
    hang_up(&probe->guard);
    hang_up(&probe->connection);
}

/* The last result, or NULL if the connection is of no more use. */
static const PGresult *query(const struct probe *probe, PGconn *connection, struct arena *arena,
                             const char *sql, int count, const char *const *params)
{
    const int64_t deadline = clock_deadline(probe->timeout);
    struct pollfd socket = {.fd = PQsocket(connection), .events = POLLIN};
    const PGresult *last = NULL;

    if (!(count ? PQsendQueryParams(connection, sql, count, NULL, params, NULL, NULL, 0)
                : PQsendQuery(connection, sql)))
        return NULL;
    for (;;) {
        while (PQisBusy(connection))
            if (*probe->stopped || PQflush(connection) < 0 ||
                (poll(&socket, 1, CHECK_INTERVAL_MS) == 0 && clock_now() >= deadline) ||
                !input_read(connection))
                return NULL;

        PGresult *next = PQgetResult(connection);
        if (!next)
            return last;
        last = arena_keep_result(arena, next);
    }
}

/* Gives ANSWER_WORKING with a connection, and otherwise says why there is none. */
static enum answer log_in(struct probe *probe, PGconn **connection, bool configure)
{
    SCOPED_ARENA arena = {0};
    SCOPED(error_clear) shardring_error *failure = NULL;

    /* A DSN's own connect_timeout would replace ours. */
    must_succeed(conninfo_set(probe->options, "connect_timeout", NULL));
    *connection = connect_server(probe->options, probe->timeout);
    if (PQstatus(*connection) != CONNECTION_OK) {
        connect_fail(*connection, &failure);
        hang_up(connection);
        return error_has_sqlstate(failure, "08") ? ANSWER_NONE : ANSWER_REFUSED;
    }
    PQsetnonblocking(*connection, 1);
    if (!configure)
        return ANSWER_WORKING;

    const char *settings =
        format(&arena, "%s SELECT pg_advisory_lock_shared(" LOCK_MARK_OF_RUN ", %" PRId32 ")",
               sql_shard_settings, probe->run);
    if (query(probe, *connection, &arena, settings, 0, NULL))
        return ANSWER_WORKING;
    hang_up(connection);
    return ANSWER_NONE;
}

/* The guard is one statement that runs until it is not needed, so nobody waits for its answer. */
static void start_guard(struct probe *probe, const struct question *question)
{
    SCOPED_ARENA arena = {0};
    const char *arguments =
        format(&arena,
               "SET application_name = 'shardctl guard';"
               "SET shardring.guarded = %d; SET shardring.dead_after = %" PRId64,
               question->pid, question->dead_after);

    if (log_in(probe, &probe->guard, true) == ANSWER_WORKING &&
        !(query(probe, probe->guard, &arena, arguments, 0, NULL) &&
          PQsendQuery(probe->guard, sql_watch_enforce_lease) && PQflush(probe->guard) == 0))
        hang_up(&probe->guard);
}

static bool end_orphans(struct probe *probe, const struct question *question, struct arena *arena)
{
    const char *const params[] = {
        question->abandoned,
        question->ends_others ? format_integer(arena, question->dead_after) : NULL};

    if (clock_now() - probe->swept < SWEEP_INTERVAL_MS)
        return true;
    probe->swept = clock_now();
    return query(probe, probe->connection, arena, sql_watch_end_orphans, 2, params) != NULL;
}

enum answer probe_ask(struct probe *probe, const struct question *question)
{
    SCOPED_ARENA arena = {0};
    const char *const params[] = {format_integer(&arena, question->pid),
                                  question->guard ? format_integer(&arena, question->lease) : NULL,
                                  format_integer(&arena, probe->run)};
    const enum answer login =
        probe->connection ? ANSWER_WORKING : log_in(probe, &probe->connection, question->pid != 0);

    if (login != ANSWER_WORKING || !question->pid) {
        probe_close(probe);
        return login == ANSWER_NONE ? ANSWER_NONE : ANSWER_REFUSED;
    }

    const PGresult *row = query(probe, probe->connection, &arena, sql_watch_probe, 3, params);
    if (!row || !end_orphans(probe, question, &arena)) {
        probe_close(probe);
        return ANSWER_NONE;
    }
    if (!question->guard)
        hang_up(&probe->guard);
    else if (question->starts_guard && !probe->guard)
        start_guard(probe, question);
    if (PQntuples(row) != 1)
        return ANSWER_REFUSED;
    if (*PQgetvalue(row, 0, 1) == 't')
        return ANSWER_SELF;
    return *PQgetvalue(row, 0, 0) == 't' ? ANSWER_WORKING : ANSWER_IDLE;
}
