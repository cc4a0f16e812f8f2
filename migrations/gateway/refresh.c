/* Making the gateway match the cluster: its schema, its shards, and their exports. */
#include "migrations/gateway/internal.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/journal/journal.h"
#include "migrations/provision/clone.h"
#include "migrations/provision/settings.h"
#include "schema/sql.h"

static const struct {
    const char *name, *text;
} functions[] = {SQL_GATEWAY_FUNCTIONS};

/* The first shard commits first, so it is preferred, unless it is leaving. */
static struct session *choose_home(struct cluster *cluster, shardring_error **error)
{
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_OWNERS);
    struct session *staying = NULL;
    struct change *change = NULL;

    if (!journal_read(cluster, &change, error))
        return NULL;
    if (change_is_open(change) && change->has_plan && change->kind == CHANGE_MOVES)
        while (!staying && each_shard_next(&walk, error))
            if (change_weight(change, walk.session->shard) > 0)
                staying = walk.session;
    change_free(change);
    return staying ? staying : cluster_any(cluster, error);
}

bool refresh_begin(struct refresh *refresh, shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;

    refresh->home = choose_home(gateway->cluster, error);
    if (!refresh->home)
        return false;
    refresh->schema_failed =
        !refresh->keeps_schema && !alike_in_settings(gateway, refresh->home, error);
    return !refresh->schema_failed &&
           session_run(gateway->session, "BEGIN READ WRITE", NULL, error);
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

/* The home shard's schema as a JSON array of pieces. Sets the path on which they are to be read. */
static const char *dump_schema(struct refresh *refresh, const char **equality_path,
                               shardring_error **error)
{
    enum { FACTS, EQUALITY_PATH };
    struct gateway *gateway = refresh->gateway;
    struct arena *arena = &gateway->arena;
    struct session *home = refresh->home;

    const PGresult *objects =
        inspect(home, arena, gateway->cluster->map, sql_provision_objects, PARAMS("[]"), error);
    if (!objects)
        return NULL;

    const PGresult *facts =
        session_rows(home, arena, sql_gateway_dump_facts,
                     PARAMS(PQgetvalue(objects, 0, PQnfields(objects) - 1)), error);
    if (!facts)
        return NULL;
    *equality_path = PQgetvalue(facts, 0, EQUALITY_PATH);

    const char *dump =
        pg_dump_schema(arena, home, gateway->session,
                       &(struct schema_match){.facts = PQgetvalue(facts, 0, FACTS)}, error);
    if (dump)
        return restore_split_dump(arena, dump);

    /* The usual advice is for a new shard. */
    if (error && strstr(shardring_error_hint(*error), "PG_BIN") && alike_in_version(gateway, error))
        error_hint(error,
                   "The gateway needs a pg_dump that is no older than shard \"%s\", and no newer "
                   "than its own server. Name that one's directory in PG_BIN.",
                   home->shard);
    return NULL;
}

/* Only on request, so that no command on a host that asks for less does it in passing. */
static const char *may_lower_tls(const struct refresh *refresh)
{
    return refresh->request ? "true" : "false";
}

static bool fit_schema(struct refresh *refresh, const char *addresses, shardring_error **error)
{
    enum { CODE, SURVEY };
    enum { IS_CURRENT, READERS };
    struct session *session = refresh->gateway->session, *home = refresh->home;
    struct arena *arena = &refresh->gateway->arena;

    /* The fingerprints come first: what changes during the dump then makes the gateway stale. */
    const PGresult *now =
        session_rows(home, arena, "SELECT shardring.code_fingerprint(), shardring.gateway_survey()",
                     NULL, error);
    if (!now || !session_run(session, "CALL shardring.fit_home($1, $2::jsonb -> $1::text, $3, $4)",
                             PARAMS(home->shard, addresses, PQgetvalue(now, 0, CODE),
                                    may_lower_tls(refresh)),
                             error))
        return false;

    /* To follow a change of the shards alone takes no dump. */
    const PGresult *built =
        session_rows(session, arena,
                     "SELECT survey = $1 AND contents = shardring.contents(),"
                     "       ARRAY(SELECT reader FROM shardring.readers()) FROM shardring.built",
                     PARAMS(PQgetvalue(now, 0, SURVEY)), error);
    if (!built || (!refresh->request && result_bool(built, 0, IS_CURRENT)))
        return built != NULL;

    const PGresult *described =
        session_rows(home, arena, "SELECT shardring.describe_for_gateway($1)",
                     PARAMS(PQgetvalue(built, 0, READERS)), error);
    const char *equality_path = NULL;
    const char *dump = described ? dump_schema(refresh, &equality_path, error) : NULL;

    return dump && session_run(session, "CALL shardring.fit_schema($1, $2, $3, nullif($4, ''))",
                               PARAMS(PQgetvalue(now, 0, SURVEY), PQgetvalue(described, 0, 0), dump,
                                      equality_path),
                               error);
}

const char *refresh_hash_sql(void)
{
    return strstr(sql_gateway_hash, "CREATE SCHEMA");
}

/* Adds to the request's findings what the gateway lacks. */
static bool report(struct refresh *refresh, shardring_error **error)
{
    enum { MESSAGE, DETAIL, HINT };
    struct gateway_request *request = refresh->request;
    struct session *session = refresh->gateway->session;
    const PGresult *rows =
        session_query(session, sql_gateway_shortfalls, PARAMS(refresh_hash_sql()), error);

    for (int row = 0; row < PQntuples(rows); row++)
        findings_put(request->findings, SEVERITY_WARNING, PQgetvalue(rows, row, MESSAGE),
                     PQgetvalue(rows, row, DETAIL), PQgetvalue(rows, row, HINT));
    if (!rows || !session_run(session, "SELECT shardring.can_hash()", NULL, error))
        return false;
    request->superuser_sql = result_bool(session->result, 0, 0) ? NULL : refresh_hash_sql();
    return true;
}

static bool build(struct refresh *refresh, shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;
    const char *addresses = servers_addresses(gateway, error);

    if (!addresses || !install_functions(gateway, error) ||
        !servers_store_logins(gateway, refresh->request, error))
        return false;

    /* A new schema has no partitions, so it comes before the shards. */
    refresh->schema_failed = !refresh->keeps_schema && !fit_schema(refresh, addresses, error);
    if (refresh->schema_failed ||
        !session_run(gateway->session, "CALL shardring.fit_shards($1, $2)",
                     PARAMS(addresses, may_lower_tls(refresh)), error))
        return false;

    /* The schema may have brought a collation. Without the commit, what uses it gives errors. */
    if (!alike_in_text(gateway, error))
        return false;

    const PGresult *built = session_rows(gateway->session, &gateway->arena,
                                         "SELECT relations FROM shardring.built", NULL, error);
    if (!built)
        return false;
    refresh->relations = PQgetvalue(built, 0, 0);
    return !refresh->request || report(refresh, error);
}

bool refresh_build(struct refresh *refresh, shardring_error **error)
{
    if (build(refresh, error))
        return true;
    if (error_has_sqlstate(*error, "HV00D")) /* an option that postgres_fdw does not know */
        error_hint(error, "This host connects to the shards with that option, and the gateway must "
                          "be as safe. Upgrade libpq on the gateway's server, or do without it.");
    return false;
}

static bool probe(struct gateway *gateway, shardring_error **error)
{
    struct shard_walk walk = each_shard(gateway->cluster, SHARDS_CONNECTED_MEMBERS);

    if (!session_runf(gateway->session, error, "SET LOCAL statement_timeout = %" PRId64,
                      2 * gateway->cluster->config->connect_timeout))
        return false;
    while (each_shard_next(&walk, error))
        if (!session_run(gateway->session, "CALL shardring.probe_shard($1)",
                         PARAMS(walk.session->shard), error))
            return false;
    return session_run(gateway->session,
                       "CALL shardring.probe_hash(); SET LOCAL statement_timeout = 0", NULL, error);
}

bool refresh_probe(struct refresh *refresh, shardring_error **error)
{
    if (probe(refresh->gateway, error))
        return true;
    if (error_has_sqlstate(*error, "08001"))
        error_hint(error, "The gateway's server must reach each shard at its address in `shardctl "
                          "status`, and be let in by its pg_hba.conf.");
    if (error_has_sqlstate(*error, "2F003"))
        error_hint(error, "postgres_fdw lets only a superuser log in with no password. Have the "
                          "shards ask for one, or give `gateway create` a superuser's DSN.");
    return false;
}

/* `drop` undoes what is noted. */
static bool fit_settings(struct refresh *refresh, shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;
    struct session *session = gateway->session;
    const PGresult *before =
        session_rows(session, &gateway->arena, "SELECT shardring.settings()", NULL, error);

    return before && settings_copy(refresh->home, session, &(bool){false}, error) &&
           (!refresh->is_first || session_run(session, sql_gateway_settings, NULL, error)) &&
           session_run(session, "CALL shardring.note_settings($1)",
                       PARAMS(PQgetvalue(before, 0, 0)), error);
}

bool refresh_commit(struct refresh *refresh, shardring_error **error)
{
    struct gateway *gateway = refresh->gateway;
    struct session *session = gateway->session;
    const char *const *relations = PARAMS(refresh->relations);

    /* A new gateway must give no answer under other settings than the shards'. */
    if (!fit_settings(refresh, error))
        return false;

    /* Readers use the new exports from the commit on, so those come first. */
    if (!record_run_on_shards(gateway->cluster, "CALL shardring.make_exports($1)", relations,
                              error))
        return false;
    if (!session_run(session, "COMMIT", NULL, error))
        return false;

    /* Until the commit, they used the old ones. */
    if (!record_run_on_shards(gateway->cluster, "CALL shardring.drop_other_exports($1)", relations,
                              error))
        return false;

    /* Detaching waits for readers, so it has a transaction of its own, which may fail alone. */
    return refresh->keeps_schema || (session_run(session, "BEGIN READ WRITE", NULL, error) &&
                                     session_run(session, "CALL shardring.detach_others($1)",
                                                 PARAMS(servers_shard_names(gateway)), error) &&
                                     session_run(session, "COMMIT", NULL, error));
}
