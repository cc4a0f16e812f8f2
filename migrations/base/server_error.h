/* Passing a server's error on to the operator. */
#pragma once

#include "router/base/error.h"

/* As fail_postgres, and the detail also names the table, index or function that it concerns. */
bool server_error_fail(shardring_error **error, const PGconn *connection, const PGresult *result);
