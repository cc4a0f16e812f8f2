/* Reading from all shards: as one database, merged by a second query, or shard by shard. */
#include "tools/shardctl/data/sql_read.h"

#include "migrations/data/user_sql.h"
#include "router/api/fanout.h"
#include "tools/shardctl/data/sql_gateway.h"

static bool take_rows(void *context, const char *shard, const PGresult *result)
{
    return rows_add(context, shard, result) && !ferror(stdout);
}

static bool fan_out(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error, *failure = NULL;

    if (fanout_run(job->router, &(shardring_statement){.sql = job->sql},
                   (struct fanout_sink){take_rows, take_rows, .context = &job->rows}, &failure))
        return !*error; /* take_rows may have stopped it */
    return error_pass(error, failure);
}

/* With no filter, so it may see a row twice while a change is open. */
static bool ask_each(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    const char *shard;
    bool done = true;

    for (size_t i = 0; done && (shard = shardring_shard(job->router, i)); i++) {
        PGconn *connection = shardring_begin_on(job->router, shard, SHARDRING_READ_ONLY, error);

        done = loans_work(job->watcher, shard, connection, sql_job_run, job, error) &&
               rows_add(&job->rows, shard, job->result);
        PQclear(job->result);
        job->result = NULL;
        shardring_rollback(job->router, connection);
    }
    return done;
}

/* What a fan-out cannot filter, such as a function's queries, needs no filter while no row moves.
 */
static bool read_parts(struct sql_job *job)
{
    struct write write;

    if (fan_out(job))
        return true;
    if (!error_has_sqlstate(job->invocation->error, SQLSTATE_UNFILTERED))
        return false;
    error_clear(&job->invocation->error);
    if (sql_job_hold_still(job, &write, "be sure to see each row once"))
        return ask_each(job);
    job->meaning = MEANING_IN_DOUBT;
    return false;
}

static bool judge_query(void *context, struct session *session, shardring_error **error)
{
    struct sql_job *job = context;

    if (job->merge)
        return meaning_before_merge(session, job->sql, &job->meaning, error);
    return meaning_of_statement(session, job->sql, NULL, &job->meaning, error);
}

static bool merge_parts(struct sql_job *job)
{
    job->result = shardring_merge(job->router, &(shardring_statement){.sql = job->sql}, job->merge,
                                  &job->invocation->error);
    return job->result && rows_add(&job->rows, NULL, job->result);
}

static bool read_query(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;

    if (job->rows.names_shards)
        return read_parts(job);
    if (!sql_job_on_first_shard(job, judge_query, job))
        return job->meaning == MEANING_IN_DOUBT && sql_gateway_read(job);
    if (job->meaning == MEANING_WHOLE) {
        job->result =
            shardring_read_reference(job->router, &(shardring_statement){.sql = job->sql}, error);
        return job->result && rows_add(&job->rows, NULL, job->result);
    }
    if (!(job->merge ? merge_parts(job) : read_parts(job)))
        return job->meaning == MEANING_IN_DOUBT && sql_gateway_read(job);
    if (job->meaning == MEANING_PARTS || !shardring_shard(job->router, 1))
        return true;
    fail(error, SHARDRING_UNAVAILABLE, "the cluster was split while the query began");
    return error_hint(error, "Run it again.");
}

/* EXPLAIN and SHOW tell of a shard rather than of its rows, so each shard's answer is named. */
bool sql_read_all(struct sql_job *job)
{
    job->rows.names_shards |= job->purpose == SQL_OTHER && shardring_shard(job->router, 1);
    if (!(job->purpose == SQL_QUERY ? read_query(job) : ask_each(job)))
        return false;
    rows_finish(&job->rows);
    return true;
}
