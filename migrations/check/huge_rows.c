/* Measuring the rows that may be too big for COPY. */
#include "migrations/check/huge_rows.h"

#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* In bytes. The server's limit is 1 GB, and no compression stores that in less than the second. */
#define LONGEST_ROW "1072693248"
#define LEAST_STORED "1048576"

/* The columns of schema/check/huge_rows.sql. */
enum { TABLE_ID, BINARY_BYTES, TEXT_BYTES, ESCAPE_BYTES };

/* A query that describes the first such row. Only the rows that are big as stored are printed. */
static const char *search_for(const struct shape *shape, const PGresult *sums, int row,
                              const char *tokens, struct arena *arena)
{
    return format(
        arena,
        "SELECT format('The row %%s would be sent as %%s, %s.', name, pg_size_pretty(bytes))"
        "  FROM (SELECT %s AS name,"
        "               (SELECT plain + CASE WHEN 2 * plain > " LONGEST_ROW " THEN %s ELSE 0 END"
        "                  FROM (SELECT %s OFFSET 0) AS \"shardring row\"(plain)) AS bytes"
        "          FROM %s t WHERE %s > " LEAST_STORED " AND %s OFFSET 0) AS big"
        " WHERE bytes > " LONGEST_ROW " LIMIT 1",
        shape->binary ? "and COPY takes less than 1 GB"
                      : "since the table travels as text, and COPY takes less than 1 GB",
        tokens ? format(arena, "format('of key %%s at ctid %%s', %s, t.ctid)", shape->key)
               : "'at ctid ' || t.ctid",
        shape->binary ? "0" : PQgetvalue(sums, row, ESCAPE_BYTES),
        PQgetvalue(sums, row, shape->binary ? BINARY_BYTES : TEXT_BYTES), shape->table->name,
        shape->size,
        tokens ? format(arena, "%s <@ '%s'::int8multirange", shape->token, tokens) : "true");
}

static bool check_table(struct session *session, const char *table, const char *search,
                        struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    SCOPED(error_clear) shardring_error *failure = NULL;
    const char *found =
        session_value(session, format(arena, "%s%s", sql_shard_row_path, search), NULL, &failure);

    /* These are what the server says if it cannot print even one value. */
    if (error_has_sqlstate(failure, "54000") || error_has_sqlstate(failure, "XX000"))
        found = format(arena, "The server cannot print one of its values: %s.",
                       shardring_error_message(failure));
    if (!found)
        return error_repeat(error, failure);
    if (*found)
        findings_problem(findings, session->shard,
                         format(arena, "a row of %s is too big to copy", table), found,
                         "Make that row smaller, or divide its values among several rows.");
    return true;
}

/* `tokens` is NULL unless the tables are sharded. */
static bool check_tables(const struct map *map, struct session *session, enum table_role role,
                         const char *tokens, struct findings *findings, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *sums =
        inspect(session, &arena, map, sql_check_huge_rows, PARAMS(LEAST_STORED), error);
    struct shapes shapes;

    if (PQntuples(sums) == 0)
        return sums != NULL;
    if (!inspect_shapes(session, &arena, map, role, "", &shapes, error))
        return false;
    for (int row = 0; row < PQntuples(sums); row++) {
        const struct shape *shape =
            inspect_find_shape(&shapes, result_integer(sums, row, TABLE_ID));

        if (shape && !check_table(session, shape->table->name,
                                  search_for(shape, sums, row, tokens, &arena), findings, error))
            return false;
    }
    return true;
}

bool huge_rows_check(struct cluster *cluster, const struct ring_diff *plan,
                     struct findings *findings, shardring_error **error)
{
    const struct map *map = cluster->map;
    bool fills = false;

    /* A table with a problem may not be readable. */
    if (!map->ring || findings_count(findings, SEVERITY_PROBLEM) > 0)
        return true;
    for (const struct ring_diff_move *move = plan->moves; move < plan->moves + plan->move_count;
         move++)
        if (!check_tables(map, cluster_member(cluster, map->shards[move->source].name),
                          TABLE_SHARDED, arena_keep(&findings->arena, ranges_format(&move->ranges)),
                          findings, error))
            return false;

    for (size_t i = 0; i < map->shard_count; i++)
        fills |= shard_is_new(map, &map->shards[i]);
    if (!fills)
        return true;

    struct session *first = cluster_any(cluster, error);
    return first && check_tables(map, first, TABLE_REFERENCE, NULL, findings, error) &&
           check_tables(map, first, TABLE_LOCAL, NULL, findings, error);
}
