/* What a statement may do with each kind of table, and what a script has put in its new ones. */
#include "migrations/meaning/internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum { CONFLICT_UPDATE = 2 }; /* PostgreSQL's own number */

/* One that is not listed is empty. */
struct new_table {
    struct new_table *next;
    int64_t oid;
    struct rows rows;
};

void judge_doubt(struct judge *judge, const char *remedy, const char *pattern, ...)
{
    va_list arguments;

    if (judge->doubt)
        return;
    va_start(arguments, pattern);
    judge->doubt = format_list(judge->arena, pattern, arguments);
    va_end(arguments);
    judge->remedy = remedy;
}

static bool has_role(const json_t *table, const char *role)
{
    return strcmp(json_get_string(table, "role"), role) == 0;
}

static struct new_table *find_new(const struct judge *judge, const json_t *table)
{
    struct new_table *known = judge->known;

    while (known && known->oid != json_get_integer(table, "root"))
        known = known->next;
    return known;
}

void tables_fill(struct judge *judge, int64_t oid, struct rows rows)
{
    struct new_table *known = arena_array(judge->arena, 1, sizeof *known);

    *known = (struct new_table){judge->known, oid, rows};
    judge->known = known;
}

/* Whether a key stays one in a new table. A partition may number its columns in another way. */
static bool keeps_keys(const json_t *table)
{
    return json_get_integer(table, "root") == json_get_integer(table, "oid") &&
           !json_is_true(tree_get(table, "loses_keys"));
}

static void doubt_table(struct judge *judge, const json_t *table)
{
    const char *name = json_get_string(table, "name");

    if (has_role(table, "unregistered"))
        judge_doubt(judge, "Register it with `shardctl table add`.",
                    "Table %s is not registered, so its rows may be on any shard.", name);
    else
        judge_doubt(judge, NULL, "Each shard has its own %s.", name);
}

struct rows tables_rows(struct judge *judge, const json_t *table, bool is_written)
{
    const size_t key = (size_t)json_get_integer(table, "key");
    struct rows rows = keys_rows(judge, true, key);

    if (has_role(table, "sharded")) {
        if (key > 0)
            rows.keys[key - 1] = KEY_YES;
    } else if (has_role(table, "reference") || judge->key) {
        rows.is_split = false;
    } else if (has_role(table, "new")) {
        const struct new_table *known = find_new(judge, table);

        rows = known ? known->rows : (struct rows){0};
        if (!keeps_keys(table))
            rows.count = 0;
        if (!rows.is_split && json_is_true(tree_get(table, "draws")))
            rows.chance = format(judge->arena, "a default of %s", json_get_string(table, "name"));
    } else if (!is_written || !judge->in_script ||
               !(has_role(table, "local") || has_role(table, "unregistered"))) {
        doubt_table(judge, table);
    }
    return rows;
}

/* A row that the new one conflicts with must be on the same shard. */
static void check_conflict(struct judge *judge, const json_t *table, const json_t *conflict)
{
    const int64_t key = json_get_integer(table, "key");

    FOR_EACH_NODE(element, tree_get(conflict, "arbiterElems"))
    if (key > 0 && tree_number(tree_get(element, "expr"), "varattno") == key)
        return;
    if (conflict && tree_get(table, "keyless_index"))
        judge_doubt(judge, "Name the columns after ON CONFLICT, with the key among them.",
                    "Its ON CONFLICT may depend on index %s, which has only one shard's rows.",
                    json_get_string(table, "keyless_index"));
}

static void write_new(struct judge *judge, const json_t *table, enum command command,
                      struct rows rows)
{
    const struct new_table *known = find_new(judge, table);
    const bool is_first = !known && command == COMMAND_INSERT;
    const struct rows before = known ? known->rows : (struct rows){0};
    struct rows after = is_first ? rows : keys_in_common(judge, before, rows);

    if (!is_first && before.is_split != rows.is_split)
        judge_doubt(judge, "Register the table first, with `shardctl table add`.",
                    "It would mix rows of every shard with rows of one shard in the new table %s.",
                    json_get_string(table, "name"));
    if (!keeps_keys(table))
        after.count = 0;
    if (known || is_first)
        tables_fill(judge, json_get_integer(table, "root"), after);
}

