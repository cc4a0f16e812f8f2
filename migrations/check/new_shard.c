/* The checks of a database that is to become a shard. */
#include "migrations/check/preflight.h"

#include <string.h>

#include "migrations/provision/clone.h"
#include "migrations/provision/grants.h"
#include "migrations/provision/pg_dump.h"
#include "migrations/provision/sequences.h"
#include "migrations/shard/dumped.h"
#include "schema/sql.h"

enum { OLDEST_VERSION = 15 };

static void refuse(struct findings *findings, const struct session *session, const char *message,
                   const char *detail, const char *hint)
{
    findings_add(findings,
                 (struct finding){SEVERITY_PROBLEM, message, detail, hint, session->shard});
}

/* Sets `twin` to another shard of the map that is this very database. */
static bool find_twin(struct cluster *cluster, struct session *session, const char **twin,
                      struct arena *arena, shardring_error **error)
{
    static const char sql[] = "SELECT pg_postmaster_start_time() || ' ' || current_database()";
    const PGresult *own = session_rows(session, arena, sql, NULL, error);

    for (size_t i = 0; own && i < cluster->map->shard_count; i++) {
        const char *name = cluster->map->shards[i].name;
        if (strcmp(name, session->shard) == 0)
            continue;

        struct session *other = cluster_session(cluster, name, error);
        const char *theirs = other ? session_value(other, sql, NULL, error) : NULL;
        if (!theirs)
            return false;
        if (strcmp(theirs, PQgetvalue(own, 0, 0)) == 0)
            *twin = name;
    }
    return own != NULL;
}

enum past { PAST_NONE, PAST_DUMPED, PAST_OURS, PAST_REFUSED };

/* What the database has been so far. A former shard of this cluster may come back. */
static bool check_past(struct cluster *cluster, struct session *session, enum past *past,
                       struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const char *twin = NULL;

    *past = PAST_REFUSED;
    if (!find_twin(cluster, session, &twin, arena, error))
        return false;
    if (twin) {
        refuse(findings, session,
               format(arena, "\"%s\" is the same database as shard \"%s\"", session->shard, twin),
               "Filling it would empty that shard.", "Give each shard a database of its own.");
        return true;
    }

    const char *installed =
        session_value(session, "SELECT to_regnamespace('shardring')", NULL, error);
    if (!installed || !*installed) {
        *past = PAST_NONE;
        return installed != NULL;
    }
    const PGresult *was = session_query(session, sql_check_past, NULL, error);
    if (!was)
        return false;
    if (PQntuples(was) == 0) {
        *past = PAST_DUMPED;
        return dumped_check(session, findings, error);
    }

    /* An `add` of the first shard that was cut short has left it at the first revision. */
    const bool first_again = !cluster->map->ring && result_integer(was, 0, 3) == 1 &&
                             strcmp(PQgetvalue(was, 0, 1), session->shard) == 0;
    if (strcmp(PQgetvalue(was, 0, 0), cluster->map->cluster) != 0)
        refuse(findings, session, "the database belongs to another cluster",
               format(arena, "It is shard \"%s\" of cluster %s.", PQgetvalue(was, 0, 1),
                      PQgetvalue(was, 0, 0)),
               "For a catalog of that cluster: shardctl join DSN. If that cluster is gone for "
               "good, this frees the database and keeps its rows: DELETE FROM shardring.cluster;");
    else if (!first_again && (result_bool(was, 0, 2) || !cluster->map->ring))
        refuse(findings, session,
               format(arena, "the database already serves keys as shard \"%s\"",
                      PQgetvalue(was, 0, 1)),
               "It is a copy of that shard, or a shard that was given up as lost.",
               "Save what you need from it, and use an empty database.");
    else
        *past = PAST_OURS;
    return true;
}

static bool check_needs(struct cluster *cluster, struct session *donor, struct session *session,
                        bool cloning, struct findings *findings, shardring_error **error)
{
    const struct map *map = cluster->map;
    const PGresult *needs = inspect(donor, &findings->arena, map, sql_check_needs, NULL, error);
    const PGresult *has =
        needs ? inspect(session, &findings->arena, map, sql_check_needs, NULL, error) : NULL;

    return has && preflight_run(
                      session, map, sql_check_newcomer,
                      PARAMS(PQgetvalue(needs, 0, 0), PQgetvalue(has, 0, 0), cloning ? "t" : "f"),
                      SEVERITY_PROBLEM, findings, error);
}

static bool check_clone(struct cluster *cluster, struct session *donor, struct session *session,
                        struct findings *findings, shardring_error **error)
{
    shardring_error *failure = NULL;

    if (!dump_find_program(&findings->arena, donor, session, &failure))
        refuse(findings, session, shardring_error_message(failure), shardring_error_detail(failure),
               shardring_error_hint(failure));
    shardring_error_free(failure);
    return preflight_run(donor, cluster->map, sql_check_dump, NULL, SEVERITY_PROBLEM, findings,
                         error);
}

/*
 * Rows that the user put there would be replaced by the cluster's. A former shard's copy of a
 * reference table is only out of date.
 */
