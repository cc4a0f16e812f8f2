/* Following foreign keys from one column, to give every table a role. */
#include "migrations/admin/suggest.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/base/spelling.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

enum { TABLE_NAME, TABLE_ROLE, TABLE_KEY, TABLE_IS_HISTORY, TABLE_COLUMNS, TABLE_FOREIGN_KEYS };
enum { MOST_SIMILAR_NAMES = 8 };

struct candidate {
    struct suggestion advice;
    bool registered, is_history;
    json_t *columns, *foreign_keys;
    const json_t *key; /* its entry in `columns`, or that of the key that it is to copy */
    size_t depth;      /* how many backfills must be done, its own included */
};

struct schema {
    struct candidate *tables;
    size_t count;
    const char *column;
    const json_t *model; /* the first column of that name */
};

static struct candidate *parent_of(const struct schema *schema, const json_t *foreign_key)
{
    for (size_t i = 0; i < schema->count; i++)
        if (strcmp(schema->tables[i].advice.table, json_get_string(foreign_key, "parent")) == 0)
            return &schema->tables[i];
    return NULL;
}

static bool shard_by(struct candidate *table, const char *key)
{
    if (table->advice.key || table->registered)
        return false;
    table->advice.key = key;
    table->key = json_object_get(table->columns, key);
    return true;
}

static const char *column_that_is(const struct candidate *table, const char *quality)
{
    const char *name;
    json_t *column;

    json_object_foreach(table->columns, name, column)
    {
        if (json_is_true(json_object_get(column, quality)))
            return name;
    }
    return NULL;
}

/* A column that a foreign key ties to a key is a key too, whatever it is called. */
static bool spread_keys(const struct schema *schema, struct candidate *child)
{
    bool changed = false;

    for (size_t i = 0; i < json_array_size(child->foreign_keys); i++) {
        const json_t *foreign_key = json_array_get(child->foreign_keys, i);
        struct candidate *parent = parent_of(schema, foreign_key);
        const char *ours;
        json_t *pair;

        json_object_foreach(parent ? json_object_get(foreign_key, "pairs") : NULL, ours, pair)
        {
            const char *theirs = json_string_value(pair);

            if (child->advice.key && strcmp(child->advice.key, ours) == 0)
                changed |= shard_by(parent, theirs);
            else if (parent->advice.key && strcmp(parent->advice.key, theirs) == 0)
                changed |= shard_by(child, ours);
        }
    }
    return changed;
}

static void plan_backfill(const struct schema *schema, struct candidate *child,
                          const struct candidate *parent, const json_t *foreign_key,
                          struct arena *arena)
{
    struct suggestion *advice = &child->advice;
    struct lines join = {.separator = " AND "};
    const char *ours;
    json_t *theirs;

    json_object_foreach(json_object_get(foreign_key, "pairs"), ours, theirs)
        lines_add(&join, "p.%s = t.%s", json_string_value(theirs), ours);
    child->key = parent->key;
    child->depth = parent->depth + 1;
    advice->key = schema->column;
    advice->parent = parent->advice.table;
    advice->add = format(arena, "ALTER TABLE %s ADD %s %s", advice->table, advice->key,
                         json_get_string(parent->key, "type"));
    advice->fill = format(arena, "UPDATE %s t SET %s = p.%s FROM %s p WHERE %s AND t.%s IS NULL",
                          advice->table, advice->key, parent->advice.key, advice->parent,
                          lines_finish(&join, arena), advice->key);
    advice->require =
        format(arena, "ALTER TABLE %s ALTER %s SET NOT NULL", advice->table, advice->key);
}

static bool follow_parent(const struct schema *schema, struct candidate *child, struct arena *arena)
{
    for (size_t i = 0;
         !child->advice.key && !child->registered && i < json_array_size(child->foreign_keys);
         i++) {
        const json_t *foreign_key = json_array_get(child->foreign_keys, i);
        const struct candidate *parent = parent_of(schema, foreign_key);

        if (parent && parent->advice.key) {
            plan_backfill(schema, child, parent, foreign_key, arena);
            return true;
        }
    }
    return false;
}

static void assign_keys(const struct schema *schema, struct arena *arena)
{
    for (size_t i = 0; i < schema->count; i++) {
        const char *implied = column_that_is(&schema->tables[i], "implied");

        if (implied)
            shard_by(&schema->tables[i], implied);
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < schema->count; i++)
            changed |= spread_keys(schema, &schema->tables[i]);
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < schema->count; i++)
            changed |= follow_parent(schema, &schema->tables[i], arena);
    }
}

static void warn_about_key(const struct schema *schema, const struct candidate *table,
                           struct findings *findings)
{
    struct arena *arena = &findings->arena;
    const char *name = table->advice.table, *key = table->advice.key;
    const char *kind = json_get_string(table->key, "kind"),
               *usual = json_get_string(schema->model, "kind");

