/* Getting a transaction started on the shard that owns its key, wherever that has gone. */
#pragma once

#include "router/route/router.h"
#include "router/wire/exchange.h"

struct request {
    shardring_key key;
    const char *shard; /* if set, the request goes there, and has no key */
    unsigned flags;

    /* With no statement the transaction is left open; with one it is committed. */
    const shardring_statement *statement;
    PGresult *result;
};

/*
 * Sends the request, again if need be but never once it may have committed. On success the
 * connection that served it is the caller's to release.
 */
struct connection *route(shardring *router, struct request *request, shardring_error **error);

/*
 * The same on any full member of the cluster, for a request that is harmless to repeat. It moves on
 * from a shard that does not answer, or that fails with `sqlstate` unless that is NULL.
 */
struct connection *route_anywhere(shardring *router, struct request *request, const char *sqlstate,
                                  shardring_error **error);
