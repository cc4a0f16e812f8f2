/* Making a gateway from an empty database, and dropping it. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "migrations/check/collations.h"
#include "router/base/text.h"
#include "schema/sql.h"

static bool take_address(struct gateway *gateway, const char *dsn, shardring_error **error)
{
    SCOPED(address_free) struct address address = {0};

    if (!address_parse(dsn, &address, error))
        return false;
    gateway->address = format(&gateway->arena, "%s", address.place);
    gateway->owner = address.user ? format(&gateway->arena, "%s", address.user) : NULL;
    return keyring_take(gateway->cluster->keyring, GATEWAY_NAME, address.user, &address, error);
}

/* `former` is the address in the record, or NULL. */
static bool check_empty(struct gateway *gateway, const PGresult *database, const char *former,
                        shardring_error **error)
{
    if (result_bool(database, 0, DATABASE_IS_GATEWAY))
        return record_check(gateway, database, error);
    if (!PQgetisnull(database, 0, DATABASE_SOME_TABLE)) {
        fail(error, SHARDRING_MISUSE, "the gateway's database is not empty");
        error_detail(error, "It has %s.", PQgetvalue(database, 0, DATABASE_SOME_TABLE));
        return error_hint(error,
                          "Make a database for it alone, on a shard's server or another: "
                          "CREATE DATABASE gateway OWNER %s;",
                          PQgetvalue(database, 0, DATABASE_QUOTED_ROLE));
    }
    if (!former || strcmp(former, gateway->address) == 0)
        return true;
    fail(error, SHARDRING_MISUSE, "the cluster has a gateway already");
    error_detail(error, "It is at %s.", former);
    return error_hint(error, "Run `shardctl gateway drop` first. That one need not answer.");
}

/* One condition is tested on the shards, and the next in the gateway, so text must sort alike. */
static bool check_text(struct gateway *gateway, shardring_error **error)
{
    SCOPED(differences_free) struct differences found = {0};
    const char *encoding = PQparameterStatus(gateway->session->connection, "server_encoding");

    if (!text_equal(encoding, "UTF8")) {
        fail(error, SHARDRING_MISUSE, "the gateway's database is in encoding %s", encoding);
        return error_hint(error,
                          "Make it with: CREATE DATABASE ... TEMPLATE template0 ENCODING 'UTF8'");
    }

    struct session *model = cluster_any(gateway->cluster, error);
    if (!model || !collations_compare(model, gateway->session, &found, error))
        return false;
    if (found.count == 0)
        return true;
    fail(error, SHARDRING_MISUSE, "the gateway would compare text otherwise than the shards");
    error_detail(error, "For %s: %s", found.items[0].object, found.items[0].detail);
    return error_hint(error, "%s", found.items[0].hint);
}

static const char *superuser_sql(struct gateway *gateway, const PGresult *database)
{
    const char *role = PQgetvalue(database, 0, DATABASE_QUOTED_ROLE);
    struct lines script = {0};

    if (!result_bool(database, 0, DATABASE_IS_OWNED))
        lines_add(&script, "ALTER DATABASE %s OWNER TO %s;",
                  PQgetvalue(database, 0, DATABASE_QUOTED_NAME), role);
    if (!result_bool(database, 0, DATABASE_MAY_USE_FDW))
        lines_add(&script,
                  "CREATE EXTENSION IF NOT EXISTS postgres_fdw;\n"
                  "GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO %s;",
                  role);
    if (!result_bool(database, 0, DATABASE_CAN_HASH))
        lines_add(&script, "%s", refresh_hash_sql());
    return lines_finish(&script, &gateway->arena);
}

/* A superuser's part is done here, in the gateway's transaction. Any other role is told of it. */
static bool prepare_database(struct gateway *gateway, const PGresult *database,
                             struct gateway_request *request, shardring_error **error)
{
    const char *script = superuser_sql(gateway, database);

