/* Statements on the operator's connections. */
#include "migrations/shard/session.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "migrations/base/server_error.h"
#include "router/base/clock.h"
#include "router/base/input.h"

enum { CHECK_INTERVAL_MS = 5 };

/* A session that ends in the middle of something, or is lost, may live on at the server. */
static void disconnect(struct session *session, bool abandoned)
{
    watch_stop(session->watch, abandoned && session->connection);
    /* Otherwise what is still queued would be sent first, which may take for ever. */
    if (abandoned && PQtransactionStatus(session->connection) == PQTRANS_ACTIVE)
        shutdown(PQsocket(session->connection), SHUT_RDWR);
    if (!session->borrowed)
        PQfinish(session->connection);
    session->connection = NULL;
}

bool session_fail(const struct session *session, const PGresult *result, shardring_error **error)
{
    server_error_fail(error, session->connection, result);
    error_shard(error, session->shard);
    return error_context(error, "shard \"%s\"", session->shard);
}

bool session_lose(struct session *session, shardring_error **error)
{
    if (session->connection)
        session_fail(session, NULL, error);
    else
        fail(error, SHARDRING_UNAVAILABLE, "lost the connection to shard \"%s\"", session->shard);
    watch_explain(session->watch, error);
    disconnect(session, true);
    return false;
}

static struct session *start(struct session given, const char *shard, struct watches *watches,
                             shardring_error **error)
{
    if (!given.connection)
        return NULL;

    struct session *session = must(malloc(sizeof *session));
    *session = given;
    session->shard = must(strdup(shard));
    session->watches = watches;
    session->watch = watch_new(watches, session->connection, shard);
    PQsetnonblocking(session->connection, 1);
    if (!session_run(session, "SELECT pg_catalog.pg_backend_pid()", NULL, error)) {
        session_close(session);
        return NULL;
    }
    session->pid = (int)result_integer(session->result, 0, 0);
    watch_identify(session->watch, session->pid, session_is_direct(session));
    return session;
}

struct session *session_start(PGconn *connection, const char *shard, struct watches *watches,
                              struct stop_check stop_check, shardring_error **error)
{
    return start((struct session){.connection = connection, .stop_check = stop_check}, shard,
                 watches, error);
}

struct session *session_borrow(PGconn *connection, const char *shard, struct watches *watches,
                               struct stop_check stop_check, shardring_error **error)
{
    return start(
        (struct session){.connection = connection, .stop_check = stop_check, .borrowed = true},
        shard, watches, error);
}

bool session_is_direct(const struct session *session)
{
    return session->pid == PQbackendPID(session->connection);
}

void session_close(struct session *session)
{
    if (!session)
        return;
    disconnect(session,
               !session->borrowed && PQtransactionStatus(session->connection) != PQTRANS_IDLE);
    session_close(session->watchdog);
    watch_free(session->watch);
    PQclear(session->result);
    free(session->report);
    free(session->row_path);
    free(session->shard);
    free(session);
}

bool session_sleep(struct stop_check stop_check, int64_t milliseconds, shardring_error **error)
{
    const int64_t end = clock_now() + milliseconds;

    for (int64_t left = milliseconds; stop_check.check(stop_check.context, error);
         left = end - clock_now()) {
        if (left <= 0)
            return true;
        poll(NULL, 0, left < CHECK_INTERVAL_MS ? (int)left : CHECK_INTERVAL_MS);
    }
    return false;
}

/* On a slow link, the kernel may be sending for long while the socket shows nothing. */
static bool is_sending(struct session *session)
{
    const int before = session->unsent;

    return ioctl(PQsocket(session->connection), TIOCOUTQ, &session->unsent) == 0 &&
           session->unsent != before;
}

static bool await(struct session *session, short events, shardring_error **error)
{
    struct pollfd socket = {.fd = PQsocket(session->connection), .events = events};

    if (!session->stop_check.check(session->stop_check.context, error)) {
        disconnect(session, true);
        return false;
    }
    if (session->turn)
        pthread_mutex_unlock(session->turn);
    if (poll(&socket, 1, CHECK_INTERVAL_MS) > 0 || is_sending(session))
        session->heard = clock_now();

    const bool may_go_on = watch_check(session->watch, session->heard, error);
    if (session->turn)
        pthread_mutex_lock(session->turn);
    if (may_go_on)
        return input_read(session->connection) || session_lose(session, error);
    disconnect(session, true);
    return false;
}

bool session_read(struct session *session, shardring_error **error)
{
    return await(session, POLLIN, error);
}

bool session_flush(struct session *session, shardring_error **error)
{
    int pending;

    session->heard = clock_now();
    while ((pending = PQflush(session->connection)) > 0)
        if (!await(session, POLLIN | POLLOUT, error))
            return false;
    return pending == 0 || session_lose(session, error);
}

bool session_put(struct session *session, const char *bytes, size_t size, shardring_error **error)
{
    return PQputCopyData(session->connection, bytes, (int)size) == 1 ||
           session_lose(session, error);
}

