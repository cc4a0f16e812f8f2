/* Comparing the unique values and the ids of new tables between the shards. */
#include "migrations/check/duplicates.h"

#include "migrations/base/shards.h"
#include "migrations/check/unique_conflicts.h"
#include "migrations/provision/sequences.h"
#include "schema/sql.h"

/* The first and the last column of schema/check/drawn_columns.sql. */
enum { DRAWN_LABEL, DRAWN_SEQUENCE = 7 };

static bool compare_ids(const struct token_rows *parts, size_t count, const PGresult *columns,
                        int row, struct findings *findings, shardring_error **error)
{
    SCOPED(findings_free) struct findings found = {0};

    if (!unique_conflicts_in(parts, count, columns, row, &found, error))
        return false;
    if (found.count > 0)
        findings_put(findings, SEVERITY_PROBLEM,
                     format(&found.arena, "an id of %s is on two shards",
                            PQgetvalue(columns, row, DRAWN_LABEL)),
                     found.items[0].detail,
                     "Change one id of each pair. If they may repeat, first: shardctl ids refill");
    return true;
}

bool duplicates_check(struct cluster *cluster, const struct map *added, struct findings *findings,
                      shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const size_t count = cluster->map->shard_count;
    struct token_rows *parts = arena_array(&arena, count, sizeof *parts);

    for (uint32_t i = 0; i < count; i++) {
        parts[i] =
            (struct token_rows){cluster_session(cluster, cluster->map->shards[i].name, error),
                                shard_tokens(&arena, cluster->map->ring, i)};
        if (!parts[i].session)
            return false;
    }

    const struct sequences *all = sequences_read_all(cluster, &arena, error);
    if (!all || !unique_conflicts_among(added, parts, count, findings, error))
        return false;

    bool overlaps = false;
    for (const char *const *name = sequences_names(&arena, all, count); *name; name++)
        overlaps |= sequences_overlap(all, count, *name);
    if (!overlaps)
        return true;

    const PGresult *columns = sequences_inspect(
        parts[0].session, &arena, added,
        format(&arena, ", holders AS (%s) %s", sql_provision_id_holders, sql_check_drawn_columns),
        NULL, error);
    bool done = columns != NULL;

    for (int row = 0; done && row < PQntuples(columns); row++)
        if (sequences_overlap(all, count, PQgetvalue(columns, row, DRAWN_SEQUENCE)))
            done = compare_ids(parts, count, columns, row, findings, error);
    return done;
}
