/* shardctl sql: one statement by a key, on the reference tables, or on all shards. */
#include <stdlib.h>
#include <string.h>

#include "migrations/data/backfill.h"
#include "migrations/data/user_sql.h"
#include "router/api/reference.h"
#include "router/route/router.h"
#include "tools/shardctl/data/commands.h"
#include "tools/shardctl/data/sql_read.h"
#include "tools/shardctl/output/output.h"

#define SQLSTATE_READ_ONLY "25006"

/* Whether a read has just failed for being a write, and may start again as one. */
static bool turns_to_write(struct sql_job *job)
{
    if (!error_has_sqlstate(job->invocation->error, SQLSTATE_READ_ONLY) || job->rows.printing)
        return false;
    error_clear(&job->invocation->error);
    rows_clear(&job->rows);
    return true;
}

/* Without rows there is the server's tag, such as "UPDATE 3", which has no place in CSV. */
static bool print_result(struct sql_job *job, const char *shard)
{
    struct invocation *invocation = job->invocation;
    const char *count = PQcmdTuples(job->result);

    if (!rows_add(&job->rows, shard, job->result))
        return false;
    rows_finish(&job->rows);
    if (option(invocation, OPTION_JSON))
        json_object_set_new(invocation->document, "count",
                            *count ? json_integer(strtoll(count, NULL, 10)) : json_null());
    else if (!job->rows.held)
        print_line(option(invocation, OPTION_CSV) ? stderr : stdout, "%s",
                   PQcmdStatus(job->result));
    return true;
}

static bool judge_keyed(void *context, struct session *session, shardring_error **error)
{
    const struct sql_job *job = context;

    return meaning_check_keyed(session, job->sql, job->key, error);
}

/* Gives the key's transaction, still open; or NULL on failure. */
static PGconn *work_on_key(struct sql_job *job, loan_work *work)
{
    shardring_error **error = &job->invocation->error;
    PGconn *connection = shardring_begin(job->router, job->key, 0, error);

    if (connection && loans_work(job->watcher, shardring_locate(job->router, job->key), connection,
                                 work, job, error))
        return connection;
    shardring_rollback(job->router, connection);
    return NULL;
}

static int run_by_key(struct sql_job *job)
{
    const struct view *view = view_hold(job->router);
    const int status =
        read_key(job->invocation, view->map, option(job->invocation, OPTION_KEY), &job->key);
    view_release(job->router, view);
    if (status != EXIT_DONE)
        return status;

    if (job->purpose != SQL_OTHER && !option(job->invocation, OPTION_PER_SHARD)) {
        PGconn *trial = work_on_key(job, judge_keyed);

        if (!trial)
            return EXIT_FAILED;
        shardring_rollback(job->router, trial);
    }

    PGconn *connection = work_on_key(job, sql_job_run);
    const bool done = connection &&
                      shardring_commit(job->router, connection, &job->invocation->error) &&
                      print_result(job, shardring_locate(job->router, job->key));
    return done ? EXIT_DONE : EXIT_FAILED;
}

static bool write_reference(void *context, struct session *session, shardring_error **error)
{
    const struct sql_job *job = context;

    return session_run(session, REFERENCE_CHECK_TEXT, PARAMS(job->sql), error) &&
           sql_job_run(context, session, error);
}

/* A read needs only one shard, and so is tried first. */
static bool run_on_reference(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;

    if (job->purpose != SQL_WRITE)
        job->result =
            shardring_read_reference(job->router, &(shardring_statement){.sql = job->sql}, error);

    bool done = job->result != NULL;
    if (job->purpose == SQL_WRITE || turns_to_write(job))
        done = loans_write_reference(job->watcher, job->router, write_reference, NULL, job, error);
    return done && print_result(job, NULL);
}

static bool backfill(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    struct write write;

    if (!sql_job_hold_still(job, &write, "write to all shards"))
        return false;

    struct backfill request = {job->sql, .refreshes = job->purpose == SQL_REFRESH,
                               .per_shard = option(job->invocation, OPTION_PER_SHARD)};
    bool done = backfill_start(&write, &request, error);
    const bool has_run = write.work != NULL;

    change_free(write.change);
    for (size_t i = 0; done && i < (request.is_whole ? 1 : write.count); i++)
        done = rows_add(&job->rows, write.parts[i].shard, write.parts[i].result) ||
               error_context(error, "the write is committed, but its rows cannot be shown");
    if (done)
        rows_finish(&job->rows);
    if (has_run)
        outcomes_print(job->invocation, &write);
    return done;
}

static bool maintain(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    struct write write = {open_synced(job->invocation), &job->invocation->arena,
                          .notices = sql_job_print_notice};

    if (!write.cluster || !cluster_require_all(write.cluster, error))
        return false;

    const bool done = user_sql_maintain(&write, job->sql, error);
    outcomes_print(job->invocation, &write);
    return done;
}