    if (!result_bool(database, 0, DATABASE_HAS_CONTRIB)) {
        fail(error, SHARDRING_MISUSE, "the gateway's server lacks postgres_fdw");
        return error_hint(error, "Install PostgreSQL's contrib package there.");
    }
    if (result_bool(database, 0, DATABASE_IS_SUPERUSER))
        return !*script || session_run(gateway->session, script, NULL, error);
    if (result_bool(database, 0, DATABASE_IS_OWNED) &&
        result_bool(database, 0, DATABASE_MAY_USE_FDW))
        return true;

    request->superuser_sql = script;
    fail(error, SHARDRING_MISUSE, "the gateway's database needs a superuser, once");
    if (!result_bool(database, 0, DATABASE_CAN_HASH))
        error_detail(error, "If your provider allows no operator class, stop before CREATE SCHEMA. "
                            "The answers are the same, but each query then asks all shards.");
    return error_hint(error, "Run this in database %s, and then this command again:\n%s",
                      PQgetvalue(database, 0, DATABASE_QUOTED_NAME), script);
}

static bool create(struct gateway *gateway, const char *dsn, struct gateway_request *request,
                   shardring_error **error)
{
    struct cluster *cluster = gateway->cluster;
    struct refresh refresh = {gateway, .request = request};

    if (!cluster_require_all(cluster, error) || !gateway_find(gateway, error))
        return false;

    const char *former = gateway->address;
    const PGresult *database =
        take_address(gateway, dsn, error) ? record_connect(gateway, error) : NULL;
    if (!database)
        return false;
    gateway->address = arena_keep(&gateway->arena,
                                  address_complete(gateway->address, gateway->session->connection));
    gateway->owner = PQgetvalue(database, 0, DATABASE_ROLE);
    gateway->serial++;

    if (!check_empty(gateway, database, former, error) || !check_text(gateway, error) ||
        !refresh_begin(&refresh, error) || !prepare_database(gateway, database, request, error) ||
        (!result_bool(database, 0, DATABASE_IS_GATEWAY) &&
         !session_run(gateway->session, sql_gateway_settings, NULL, error)) ||
        !refresh_build(&refresh, error) || !refresh_probe(&refresh, error) ||
        !refresh_report(&refresh, error))
        return false;

    /* The record comes last. After a kill, the same command finds its own gateway, and goes on. */
    return request->dry_run || (keyring_save(cluster->keyring, error) &&
                                refresh_finish(&refresh, error) && record_store(gateway, error));
}

bool gateway_create(struct gateway *gateway, const char *dsn, struct gateway_request *request,
                    shardring_error **error)
{
    return create(gateway, dsn, request, error) || gateway_reword(error);
}

static bool empty_database(struct gateway *gateway, bool dry_run, shardring_error **error)
{
    const PGresult *database = record_connect(gateway, error);

    return (database && record_check(gateway, database, error) &&
            session_run(gateway->session, "BEGIN READ WRITE", NULL, error) &&
            session_run(gateway->session, sql_gateway_drop, NULL, error) &&
            session_run(gateway->session, dry_run ? "ROLLBACK" : "COMMIT", NULL, error)) ||
           gateway_reword(error);
}

bool gateway_drop(struct gateway *gateway, struct gateway_request *request, shardring_error **error)
{
    struct cluster *cluster = gateway->cluster;
    SCOPED(error_clear) shardring_error *failure = NULL;

    if (!cluster_require_all(cluster, error) || !record_require(gateway, error))
        return false;
    if (!empty_database(gateway, request->dry_run, &failure)) {
        error_hint(&failure, "It has the readers' passwords. Drop that database by hand.");
        error_context(&failure, "the gateway's database is left as it is");
        findings_add_error(request->findings, SEVERITY_WARNING, failure, NULL);
    }
    if (request->dry_run)
        return true;

    /* With no exports, a database that was left gives only errors. */
    gateway->address = NULL;
    gateway->serial++;
    return record_run_on_shards(cluster, "CALL shardring.drop_other_exports('[]')", NULL, error) &&
           record_store(gateway, error) &&
           keyring_set(cluster->keyring, GATEWAY_NAME, NULL, NULL, error) &&
           keyring_save(cluster->keyring, error);
}
