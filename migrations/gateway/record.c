/* The shards' record of where the gateway is. */
#include "migrations/gateway/internal.h"

#include "migrations/cluster/each_shard.h"
#include "schema/sql.h"

bool gateway_find(struct gateway *gateway, shardring_error **error)
{
    enum { SERIAL, ADDRESS, OWNER };
    struct cluster *cluster = gateway->cluster;
    const PGresult **records = each_shard_query(
        cluster, SHARDS_CONNECTED_MEMBERS, &gateway->arena,
        "SELECT serial, address, owner FROM shardring.gateway ORDER BY 1 DESC LIMIT 1", NULL,
        error);

    gateway->lowest_serial = INT64_MAX;
    for (size_t i = 0; records && i < cluster->map->shard_count; i++) {
        const PGresult *row = records[i];
        const int64_t serial = PQntuples(row) > 0 ? result_integer(row, 0, SERIAL) : 0;

        if (row && serial < gateway->lowest_serial)
            gateway->lowest_serial = serial;
        if (serial <= gateway->serial)
            continue;
        gateway->serial = serial;
        gateway->address = PQgetisnull(row, 0, ADDRESS) ? NULL : PQgetvalue(row, 0, ADDRESS);
        gateway->owner = PQgetvalue(row, 0, OWNER);
    }
    return records != NULL;
}

bool record_require(struct gateway *gateway, shardring_error **error)
{
    if (!cluster_any(gateway->cluster, error) || !gateway_find(gateway, error))
        return false;
    if (gateway->address)
        return true;
    fail(error, SHARDRING_MISUSE, "the cluster has no gateway");
    return error_hint(error, "Make one from an empty database: shardctl gateway create DSN");
}

struct statement {
    const char *sql;
    const char *const *params;
};

/* The sessions of a refresh are read-only by default, since it has no operator's lock. */
static bool run_and_commit(void *context, struct session *session, uint32_t index,
                           shardring_error **error)
{
    const struct statement *statement = context;

    (void)index;
    return session_run(session, "BEGIN READ WRITE", NULL, error) &&
           session_run(session, statement->sql, statement->params, error) &&
           session_run(session, "COMMIT", NULL, error);
}

bool record_run_on_shards(struct cluster *cluster, const char *sql, const char *const *params,
                          shardring_error **error)
{
    return each_shard_work(cluster, SHARDS_CONNECTED_MEMBERS, run_and_commit,
                           &(struct statement){sql, params}, error);
}

bool record_store(struct gateway *gateway, shardring_error **error)
{
    const bool exists = gateway->address != NULL;

    return gateway->lowest_serial >= gateway->serial ||
           record_run_on_shards(gateway->cluster, sql_gateway_store_record,
                                PARAMS(format_integer(&gateway->arena, gateway->serial),
                                       exists ? gateway->address : "",
                                       exists ? gateway->owner : ""),
                                error);
}
