/* What the parts of `sql` share. */
#pragma once

#include "tools/shardctl/data/sql_text.h"
#include "tools/shardctl/output/rows.h"

struct sql_job {
    struct invocation *invocation;
    const char *sql;
    enum sql_purpose purpose;
    shardring *router;
    struct rows rows;
};

/* sql.c */

/* The result of the job's statement, to PQclear. Fails if it changed the schema. */
PGresult *sql_execute(const struct sql_job *job, PGconn *connection, shardring_error **error);
/* Whether a read has just failed for being a write, and may start again as one. */
bool sql_turns_to_write(struct sql_job *job);
/* A libpq notice receiver. `shard` is a name, or NULL. */
void sql_print_notice(void *shard, const PGresult *notice);

/* sql_all.c */

MUST_CHECK bool sql_run_on_all(struct sql_job *job);