static bool run_on_all(struct sql_job *job)
{
    if (job->merge)
        return sql_read_all(job);
    if (job->purpose == SQL_MAINTENANCE)
        return maintain(job);
    if (job->purpose == SQL_WRITE || job->purpose == SQL_REFRESH)
        return backfill(job);
    return sql_read_all(job) ||
           (job->meaning != MEANING_IN_DOUBT && turns_to_write(job) && backfill(job));
}

static int check_options(struct invocation *invocation)
{
    const bool keyed = option(invocation, OPTION_KEY) != NULL;
    const int targets =
        keyed + !!option(invocation, OPTION_ALL) + !!option(invocation, OPTION_WRITE_REFERENCE);

    if (targets != 1)
        return wrong_usage(invocation, "give %s of --key KEY, --all and --reference",
                           targets ? "only one" : "one");
    if (keyed && option_values(invocation, OPTION_KEY)[1])
        return wrong_usage(invocation, "give only one --key");
    if (!keyed && (option(invocation, OPTION_TABLE) || option(invocation, OPTION_TYPE)))
        return wrong_usage(invocation, "--table and --type go with --key");
    if (option(invocation, OPTION_PER_SHARD) && option(invocation, OPTION_WRITE_REFERENCE))
        return wrong_usage(invocation, "--per-shard goes with --all or --key");
    if (option(invocation, OPTION_MERGE) &&
        (!option(invocation, OPTION_ALL) || option(invocation, OPTION_PER_SHARD)))
        return wrong_usage(invocation, "--merge goes with --all, and not with --per-shard");
    if (option(invocation, OPTION_CSV) && option(invocation, OPTION_JSON))
        return wrong_usage(invocation, "give --csv or --json, not both");
    return EXIT_DONE;
}

static int refuse(struct invocation *invocation, const char *message, const char *hint)
{
    const int status = wrong_usage(invocation, "%s", message);

    error_hint(&invocation->error, "%s", hint);
    return status;
}

static int check_text(struct invocation *invocation, struct sql_text text)
{
    if (text.purpose == SQL_NOTHING)
        return wrong_usage(invocation, "the statement is empty");
    if (text.purpose != SQL_QUERY && option(invocation, OPTION_MERGE))
        return refuse(invocation, "--merge goes with a query",
                      "Give a SELECT that writes nothing, or leave out --merge.");
    if (text.purpose == SQL_SCHEMA) {
        user_sql_refuse_schema_change(&invocation->error);
        return EXIT_FAILED;
    }
    if (text.purpose == SQL_COPY)
        return refuse(invocation, "`sql` does not run COPY",
                      "Write rows out with --csv and a SELECT; read them in with `shardctl load`.");
    if (text.purpose == SQL_SESSION || text.several)
        return refuse(invocation, "`sql` runs one statement, in a transaction of its own",
                      "To do several things at once, use a WITH query or a DO block.");
    if ((text.purpose == SQL_MAINTENANCE || text.purpose == SQL_REFRESH) &&
        !option(invocation, OPTION_ALL))
        return refuse(invocation, "this statement works on whole shards", "Run it with --all.");
    return EXIT_DONE;
}

static int run_job(struct sql_job *job)
{
    if (option(job->invocation, OPTION_KEY))
        return run_by_key(job);

    const bool done = option(job->invocation, OPTION_ALL) ? run_on_all(job) : run_on_reference(job);
    if (shardring_error_code(job->invocation->error) == SHARDRING_WRONG_SHARD)
        error_hint(&job->invocation->error,
                   "Write a row of a sharded table with --key and its key, or many with "
                   "`shardctl load`. No UPDATE can move a row to another shard.");
    return done ? EXIT_DONE : EXIT_FAILED;
}

/* The library gives the shard beside its message, and not always in it. */
static void name_shard(struct invocation *invocation)
{
    const char *shard = shardring_error_shard(invocation->error);
    const char *name = format(&invocation->arena, "shard \"%s\"", shard);

    if (*shard && !strstr(shardring_error_message(invocation->error), name))
        error_context(&invocation->error, "%s", name);
}

int run_sql_command(struct invocation *invocation)
{
    const struct sql_text text = sql_text_read(invocation->arguments[0]);
    int status = check_options(invocation);

    if (status == EXIT_DONE)
        status = check_text(invocation, text);
    if (status != EXIT_DONE)
        return status;

    struct sql_job job = {
        .invocation = invocation,
        .sql = invocation->arguments[0],
        .merge = option(invocation, OPTION_MERGE),
        .purpose = text.purpose,
        .router = open_router(invocation),
        .watcher = cluster_new(
            invocation->config, ACCESS_READ,
            (struct observer){invocation->observer.report, invocation->observer.context, NULL}),
        .rows = {invocation, .names_shards = option(invocation, OPTION_PER_SHARD)}};
    status = job.router ? run_job(&job) : EXIT_FAILED;
    name_shard(invocation);
    PQclear(job.result);
    rows_clear(&job.rows);
    cluster_close(job.watcher);
    shardring_close(job.router);
    return status;
}
