/* Getting a transaction started on the shard that owns its key, wherever that has gone. */
#pragma once

#include "router/exchange.h"
#include "router/router.h"

struct request {
    shardring_key key;
    const char *begin; /* the BEGIN statement, or NULL for an implicit transaction */

    /* With no statement the transaction is left open; with one it is committed. */
    const char *sql;
    int count;
    const char *const *values;
    PGresult *result;
};

/*
 * Sends the request, again if need be but never once it may have committed. On success the
 * connection that served it is the caller's to release.
 */
struct connection *route(shardring *router, struct request *request, shardring_error **error);
