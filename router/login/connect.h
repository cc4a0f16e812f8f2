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
PGconn *dial(PQconninfoOption *options, int64_t timeout);

/* Says why dial() gave that bad connection, and what to try. */
bool dial_fail(const PGconn *connection, shardring_error **error);
bool dial_was_refused(const PGconn *connection);

void drop_notice(void *context, const PGresult *notice);
