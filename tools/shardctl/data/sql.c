/* shardctl sql: checking the request, and running it by a key or on the reference tables. */
#include "tools/shardctl/data/sql.h"

#include <stdlib.h>
#include <string.h>

#include "migrations/data/backfill.h"
#include "router/api/reference.h"
#include "router/map/token.h"
#include "router/route/router.h"
#include "schema/sql.h"
#include "tools/shardctl/output/output.h"

#define SQLSTATE_READ_ONLY "25006"

void sql_print_notice(void *shard, const PGresult *notice)
{
    const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY);
    const char *message = PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY);

    if (severity && message)
        print_line(stderr, "%s%s%s:  %s", shard ? (const char *)shard : "", shard ? ": " : "",
                   severity, message);
}

static PGresult *query(PGconn *connection, const char *sql, shardring_error **error)
{
    PGresult *result = PQexecParams(connection, sql, 0, NULL, NULL, NULL, NULL, 0);

    if (PQresultStatus(result) == PGRES_TUPLES_OK || PQresultStatus(result) == PGRES_COMMAND_OK)
        return result;
    fail_postgres(error, connection, result);
    PQclear(result);
    return NULL;
}

PGresult *sql_execute(const struct sql_job *job, PGconn *connection, shardring_error **error)
{
    PQsetNoticeReceiver(connection, sql_print_notice, NULL);

    PGresult *result = query(connection, job->sql, error);
    PGresult *changed = result ? query(connection, sql_data_changed_schema, error) : NULL;
    const bool done = changed && (!result_bool(changed, 0, 0) || refuse_schema_change(error));

    PQclear(changed);
    if (done)
        return result;
    PQclear(result);
    return NULL;
}

bool sql_turns_to_write(struct sql_job *job)
{
    if (!error_has_sqlstate(job->invocation->error, SQLSTATE_READ_ONLY) || job->rows.printing)
        return false;
    error_clear(&job->invocation->error);
    rows_clear(&job->rows);
    return true;
}

/* Without rows there is the server's tag, such as "UPDATE 3", which has no place in CSV. */
static bool print_result(struct sql_job *job, PGresult *result)
{
    struct invocation *invocation = job->invocation;
    const char *count = PQcmdTuples(result);

    if (!rows_add(&job->rows, result))
        return false;
    rows_finish(&job->rows);
    if (option(invocation, OPTION_JSON))
        json_object_set_new(invocation->document, "count",
                            *count ? json_integer(strtoll(count, NULL, 10)) : json_null());
    else if (!job->rows.held)
        print_line(option(invocation, OPTION_CSV) ? stderr : stdout, "%s", PQcmdStatus(result));
    return true;
}

static int run_by_key(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    const char *text = option(job->invocation, OPTION_KEY);
    shardring_key key;
    uint32_t kind;

    const int status = key_kind(job->invocation, router_view(job->router)->map, &kind);
    if (status != EXIT_DONE)
        return status;
    if (!key_parse(kind, text, strlen(text), &key, error))
        return EXIT_FAILED;

    PGconn *connection = shardring_begin(job->router, key, 0, error);
    PGresult *result = connection ? sql_execute(job, connection, error) : NULL;
    if (!result)
        shardring_rollback(job->router, connection);

    const bool done =
        result && shardring_commit(job->router, connection, error) && print_result(job, result);
    PQclear(result);
    return done ? EXIT_DONE : EXIT_FAILED;
}

struct reference_call {
    const struct sql_job *job;
    PGresult *result;
};

static bool write_reference(void *context, PGconn *connection, shardring_error **error)
{
    struct reference_call *call = context;

    call->result = sql_execute(call->job, connection, error);
    return call->result != NULL;
}

/* A read needs only one shard, and so is tried first. */
static bool run_on_reference(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    struct reference_call call = {job, NULL};

    if (job->purpose != SQL_WRITE)
        call.result =
            shardring_read_reference(job->router, &(shardring_statement){.sql = job->sql}, error);

    bool done = call.result != NULL;
    if (job->purpose == SQL_WRITE || sql_turns_to_write(job))
        done = reference_write(job->router, write_reference, &call, error);
    done = done && print_result(job, call.result);
    PQclear(call.result);
    return done;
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
    if (text.purpose == SQL_SCHEMA) {
        refuse_schema_change(&invocation->error);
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

    const bool done =
        option(job->invocation, OPTION_ALL) ? sql_run_on_all(job) : run_on_reference(job);
    if (shardring_error_code(job->invocation->error) == SHARDRING_WRONG_SHARD)
        error_hint(&job->invocation->error,
                   "Write a row of a sharded table with --key and its key, or many with "
                   "`shardctl load`. No UPDATE can move a row to another shard.");
    return done ? EXIT_DONE : EXIT_FAILED;
}

int run_sql_command(struct invocation *invocation)
{
    const struct sql_text text = sql_text_read(invocation->arguments[0]);
    int status = check_options(invocation);

    if (status == EXIT_DONE)
        status = check_text(invocation, text);
    if (status != EXIT_DONE)
        return status;

    struct sql_job job = {.invocation = invocation,
                          .sql = invocation->arguments[0],
                          .purpose = text.purpose,
                          .router = open_router(invocation),
                          .rows.invocation = invocation};
    status = job.router ? run_job(&job) : EXIT_FAILED;
    rows_clear(&job.rows);
    shardring_close(job.router);
    return status;
}
