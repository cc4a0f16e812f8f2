/* The checks of a database that is to become a shard. */
#include "migrations/check/checks.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/base/reason.h"
#include "migrations/check/collations.h"
#include "migrations/check/extensions.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/provision/clone.h"
#include "migrations/provision/grants.h"
#include "migrations/provision/settings.h"
#include "migrations/shard/dumped.h"
#include "schema/sql.h"

enum { OLDEST_VERSION = 15 };

/* Sets `same` to another shard of the map that is this very database. */
static bool find_same_database(struct cluster *cluster, const struct shard *shard,
                               const char **same, struct arena *arena, shardring_error **error)
{
    const struct map *map = cluster->map;
    const uint32_t own = shard_index(map, shard);
    const PGresult **databases =
        each_shard_query(cluster, SHARDS_ALL, arena, sql_check_which_database, NULL, error);

    for (size_t i = 0; databases && i < map->shard_count; i++)
        if (i != own &&
            strcmp(PQgetvalue(databases[i], 0, 0), PQgetvalue(databases[own], 0, 0)) == 0)
            *same = map->shards[i].name;
    return databases != NULL;
}

/* The columns of schema/check/former_shard.sql. */
enum { FORMER_CLUSTER, FORMER_NAME, FORMER_HAS_TOKENS, FORMER_REVISION };

enum past {
    PAST_NONE,   /* it has no shardring schema */
    PAST_DUMPED, /* it has one from the dump of a shard's schema */
    PAST_OURS,   /* it was a shard of this cluster, and left */
    PAST_REFUSED
};

/* What the database has been so far. A former shard of this cluster may come back. */
static bool check_past(struct cluster *cluster, struct session *session, enum past *past,
                       struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const char *same = NULL;

    *past = PAST_REFUSED;
    if (!find_same_database(cluster, map_shard(cluster->map, session->shard), &same, arena, error))
        return false;
    if (same) {
        findings_problem(
            findings, session->shard,
            format(arena, "\"%s\" is the same database as shard \"%s\"", session->shard, same),
            "Filling it would empty that shard.", "Give each shard a database of its own.");
        return true;
    }

    const char *installed =
        session_value(session, "SELECT to_regnamespace('shardring')", NULL, error);
    if (!installed || !*installed) {
        *past = PAST_NONE;
        return installed != NULL;
    }
    const PGresult *was = session_query(session, sql_check_former_shard, NULL, error);
    if (!was)
        return false;
    if (PQntuples(was) == 0) {
        *past = PAST_DUMPED;
        return dumped_check(session, findings, error);
    }

    /* An `add` of the first shard that was cut short has left it at the first revision. */
    const bool first_again = !cluster->map->ring && result_integer(was, 0, FORMER_REVISION) == 1 &&
                             strcmp(PQgetvalue(was, 0, FORMER_NAME), session->shard) == 0;
    if (strcmp(PQgetvalue(was, 0, FORMER_CLUSTER), cluster->map->cluster) != 0)
        findings_problem(
            findings, session->shard, "the database belongs to another cluster",
            format(arena, "It is shard \"%s\" of cluster %s.", PQgetvalue(was, 0, FORMER_NAME),
                   PQgetvalue(was, 0, FORMER_CLUSTER)),
            "For a catalog of that cluster: shardctl join DSN. If that cluster is gone for "
            "good, this frees the database and keeps its rows: DELETE FROM shardring.cluster;");
    else if (!first_again && (result_bool(was, 0, FORMER_HAS_TOKENS) || !cluster->map->ring))
        findings_problem(findings, session->shard,
                         format(arena, "the database already serves keys as shard \"%s\"",
                                PQgetvalue(was, 0, FORMER_NAME)),
                         "It is a copy of that shard, or a shard that was given up as lost.",
                         "Save what you need from it, and use an empty database.");
    else
        *past = PAST_OURS;
    return true;
}

