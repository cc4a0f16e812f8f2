/* The shards' record of where the gateway is, and connecting to it. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/shard/locks.h"
#include "schema/sql.h"

void gateway_close(struct gateway *gateway)
{
    session_close(gateway->session);
    arena_free(&gateway->arena);
}

bool gateway_find(struct gateway *gateway, shardring_error **error)
{
    enum { SERIAL, ADDRESS, OWNER };
    struct cluster *cluster = gateway->cluster;
    const PGresult **records = each_shard_query(
        cluster, SHARDS_CONNECTED_MEMBERS, &gateway->arena,
        "SELECT serial, address, owner FROM shardring.gateway ORDER BY 1 DESC LIMIT 1", NULL,
        error);

    for (size_t i = 0; records && i < cluster->map->shard_count; i++) {
        const PGresult *row = records[i];

        if (PQntuples(row) == 0 || result_integer(row, 0, SERIAL) <= gateway->serial)
            continue;
        gateway->serial = result_integer(row, 0, SERIAL);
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

    return record_run_on_shards(gateway->cluster, sql_gateway_store_record,
                                PARAMS(format_integer(&gateway->arena, gateway->serial),
                                       exists ? gateway->address : "",
                                       exists ? gateway->owner : ""),
                                error);
}

static bool log_in(struct gateway *gateway, shardring_error **error)
{
    struct arena *arena = &gateway->arena;
    const struct shard place = {
        .name = format(arena, GATEWAY_NAME),
        .address = format(arena, "%s", gateway->address),
        .user = gateway->owner ? format(arena, "%s", gateway->owner) : NULL,
    };

    gateway->session =
        login_open_any(gateway->cluster, &place, cluster_stop_check(gateway->cluster), error);
    return gateway->session != NULL;
}

const PGresult *record_connect(struct gateway *gateway, shardring_error **error)
{
    return log_in(gateway, error) &&
                   session_run(gateway->session,
                               "SET lock_timeout = '3s'; SELECT pg_advisory_lock(" LOCK_GATEWAY ")",
                               NULL, error)
               ? session_rows(gateway->session, &gateway->arena, sql_gateway_examine, NULL, error)
               : NULL;
}

bool record_check(struct gateway *gateway, const PGresult *database, shardring_error **error)
{
    const char *cluster =
        result_bool(database, 0, DATABASE_IS_GATEWAY)
            ? session_value(gateway->session, "SELECT cluster FROM shardring.built", NULL, error)
            : "";

    if (!cluster || strcmp(cluster, gateway->cluster->map->cluster) == 0)
        return cluster != NULL;
    fail(error, SHARDRING_MISUSE, "the database at %s is %s", gateway->address,
         *cluster ? "the gateway of another cluster" : "no gateway");
    return error_hint(error, "Give `shardctl gateway create` an empty database.");
}

bool gateway_connect(struct gateway *gateway, shardring_error **error)
{
    const PGresult *database =
        log_in(gateway, error)
            ? session_rows(gateway->session, &gateway->arena, sql_gateway_examine, NULL, error)
            : NULL;

    return (database && record_check(gateway, database, error)) || gateway_reword(error);
}

const PGresult *gateway_other_addresses(struct gateway *gateway, shardring_error **error)
{
    json_t *addresses = servers_addresses(gateway, error);
    const PGresult *rows =
        addresses ? session_rows(gateway->session, &gateway->arena, sql_gateway_other_addresses,
                                 PARAMS(json_text(&gateway->arena, addresses)), error)
                  : NULL;

    if (!rows)
        gateway_reword(error);
    return rows;
}

bool gateway_reword(shardring_error **error)
{
    static const char name[] = "shard \"" GATEWAY_NAME "\"";
    const char *message = error ? shardring_error_message(*error) : "";
    const char *at = strstr(message, name);
    shardring_error *reworded = NULL;

    if (!at)
        return false;
    fail(&reworded, shardring_error_code(*error), "%.*sthe gateway%s", (int)(at - message), message,
         at + strlen(name));
    error_detail(&reworded, "%s", shardring_error_detail(*error));
    error_hint(&reworded, "%s", shardring_error_hint(*error));
    error_sqlstate(&reworded, shardring_error_sqlstate(*error));
    error_clear(error);
    return error_pass(error, reworded);
}
