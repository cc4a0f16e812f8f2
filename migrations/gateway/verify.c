/* Trying whether the gateway can read, and whether it would answer as the shards do. */
#include "migrations/gateway/inspect.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/check/collations.h"
#include "migrations/gateway/host_role.h"
#include "migrations/gateway/inspection.h"
#include "migrations/gateway/internal.h"
#include "migrations/provision/settings.h"
#include "router/map/token.h"
#include "schema/sql.h"

#define VERIFY_LIMITS "SET statement_timeout = '30s'; SET lock_timeout = '3s'"

/* The gateway's own transactions only read, each from one snapshot on each shard. */
static bool changes_answers(const struct difference *difference)
{
    static const char harmless[] = "default_transaction_";

    return strncmp(difference->object, harmless, strlen(harmless)) != 0;
}

/* One condition is tested on the shards, and the next in the gateway. */
static bool verify_meaning(struct inspection *inspection, struct findings *findings,
                           shardring_error **error)
{
    struct gateway *gateway = &inspection->gateway;
    struct session *home = cluster_member(gateway->cluster, PQgetvalue(inspection->seen, 0, HOME));
    SCOPED(differences_free) struct differences found = {0};

    if (!home)
        return true;
    if (!settings_compare(home, gateway->session, SETTINGS_AS_THEY_ARE, &found, error) ||
        !collations_compare(home, gateway->session, &found, error))
        return false;
    for (const struct difference *item = found.items; item < found.items + found.count; item++) {
        if (item->kind == DIFFERENCE_COLLATION)
            findings_put(
                findings, SEVERITY_PROBLEM, "the gateway compares text otherwise than the shards",
                format(&gateway->arena, "For %s: %s", item->object, item->detail),
                format(&gateway->arena,
                       "Run `shardctl gateway drop`, and create it in another database. %s",
                       item->hint));
        else if (changes_answers(item))
            findings_put(findings, SEVERITY_PROBLEM,
                         "the gateway has other settings than the shards", item->hint,
                         "`shardctl gateway refresh` copies those that its owner may set.");
    }
    return true;
}

/* Begins a transaction in which the session reads as a reader's would. */
static bool begin_reading(struct gateway *gateway, shardring_error **error)
{
    return session_run(gateway->session, "BEGIN READ ONLY", NULL, error) &&
           host_role_unpin(gateway, error) &&
           session_run(gateway->session, VERIFY_LIMITS, NULL, error);
}

/* One database would refuse this role too, or the gateway refuses it on purpose. */
static bool is_expected(const shardring_error *failure)
{
    return error_has_sqlstate(failure, "42501") || error_has_sqlstate(failure, "0A000") ||
           error_has_sqlstate(failure, "55000"); /* a materialized view with no rows yet */
}

static void report_unreadable(struct gateway *gateway, const char *relation, const char *shard,
                              const shardring_error *failure, struct findings *findings)
{
    const bool is_unreachable = shard && (error_has_sqlstate(failure, "08") ||
                                          error_has_sqlstate(failure, "2F003")); /* no password */
    struct finding finding = {SEVERITY_WARNING,
                              format(&gateway->arena, "the gateway cannot read %s", relation),
                              format(&gateway->arena, "%s\n%s", shardring_error_message(failure),
                                     shardring_error_detail(failure)),
                              "Mend that, and run `shardctl gateway refresh`.", .shards = shard};

    if (is_unreachable) {
        finding.message = format(&gateway->arena, "the gateway cannot reach shard \"%s\"", shard);
        finding.hint = "Its server must reach the shard's address, and be let in by its "
                       "pg_hba.conf. After a new password, run `shardctl gateway refresh`.";
    }
    findings_add(findings, finding);
}

/* Only a shard's first failure is reported, since each may take long. Clears `readable` at one. */
static bool verify_reads(struct gateway *gateway, struct findings *findings, bool *readable,
                         shardring_error **error)
{
    enum { RELATION, SHARD, STATEMENT };
    struct session *session = gateway->session;
    const PGresult *trials =
        session_rows(session, &gateway->arena, sql_gateway_trial_reads, NULL, error);
    const char *failed = "";

    for (int row = 0; row < PQntuples(trials); row++) {
        const char *shard = PQgetisnull(trials, row, SHARD) ? NULL : PQgetvalue(trials, row, SHARD);
        SCOPED(error_clear) shardring_error *failure = NULL;

        if (shard ? strcmp(shard, failed) == 0 || !cluster_member(gateway->cluster, shard)
                  : !*readable)
            continue;
        if (!begin_reading(gateway, error))
            return false;
        if (!session_run(session, PQgetvalue(trials, row, STATEMENT), NULL, &failure) &&
            !is_expected(failure)) {
            if (!session->connection)
                return error_repeat(error, failure);
            database_reword(&failure);
            report_unreadable(gateway, PQgetvalue(trials, row, RELATION), shard, failure, findings);
            failed = shard ? shard : failed;
            *readable &= !shard && !error_has_sqlstate(failure, "08");
        }
        session_rollback(session);
    }
    return trials != NULL;
}

/* A key that the map gives to that shard. If it has very few tokens, it may be another's. */
static const char *find_key(const struct map *map, uint32_t kind, uint32_t shard,
                            shardring_key *key, struct arena *arena)
{
    enum { HIGHEST = 32767 }; /* it fits every integer type */
    char text[sizeof "00000000000000000000000000000000"];

    for (int number = 1; number <= HIGHEST; number++) {
        snprintf(text, sizeof text, "%0*d", kind == SHARDRING_KEY_UUID ? 32 : 1, number);
        must_succeed(key_parse(kind, text, strlen(text), key, NULL));
        if (ring_lookup(map->ring, key->token) == shard)
            break;
    }
    return format(arena, "%s", text);
}

