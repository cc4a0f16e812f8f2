/*
 * The operator's connection to one shard. Its settings are pinned, so that a value reads the same
 * on every server, and while it waits it keeps checking whether it should stop.
 *
 * Every wait here ends. It lasts for as long as the server says, on another connection, that it is
 * working on the statement. After connect_timeout without that, the session counts as lost.
 */
#pragma once

#include <pthread.h>

#include "migrations/base/arena.h"
#include "migrations/watch/watch.h"

/* A statement's parameters. With NULL instead, the SQL may hold several statements. */
#define PARAMS(...) ((const char *const[]){__VA_ARGS__, NULL})

#define SQLSTATE_TOO_MANY_CLIENTS "53300"

/* The search path of our SQL, on which no other role can put an overload. */
#define PINNED_PATH "pg_catalog, pg_temp"

enum access {
    ACCESS_READ,   /* changes nothing, anywhere; the sessions are read-only */
    ACCESS_OPERATE /* holds the operator's lock on every shard that it talks to */
};

/* Called often while a session waits. If it fails, so does the wait, and the connection closes. */
struct stop_check {
    bool (*check)(void *context, shardring_error **error);
    void *context;
};

struct session {
    char *shard;
    PGconn *connection; /* NULL once it is lost */
    PGresult *result;   /* of the last statement */
    struct stop_check stop_check;
    bool is_member; /* the database has the shardring schema, under this shard's name */
    bool borrowed;  /* the caller closes the connection, and not the session */
    char *row_path; /* its search path, if inspect_widen_path has replaced the pinned one */

    struct session *watchdog; /* see watchdog.h; NULL until it is needed */
    char *report;             /* of a watchdog: what its loop has last said, or NULL */
    bool owes_verdict;        /* of a watchdog: it has seen a pause begin */

    int pid; /* of the server's process. Never use PQbackendPID, which a proxy may make up. */
    struct watches *watches;
    struct watch *watch;
    int64_t heard; /* when bytes last passed, either way */
    int unsent;    /* how many the kernel then had */

    /* While several shards are worked on at once; otherwise NULL. */
    pthread_mutex_t *turn; /* this thread holds it, except while it waits for the server */
};

/* Takes over `connection`, which may be NULL after a failure to connect. It changes no setting. */
struct session *session_start(PGconn *connection, const char *shard, struct watches *watches,
                              struct stop_check stop_check, shardring_error **error);
/* The same for a router's loan. If the session is lost, the loan can only be rolled back. */
struct session *session_borrow(PGconn *connection, const char *shard, struct watches *watches,
                               struct stop_check stop_check, shardring_error **error);
/* Whether the login named the server's own process. Otherwise a pooler may be in between. */
bool session_is_direct(const struct session *session);
void session_close(struct session *session);

/*
 * The last statement's result, valid until the session's next. A failure ends the transaction, and
 * leaves the server's report in session->result. `session` may be NULL after a failure to get one,
 * whose error then stands.
 */
const PGresult *session_query(struct session *session, const char *sql, const char *const *params,
                              shardring_error **error);
/* The same, but valid as long as the arena. */
const PGresult *session_rows(struct session *session, struct arena *arena, const char *sql,
                             const char *const *params, shardring_error **error);
/* The first value of the result; "" if it is NULL or there is no row. */
const char *session_value(struct session *session, const char *sql, const char *const *params,
                          shardring_error **error);
MUST_CHECK bool session_run(struct session *session, const char *sql, const char *const *params,
                            shardring_error **error);
MUST_CHECK bool session_runf(struct session *session, shardring_error **error, const char *pattern,
                             ...) PRINTF_LIKE(3, 4);
/* The session's search path, to return to after another. */
const char *session_path(const struct session *session);
/* Runs ANALYZE or VACUUM on the database's own search path, which an index's function may need. */
MUST_CHECK bool session_maintain(struct session *session, const char *command, const char *table,
                                 shardring_error **error);
/* Ends any open transaction. */
void session_rollback(struct session *session);

/* The halves of session_query, to keep several servers busy. A COPY's start is a result too. */
MUST_CHECK bool session_send(struct session *session, const char *sql, const char *const *params,
                             shardring_error **error);
const PGresult *session_receive(struct session *session, shardring_error **error);
/* Whether receiving would begin without a wait, if only to report a lost connection. */
bool session_has_answer(struct session *session);
/* As session_receive, for one statement of several. Its result is session->result, NULL after the
 * last. */
MUST_CHECK bool session_next(struct session *session, shardring_error **error);

/* For COPY: waits a moment for input, or until all output has gone. */
MUST_CHECK bool session_read(struct session *session, shardring_error **error);
MUST_CHECK bool session_flush(struct session *session, shardring_error **error);
/* For COPY: queues some input, or sends the last of it. The COPY's result is yet to be received. */
MUST_CHECK bool session_put(struct session *session, const char *bytes, size_t size,
                            shardring_error **error);
MUST_CHECK bool session_end_copy(struct session *session, shardring_error **error);
/* Reports the error in a result that the caller has read by itself. Returns false. */
bool session_fail(const struct session *session, const PGresult *result, shardring_error **error);
/* Reports the connection's own error, and closes it. Returns false. */
bool session_lose(struct session *session, shardring_error **error);

/* Sleeps, unless `stop_check` fails first. It is called at least once. */
MUST_CHECK bool session_sleep(struct stop_check stop_check, int64_t milliseconds,
                              shardring_error **error);

/* Quoted for SQL. The session must be connected. */
char *session_literal(const struct session *session, struct arena *arena, const char *text);

int64_t result_integer(const PGresult *result, int row, int column);
bool result_bool(const PGresult *result, int row, int column);
/* How many rows the last statement touched. */
int64_t session_affected(const struct session *session);
