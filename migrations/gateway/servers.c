/* How the gateway reaches the shards: each one's address, and each reader's login. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/shard/gateway_readers.h"
#include "router/base/conninfo.h"
#include "router/base/text.h"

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
    must_succeed(conninfo_set(options, "service", NULL));
    return true;
}

/* The map's address, with all that this host asks for on TLS. */
static json_t *address_of(struct cluster *cluster, const struct shard *shard,
                          shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(shard->address, error);
    json_t *address = NULL;

    if (options && keyring_secure(cluster->keyring, shard->name, options, error) &&
        spell_out_service(options, error)) {
        conninfo_keep(options, CONNINFO_PLACE | CONNINFO_PROTECTIONS);
        must_succeed(conninfo_set(options, "client_encoding", NULL) &&
                     conninfo_set(options, "fallback_application_name", NULL) &&
                     conninfo_set(options, "application_name", GATEWAY_APPLICATION) &&
                     conninfo_set(options, "target_session_attrs", "primary") &&
                     conninfo_fill(options, "connect_timeout=5 keepalives_idle=30 "
                                            "keepalives_interval=10 keepalives_count=3"));
        address = json_object();
        for (const PQconninfoOption *option = options; option->keyword; option++)
            if (option->val && *option->val)
                json_object_set_new(address, option->keyword, json_any_string(option->val));
    }
    PQconninfoFree(options);
    return address;
}

json_t *servers_addresses(struct gateway *gateway, shardring_error **error)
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
    return json_incref(addresses);
}

/* The first login of a role also serves for the shards that are added later. */
static void add_login(json_t *logins, const char *reader, const char *shard, PGconn *connection,
                      bool is_first)
{
    const char *password = PQconnectionUsedPassword(connection) ? PQpass(connection) : "";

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
            add_login(logins, reader, shard->name, connection, is_first);
            is_first = false;
        }
        PQfinish(connection);
    }
    keyring_close(keyring);
    return keyring != NULL;
}

static bool require_role(struct session *session, const char *role, shardring_error **error)
{
    const PGresult *found =
        session_query(session, "SELECT quote_ident($1), $1 IN (SELECT rolname::text FROM pg_roles)",
                      PARAMS(role), error);

    if (!found || result_bool(found, 0, 1))
        return found != NULL;
    fail(error, SHARDRING_MISUSE, "the server of shard \"%s\" has no role \"%s\"", session->shard,
         role);
    return error_hint(error, "Make it there: CREATE ROLE %s LOGIN PASSWORD '...';",
                      PQgetvalue(found, 0, 0));
}

/* Gives them as a JSON array. */
static const char *check_readers(struct gateway *gateway, const char *const *readers,
                                 shardring_error **error)
{
    json_auto_t *names = json_array();

    for (; *readers; readers++) {
        struct shard_walk walk = each_shard(gateway->cluster, SHARDS_CONNECTED_MEMBERS);

        if (!require_role(gateway->session, *readers, error))
            return NULL;
        while (each_shard_next(&walk, error))
            if (!require_role(walk.session, *readers, error))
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
                  json_array_size(logins) == 0);

    const PGresult *readers = session_rows(gateway->session, &gateway->arena,
                                           "SELECT reader FROM shardring.readers()", NULL, error);
    for (int i = 0; request && i < PQntuples(readers); i++)
        if (!find_password(gateway->cluster, PQgetvalue(readers, i, 0), logins, error))
            return false;
    return readers && session_run(gateway->session, "CALL shardring.store_logins($1)",
                                  PARAMS(json_text(&gateway->arena, json_incref(logins))), error);
}
