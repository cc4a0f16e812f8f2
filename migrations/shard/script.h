/* Statements on many tables, sent in one round trip. A server's error names the table. */
#pragma once

#include "migrations/shard/waiting.h"

struct script_part {
    const char *table, *sql;
    struct script_part *next;
};

/* Starts with the first three set, and the rest 0. */
struct script {
    struct session *session;
    struct arena *arena;
    const char *verb; /* for "cannot VERB TABLE" */

    struct script_part *first, *last, *running;
};

/* Adds statements that concern `table`, or with NULL no table of the user's. */
void script_add(struct script *script, const char *table, const char *pattern, ...)
    PRINTF_LIKE(3, 4);

/*
 * No statement may be a query without columns. They all share one transaction, unless they begin
 * and end their own.
 */
MUST_CHECK bool script_send(struct script *script, shardring_error **error);

/* Puts the next statement's result into the session, or NULL after the last. */
MUST_CHECK bool script_next(struct script *script, shardring_error **error);
/* The next result that has this status, valid until the one after it. There must be one. */
const PGresult *script_await(struct script *script, ExecStatusType status, shardring_error **error);
/* Reads all results that are left. */
MUST_CHECK bool script_finish(struct script *script, shardring_error **error);

/*
 * Instead of sending the script, runs each part as wait_and_run_ddl does: locks on two tables in
 * one transaction could deadlock with the application. Takes each part off once it has committed,
 * so after an error of SQL the first is the one that failed. It needs no verb.
 */
MUST_CHECK bool script_run_ddl(struct script *script, struct blocker_sink sink,
                               shardring_error **error);
