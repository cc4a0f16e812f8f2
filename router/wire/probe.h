/* Telling a frozen server from a slow statement. */
#pragma once

#include "router/wire/connection.h"

/* False if the connection's server stays silent to a new login for `timeout` milliseconds. */
bool probe_server(const struct connection *connection, int64_t timeout);
