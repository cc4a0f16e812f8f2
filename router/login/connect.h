/* One attempt to connect, with options that are already decided. */
#pragma once

#include "router/base/task.h"

/* The server was reached, and refused the login. */
#define SQLSTATE_LOGIN_REFUSED "28000"
#define SQLSTATE_NO_DATABASE "3D000"
#define SQLSTATE_NO_CONNECTION "08001"

/*
 * Gives each address of each host `timeout` milliseconds, or libpq's connect_timeout if that is
 * set, and ends on the primary if there are several hosts. Returns what PQconnectdb() would: a
 * connection to PQfinish(), good or bad, or NULL. It never prompts. It may edit `options`.
 */
PGconn *connect_server(PQconninfoOption *options, int64_t timeout);
/* The same in the running task, which may be NULL. */
PGconn *connect_in_task(struct task *task, PQconninfoOption *options, int64_t timeout);

/* The options that lead to the very server of `connection`; NULL if memory runs out. */
PQconninfoOption *connect_options_of(PGconn *connection);
/* Another login to that server, as connect_server() returns it, within `timeout` in any case. */
PGconn *connect_probe(struct task *task, PGconn *connection, int64_t timeout);

/* Says why connect_server() gave that bad connection, and what to try. */
bool connect_fail(const PGconn *connection, shardring_error **error);
bool connect_timed_out(const PGconn *connection);
bool connect_was_refused(const PGconn *connection);

/* Whether it is the WARNING of a commit whose wait for a synchronous standby was cancelled. */
bool connect_is_unconfirmed(const PGresult *notice);
void connect_drop_notice(void *context, const PGresult *notice);
