/* Checking the shards against the map and against each other. */
#include "migrations/check/audit.h"

#include "migrations/check/preflight.h"
#include "migrations/cluster/reference.h"
#include "migrations/provision/sequences.h"
#include "migrations/shard/inspect.h"
#include "migrations/shard/install.h"
#include "schema/sql.h"

/* The session of a shard that should be whole, or NULL. */
static struct session *full_member(struct cluster *cluster, size_t index)
{
    const struct shard *shard = &cluster->map->shards[index];

    return shard_is_joining(cluster->map, shard) ? NULL : cluster_member(cluster, shard->name);
}

/* The copies that a move has announced in `strays` are not out of place. */
static bool audit_sharded(struct session *session, const struct map *tables, const char *tokens,
                          struct findings *findings, int64_t *rows, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    struct shapes shapes;

    if (!inspect_shapes(session, arena, tables, TABLE_SHARDED, "", &shapes, error))
        return false;
    for (const struct shape *shape = shapes.items; shape < shapes.items + shapes.count; shape++) {
        const PGresult *count = session_query(
            session,
            format(
                arena,
                "SELECT count(*) FILTER (WHERE token <@ $1::int8multirange),"
                "       count(*) FILTER (WHERE misplaced), min(key) FILTER (WHERE misplaced)"
                "  FROM (SELECT %s AS token, %s::text AS key FROM %s t) AS keys,"
                "       LATERAL (SELECT NOT token <@ (SELECT $1 + coalesce(range_agg(tokens), '{}')"
                "                                       FROM shardring.strays) AS misplaced) AS "
                "test",
                shape->token, shape->key, shape->table->name),
            PARAMS(tokens), error);

        if (!count)
            return false;
        *rows += result_integer(count, 0, 0);
        if (result_integer(count, 0, 1) > 0)
            findings_add(
                findings,
                (struct finding){
                    SEVERITY_PROBLEM,
                    format(arena, "%s rows of %s are on the wrong shard", PQgetvalue(count, 0, 1),
                           shape->table->name),
                    format(
                        arena,
                        "Shard \"%s\" does not own their keys, such as %s. Routed reads miss them.",
                        session->shard, PQgetvalue(count, 0, 2)),
                    "Write each to the shard that `shardctl route` names, unless that has a newer "
                    "one. Delete a row here only once it is there.",
                    session->shard});
    }
    return true;
}

static bool audit_reference(struct cluster *cluster, struct session *first,
                            const struct shape *shape, struct findings *findings,
                            shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const char *query = checksum_query(arena, shape, format(arena, "%s t", shape->table->name));
    const PGresult *expected = session_rows(first, arena, query, NULL, error);

    for (size_t i = 0; expected && i < cluster->map->shard_count; i++) {
        struct session *session = full_member(cluster, i);
        if (!session || session == first)
            continue;

        const PGresult *actual = session_query(session, query, NULL, error);
        if (!actual)
            return false;
        if (!checksums_agree(expected, actual))
            findings_add(
                findings,
                (struct finding){
                    SEVERITY_PROBLEM,
                    format(arena, "reference table %s differs between shards", shape->table->name),
                    format(arena, "Its %s rows on \"%s\" are not the same as its %s on \"%s\".",
                           PQgetvalue(expected, 0, CHECKSUM_ROWS), first->shard,
                           PQgetvalue(actual, 0, CHECKSUM_ROWS), session->shard),
                    "Unregister it, give each shard the rows that only the others have, and "
                    "register it again.",
                    session->shard});
    }
    return expected != NULL;
}

/* Under a hold, since a write that is being committed would look like a difference. */
static bool audit_references(struct cluster *cluster, struct session *first,
                             const struct shapes *references, struct findings *findings,
                             shardring_error **error)
{
    struct reference_lag lag;
    shardring_error *failure = NULL;

    if (!reference_survey(cluster, &findings->arena, &lag, &failure)) {
        if (shardring_error_code(failure) != SHARDRING_MISUSE)
            return error_pass(error, failure);
        findings_add(findings, (struct finding){SEVERITY_PROBLEM, shardring_error_message(failure),
                                                shardring_error_detail(failure),
                                                shardring_error_hint(failure), NULL});
        shardring_error_free(failure);
    }
    for (size_t i = 0; i < lag.count; i++)
        findings_add(findings,
                     (struct finding){SEVERITY_PROBLEM, "a reference write is unfinished",
                                      "Its writer stopped before every shard had committed it.",
                                      "shardctl resume", lag.behind[i]->shard});
    for (size_t i = 0; lag.count == 0 && i < references->count; i++)
        if (!audit_reference(cluster, first, &references->items[i], findings, error))
            return false;
    return true;
}

