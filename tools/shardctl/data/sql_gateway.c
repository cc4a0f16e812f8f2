/* Taking a refused query to the gateway. */
#include "tools/shardctl/data/sql_gateway.h"

#include "migrations/gateway/query.h"

static bool examine(void *context, struct session *session, shardring_error **error)
{
    return query_examine(context, session, error);
}

static bool take_rows(void *context, const PGresult *result)
{
    return rows_add(context, NULL, result) && !ferror(stdout);
}

static bool forget_rows(void *context)
{
    struct rows *rows = context;

    if (!rows->printing)
        rows_clear(rows);
    return !rows->printing;
}

/* A read that failed to keep the cluster from changing may still have some operator's locks. */
static struct cluster *open_to_read(struct invocation *invocation)
{
    cluster_close(invocation->cluster);
    return open_synced(invocation);
}

static bool ask_gateway(struct sql_job *job, const struct query *query)
{
    shardring_error **error = &job->invocation->error;
    SCOPED(gateway_close) struct gateway gateway = {.cluster = open_to_read(job->invocation)};

    if (!gateway.cluster || !gateway_find(&gateway, error))
        return false;
    if (!gateway.address)
        return fail(error, SHARDRING_UNAVAILABLE, "the gateway has been dropped");
    rows_clear(&job->rows);
    return query_run(query, &gateway, (struct query_sink){take_rows, forget_rows, &job->rows},
                     error) &&
           !*error; /* take_rows may have stopped it */
}

static bool add_detail(shardring_error **error, const char *line)
{
    const char *detail = shardring_error_detail(*error);

    return error_detail(error, "%s%s%s", detail, *detail ? "\n" : "", line);
}

/* Class 22 is a mistake such as a division by zero, which one database would report too. */
static bool explain_failure(struct sql_job *job, const shardring_error *refusal)
{
    shardring_error **error = &job->invocation->error;
    const char *reason = shardring_error_detail(refusal);

    if (error_has_sqlstate(*error, "22"))
        return false;
    return add_detail(error, format(&job->invocation->arena, "The query needs the gateway. %s",
                                    *reason ? reason : shardring_error_message(refusal)));
}

bool sql_gateway_read(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    SCOPED(error_clear) shardring_error *refusal = *error;
    struct query query = {job->sql, .arena = &job->invocation->arena};

    *error = NULL;
    const bool examined = sql_job_on_first_shard(job, examine, &query);
    if (examined && query.has_gateway && !query.obstacle)
        return ask_gateway(job, &query) || explain_failure(job, refusal);

    error_repeat(error, refusal);
    if (examined && query.has_gateway)
        return add_detail(
            error, format(query.arena, "The gateway cannot answer it either: %s.", query.obstacle));
    if (examined && !query.obstacle)
        error_add_hint(error, "A gateway would answer this query as it is: shardctl gateway create "
                              "DSN");
    return false;
}
