/* One run of `shardctl sql`, and what its reads and its writes share. */
#pragma once

#include "migrations/data/loans.h"
#include "migrations/data/write.h"
#include "migrations/meaning/meaning.h"
#include "tools/shardctl/data/sql_text.h"
#include "tools/shardctl/output/rows.h"

struct sql_job {
    struct invocation *invocation;
    const char *sql;
    const char *merge; /* of --merge, or NULL */
    enum sql_purpose purpose;
    enum meaning meaning; /* of a query on all shards */
    shardring_key key;    /* of --key */
    shardring *router;
    struct cluster *watcher; /* has no sessions of its own, and watches the router's loans */
    struct rows rows;
    PGresult *result; /* of a statement that ran on one shard */
};

/* `shard` is a name, or NULL. */
void sql_job_print_notice(void *shard, const PGresult *notice);
/* Work for a loan: runs the statement of the job in `context`, and sets its result. */
bool sql_job_run(void *context, struct session *session, shardring_error **error);
/* Asks the shard that speaks for all, in a transaction that is rolled back. */
MUST_CHECK bool sql_job_on_first_shard(struct sql_job *job, loan_work *work, void *context);
/* Takes the operator's lock, which keeps a change from starting, and fails if one is open. */
MUST_CHECK bool sql_job_hold_still(struct sql_job *job, struct write *write, const char *action);