/* `rows` are those that it inserts or changes, with the keys that it assigns. */
static void check_command(struct judge *judge, const json_t *table, enum command command,
                          struct rows rows, const json_t *conflict)
{
    static const char *const events[] = {
        [COMMAND_UPDATE] = "update", [COMMAND_INSERT] = "insert", [COMMAND_DELETE] = "delete"};
    const char *name = json_get_string(table, "name");

    judge->writes = true;
    if (command < COMMAND_UPDATE || command > COMMAND_DELETE)
        return; /* a MERGE's DO NOTHING */
    if (has_role(table, "reference"))
        judge_doubt(judge, "Write it with `shardctl sql --reference`.",
                    "It writes reference table %s.", name);
    if (has_role(table, "sharded") && !rows.is_split)
        judge_doubt(judge,
                    "Insert one key's rows with `shardctl sql --key`, or many with "
                    "`shardctl load`.",
                    "Every shard would insert the same rows into %s.", name);
    if (tree_get(table, events[command]))
        judge_doubt(judge, NULL, "It sets off %s.", json_get_string(table, events[command]));
    if (rows.is_split)
        check_conflict(judge, table, conflict);
    if (has_role(table, "new"))
        write_new(judge, table, command, rows);
}

/* The rows that a write leaves, with those of its target's columns that are keys afterwards. */
static struct rows written_rows(const struct scope *scope, const struct source *target)
{
    const json_t *assignments = tree_get(scope->query, "targetList");

    if (!target || tree_number(scope->query, "commandType") == COMMAND_INSERT)
        return keys_of_list(scope, assignments);

    const struct rows rows = keys_in_common(scope->judge, target->rows, target->rows);
    FOR_EACH_NODE(assignment, assignments)
    if (keys_at(rows, tree_number(assignment, "resno")))
        rows.keys[tree_number(assignment, "resno") - 1] = KEY_NO;
    return rows;
}

static void note_assigned(struct judge *judge, const json_t *table, const json_t *assignments)
{
    FOR_EACH_NODE(assignment, assignments)
    if (judge->uses && !tree_flag(assignment, "resjunk") &&
        !tree_is(tree_get(assignment, "expr"), "SETTODEFAULT"))
        lines_add(&judge->uses->assigned, "%" PRId64 ".%d", json_get_integer(table, "oid"),
                  tree_number(assignment, "resno"));
}

void tables_write(struct scope *scope, const json_t *table, struct rows given)
{
    const json_t *query = scope->query, *conflict = tree_get(query, "onConflict");
    const enum command command = (enum command)tree_number(query, "commandType");
    const int index = tree_number(query, "resultRelation");
    const struct rows unknown = {given.is_split, .chance = given.chance};
    struct rows rows = written_rows(scope, keys_source(scope, index));

    rows.is_split = given.is_split;
    rows.chance = given.chance;
    check_command(scope->judge, table, command, rows, conflict);
    if (tree_number(conflict, "action") == CONFLICT_UPDATE)
        check_command(scope->judge, table, COMMAND_UPDATE, unknown, NULL);
    FOR_EACH_NODE(action, tree_get(query, "mergeActionList"))
    check_command(scope->judge, table, (enum command)tree_number(action, "commandType"), unknown,
                  NULL);

    note_assigned(scope->judge, table, tree_get(query, "targetList"));
    note_assigned(scope->judge, table, tree_get(conflict, "onConflictSet"));
    FOR_EACH_NODE(action, tree_get(query, "mergeActionList"))
    note_assigned(scope->judge, table, tree_get(action, "targetList"));
}

void judge_forget_keys(struct judge *judge)
{
    for (struct new_table *known = judge->known; known; known = known->next)
        known->rows.count = 0;
}

void judge_touched(struct judge *judge, const json_t *tables)
{
    FOR_EACH_NODE(table, tables)
    {
        const struct new_table *known = find_new(judge, table);
        const bool read = json_is_true(tree_get(table, "read"));

        if (has_role(table, "sharded") || (known && known->rows.is_split) ||
            (read && (has_role(table, "unregistered") || has_role(table, "view"))))
            judge_doubt(judge, "Move the work on rows into an INSERT, UPDATE or DELETE of its own.",
                        "It %s rows of %s, in a way that cannot be checked.",
                        read ? "reads" : "writes", json_get_string(table, "name"));
        else if (has_role(table, "new") && json_is_true(tree_get(table, "written")))
            tables_fill(judge, json_get_integer(table, "root"),
                        (struct rows){.chance = "rows that a DO block or a function wrote"});
    }
}