static bool check_reference_rows(struct cluster *cluster, struct session *donor,
                                 struct session *session, enum past past, struct findings *findings,
                                 shardring_error **error)
{
    struct arena *arena = &findings->arena;
    struct shapes shapes;

    if (!inspect_shapes(donor, arena, cluster->map, TABLE_REFERENCE, "", &shapes, error))
        return false;
    for (size_t i = 0; i < shapes.count; i++) {
        const char *name = shapes.items[i].table->name;
        const char *was_copy =
            past != PAST_OURS
                ? ""
                : session_value(
                      session,
                      "SELECT 1 FROM shardring.tables WHERE name = $1 AND role = 'reference'",
                      PARAMS(name), error);
        if (!was_copy)
            return false;
        if (*was_copy)
            continue;

        const char *query = checksum_query(arena, &shapes.items[i], format(arena, "%s t", name));
        const PGresult *own = session_query(session, query, NULL, error);
        const PGresult *theirs = own;

        if (!own || (result_integer(own, 0, CHECKSUM_ROWS) > 0 &&
                     !(theirs = session_query(donor, query, NULL, error))))
            return false;
        if (!checksums_agree(own, theirs))
            refuse(findings, session,
                   format(arena, "reference table %s has other rows on the new shard", name),
                   "They would be replaced.",
                   "Use an empty database; or save those rows, and then empty the table there.");
    }
    return true;
}

static bool check_own_schema(struct cluster *cluster, struct session *donor,
                             struct session *session, enum past past, struct findings *findings,
                             shardring_error **error)
{
    const size_t problems = findings_count(findings, SEVERITY_PROBLEM);

    if (!preflight_compare_tables(donor, session, cluster->map, SEVERITY_PROBLEM, findings, error))
        return false;
    if (findings_count(findings, SEVERITY_PROBLEM) > problems)
        return true;
    return preflight_run(session, cluster->map, sql_check_tables, NULL, SEVERITY_PROBLEM, findings,
                         error) &&
           preflight_run(session, cluster->map, sql_check_keys, NULL, SEVERITY_PROBLEM, findings,
                         error) &&
           (findings_count(findings, SEVERITY_PROBLEM) > problems ||
            check_reference_rows(cluster, donor, session, past, findings, error));
}

/* A dump of a shard that was made without privileges says nothing of them, so it is given them. */
static bool check_access(struct session *donor, struct session *session, enum past past,
                         bool cloning, struct findings *findings, shardring_error **error)
{
    const char *lacks_grants =
        past == PAST_DUMPED
            ? session_value(
                  session,
                  "SELECT 1 WHERE NOT has_schema_privilege('public', 'shardring', 'USAGE')", NULL,
                  error)
            : "";

    if (!lacks_grants)
        return false;

    const enum access_gift ready_made = *lacks_grants ? GIFT_GRANTS : GIFT_COMMON;
    return access_compare(donor, session, cloning ? GIFT_SCHEMA : ready_made, SEVERITY_PROBLEM,
                          findings, error);
}

static bool check_ids(struct cluster *cluster, struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const struct sequences *all = sequences_read_all(cluster, arena, error);

    for (size_t i = 0; all && i < all[0].count; i++) {
        const char *name = all[0].items[i].name;
        const struct sequences *giver = sequences_most_room(all, cluster->map->shard_count, name);

        if (sequence_room(sequences_find(giver, name)) < SEQUENCE_LEAST_ROOM)
            findings_add(findings,
                         (struct finding){
                             SEVERITY_PROBLEM,
                             format(arena, "sequence %s has no ids to spare", name),
                             "A new shard needs a range of its own.",
                             "Widen the columns that hold its ids, and raise its MAXVALUE.", NULL});
    }
    return all != NULL;
}

static void mention(struct findings *findings, const char *message, const char *list,
                    const char *hint)
{
    if (*list)
        findings_add(findings, (struct finding){SEVERITY_WARNING, message,
                                                format(&findings->arena, "%s.", list), hint, NULL});
}

bool preflight_newcomer(struct cluster *cluster, const struct shard *shard,
                        struct findings *findings, shardring_error **error)
{
    struct session *session = cluster_session(cluster, shard->name, error);
    enum past past;

    if (session && PQserverVersion(session->connection) / 10000 < OLDEST_VERSION) {
        refuse(findings, session, "the server is older than PostgreSQL 15", NULL, "Upgrade it.");
        return true;
    }
    if (!session || !check_past(cluster, session, &past, findings, error) ||
        !preflight_run(session, cluster->map, sql_check_database, NULL,
                       cluster->map->ring ? SEVERITY_PROBLEM : SEVERITY_WARNING, findings, error))
        return false;
    if (past == PAST_REFUSED || !cluster->map->ring)
        return true;

    struct session *donor = clone_donor(cluster, error);
    struct likeness likeness;
    if (!donor || !clone_compare(donor, session, &findings->arena, cluster->map, &likeness, error))
        return false;

    mention(findings, "unregistered tables arrive empty on a new shard", likeness.unregistered,
            "To copy one: shardctl table add TABLE --reference, or --local.");
    if (likeness.has_schema)
        mention(findings, "the schema that the new shard already has lacks some objects",
                likeness.missing, "Create them there if the application needs them.");
    return check_needs(cluster, donor, session, !likeness.has_schema, findings, error) &&
           check_access(donor, session, past, !likeness.has_schema, findings, error) &&
           check_ids(cluster, findings, error) &&
           (likeness.has_schema ? check_own_schema(cluster, donor, session, past, findings, error)
                                : check_clone(cluster, donor, session, findings, error));
}