/* The token is this host's, and the ring the plan's own, so that a move cannot come between. */
static bool verify_key(struct gateway *gateway, const struct table *table, uint32_t shard,
                       struct findings *findings, shardring_error **error)
{
    enum { OWNER, READS_OWNER, SHARD_COUNT };
    struct session *session = gateway->session;
    struct arena *arena = &gateway->arena;
    shardring_key key;
    const char *text = find_key(gateway->cluster->map, table->kind, shard, &key, arena);
    const PGresult *column =
        session_rows(session, arena, "SELECT quote_ident($1)", PARAMS(table->key), error);
    const PGresult *plan =
        column && begin_reading(gateway, error)
            ? session_rows(session, arena,
                           format(arena,
                                  "EXPLAIN (VERBOSE, FORMAT JSON) SELECT FROM %s WHERE %s = '%s'",
                                  table->name, PQgetvalue(column, 0, 0), text),
                           NULL, error)
            : NULL;
    const PGresult *row =
        plan && session_run(session, "SET LOCAL search_path = " PINNED_PATH, NULL, error)
            ? session_rows(session, arena, sql_gateway_planned_shards,
                           PARAMS(PQgetvalue(plan, 0, 0), format_integer(arena, key.token)), error)
            : NULL;

    session_rollback(session);
    if (!row && is_expected(*error))
        error_clear(error);
    if (!row)
        return !*error;
    if (!result_bool(row, 0, READS_OWNER))
        findings_problem(findings, PQgetvalue(row, 0, OWNER),
                         "the gateway looks for a key on the wrong shard",
                         "A query with a filter on the key can miss rows.",
                         "Have a superuser run DROP SCHEMA shardring_hash CASCADE in the gateway. "
                         "Then run `shardctl gateway refresh`.");
    else if (result_integer(row, 0, SHARD_COUNT) > 1)
        findings_put(findings, SEVERITY_WARNING, "the gateway asks every shard for one key's rows",
                     "Its answers are exact, but slow.",
                     "Turn enable_partition_pruning on in its database.");
    return true;
}

/* Tries each sharded table and each shard at least once. */
static bool verify_pruning(struct gateway *gateway, struct findings *findings,
                           shardring_error **error)
{
    const struct map *map = gateway->cluster->map;
    size_t tried = 0;

    do {
        for (const struct table *table = map->tables; table < map->tables + map->table_count;
             table++)
            if (table->role == TABLE_SHARDED &&
                !verify_key(gateway, table, (uint32_t)(tried++ % map->shard_count), findings,
                            error))
                return false;
    } while (tried > 0 && tried < map->shard_count);
    return true;
}

static void report_state(struct inspection *inspection, struct findings *findings)
{
    json_auto_t *readers = inspection_readers(inspection);
    struct arena *arena = &inspection->gateway.arena;
    struct lines reasons = {.separator = "; "};

    for (size_t i = 0; i < json_array_size(inspection->reasons); i++)
        lines_add(&reasons, "%s", json_string_value(json_array_get(inspection->reasons, i)));
    if (reasons.count > 0)
        findings_put(findings, SEVERITY_WARNING, "the gateway is out of date",
                     format(arena, "Its queries may fail: %s.", lines_finish(&reasons, arena)),
                     "Run `shardctl gateway refresh`.");
    for (size_t i = 0; i < json_array_size(readers); i++)
        if (json_is_false(json_object_get(json_array_get(readers, i), "has_password")))
            findings_put(findings, SEVERITY_WARNING,
                         format(arena, "the gateway lacks the password of reader \"%s\"",
                                json_get_string(json_array_get(readers, i), "name")),
                         NULL,
                         "Connect to the gateway as that role, and run: "
                         "SELECT shardring.set_password('...');");
}

static bool verify_found(struct inspection *inspection, struct findings *findings)
{
    struct gateway *gateway = &inspection->gateway;
    shardring_error **error = &inspection->failure;

    if (!inspection_run(inspection, VERIFY_LIMITS))
        return false;
    report_state(inspection, findings);
    if (!inspection->owned) {
        fail(error, SHARDRING_MISUSE, "this host cannot log in as its owner, \"%s\"",
             gateway->owner);
        return error_hint(error, "Put that role's password in ~/.pgpass.");
    }
    if (!verify_meaning(inspection, findings, error))
        return false;
    if (json_array_size(inspection->reasons) > 0)
        return true;

    bool readable = cluster_require_all(gateway->cluster, NULL);
    const size_t before = findings->count;
    return verify_reads(gateway, findings, &readable, error) &&
           (!readable || findings->count > before || !result_bool(inspection->seen, 0, IS_HASHED) ||
            verify_pruning(gateway, findings, error));
}

bool gateway_verify(struct cluster *cluster, struct findings *findings, shardring_error **error)
{
    SCOPED(inspection_free) struct inspection inspection = {.gateway.cluster = cluster};
    shardring_error **failure = &inspection.failure;

    if (!gateway_find(&inspection.gateway, error))
        return false;
    if (!inspection.gateway.address || verify_found(&inspection, findings))
        return true;
    database_reword(failure);
    if (inspection_was_answered(&inspection))
        error_context(failure, "the gateway was not fully checked");
    else
        error_add_hint(failure, "If it is gone for good, run `shardctl gateway drop`.");
    findings_add_error(findings, SEVERITY_WARNING, *failure, NULL);
    return true;
}
