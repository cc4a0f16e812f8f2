/* Telling whether the gateway is up to date with the cluster. */
#include "migrations/gateway/inspect.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/gateway/host_role.h"
#include "migrations/gateway/inspection.h"
#include "migrations/gateway/internal.h"
#include "router/login/connect.h"
#include "schema/sql.h"

/* The gateway may be busy, or locked while it gets a new schema. */
#define STATUS_LIMITS "SET statement_timeout = '2s'"

void inspection_free(struct inspection *inspection)
{
    json_decref(inspection->reasons);
    error_clear(&inspection->failure);
    gateway_close(&inspection->gateway);
}

#define note_reason(inspection, ...)             \
    json_array_append_new((inspection)->reasons, \
                          json_any_string(format(&(inspection)->gateway.arena, __VA_ARGS__)))

static bool read_gateway(struct inspection *inspection, shardring_error **error)
{
    struct gateway *gateway = &inspection->gateway;

    inspection->seen = session_rows(gateway->session, &gateway->arena, sql_gateway_inspect,
                                    PARAMS(servers_shard_names(gateway)), error);
    if (!inspection->seen || !result_bool(inspection->seen, 0, IS_OWNER))
        return inspection->seen != NULL;

    const PGresult *owned =
        session_rows(gateway->session, &gateway->arena, sql_gateway_inspect_as_owner, NULL, error);
    if (!owned)
        return false;
    if (!database_check_cluster(gateway, PQntuples(owned) > 0 ? PQgetvalue(owned, 0, CLUSTER) : "",
                                error)) {
        inspection->seen = NULL;
        return false;
    }
    inspection->owned = owned;
    return true;
}

/* Both fingerprints hold for the home shard alone. Only the operator can get its survey. */
static bool compare_schema(struct inspection *inspection, shardring_error **error)
{
    const PGresult *seen = inspection->seen, *owned = inspection->owned;
    struct session *home = cluster_member(inspection->gateway.cluster, PQgetvalue(seen, 0, HOME));

    if (owned && result_bool(owned, 0, CAN_HASH) != result_bool(seen, 0, IS_HASHED))
        note_reason(inspection, "its operator classes have changed");
    if (owned && !PQgetisnull(owned, 0, LOST_OBJECT))
        note_reason(inspection, "it lacks %s", PQgetvalue(owned, 0, LOST_OBJECT));
    if (!home)
        return true;

    const char *code = session_value(home, "SELECT shardring.code_fingerprint()", NULL, error);
    if (code && strcmp(code, PQgetvalue(seen, 0, CODE)) != 0) {
        note_reason(inspection, "a view, function, type, policy or setting has changed");
        return true;
    }
    if (!code || !owned)
        return code != NULL;

    const char *survey = session_value(home, "SELECT shardring.gateway_survey()", NULL, error);
    if (survey && strcmp(survey, PQgetvalue(owned, 0, SURVEY)) != 0)
        note_reason(inspection, "a table or a comment has changed");
    inspection->is_complete = survey && cluster_require_all(inspection->gateway.cluster, NULL);
    return survey != NULL;
}

/* A row with the name of each shard that it lacks, or has another address for. */
static const PGresult *other_addresses(struct gateway *gateway, shardring_error **error)
{
    const char *addresses = servers_addresses(gateway, error);

    return addresses ? session_rows(gateway->session, &gateway->arena, sql_gateway_other_addresses,
                                    PARAMS(addresses), error)
                     : NULL;
}

static bool compare_shards(struct inspection *inspection, shardring_error **error)
{
    struct gateway *gateway = &inspection->gateway;
    const struct map *map = gateway->cluster->map;
    const PGresult *others = inspection->owned ? other_addresses(gateway, error) : NULL;

    if (inspection->owned && !others)
        return false;

    const PGresult **lacking =
        each_shard_query(gateway->cluster, SHARDS_CONNECTED_OWNERS, &gateway->arena,
                         "SELECT unnest($1::name[])"
                         " EXCEPT SELECT export FROM shardring.exports() WHERE is_own",
                         PARAMS(PQgetvalue(inspection->seen, 0, EXPORTS)), error);

    for (int row = 0; row < PQntuples(others); row++)
        note_reason(inspection, "it lacks the address of shard \"%s\"", PQgetvalue(others, row, 0));
    if (!PQgetisnull(inspection->seen, 0, FORMER_SHARD))
        note_reason(inspection, "it still has shard \"%s\"",
                    PQgetvalue(inspection->seen, 0, FORMER_SHARD));
    for (size_t i = 0; lacking && i < map->shard_count; i++)
        if (PQntuples(lacking[i]) > 0)
            note_reason(inspection, "shard \"%s\" lacks some exports", map->shards[i].name);
    return lacking != NULL;
}

bool inspection_run(struct inspection *inspection, const char *limits)
{
    struct gateway *gateway = &inspection->gateway;
    shardring_error **error = &inspection->failure;

    inspection->reasons = json_array();
    if (host_role_connect(gateway, error) && session_run(gateway->session, limits, NULL, error) &&
        read_gateway(inspection, error) && compare_shards(inspection, error) &&
        compare_schema(inspection, error))
        return true;
    if (!inspection->seen && (error_has_sqlstate(*error, "3F000") || /* no schema shardring */
                              error_has_sqlstate(*error, "42883"))) {
        database_fail_no_gateway(gateway, error);
        note_reason(inspection, "its database has been emptied");
    }
    return database_reword(error);
}

/* A server that turns this role away, or has no free connection, is there all the same. */
bool inspection_was_answered(const struct inspection *inspection)
{
    const struct session *session = inspection->gateway.session;

    return session ? session->connection != NULL
                   : error_has_sqlstate(inspection->failure, SQLSTATE_LOGIN_REFUSED) ||
                         error_has_sqlstate(inspection->failure, SQLSTATE_TOO_MANY_CLIENTS);
}

json_t *inspection_readers(const struct inspection *inspection)
{
    return inspection->owned ? json_loads(PQgetvalue(inspection->owned, 0, READERS), 0, NULL)
                             : NULL;
}

json_t *gateway_inspect(struct cluster *cluster)
{
    SCOPED(inspection_free) struct inspection inspection = {.gateway.cluster = cluster};

    if (!gateway_find(&inspection.gateway, NULL) || !inspection.gateway.address)
        return NULL;

    const bool inspected = inspection_run(&inspection, STATUS_LIMITS);
    const bool is_stale = json_array_size(inspection.reasons) > 0;
    return must(json_pack(
        "{so sb so? sO so? so? so*}", "address", json_any_string(inspection.gateway.address),
        "reachable", inspection_was_answered(&inspection), "up_to_date",
        is_stale || inspection.is_complete ? json_boolean(!is_stale) : NULL, "reasons",
        inspection.reasons, "operator_classes",
        inspection.seen ? json_boolean(result_bool(inspection.seen, 0, IS_HASHED)) : NULL,
        "readers", inspection_readers(&inspection), "error",
        inspected ? NULL : json_any_string(shardring_error_message(inspection.failure))));
}
