/* Making the gateway match the cluster: its schema, its shards, and their exports. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/provision/clone.h"
#include "migrations/provision/settings.h"
#include "schema/sql.h"

static const struct {
    const char *name, *text;
} functions[] = {SQL_GATEWAY_FUNCTIONS};

/* The first shard commits first, so it is preferred, unless it is leaving. */
static struct session *choose_source(const struct refresh *refresh, shardring_error **error)
{
    struct cluster *cluster = refresh->gateway->cluster;
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_OWNERS);

    while (refresh->change && each_shard_next(&walk, error))
        if (change_weight(refresh->change, walk.session->shard) > 0)
            return walk.session;
    return cluster_any(cluster, error);
}

bool refresh_begin(struct refresh *refresh, shardring_error **error)
{
    refresh->source = choose_source(refresh, error);
    return refresh->source &&
           session_run(refresh->gateway->session, "BEGIN READ WRITE", NULL, error);
}

static bool install_functions(struct gateway *gateway, shardring_error **error)
{
    struct lines script = {0};

    for (size_t i = 0; i < LENGTH(functions); i++)
        lines_add(&script, "%s", functions[i].text);
    return session_run(gateway->session, lines_finish(&script, &gateway->arena), NULL, error) &&
           session_run(gateway->session,
                       "INSERT INTO shardring.built VALUES ($1) ON CONFLICT DO NOTHING",
                       PARAMS(gateway->cluster->map->cluster), error);
}

/* It is given `survey`, from before the dump: what changes meanwhile then makes it out of date. */
static bool fit_schema(struct refresh *refresh, const char *survey, const char *readers,
                       shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;
    struct arena *arena = &gateway->arena;
    struct session *source = refresh->source;
    const PGresult *described = session_rows(
        source, arena, "SELECT shardring.describe_for_gateway($1)", PARAMS(readers), error);
    const PGresult *objects = described ? inspect(source, arena, gateway->cluster->map,
                                                  sql_provision_objects, PARAMS("[]"), error)
                                        : NULL;
    const PGresult *facts =
        objects ? session_rows(source, arena, sql_gateway_dump_facts,
                               PARAMS(PQgetvalue(objects, 0, PQnfields(objects) - 1)), error)
                : NULL;
    if (!facts)
        return false;

    const char *dump =
        pg_dump_schema(arena, source, gateway->session,
                       &(struct schema_match){.facts = PQgetvalue(facts, 0, 0)}, error);
    return dump &&
           session_run(gateway->session, "CALL shardring.fit_schema($1, $2, $3, nullif($4, ''))",
                       PARAMS(survey, PQgetvalue(described, 0, 0), restore_split_dump(arena, dump),
                              PQgetvalue(facts, 0, 1)),
                       error);
}

bool refresh_build(struct refresh *refresh, shardring_error **error)
{
    enum { CODE, SURVEY };
    enum { IS_CURRENT, READERS };
    struct gateway *gateway = refresh->gateway;
    struct session *session = gateway->session;
    struct arena *arena = &gateway->arena;
    json_auto_t *addresses = servers_addresses(gateway, error);

    if (!addresses || !install_functions(gateway, error) ||
        !servers_store_logins(gateway, refresh->request, error))
        return false;

    const char *source = refresh->source->shard, *all = json_text(arena, json_incref(addresses));
    const PGresult *now = session_rows(
        refresh->source, arena, "SELECT shardring.code_fingerprint(), shardring.gateway_survey()",
        NULL, error);
    if (!now || !session_run(session, "CALL shardring.fit_source($1, $2::jsonb -> $1::text, $3)",
                             PARAMS(source, all, PQgetvalue(now, 0, CODE)), error))
        return false;

    /* To follow a change of the shards takes no dump. */
    const PGresult *built =
        session_rows(session, arena,
                     "SELECT survey = $1 AND contents = shardring.contents(),"
                     "       ARRAY(SELECT reader FROM shardring.readers()) FROM shardring.built",
                     PARAMS(PQgetvalue(now, 0, SURVEY)), error);
    if (!built ||
        ((refresh->request || !result_bool(built, 0, IS_CURRENT)) &&
         !fit_schema(refresh, PQgetvalue(now, 0, SURVEY), PQgetvalue(built, 0, READERS), error)) ||
        !session_run(session, "CALL shardring.fit_shards($1)", PARAMS(all), error))
        return false;

    const PGresult *row =
        session_rows(session, arena, "SELECT relations FROM shardring.built", NULL, error);
    refresh->relations = row ? PQgetvalue(row, 0, 0) : NULL;
    return row != NULL;
}

