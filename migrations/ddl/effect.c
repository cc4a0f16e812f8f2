/* What a schema change has done to the registered tables, judged before it commits. */
#include "migrations/ddl/internal.h"

#include "migrations/check/checks.h"
#include "migrations/shard/inspect.h"
#include "migrations/shard/install.h"
#include "router/base/text.h"
#include "schema/sql.h"

static const char key_hint[] =
    "Rows are placed by their keys. A key column may be renamed, and retyped among smallint, int "
    "and bigint or between varchar and text, if its values stay as they are.";

bool effect_survey(struct ddl *ddl, const struct ddl_part *part, const char **survey,
                   shardring_error **error)
{
    const PGresult *row =
        inspect(part->session, &ddl->arena, part->map, sql_ddl_survey, NULL, error);

    *survey = row ? PQgetvalue(row, 0, 0) : NULL;
    return row != NULL;
}

static bool follow_table(struct map *map, struct table *table, const PGresult *rows, int row,
                         json_t *dropped, shardring_error **error)
{
    if (PQgetisnull(rows, row, 1)) {
        json_array_append_new(dropped, json_string(table->name));
        map_remove_table(map, table);
        return true;
    }
    if (table->key && PQgetisnull(rows, row, 2)) {
        fail(error, SHARDRING_SQL, "cannot drop \"%s\", the shard key of %s", table->key,
             table->name);
        return error_hint(error, "%s", key_hint);
    }
    must_succeed(text_set(&table->name, PQgetvalue(rows, row, 1)));
    must_succeed(!table->key || text_set(&table->key, PQgetvalue(rows, row, 2)));
    return true;
}

static bool follow_tables(struct ddl_part *part, json_t *dropped, shardring_error **error)
{
    const PGresult *rows =
        session_query(part->session, sql_ddl_follow, PARAMS(part->before), error);

    for (int row = 0; row < PQntuples(rows); row++)
        for (size_t i = 0; i < part->map->table_count; i++)
            if (part->map->tables[i].id == result_integer(rows, row, 0) &&
                !follow_table(part->map, &part->map->tables[i], rows, row, dropped, error))
                return false;
    return rows != NULL;
}

static bool check_keys(struct ddl_part *part, shardring_error **error)
{
    SCOPED(findings_free) struct findings findings = {0};
    struct lines causes = {0};
    const bool done = checks_run(ON_DDL, part->session, &(struct check_input){.map = part->map},
                                 &findings, error);

    if (!done || findings.count == 0)
        return done;
    for (size_t i = 0; i < findings.count; i++)
        lines_add(&causes, "Afterwards, shardring %s. %s", findings.items[i].message,
                  findings.items[i].detail);
    fail(error, SHARDRING_SQL, "the change would spoil a shard key");
    error_detail(error, "%s", lines_finish(&causes, &findings.arena));
    return error_hint(error, "%s", key_hint);
}

static bool check_placement(struct ddl *ddl, struct ddl_part *part, shardring_error **error)
{
    const PGresult *suspects = inspect(part->session, &ddl->arena, part->map, sql_ddl_unguarded,
                                       PARAMS(part->before, part->after), error);

    for (int row = 0; row < PQntuples(suspects); row++) {
        const PGresult *key =
            session_query(part->session, PQgetvalue(suspects, row, 1), NULL, error);

        if (!key)
            return false;
        if (PQntuples(key) > 0) {
            fail(error, SHARDRING_SQL, "the change would leave rows of %s on the wrong shard",
                 PQgetvalue(suspects, row, 0));
            error_detail(error, "Shard \"%s\" does not own the key %s.", part->session->shard,
                         PQgetvalue(key, 0, 0));
            return error_hint(error, "%s", key_hint);
        }
    }
    return suspects != NULL;
}

/* The first shard sets the effect, and the others must leave the same tables. */
static bool compare_effect(struct ddl *ddl, struct ddl_part *part, json_t *dropped,
                           shardring_error **error)
{
    if (!ddl->effect) {
        const char *created =
            session_value(part->session, sql_ddl_created, PARAMS(part->before), error);

        if (created)
            ddl->effect =
                must(json_pack("{so so sO s{}}", "tables", tables_to_json(part->map), "created",
                               json_loads(created, 0, NULL), "dropped", dropped, "ids"));
        return created != NULL;
    }

    json_auto_t *tables = tables_to_json(part->map);
    if (json_equal(tables, json_object_get(ddl->effect, "tables")))
        return true;
    fail(error, SHARDRING_SQL, "the change would leave other tables on shard \"%s\" than on \"%s\"",
         part->session->shard, ddl->parts[0].session->shard);
    return error_hint(error, "`shardctl verify` shows how the shards differ.");
}

bool effect_check(struct ddl *ddl, struct ddl_part *part, shardring_error **error)
{
    json_auto_t *dropped = json_array();

    return follow_tables(part, dropped, error) && check_keys(part, error) &&
           effect_survey(ddl, part, &part->after, error) &&
           (ddl->write.count == 1 || check_placement(ddl, part, error)) &&
           install_guards_now(part->session, part->map, false, error) &&
           compare_effect(ddl, part, dropped, error);
}

static bool compare_reference(struct ddl *ddl, const struct shape *shape, shardring_error **error)
{
    struct arena *arena = &ddl->arena;
    const char *query = inspect_checksum_query(arena, shape, NULL);
    const PGresult *expected = session_rows(ddl->parts[0].session, arena, query, NULL, error);

    for (size_t i = 1; expected && i < ddl->write.count; i++) {
        const PGresult *actual = session_query(ddl->parts[i].session, query, NULL, error);

        if (!actual)
            return false;
        if (inspect_checksums_agree(expected, actual))
            continue;
        fail(error, SHARDRING_SQL, "reference table %s would differ between shards",
             shape->table->name);
        error_detail(error,
                     "A value such as now() or random() is not the same on \"%s\" and \"%s\".",
                     ddl->parts[0].session->shard, ddl->parts[i].session->shard);
        return error_hint(error,
                          "Add the column with a constant default or none, then SET DEFAULT, "
                          "and fill it with `shardctl sql --reference`.");
    }
    return expected != NULL;
}

bool effect_compare_references(struct ddl *ddl, shardring_error **error)
{
    const struct ddl_part *first = &ddl->parts[0];
    const PGresult *changed = session_rows(first->session, &ddl->arena, sql_ddl_references,
                                           PARAMS(first->before, first->after), error);
    struct shapes shapes;

    if (PQntuples(changed) == 0)
        return changed != NULL;
    if (!inspect_shapes(first->session, &ddl->arena, first->map, TABLE_REFERENCE, "", &shapes,
                        error))
        return false;
    for (int row = 0; row < PQntuples(changed); row++)
        if (!compare_reference(ddl, inspect_find_shape(&shapes, result_integer(changed, row, 0)),
                               error))
            return false;
    return true;
}