bool session_end_copy(struct session *session, shardring_error **error)
{
    return PQputCopyEnd(session->connection, NULL) == 1 ? session_flush(session, error)
                                                        : session_lose(session, error);
}

bool session_send(struct session *session, const char *sql, const char *const *params,
                  shardring_error **error)
{
    int count = 0;

    while (params && params[count])
        count++;
    const bool sent =
        params ? PQsendQueryParams(session->connection, sql, count, NULL, params, NULL, NULL, 0)
               : PQsendQuery(session->connection, sql);
    return sent ? session_flush(session, error) : session_lose(session, error);
}

bool session_has_answer(struct session *session)
{
    if (input_is_waiting(session->connection))
        session->heard = clock_now();
    return !input_read(session->connection) || !PQisBusy(session->connection) ||
           !watch_check(session->watch, session->heard, NULL);
}

static bool read_result(struct session *session, PGresult **result, shardring_error **error)
{
    while (PQisBusy(session->connection))
        if (!session_read(session, error))
            return false;
    *result = PQgetResult(session->connection);
    return true;
}

static bool skip_results(struct session *session, shardring_error **error)
{
    for (PGresult *result = NULL; read_result(session, &result, error); PQclear(result))
        if (!result)
            return true;
    return false;
}

void session_rollback(struct session *session)
{
    if (!session || !session->connection ||
        PQtransactionStatus(session->connection) == PQTRANS_IDLE)
        return;
    if (PQtransactionStatus(session->connection) == PQTRANS_ACTIVE ||
        !session_send(session, "ROLLBACK", NULL, NULL) || !skip_results(session, NULL))
        disconnect(session, true);
}

bool session_next(struct session *session, shardring_error **error)
{
    PQclear(session->result);
    session->result = NULL;
    if (!read_result(session, &session->result, error))
        return false;
    if (PQresultStatus(session->result) != PGRES_FATAL_ERROR || !session->result)
        return true;
    if (skip_results(session, error)) {
        session_fail(session, session->result, error);
        session_rollback(session);
    }
    return false;
}

const PGresult *session_receive(struct session *session, shardring_error **error)
{
    for (PGresult *last = NULL;; last = session->result, session->result = NULL) {
        if (!session_next(session, error)) {
            PQclear(last);
            return NULL;
        }
        if (!session->result)
            return session->result = last;
        PQclear(last);
        if (PQresultStatus(session->result) == PGRES_COPY_IN ||
            PQresultStatus(session->result) == PGRES_COPY_OUT)
            return session->result;
    }
}

const PGresult *session_query(struct session *session, const char *sql, const char *const *params,
                              shardring_error **error)
{
    return session && session_send(session, sql, params, error) ? session_receive(session, error)
                                                                : NULL;
}

const PGresult *session_rows(struct session *session, struct arena *arena, const char *sql,
                             const char *const *params, shardring_error **error)
{
    if (!session_query(session, sql, params, error))
        return NULL;

    const PGresult *result = arena_keep_result(arena, session->result);
    session->result = NULL;
    return result;
}

const char *session_value(struct session *session, const char *sql, const char *const *params,
                          shardring_error **error)
{
    const PGresult *result = session_query(session, sql, params, error);

    if (!result)
        return NULL;
    return PQntuples(result) > 0 ? PQgetvalue(result, 0, 0) : "";
}

bool session_run(struct session *session, const char *sql, const char *const *params,
                 shardring_error **error)
{
    return session_query(session, sql, params, error) != NULL;
}

bool session_runf(struct session *session, shardring_error **error, const char *pattern, ...)
{
    SCOPED_ARENA arena = {0};
    va_list arguments;

    va_start(arguments, pattern);
    const bool done = session_run(session, format_list(&arena, pattern, arguments), NULL, error);
    va_end(arguments);
    return done;
}

const char *session_path(const struct session *session)
{
    return session->row_path ? session->row_path : PINNED_PATH;
}

bool session_maintain(struct session *session, const char *command, const char *table,
                      shardring_error **error)
{
    const bool done = session_run(session, "RESET search_path", NULL, error) &&
                      session_runf(session, error, "%s %s", command, table);

    return session_runf(session, done ? error : NULL, "SET search_path = %s",
                        session_path(session)) &&
           done;
}

char *session_literal(const struct session *session, struct arena *arena, const char *text)
{
    const size_t length = strlen(text);
    char *escaped = arena_array(arena, 2 * length + 1, 1);

    /* Text that is not UTF-8 stays so, and the server refuses it. */
    PQescapeStringConn(session->connection, escaped, text, length, NULL);
    return format(arena, "'%s'", escaped);
}

int64_t result_integer(const PGresult *result, int row, int column)
{
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

bool result_bool(const PGresult *result, int row, int column)
{
    return *PQgetvalue(result, row, column) == 't';
}

int64_t session_affected(const struct session *session)
{
    return strtoll(PQcmdTuples(session->result), NULL, 10);
}
