/* How the gateway reaches the shards: each one's address, and each reader's login. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/shard/gateway_readers.h"
#include "router/base/conninfo.h"
#include "router/base/text.h"

/* The postgres_fdw of 18 ignores connect_timeout. tcp_user_timeout ends its wait for a dead host.
 */
static const char default_timeouts[] =
    "connect_timeout=5 tcp_user_timeout=10000 keepalives_idle=30 "
    "keepalives_interval=10 keepalives_count=3";

/* The gateway's server does not have this host's service file. */
static bool spell_out_service(PQconninfoOption *options, shardring_error **error)
{
    const char *service = conninfo_get(options, "service");
    PQconninfoOption *defaults = service ? conninfo_defaults(service, error) : NULL;

    if (!defaults)
        return !service;
    for (const char *const *keyword = PARAMS("host", "hostaddr", "port", "dbname", "options");
         *keyword; keyword++)
        must_succeed(conninfo_default(options, *keyword, conninfo_get(defaults, *keyword)));
    PQconninfoFree(defaults);
    return true;
}

/*
 * The gateway's libpq may be older than this host's, and postgres_fdw refuses some options. One
 * that protects the connection is sent in any case: an error is better than less safety.
 */
static bool is_for_gateway(const PQconninfoOption *option)
{
    if (!option->val || !*option->val || strcmp(option->keyword, "oauth_issuer") == 0)
        return false;
    for (const char *const *keyword =
             PARAMS("host", "hostaddr", "port", "dbname", "options", "application_name",
                    "target_session_attrs", "connect_timeout", "tcp_user_timeout", "keepalives",
                    "keepalives_idle", "keepalives_interval", "keepalives_count");
         *keyword; keyword++)
        if (strcmp(option->keyword, *keyword) == 0)
            return true;
    return conninfo_part(option) & CONNINFO_PROTECTIONS;
}

/* The map's address, with all that this host asks for on TLS. */
static json_t *address_of(struct cluster *cluster, const struct shard *shard,
                          shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(shard->address, error);
    json_t *address = NULL;

    if (options && keyring_secure(cluster->keyring, shard->name, options, error) &&
        spell_out_service(options, error)) {
        must_succeed(conninfo_set(options, "application_name", GATEWAY_APPLICATION) &&
                     conninfo_set(options, "target_session_attrs", "primary") &&
                     conninfo_fill(options, default_timeouts));
        address = json_object();
        for (const PQconninfoOption *option = options; option->keyword; option++)
            if (is_for_gateway(option))
                json_object_set_new(address, option->keyword, json_any_string(option->val));
    }
    PQconninfoFree(options);
    return address;
}

const char *servers_shard_names(struct gateway *gateway)
{
    const struct map *map = gateway->cluster->map;
    json_t *names = json_array();

    for (size_t i = 0; i < map->shard_count; i++)
        json_array_append_new(names, json_string(map->shards[i].name));
    return json_text(&gateway->arena, names);
}

const char *servers_addresses(struct gateway *gateway, shardring_error **error)
{
    const struct map *map = gateway->cluster->map;
    json_auto_t *addresses = json_object();

    for (const struct shard *shard = map->shards; shard < map->shards + map->shard_count; shard++) {
        if (shard_is_new(map, shard) && !cluster_member(gateway->cluster, shard->name))
            continue;

        json_t *address = address_of(gateway->cluster, shard, error);
        if (!address)
            return NULL;
        json_object_set_new(addresses, shard->name, address);
    }
    return json_text(&gateway->arena, json_incref(addresses));
}

/* The first login of a role also serves for the shards that are added later. */
static void add_login(json_t *logins, const char *reader, const char *shard, PGconn *connection,
                      const char *password, bool is_first)
{
    for (const char *const *name = PARAMS(shard, is_first ? "" : NULL); *name; name++)
        json_array_append_new(logins,
                              json_pack("{ss ss ss so}", "reader", reader, "shard", *name, "login",
                                        PQuser(connection), "password", json_any_string(password)));
}

