/* Making a gateway from an empty database. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "router/base/text.h"

struct creation {
    struct gateway *gateway;
    struct gateway_request *request;
    const char *former; /* the address in the record, or NULL */
};

static bool take_address(struct gateway *gateway, const char *dsn, shardring_error **error)
{
    SCOPED(address_free) struct address address = {0};

    if (!address_parse(dsn, &address, error))
        return false;
    gateway->address = format(&gateway->arena, "%s", address.place);
    gateway->owner = address.user ? format(&gateway->arena, "%s", address.user) : NULL;
    gateway->serial++;
    return keyring_take(gateway->cluster->keyring, GATEWAY_NAME, address.user, &address, error);
}

static bool check_empty(const PGresult *database, shardring_error **error)
{
    if (PQgetisnull(database, 0, DATABASE_SOME_TABLE))
        return true;
    if (result_bool(database, 0, DATABASE_IS_SHARD)) {
        fail(error, SHARDRING_MISUSE, "a shard's database cannot be the gateway");
    } else {
        fail(error, SHARDRING_MISUSE, "the gateway's database is not empty");
        error_detail(error, "It has %s.", PQgetvalue(database, 0, DATABASE_SOME_TABLE));
    }
    return error_hint(error,
                      "Make a database for it alone, on a shard's server or another: "
                      "CREATE DATABASE gateway OWNER %s;",
                      PQgetvalue(database, 0, DATABASE_QUOTED_ROLE));
}

/* It must be this cluster's gateway, at any address; or empty, and in no other gateway's place. */
static bool check_place(const struct creation *creation, const PGresult *database,
                        shardring_error **error)
{
    struct gateway *gateway = creation->gateway;
    const bool is_moved = creation->former && strcmp(creation->former, gateway->address) != 0;

    if (PQgetisnull(database, 0, DATABASE_MAKER)) {
        if (!check_empty(database, error))
            return false;
        if (!is_moved)
            return true;
        fail(error, SHARDRING_MISUSE, "the cluster has a gateway already");
        error_detail(error, "It is at %s.", creation->former);
        return error_hint(error, "Run `shardctl gateway drop` first. That one need not answer.");
    }
    if (is_moved)
        findings_put(creation->request->findings, SEVERITY_NOTE,
                     format(&gateway->arena, "the gateway was at %s", creation->former), NULL,
                     "If that is another database, drop it. It has the readers' passwords, and is "
                     "no longer kept up to date.");
    return database_check(gateway, database, error);
}

/* What a superuser has yet to do. All of it can be run again. */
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

static bool check_rights(const struct creation *creation, const PGresult *database,
                         shardring_error **error)
{
    if (!result_bool(database, 0, DATABASE_HAS_CONTRIB)) {
        fail(error, SHARDRING_MISUSE, "the gateway's server lacks postgres_fdw");
        return error_hint(error, "Install PostgreSQL's contrib package there.");
    }
    if (result_bool(database, 0, DATABASE_IS_SUPERUSER) ||
        (result_bool(database, 0, DATABASE_IS_OWNED) &&
         result_bool(database, 0, DATABASE_MAY_USE_FDW)))
        return true;

    creation->request->superuser_sql = superuser_sql(creation->gateway, database);
    fail(error, SHARDRING_MISUSE, "the gateway's database needs a superuser, once");
    if (!result_bool(database, 0, DATABASE_CAN_HASH))
        error_detail(error, "If your provider allows no operator class, stop before CREATE SCHEMA. "
                            "The answers are the same, but each query then asks all shards.");
    return error_hint(error, "Run this in database %s, and then this command again:\n%s",
                      PQgetvalue(database, 0, DATABASE_QUOTED_NAME),
                      creation->request->superuser_sql);
}

/* What no superuser can mend comes first, so that none is asked in vain. */
static bool check_database(const struct creation *creation, const PGresult *database,
                           shardring_error **error)
{
    struct gateway *gateway = creation->gateway;

    return check_place(creation, database, error) && alike_in_version(gateway, error) &&
           alike_in_text(gateway, error) && check_rights(creation, database, error);
}

static bool create(void *context, const PGresult *database, shardring_error **error)
{
    const struct creation *creation = context;
    struct gateway *gateway = creation->gateway;
    struct refresh refresh = {gateway, creation->request,
                              .is_first = PQgetisnull(database, 0, DATABASE_MAKER)};
    const char *script =
        result_bool(database, 0, DATABASE_IS_SUPERUSER) ? superuser_sql(gateway, database) : "";

    /* The record is for other hosts too, whose defaults may differ. */
    gateway->address = arena_keep(&gateway->arena,
                                  address_complete(gateway->address, gateway->session->connection));
    gateway->owner = PQgetvalue(database, 0, DATABASE_ROLE);
    if (!check_database(creation, database, error))
        return false;

    /* One transaction, so that a refusal or a dry run leaves nothing. */
    if (!refresh_begin(&refresh, error) ||
        (*script && !session_run(gateway->session, script, NULL, error)) ||
        !refresh_build(&refresh, error) || !refresh_probe(&refresh, error))
        return false;
    if (creation->request->dry_run)
        return true;

    /* The record before the commit, so that a kill leaves no gateway that nobody knows of. */
    if (!keyring_save(gateway->cluster->keyring, error) || !record_store(gateway, error))
        return false;
    return refresh_commit(&refresh, error);
}

bool gateway_create(struct gateway *gateway, const char *dsn, struct gateway_request *request,
                    shardring_error **error)
{
    if (!cluster_require_all(gateway->cluster, error) || !gateway_find(gateway, error))
        return false;

    struct creation creation = {gateway, request, gateway->address};
    return take_address(gateway, dsn, error) &&
           busy_run(gateway, request, create, &creation, error);
}
