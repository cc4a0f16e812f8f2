/* Statements on many tables, sent in one round trip. A server's error names the table. */
#pragma once

#include "migrations/shard/inspect.h"

/* Starts with the first three set, and the rest 0. */
struct script {
    struct session *session;
    struct arena *arena;
    const char *verb; /* for "cannot VERB TABLE" */

    struct script_part *first, *last, *running;
};

/*
 * Adds statements that concern `table`, or with NULL no table of the user's. None may be a query
 * without columns. They all share one transaction, unless they begin and end their own.
 */
void script_add(struct script *script, const char *table, const char *pattern, ...)
    PRINTF_LIKE(3, 4);
MUST_CHECK bool script_send(struct script *script, shardring_error **error);

/* Puts the next statement's result into the session, or NULL after the last. */
MUST_CHECK bool script_next(struct script *script, shardring_error **error);
/* The next result that has this status, valid until the one after it. There must be one. */
const PGresult *script_await(struct script *script, ExecStatusType status, shardring_error **error);
/* Reads all results that are left. */
MUST_CHECK bool script_finish(struct script *script, shardring_error **error);

/*
 * Runs ANALYZE or VACUUM on all the tables, outside any transaction. No row depends on them, so a
 * table on which they fail is left as it is, unless the disk is full.
 */
MUST_CHECK bool script_maintain(struct session *session, const char *command,
                                const struct shapes *shapes, shardring_error **error);
