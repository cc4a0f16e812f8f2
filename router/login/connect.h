/* One attempt to connect, with options that are already decided. */
#pragma once

#include "router/base/error.h"

/* The server was reached, and refused the login. */
#define SQLSTATE_LOGIN_REFUSED "28000"
#define SQLSTATE_NO_DATABASE "3D000"

/*
 * Gives each host `timeout` milliseconds, and ends on the primary if there are several. Returns
 * what PQconnectdb() would: a connection to PQfinish(), good or bad, or NULL. It may edit
 * `options`.
 */
PGconn *connect_server(PQconninfoOption *options, int64_t timeout);

/* Says why connect_server() gave that bad connection, and what to try. */
bool connect_fail(const PGconn *connection, shardring_error **error);
bool connect_was_refused(const PGconn *connection);

void connect_drop_notice(void *context, const PGresult *notice);
