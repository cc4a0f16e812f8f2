/* Logging in to the gateway with this host's rights. */
#include "migrations/gateway/host_role.h"

#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/gateway/internal.h"
#include "router/login/connect.h"
#include "schema/sql.h"

static bool log_in_as(struct gateway *gateway, const char *role, shardring_error **error)
{
    gateway->session = database_log_in_as(gateway, role, error);
    return gateway->session != NULL;
}

bool host_role_connect(struct gateway *gateway, shardring_error **error)
{
    struct session *shard = cluster_any(gateway->cluster, error);
    const char *is_operator =
        session_value(shard, "SELECT has_schema_privilege('shardring', 'CREATE')", NULL, error);
    if (!is_operator)
        return false;

    const char *role = PQuser(shard->connection);
    if (*is_operator == 't' && strcmp(role, gateway->owner) != 0) {
        if (log_in_as(gateway, gateway->owner, error))
            return true;
        if (!error_has_sqlstate(*error, SQLSTATE_LOGIN_REFUSED))
            return false;
        error_clear(error);
    }
    if (log_in_as(gateway, role, error))
        return true;
    if (error_has_sqlstate(*error, SQLSTATE_LOGIN_REFUSED))
        error_hint(error,
                   "This host logs in there as on the shards. Give role \"%s\" the same password "
                   "on the gateway's server, or put its other one in ~/.pgpass.",
                   role);
    return false;
}

bool host_role_check(struct gateway *gateway, shardring_error **error)
{
    struct shard_walk walk = each_shard(gateway->cluster, SHARDS_CONNECTED_MEMBERS);
    json_t *roles = json_object();

    while (each_shard_next(&walk, error))
        json_object_set_new(roles, walk.session->shard,
                            json_any_string(PQuser(walk.session->connection)));

    const char *other = session_value(gateway->session, sql_gateway_other_login,
                                      PARAMS(json_text(&gateway->arena, roles)), error);
    if (!other || !*other)
        return other != NULL;
    fail(error, SHARDRING_MISUSE,
         "the gateway would read the shards as role \"%s\", which is not this host's", other);
    return error_hint(error, "It has the login of the operator that last brought it up to date. If "
                             "this is an operator's host, run `shardctl gateway refresh` here.");
}

/* The check of the connection ends a query whose shardctl has gone. */
bool host_role_unpin(struct gateway *gateway, shardring_error **error)
{
    return session_run(gateway->session,
                       "RESET ALL; SET LOCAL client_connection_check_interval = 200", NULL, error);
}
