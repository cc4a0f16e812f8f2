/* Running a query of `sql --all` in the gateway, if that gives one database's answer. */
#pragma once

#include "migrations/gateway/gateway.h"

/* Starts as {sql, .arena = ...}. query_examine sets the rest. */
struct query {
    const char *sql;
    struct arena *arena;

    const char *obstacle; /* why no gateway can answer it, as a clause; or NULL */
    bool has_gateway;
    bool names_role;       /* as CURRENT_USER does */
    const char *relations; /* those that it may read, as an SQL array */
    const char *settings;  /* those that it would have on a shard, as JSON */
};

/*
 * Asks a shard about the query, which is not run. The session must be in a transaction that may
 * write, with the user's settings. That must then be rolled back.
 */
MUST_CHECK bool query_examine(struct query *query, struct session *shard, shardring_error **error);

struct query_sink {
    /* Gets each row in order, and then a result with only the columns. False stops the query. */
    bool (*take)(void *context, const PGresult *result);
    /* Forgets the rows so far, for another attempt. False if some cannot be taken back. */
    bool (*forget)(void *context);
    void *context;
};

/*
 * For a query with no obstacle, after gateway_find. What a change of the cluster causes is tried
 * again while an operator is at work, for at most wait_timeout.
 */
MUST_CHECK bool query_run(const struct query *query, struct gateway *gateway,
                          struct query_sink sink, shardring_error **error);
