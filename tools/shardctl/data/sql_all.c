/* shardctl sql --all: reads, backfills and maintenance on every shard. */
#include "tools/shardctl/data/sql.h"

#include "migrations/data/backfill.h"
#include "router/api/fanout.h"
#include "tools/shardctl/output/output.h"

static bool take_rows(void *context, const char *shard, const PGresult *result)
{
    (void)shard;
    return rows_add(context, result) && !ferror(stdout);
}

static bool fan_out(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error, *failure = NULL;

    if (fanout_run(job->router, &(shardring_statement){.sql = job->sql},
                   (struct fanout_sink){take_rows, take_rows, &job->rows}, &failure))
        return !*error; /* take_rows may have stopped it */
    if (shardring_error_code(failure) == SHARDRING_SQL)
        error_context(&failure, "shard \"%s\"", shardring_error_shard(failure));
    return error_pass(error, failure);
}

/* For EXPLAIN and SHOW, which tell of a shard rather than of its rows. */
static bool ask_each(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    const char *shard;
    bool done = true;

    for (size_t i = 0; done && (shard = shardring_shard(job->router, i)); i++) {
        PGconn *connection = shardring_begin_on(job->router, shard, SHARDRING_READ_ONLY, error);
        PGresult *result = connection ? sql_execute(job, connection, error) : NULL;

        if (connection && !result)
            error_context(error, "shard \"%s\"", shard);
        done = result && rows_add(&job->rows, result);
        PQclear(result);
        shardring_rollback(job->router, connection);
    }
    return done;
}

static bool read_all(struct sql_job *job)
{
    if (!(job->purpose == SQL_QUERY ? fan_out(job) : ask_each(job)))
        return false;
    rows_finish(&job->rows);
    if (job->purpose == SQL_QUERY && shardring_shard(job->router, 1)) {
        fflush(stdout);
        print_line(stderr, "note: each shard answers for itself, so aggregates, ORDER BY and LIMIT "
                           "are per shard");
    }
    return true;
}

static void report(struct sql_job *job, const struct lockstep *lockstep)
{
    report_outcomes(job->invocation, lockstep,
                    option(job->invocation, OPTION_CSV) ? stderr : stdout);
    fflush(stdout); /* ahead of any error */
}

/* The operator's lock keeps a change from starting meanwhile. */
static bool backfill(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    struct cluster *cluster = open_cluster(job->invocation, ACCESS_OPERATE);
    struct lockstep lockstep = {0};

    if (!cluster || !lockstep_prepare(&lockstep, cluster, &job->invocation->arena,
                                      "write to all shards", error))
        return false;
    lockstep.notices = sql_print_notice;

    bool done = backfill_start(&lockstep, job->sql, job->purpose == SQL_REFRESH, error);
    change_free(lockstep.change);
    for (size_t i = 0; done && i < lockstep.count; i++)
        done = rows_add(&job->rows, lockstep.parts[i].result) ||
               error_context(error, "the write is committed, but its rows cannot be shown");
    if (done)
        rows_finish(&job->rows);
    report(job, &lockstep);
    return done;
}

/* This changes no row, so it needs no lock, and may run beside a change. */
static bool maintain(struct sql_job *job)
{
    shardring_error **error = &job->invocation->error;
    struct cluster *cluster = open_synced(job->invocation);

    if (!cluster || !cluster_require_all(cluster, error))
        return false;

    const struct map *map = cluster->map;
    struct lockstep visited = {
        .parts = arena_array(&job->invocation->arena, map->shard_count, sizeof(struct part))};
    bool done = true;

    for (size_t i = 0; done && i < map->shard_count; i++) {
        struct session *session = cluster_session(cluster, map->shards[i].name, error);

        done = session != NULL;
        if (!done || shard_is_joining(map, &map->shards[i]))
            continue;
        PQsetNoticeReceiver(session->connection, sql_print_notice, session->shard);
        done = session_maintain(session, job->sql, "", error);
        visited.parts[visited.count++] = (struct part){
            map->shards[i].name, NULL, -1, done ? OUTCOME_COMMITTED : OUTCOME_FAILED, NULL};
    }
    report(job, &visited);
    return done;
}

bool sql_run_on_all(struct sql_job *job)
{
    if (job->purpose == SQL_MAINTENANCE)
        return maintain(job);
    if (job->purpose == SQL_WRITE || job->purpose == SQL_REFRESH)
        return backfill(job);
    return read_all(job) || (sql_turns_to_write(job) && backfill(job));
}