    if (json_is_true(json_object_get(table->key, "nullable")))
        findings_put(
            findings, SEVERITY_WARNING, format(arena, "%s.%s allows NULL", name, key), NULL,
            format(arena, "Give every row a key, then: ALTER TABLE %s ALTER %s SET NOT NULL;", name,
                   key));
    if (!*kind || (*usual && strcmp(kind, usual) != 0))
        findings_put(
            findings, SEVERITY_WARNING,
            format(arena, "%s.%s is of type %s", name, key, json_get_string(table->key, "type")),
            *kind ? format(arena, "Its rows would not be with those whose key is %s.",
                           json_get_string(schema->model, "type"))
                  : "Only integers, text, varchar and uuid have tokens.",
            "Change its type first.");
}

static bool refuse_column(const struct schema *schema, const char *typed, struct arena *arena,
                          shardring_error **error)
{
    struct lines similar = {.separator = ", "};
    json_t *seen = json_object(), *column;
    const char *name;

    for (size_t i = 0; i < schema->count; i++)
        json_object_update(seen, schema->tables[i].columns);
    json_object_foreach(seen, name, column)
    {
        if (similar.count < MOST_SIMILAR_NAMES &&
            (strcasestr(name, typed) ||
             spelling_distance(arena, name, typed, true) <= 1 + strlen(typed) / 4))
            lines_add(&similar, "%s", name);
    }
    json_decref(seen);

    const char *names = lines_finish(&similar, arena);
    fail(error, SHARDRING_MISUSE, "no table has a column %s", typed);
    return *names
               ? error_hint(error, "These are close: %s.", names)
               : error_hint(error, "Name the column that says whose a row is, such as tenant_id.");
}

static void read_candidate(struct schema *schema, const PGresult *rows, int row)
{
    struct candidate *table = &schema->tables[schema->count++];

    *table = (struct candidate){
        .advice.table = PQgetvalue(rows, row, TABLE_NAME),
        .is_history = result_bool(rows, row, TABLE_IS_HISTORY),
        .columns = json_loads(PQgetvalue(rows, row, TABLE_COLUMNS), 0, NULL),
        .foreign_keys = json_loads(PQgetvalue(rows, row, TABLE_FOREIGN_KEYS), 0, NULL),
    };

    const char *named = column_that_is(table, "named");
    if (named && !schema->column) {
        schema->column = named;
        schema->model = json_object_get(table->columns, named);
    }
    if (!PQgetisnull(rows, row, TABLE_KEY))
        shard_by(table, PQgetvalue(rows, row, TABLE_KEY));
    table->registered = !PQgetisnull(rows, row, TABLE_ROLE);
    if (named)
        shard_by(table, named);
}

static void advise(const struct schema *schema, struct suggestions *suggestions,
                   struct findings *findings)
{
    struct arena *arena = &findings->arena;

    *suggestions =
        (struct suggestions){arena_array(arena, schema->count, sizeof *suggestions->items), 0};
    for (size_t depth = 0; depth < schema->count; depth++)
        for (const struct candidate *table = schema->tables; table < schema->tables + schema->count;
             table++) {
            if (table->registered || table->depth != depth)
                continue;

            struct suggestion advice = table->advice;
            advice.role = advice.key          ? TABLE_SHARDED
                          : table->is_history ? TABLE_LOCAL
                                              : TABLE_REFERENCE;
            advice.key = advice.key ? format(arena, "%s", advice.key) : NULL;
            suggestions->items[suggestions->count++] = advice;
            if (advice.key && !advice.parent)
                warn_about_key(schema, table, findings);
        }
}

bool suggest_tables(struct cluster *cluster, const char *column, struct suggestions *suggestions,
                    struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    struct session *session = cluster_any(cluster, error);
    const PGresult *rows =
        session && inspect_renames(session, cluster->map, error)
            ? inspect(session, arena, cluster->map, sql_admin_candidates, PARAMS(column), error)
            : NULL;
    if (!rows)
        return false;

    struct schema schema = {.tables =
                                arena_array(arena, (size_t)PQntuples(rows), sizeof *schema.tables)};
    for (int row = 0; row < PQntuples(rows); row++)
        read_candidate(&schema, rows, row);

    const bool done = schema.column || refuse_column(&schema, column, arena, error);
    if (done) {
        assign_keys(&schema, arena);
        advise(&schema, suggestions, findings);
    }
    for (size_t i = 0; i < schema.count; i++) {
        json_decref(schema.tables[i].columns);
        json_decref(schema.tables[i].foreign_keys);
    }
    return done;
}
