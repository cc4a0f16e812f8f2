/* Comparing the unique values of a load's table between the shards, before any of them commits. */
#include "migrations/load/unique.h"

#include "migrations/base/shards.h"
#include "migrations/check/unique_conflicts.h"
#include "migrations/data/attempt.h"
#include "migrations/load/staged.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* The deferred triggers must run under the plan's settings, and the comparison under ours. */
static bool finish_rows(struct write *write, shardring_error **error)
{
    const char *sql = format(write->arena, "SET CONSTRAINTS ALL IMMEDIATE; %s", sql_shard_settings);

    FOR_EACH_PART(part, write)
        if (!session_send(part->session, sql, NULL, error))
            return attempt_fail(write, part);
    FOR_EACH_PART(part, write)
        if (!session_receive(part->session, error))
            return attempt_fail(write, part);
    return true;
}

static bool find_duplicates(struct write *write, const struct map *table, struct findings *findings,
                            shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const PGresult *may_repeat =
        inspect(write->parts[0].session, arena, table, sql_load_may_repeat,
                PARAMS(staged_columns(arena, &write->change->columns, "")), error);

    if (!may_repeat || !result_bool(may_repeat, 0, 0))
        return may_repeat != NULL;

    struct token_rows *parts = arena_array(arena, write->count, sizeof *parts);
    for (uint32_t i = 0; i < write->count; i++)
        parts[i] =
            (struct token_rows){write->parts[i].session, shard_tokens(arena, table->ring, i)};
    return unique_conflicts_among(table, parts, write->count, findings, error);
}

bool unique_require(struct write *write, shardring_error **error)
{
    SCOPED(findings_free) struct findings findings = {0};
    struct map *table = must(map_copy(write->cluster->map));

    for (size_t i = table->table_count; i-- > 0;)
        if (table->tables[i].id != write->change->table)
            map_remove_table(table, &table->tables[i]);

    const bool done = finish_rows(write, error) && find_duplicates(write, table, &findings, error);
    map_free(table);
    if (!done || findings.count == 0)
        return done;
    fail(error, SHARDRING_SQL, "%s", findings.items[0].message);
    error_sqlstate(error, SQLSTATE_UNIQUE_VIOLATION);
    error_detail(error, "%s", findings.items[0].detail);
    return error_hint(error, "Change or leave out one row of each pair.");
}