static bool check_needs(struct cluster *cluster, struct session *model, struct session *session,
                        const struct schema_match *match, struct findings *findings,
                        shardring_error **error)
{
    const struct map *map = cluster->map;
    const PGresult *needs =
        inspect(model, &findings->arena, map, sql_check_needs, PARAMS(match->facts), error);
    const PGresult *has =
        needs ? inspect(session, &findings->arena, map, sql_check_needs, PARAMS("{}"), error)
              : NULL;

    if (!has)
        return false;

    const struct check_input input = {.map = map,
                                      .values = {[VALUE_MODEL_NEEDS] = PQgetvalue(needs, 0, 0),
                                                 [VALUE_OWN_NEEDS] = PQgetvalue(has, 0, 0),
                                                 [VALUE_CLONING] = match->has_schema ? "f" : "t"}};
    return checks_run(ON_NEW_SHARD, session, &input, findings, error);
}

/* The trial stays open only if it takes little of the lock table, which shards may share. */
static bool may_keep_trial(const struct cluster *cluster)
{
    const char *is_small = session_value(cluster->trial, sql_check_few_locks, NULL, NULL);
    size_t new_shards = 0;

    for (size_t i = 0; i < cluster->map->shard_count; i++)
        new_shards += shard_is_new(cluster->map, &cluster->map->shards[i]);
    return new_shards == 1 && is_small && *is_small == 't';
}

/* A trial would only stumble over a problem that has been found already. */
static bool check_clone(struct cluster *cluster, struct session *model, const char *shard,
                        enum past past, const struct schema_match *match, struct findings *findings,
                        shardring_error **error)
{
    if (findings_count(findings, SEVERITY_PROBLEM) > 0)
        return true;

    SCOPED(error_clear) shardring_error *failure = NULL;
    if (!clone_try(cluster, model, shard, match, &failure)) {
        if (!model->connection || reason_of(failure) != REASON_NONE ||
            shardring_error_code(failure) == SHARDRING_UNAVAILABLE)
            return error_repeat(error, failure);
        findings_add_error(findings, SEVERITY_PROBLEM, failure, shard);
        return true;
    }

    /* The collations that came with the schema can be compared only now. */
    const bool done = match->has_schema ||
                      (collations_compare(model, cluster->trial, &findings->differences, error) &&
                       checks_run(ON_TRIED_SCHEMA, cluster->trial,
                                  &(struct check_input){.map = cluster->map}, findings, error));

    /* Others may use what was there before, so its locks must go. */
    if (match->has_schema || past != PAST_NONE || !may_keep_trial(cluster))
        clone_drop_trial(cluster);
    return done;
}

/*
 * Rows that the user put there would be replaced by the cluster's. A former shard's copy of a
 * reference table is only out of date.
 */
static bool check_reference_rows(struct cluster *cluster, struct session *model,
                                 struct session *session, enum past past, struct findings *findings,
                                 shardring_error **error)
{
    struct arena *arena = &findings->arena;
    struct shapes shapes;

    if (!inspect_shapes(model, arena, cluster->map, TABLE_REFERENCE, "", &shapes, error))
        return false;
    for (size_t i = 0; i < shapes.count; i++) {
        const char *name = shapes.items[i].table->name;
        const char *was_copy = past != PAST_OURS ? ""
                                                 : session_value(session, sql_check_was_reference,
                                                                 PARAMS(name), error);
        if (!was_copy)
            return false;
        if (*was_copy)
            continue;

        const char *query = inspect_checksum_query(arena, &shapes.items[i], NULL);
        const PGresult *own = session_query(session, query, NULL, error);
        const PGresult *theirs = own;

        if (!own || (result_integer(own, 0, CHECKSUM_ROWS) > 0 &&
                     !(theirs = session_query(model, query, NULL, error))))
            return false;
        if (!inspect_checksums_agree(own, theirs))
            findings_problem(
                findings, session->shard,
                format(arena, "reference table %s has other rows on the new shard", name),
                "They would be replaced.",
                "Use an empty database; or save those rows, and then empty the table there.");
    }
    return true;
}

