/* The steps that the reads and the writes of `shardctl sql` share. */
#include "tools/shardctl/data/sql_job.h"

#include <string.h>

#include "migrations/data/user_sql.h"
#include "router/base/text.h"
#include "router/commit/loan.h"
#include "tools/shardctl/output/output.h"

void sql_job_print_notice(void *shard, const PGresult *notice)
{
    const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY);
    const char *message = PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY);

    if (severity && message)
        print_line(stderr, "%s%s%s:  %s", shard ? (const char *)shard : "", shard ? ": " : "",
                   severity, message);
}

/* The router needs the claims, and the user does not. */
static void print_loan_notice(void *loan, const PGresult *notice)
{
    loan_take_notice(loan, notice);
    if (!text_equal(PQresultErrorField(notice, PG_DIAG_SQLSTATE), SQLSTATE_CLAIM))
        sql_job_print_notice(NULL, notice);
}

bool sql_job_run(void *context, struct session *session, shardring_error **error)
{
    struct sql_job *job = context;

    PQclear(job->result); /* a reference write may start over */
    job->result = user_sql_run(session, job->sql, print_loan_notice, error);
    return job->result != NULL;
}

/* Asking the first shard may bring a newer map, in which another is first. */
bool sql_job_on_first_shard(struct sql_job *job, loan_work *work, void *context)
{
    shardring_error **error = &job->invocation->error;
    const char *asked = "", *first;
    bool done = !shardring_shard(job->router, 0);

    while (!done && (first = shardring_shard(job->router, 0)) && strcmp(first, asked) != 0) {
        asked = format(&job->invocation->arena, "%s", first);
        error_clear(error);

        PGconn *connection = shardring_begin_on(job->router, asked, 0, error);
        done = loans_work(job->watcher, asked, connection, work, context, error);
        shardring_rollback(job->router, connection);
    }
    return done;
}

bool sql_job_hold_still(struct sql_job *job, struct write *write, const char *action)
{
    struct invocation *invocation = job->invocation;

    *write = (struct write){invocation->cluster ? invocation->cluster
                                                : open_cluster(invocation, ACCESS_OPERATE),
                            &invocation->arena, .notices = sql_job_print_notice};
    job->watcher->observer.stop = invocation->observer.stop;
    return write->cluster && write_prepare(write, action, &invocation->error);
}
