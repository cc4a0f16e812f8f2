/* The operator's own statements: on one connection, and for maintenance on every shard. */
#include "migrations/data/user_sql.h"

#include "migrations/cluster/each_shard.h"
#include "schema/sql.h"

bool user_sql_is_utf8(const char *sql)
{
    json_auto_t *text = json_string(sql);

    return text != NULL;
}

bool user_sql_refuse_schema_change(shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "`sql` does not change the schema");
    return error_hint(error, "Use `shardctl ddl`, which keeps the shards alike.");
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

PGresult *user_sql_run(PGconn *connection, const char *sql, PQnoticeReceiver notices,
                       shardring_error **error)
{
    PQsetNoticeReceiver(connection, notices, NULL);

    PGresult *result = query(connection, sql, error);
    PGresult *changed = result ? query(connection, sql_data_changed_schema, error) : NULL;
    const bool done =
        changed && (!result_bool(changed, 0, 0) || user_sql_refuse_schema_change(error));

    PQclear(changed);
    if (done)
        return result;
    PQclear(result);
    return NULL;
}

bool user_sql_maintain(struct write *write, const char *sql, shardring_error **error)
{
    const struct map *map = write->cluster->map;
    struct shard_walk walk = each_shard(write->cluster, SHARDS_OWNERS);
    bool done = true;

    write->parts = arena_array(write->arena, map->shard_count, sizeof *write->parts);
    while (done && each_shard_next(&walk, error)) {
        PQsetNoticeReceiver(walk.session->connection, write->notices, walk.session->shard);
        done = session_maintain(walk.session, sql, "", error);
        write->parts[write->count++] =
            (struct write_part){.commit.outcome = done ? OUTCOME_COMMITTED : OUTCOME_FAILED,
                                .shard = map->shards[walk.index].name,
                                .rows = -1};
    }
    return done && !walk.failed;
}