static const char *names_of_shards(struct gateway *gateway, bool only_connected)
{
    const struct map *map = gateway->cluster->map;
    json_t *names = json_array();

    for (size_t i = 0; i < map->shard_count; i++)
        if (!only_connected || cluster_member(gateway->cluster, map->shards[i].name))
            json_array_append_new(names, json_string(map->shards[i].name));
    return json_text(&gateway->arena, names);
}

bool refresh_probe(struct refresh *refresh, shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;

    if (session_run(gateway->session, "CALL shardring.probe($1)",
                    PARAMS(names_of_shards(gateway, true)), error))
        return true;
    if (error_has_sqlstate(*error, "08001"))
        error_hint(error, "The gateway's server must reach each shard at its address in `shardctl "
                          "status`, and be let in by its pg_hba.conf.");
    if (error_has_sqlstate(*error, "2F003"))
        error_hint(error, "postgres_fdw lets only a superuser log in with no password. Have the "
                          "shards ask for one, or give `gateway create` a superuser's DSN.");
    return false;
}

bool refresh_finish(struct refresh *refresh, shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;
    struct session *session = gateway->session;
    bool changed;

    /* Readers use the old exports until the commit, and the new ones from then on. */
    return record_run_on_shards(gateway->cluster, "CALL shardring.make_exports($1)",
                                PARAMS(refresh->relations), error) &&
           session_run(session, "COMMIT", NULL, error) &&
           record_run_on_shards(gateway->cluster, "CALL shardring.drop_other_exports($1)",
                                PARAMS(refresh->relations), error) &&
           settings_copy(refresh->source, session, &changed, error) &&
           session_run(session, "BEGIN READ WRITE", NULL, error) &&
           session_run(session, "CALL shardring.detach_others($1)",
                       PARAMS(names_of_shards(gateway, false)), error) &&
           session_run(session, "COMMIT", NULL, error);
}

const char *refresh_hash_sql(void)
{
    return strstr(sql_gateway_hash, "CREATE SCHEMA");
}

bool refresh_report(struct refresh *refresh, shardring_error **error)
{
    struct gateway_request *request = refresh->request;
    struct session *session = refresh->gateway->session;
    const PGresult *rows = session_rows(session, &refresh->gateway->arena, sql_gateway_shortfalls,
                                        PARAMS(refresh_hash_sql()), error);

    for (int row = 0; row < PQntuples(rows); row++)
        findings_put(request->findings, SEVERITY_WARNING, PQgetvalue(rows, row, 0),
                     PQgetvalue(rows, row, 1), PQgetvalue(rows, row, 2));

    const char *can_hash =
        rows ? session_value(session, "SELECT shardring.can_hash()", NULL, error) : NULL;
    request->superuser_sql = can_hash && *can_hash == 'f' ? refresh_hash_sql() : NULL;
    return can_hash != NULL;
}

static bool run(struct refresh *refresh, shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;
    const struct gateway_request *request = refresh->request;
    const PGresult *database = record_connect(gateway, error);

    /* With no operator's lock, the map is read again now that other refreshes are kept out. */
    if (!database || !record_check(gateway, database, error) ||
        (request && !cluster_sync(gateway->cluster, error)) || !refresh_begin(refresh, error) ||
        !refresh_build(refresh, error) || (request && !refresh_report(refresh, error)))
        return false;
    if (request && request->dry_run)
        return refresh_probe(refresh, error);
    return refresh_finish(refresh, error) &&
           session_run(gateway->session, "BEGIN READ WRITE", NULL, error) &&
           refresh_probe(refresh, error);
}

bool gateway_refresh(struct gateway *gateway, struct gateway_request *request,
                     shardring_error **error)
{
    return (record_require(gateway, error) && (request->dry_run || record_store(gateway, error)) &&
            run(&(struct refresh){gateway, .request = request}, error) &&
            cluster_require_all(gateway->cluster, error)) ||
           gateway_reword(error);
}

void gateway_follow(struct cluster *cluster, const struct change *change)
{
    SCOPED(gateway_close) struct gateway gateway = {.cluster = cluster};
    SCOPED(error_clear) shardring_error *failure = NULL;

    /* A new shard gets the record even if the gateway is down, since the others may all leave. */
    if (gateway_find(&gateway, &failure) &&
        (gateway.serial == 0 || record_store(&gateway, &failure)) &&
        (!gateway.address || run(&(struct refresh){&gateway, .change = change}, &failure)))
        return;
    if (!gateway.address)
        return;
    gateway_reword(&failure);
    cluster_notice(cluster, "the gateway may give errors until `shardctl gateway refresh`: %s",
                   shardring_error_message(failure));
}