/* Logs in as a router of this host would, if it had that user. */
static bool find_password(struct cluster *cluster, const char *reader, json_t *logins,
                          shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct config config = *cluster->config;
    bool is_first = true;

    if (!text_equal(config.user, reader))
        config.password = NULL;
    config.user = format(&arena, "%s", reader);

    struct keyring *keyring = keyring_open(cluster->catalog->path, &config, KEYRING_ROUTER, error);
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_MEMBERS);

    while (keyring && each_shard_next(&walk, error)) {
        const struct shard *shard = &cluster->map->shards[walk.index];
        PGconn *connection = keyring_connect(keyring, shard, GATEWAY_APPLICATION, NULL);

        if (connection && strcmp(PQuser(connection), reader) == 0) {
            /* A password that the shard has not asked for may be another role's. */
            add_login(logins, reader, shard->name, connection,
                      PQconnectionUsedPassword(connection) ? PQpass(connection) : "", is_first);
            is_first = false;
        }
        PQfinish(connection);
    }
    keyring_close(keyring);
    return keyring != NULL;
}

/* In the gateway, a role that cannot log in is of use after SET ROLE. */
static bool require_role(struct session *session, const char *role, bool must_log_in,
                         shardring_error **error)
{
    enum { QUOTED, CAN_LOG_IN };
    const PGresult *found = session_query(
        session, "SELECT quote_ident($1), (SELECT rolcanlogin FROM pg_roles WHERE rolname = $1)",
        PARAMS(role), error);

    if (!found)
        return false;
    if (PQgetisnull(found, 0, CAN_LOG_IN)) {
        fail(error, SHARDRING_MISUSE, "the server of shard \"%s\" has no role \"%s\"",
             session->shard, role);
        return error_hint(error, "Make it there: CREATE ROLE %s LOGIN PASSWORD '...';",
                          PQgetvalue(found, 0, QUOTED));
    }
    if (!must_log_in || result_bool(found, 0, CAN_LOG_IN))
        return true;
    fail(error, SHARDRING_MISUSE, "role \"%s\" cannot log in to shard \"%s\"", role,
         session->shard);
    return error_hint(error, "A reader logs in as itself. Name the members of a group instead.");
}

/* Gives them as a JSON array. */
static const char *check_readers(struct gateway *gateway, const char *const *readers,
                                 shardring_error **error)
{
    json_auto_t *names = json_array();

    for (; *readers; readers++) {
        struct shard_walk walk = each_shard(gateway->cluster, SHARDS_CONNECTED_MEMBERS);

        if (!require_role(gateway->session, *readers, false, error))
            return NULL;
        while (each_shard_next(&walk, error))
            if (!require_role(walk.session, *readers, true, error))
                return NULL;
        json_array_append_new(names, json_any_string(*readers));
    }
    return json_text(&gateway->arena, json_incref(names));
}

bool servers_store_logins(struct gateway *gateway, const struct gateway_request *request,
                          shardring_error **error)
{
    struct shard_walk walk = each_shard(gateway->cluster, SHARDS_CONNECTED_MEMBERS);
    json_auto_t *logins = json_array();

    if (request && request->readers) {
        const char *names = check_readers(gateway, request->readers, error);

        if (!names || !session_run(gateway->session, "CALL shardring.store_readers($1)",
                                   PARAMS(names), error))
            return false;
    }
    while (each_shard_next(&walk, error))
        add_login(logins, gateway->owner, walk.session->shard, walk.session->connection,
                  PQpass(walk.session->connection), json_array_size(logins) == 0);

    const PGresult *readers = session_rows(gateway->session, &gateway->arena,
                                           "SELECT reader FROM shardring.readers()", NULL, error);
    for (int i = 0; request && i < PQntuples(readers); i++)
        if (!find_password(gateway->cluster, PQgetvalue(readers, i, 0), logins, error))
            return false;
    return readers && session_run(gateway->session, "CALL shardring.store_logins($1)",
                                  PARAMS(json_text(&gateway->arena, json_incref(logins))), error);
}