static bool check_ready_schema(struct cluster *cluster, struct session *model,
                               struct session *session, enum past past, struct findings *findings,
                               shardring_error **error)
{
    const size_t problems = findings_count(findings, SEVERITY_PROBLEM);

    if (!checks_compare_tables(model, session, cluster->map, SEVERITY_PROBLEM, findings, error) ||
        !views_compare(model, session, cluster->map, SEVERITY_PROBLEM, findings, error))
        return false;
    if (findings_count(findings, SEVERITY_PROBLEM) > problems)
        return true;
    return checks_run(ON_READY_SCHEMA, session, &(struct check_input){.map = cluster->map},
                      findings, error) &&
           (findings_count(findings, SEVERITY_PROBLEM) > problems ||
            check_reference_rows(cluster, model, session, past, findings, error));
}

/* A schema from a dump that left out the privileges gets all of the model's grants. */
static bool check_access(struct session *model, struct session *session, enum past past,
                         bool cloning, struct findings *findings, shardring_error **error)
{
    const char *lacks_grants =
        past == PAST_DUMPED ? session_value(session, sql_check_lacks_grants, NULL, error) : "";

    if (!lacks_grants)
        return false;

    const enum grants_coming ready_made = *lacks_grants ? COMING_GRANTS : COMING_COMMON;
    return grants_compare(model, session, cloning ? COMING_SCHEMA : ready_made, SEVERITY_PROBLEM,
                          findings, error);
}

/* A standby has been refused already, and can try no copy. */
static bool check_settings(struct session *model, struct session *session,
                           struct findings *findings, shardring_error **error)
{
    const PGresult *standby = session_query(session, "SELECT pg_is_in_recovery()", NULL, error);

    return standby &&
           (result_bool(standby, 0, 0) ||
            settings_compare(model, session, SETTINGS_ONCE_COPIED, &findings->differences, error));
}

static void list_missing(const char *shard, const struct schema_match *match,
                         struct findings *findings)
{
    json_auto_t *names = json_loads(match->missing, 0, NULL);
    const char *hint = format(&findings->arena, "Shard \"%s\" lacks them.", shard);

    for (size_t i = 0; i < json_array_size(names); i++)
        differences_add(&findings->differences,
                        (struct difference){DIFFERENCE_MISSING,
                                            .object = json_string_value(json_array_get(names, i)),
                                            .hint = hint});
}

bool new_shard_check(struct cluster *cluster, const struct shard *shard, struct findings *findings,
                     shardring_error **error)
{
    struct session *session = cluster_session(cluster, shard->name, error);
    const struct check_input input = {
        .map = cluster->map, .move = cluster->map->ring ? SEVERITY_PROBLEM : SEVERITY_WARNING};
    enum past past;

    if (session && PQserverVersion(session->connection) / 10000 < OLDEST_VERSION) {
        findings_problem(findings, session->shard, "the server is older than PostgreSQL 15", NULL,
                         "Upgrade it.");
        return true;
    }
    if (!session || !check_past(cluster, session, &past, findings, error) ||
        !checks_run(ON_DATABASE, session, &input, findings, error))
        return false;
    if (past == PAST_REFUSED || !cluster->map->ring)
        return true;

    struct session *model = clone_model(cluster, error);
    struct schema_match match;
    if (!model || !clone_compare(model, session, &findings->arena, cluster->map, &match, error))
        return false;

    if (match.has_schema)
        list_missing(shard->name, &match, findings);
    return check_needs(cluster, model, session, &match, findings, error) &&
           check_access(model, session, past, !match.has_schema, findings, error) &&
           check_settings(model, session, findings, error) &&
           extensions_compare(model, session, !match.has_schema, &findings->differences, error) &&
           collations_compare(model, session, &findings->differences, error) &&
           (!match.has_schema ||
            check_ready_schema(cluster, model, session, past, findings, error)) &&
           check_clone(cluster, model, shard->name, past, &match, findings, error);
}