static bool audit_rows(struct cluster *cluster, struct findings *findings, int64_t *rows,
                       shardring_error **error)
{
    struct session *first = cluster_any(cluster, error);
    struct shapes references;
    const struct map *tables = cluster->map;

    if (!first ||
        !inspect_shapes(first, &findings->arena, tables, TABLE_REFERENCE, "", &references, error))
        return false;
    for (uint32_t i = 0; i < cluster->map->shard_count; i++) {
        struct session *session = full_member(cluster, i);

        if (session &&
            !audit_sharded(session, tables, shard_tokens(&findings->arena, cluster->map->ring, i),
                           findings, &rows[i], error))
            return false;
    }
    if (references.count == 0)
        return true;
    if (!reference_hold(first, error))
        return false;

    const bool done = audit_references(cluster, first, &references, findings, error);
    reference_release(first);
    return done;
}

static bool audit_guards(struct session *session, const struct map *map, struct findings *findings,
                         shardring_error **error)
{
    const PGresult *amiss =
        inspect(session, &findings->arena, map, sql_shard_guards, PARAMS("f"), error);

    for (int row = 0; row < PQntuples(amiss); row++)
        findings_add(findings,
                     (struct finding){SEVERITY_PROBLEM, PQgetvalue(amiss, row, GUARD_AMISS), NULL,
                                      "Repeat a `shardctl table add`, which fits every guard.",
                                      session->shard});
    return amiss != NULL;
}

static bool audit_shard(struct cluster *cluster, uint32_t index, struct session *first,
                        struct findings *findings, shardring_error **error)
{
    const struct map *map = cluster->map;
    const shardring_error *failure = cluster_failure(cluster, map->shards[index].name);
    struct session *session = cluster_member(cluster, map->shards[index].name);
    struct arena *arena = &findings->arena;

    if (failure)
        findings_add(findings, (struct finding){SEVERITY_PROBLEM, shardring_error_message(failure),
                                                shardring_error_detail(failure),
                                                shardring_error_hint(failure), NULL});
    if (!session)
        return true;

    const PGresult *claims = session_rows(
        session, arena, sql_check_ownership,
        PARAMS(shard_tokens(arena, map->ring, index), format_integer(arena, map->epoch)), error);
    return findings_collect(findings, session, claims, SEVERITY_PROBLEM, error) &&
           (!full_member(cluster, index) ||
            (audit_guards(session, map, findings, error) &&
             (session == first ||
              preflight_compare(first, session, map, SEVERITY_PROBLEM, findings, error))));
}

static bool audit_ids(struct cluster *cluster, struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const struct sequences *all = sequences_read_all(cluster, arena, error);

    for (size_t i = 0; all && i < cluster->map->shard_count; i++)
        for (size_t s = 0; s < all[i].count; s++)
            if (sequence_overlaps(all, i, &all[i].items[s]))
                findings_add(findings,
                             (struct finding){
                                 SEVERITY_PROBLEM,
                                 format(arena, "sequence %s gives the same ids on several shards",
                                        all[i].items[s].name),
                                 "Rows with equal ids cannot move to one shard.",
                                 "Give each shard a range of its own: shardctl ids refill",
                                 all[i].session->shard});
    return all != NULL;
}

bool audit_cluster(struct cluster *cluster, struct findings *findings, int64_t *rows,
                   shardring_error **error)
{
    struct session *first = cluster_any(cluster, error);
    shardring_error *failure = NULL;

    for (uint32_t i = 0; first && i < cluster->map->shard_count; i++)
        if (!audit_shard(cluster, i, first, findings, error))
            return false;
    if (!first || !audit_ids(cluster, findings, error))
        return false;
    if (audit_rows(cluster, findings, rows, &failure))
        return true;
    if (shardring_error_code(failure) != SHARDRING_SQL)
        return error_pass(error, failure);

    /* A table that is missing or differs cannot be read; what was found so far says why. */
    findings_add(findings, (struct finding){SEVERITY_PROBLEM, "not all rows could be checked",
                                            shardring_error_message(failure),
                                            shardring_error_hint(failure), NULL});
    shardring_error_free(failure);
    return true;
}
