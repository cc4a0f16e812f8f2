/* Connecting to the gateway's database, and finding out what that is. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "router/login/connect.h"
#include "schema/sql.h"

void gateway_close(struct gateway *gateway)
{
    session_close(gateway->session);
    arena_free(&gateway->arena);
}

bool database_reword(shardring_error **error)
{
    static const char name[] = "shard \"" GATEWAY_NAME "\"";

    if (!error)
        return false;

    const char *message = shardring_error_message(*error);
    const char *at = strstr(message, name);
    shardring_error *reworded = NULL;

    if (!at)
        return false;
    fail(&reworded, shardring_error_code(*error), "%.*sthe gateway%s", (int)(at - message), message,
         at + strlen(name));

    /* An error with a hint explains itself, and needs no list of the functions that it came from.
     */
    const char *detail = shardring_error_detail(*error);
    const char *context = *shardring_error_hint(*error) ? strstr(detail, "Where: PL/pgSQL") : NULL;
    const char *end = !context ? strchr(detail, '\0') : context - (context > detail);

    error_detail(&reworded, "%.*s", (int)(end - detail), detail);
    error_hint(&reworded, "%s", shardring_error_hint(*error));
    error_sqlstate(&reworded, shardring_error_sqlstate(*error));
    error_clear(error);
    return error_pass(error, reworded);
}

struct session *database_log_in_as(const struct gateway *gateway, const char *role,
                                   shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const struct shard place = {
        .name = format(&arena, GATEWAY_NAME),
        .address = format(&arena, "%s", gateway->address),
        .user = role ? format(&arena, "%s", role) : NULL,
    };

    return login_open_any(gateway->cluster, &place, cluster_stop_check(gateway->cluster), error);
}

struct session *database_log_in(const struct gateway *gateway, shardring_error **error)
{
    struct session *session = database_log_in_as(gateway, gateway->owner, error);

    if (!session && error && error_has_sqlstate(*error, SQLSTATE_LOGIN_REFUSED))
        error_hint(error, "Give this host a login that works: shardctl gateway create DSN");
    return session;
}

const PGresult *database_examine(struct gateway *gateway, shardring_error **error)
{
    const PGresult *database =
        session_rows(gateway->session, &gateway->arena, sql_gateway_examine, NULL, error);

    if (!database || !result_bool(database, 0, DATABASE_IS_STANDBY))
        return database;
    fail(error, SHARDRING_MISUSE, "the gateway's database is on a standby");
    error_hint(error, "Give `shardctl gateway create` the address of a primary.");
    return NULL;
}

bool database_fail_no_gateway(const struct gateway *gateway, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "the database at %s is no gateway", gateway->address);
    return error_hint(error, "Make it one: shardctl gateway create DSN");
}

bool database_check_cluster(const struct gateway *gateway, const char *cluster,
                            shardring_error **error)
{
    if (strcmp(cluster, gateway->cluster->map->cluster) == 0)
        return true;
    fail(error, SHARDRING_MISUSE, "the database at %s is the gateway of another cluster",
         gateway->address);
    return error_hint(error, "Give `shardctl gateway create` an empty database.");
}

bool database_check(struct gateway *gateway, const PGresult *database, shardring_error **error)
{
    const char *maker = PQgetvalue(database, 0, DATABASE_MAKER);

    if (!*maker)
        return database_fail_no_gateway(gateway, error);
    if (strcmp(maker, PQgetvalue(database, 0, DATABASE_ROLE)) != 0) {
        fail(error, SHARDRING_MISUSE, "the database at %s is a gateway that role \"%s\" has made",
             gateway->address, maker);
        return error_hint(error, "Give `shardctl gateway create` a DSN with that role, or an empty "
                                 "database.");
    }

    const char *cluster =
        session_value(gateway->session, "SELECT cluster FROM shardring.built", NULL, error);
    return cluster && database_check_cluster(gateway, cluster, error);
}
