/* Walking a statement's parse tree, to learn of each query whether its rows are whole or split. */
#include "migrations/meaning/internal.h"

#include <string.h>

enum { DEEPEST_VIEW = 50 };

/* PostgreSQL's own numbers, which are the same from 15 to 18. */
enum {
    FROM_RELATION,
    FROM_SUBQUERY,
    FROM_JOIN,
    FROM_FUNCTION,
    FROM_TABLE_FUNCTION,
    FROM_VALUES,
    FROM_CTE,
    FROM_GROUP = 9
};
enum { SET_UNION = 1 };
enum { MERGE_MATCHED, MERGE_TARGET_ONLY, MERGE_SOURCE_ONLY };

/* The fields of a query that hold expressions, apart from its FROM and WHERE. */
static const char *const expression_fields[] = {"targetList",      "havingQual",   "windowClause",
                                                "limitOffset",     "limitCount",   "onConflict",
                                                "mergeActionList", "returningList"};

static struct rows judge_query(struct judge *judge, struct scope *outer, const json_t *query,
                               enum reader reader);

static json_t *entry_at(const struct scope *scope, int index)
{
    return json_array_get(tree_get(scope->query, "rtable"), (size_t)index - 1);
}

/* Expressions */

static void judge_sublink(struct scope *scope, json_t *link)
{
    const int type = tree_number(link, "subLinkType");
    const struct rows rows = judge_query(scope->judge, scope, tree_get(link, "subselect"),
                                         type == SUBLINK_ARRAY ? READER_ARRAY : READER_QUERY);

    if (rows.is_split &&
        !(type == SUBLINK_ANY && keys_match(scope, tree_get(link, "testexpr"), rows)))
        judge_doubt(scope->judge,
                    "Tie the subquery to the outer row's key, as in WHERE b.key = a.key.",
                    "A subquery needs rows that may be on other shards.");
    if (scope->judge->key)
        keys_mark(link, rows);
    note_chance(&scope->input_chance, rows.chance);
}

static void judge_expression(struct scope *scope, json_t *node)
{
    const char *field;
    json_t *value;

    FOR_EACH_NODE(item, node)
    judge_expression(scope, item);
    if (tree_is(node, "SUBLINK")) {
        judge_sublink(scope, node);
        judge_expression(scope, tree_get(node, "testexpr"));
    } else if (json_is_object(node)) {
        nodes_check(scope, node);
        json_object_foreach(node, field, value) judge_expression(scope, value);
    }
}

/* FROM */

static struct scope scope_of(struct judge *judge, struct scope *outer, const json_t *query,
                             size_t sources)
{
    const size_t ctes = json_array_size(tree_get(query, "cteList"));

    return (struct scope){judge,
                          outer,
                          query,
                          .sources = arena_array(judge->arena, sources + 1, sizeof(struct source)),
                          .count = (int)sources,
                          .ctes = arena_array(judge->arena, ctes + 1, sizeof(struct rows))};
}

static json_t *read_tree(struct judge *judge, const json_t *text)
{
    json_t *tree = judge->depth < DEEPEST_VIEW ? tree_read(json_string_value(text)) : NULL;

    if (!tree)
        judge_doubt(judge, NULL, "It is nested too deeply to be checked.");
    return tree;
}

static const json_t *table_of(const struct scope *scope, const json_t *entry)
{
    return tree_get(tree_get(scope->judge->facts, "relations"), json_get_string(entry, "relid"));
}

static struct rows judge_view(struct judge *judge, const json_t *view)
{
    json_auto_t *tree = read_tree(judge, json_array_get(tree_get(view, "trees"), 0));
    const bool was_sure = !judge->doubt;
    const struct rows rows = judge_query(judge, NULL, json_array_get(tree, 0), READER_QUERY);
    const char *name = json_get_string(view, "name");

    if (was_sure && judge->doubt)
        judge->doubt = format(judge->arena, "%s That is in view %s.", judge->doubt, name);
    if (rows.is_split && !judge->key && json_is_true(tree_get(view, "stored")))
        judge_doubt(judge, "Read its tables instead.",
                    "Materialized view %s has the rows that each shard had at its last refresh.",
                    name);
    return rows;
}

/* A policy is a condition on the table's rows, in which the table is the only source. */
static struct rows judge_table(struct judge *judge, const json_t *table, bool is_written)
{
    struct scope scope = scope_of(judge, NULL, NULL, 1);
    struct rows rows = tables_rows(judge, table, is_written);
    const bool was_sure = !judge->doubt;

    if (judge->key)
        return rows;
    scope.sources[1] = (struct source){rows, rows.is_split};
    FOR_EACH_NODE(text, tree_get(table, "trees"))
    {
        json_auto_t *condition = read_tree(judge, text);

        judge_expression(&scope, condition);
    }
    if (was_sure && judge->doubt)
        judge->doubt = format(judge->arena, "%s That is in a policy on %s.", judge->doubt,
                              json_get_string(table, "name"));
    note_chance(&rows.chance, scope.input_chance);
    return rows;
}

static struct rows judge_relation(struct scope *scope, const json_t *entry, bool is_written)
{
    struct judge *judge = scope->judge;
    const json_t *table = table_of(scope, entry);
    const bool is_view = strcmp(json_get_string(table, "role"), "view") == 0;

    if (tree_get(entry, "tablesample") && !judge->key)
        judge_doubt(judge, NULL, "It uses TABLESAMPLE.");
    if (is_view && is_written && !judge->key)
        judge_doubt(judge, "Write to its table instead.", "It writes through view %s.",
                    json_get_string(table, "name"));
    if (judge->doubt)
        return (struct rows){0};

    judge->depth++;
    const struct rows rows =
        is_view ? judge_view(judge, table) : judge_table(judge, table, is_written);
    judge->depth--;
    return rows;
}

/* A recursive query's reference to itself finds whole rows, which judge_ctes then requires. */
static struct rows find_cte(const struct scope *scope, const json_t *entry)
{
    for (int up = tree_number(entry, "ctelevelsup"); scope && up > 0; up--)
        scope = scope->outer;
    if (scope)
        FOR_EACH_NODE(cte, tree_get(scope->query, "cteList"))
    if (json_equal(tree_get(cte, "ctename"), tree_get(entry, "ctename")))
        return scope->ctes[cte_index];
    return (struct rows){.chance = "a WITH query that cannot be found"};
}

/* A function or VALUES in FROM may be computed once for the whole query. */
static struct rows judge_values(struct scope *scope, const json_t *entry)
{
    const char *before = scope->chance;

    scope->chance = NULL;
    judge_expression(scope, tree_get(entry, "functions"));
    judge_expression(scope, tree_get(entry, "tablefunc"));
    judge_expression(scope, tree_get(entry, "values_lists"));

    struct rows rows = {0};
    if (scope->judge->key)
        FOR_EACH_NODE(list, tree_get(entry, "values_lists"))
        {
            const struct rows row = keys_of_list(scope, list);

            rows = list_index ? keys_in_common(scope->judge, rows, row) : row;
        }
    rows.is_split = false;
    rows.chance = scope->chance;
    scope->chance = before;
    return rows;
}

static struct rows judge_entry(struct scope *scope, int index)
{
    const json_t *entry = entry_at(scope, index);

    switch (entry ? tree_number(entry, "rtekind") : -1) {
    case FROM_RELATION:
        return judge_relation(scope, entry, index == tree_number(scope->query, "resultRelation"));
    case FROM_SUBQUERY:
        return judge_query(scope->judge, scope, tree_get(entry, "subquery"), READER_QUERY);
    case FROM_CTE:
        return find_cte(scope, entry);
    case FROM_FUNCTION:
    case FROM_TABLE_FUNCTION:
    case FROM_VALUES:
        return judge_values(scope, entry);
    default:
        judge_doubt(scope->judge, NULL, "It reads from something that shardctl does not know.");
        return (struct rows){0};
    }
}

static struct side add_source(struct scope *scope, int index)
{
    const struct rows rows = judge_entry(scope, index);
    struct source *source = keys_source(scope, index);

    if (!source)
        return (struct side){1, 0};
    *source = (struct source){rows, rows.is_split ? index : 0};
    note_chance(&scope->input_chance, rows.chance);
    return (struct side){index, index};
}

/* The parser numbers a join's entries in order: the left side's, the right side's, its own. */
static struct side judge_from(struct scope *scope, const json_t *node)
{
    if (!tree_is(node, "JOINEXPR"))
        return add_source(scope, tree_number(node, "rtindex"));

    const struct side left = judge_from(scope, tree_get(node, "larg"));
    const struct side right = judge_from(scope, tree_get(node, "rarg"));
    judge_expression(scope, tree_get(node, "quals"));
    keys_join(scope, (enum join)tree_number(node, "jointype"), left, right, tree_get(node, "quals"),
              node);
    return (struct side){left.first, right.last < scope->count ? right.last + 1 : right.last};
}

/* A MERGE joins its target to its source, and keeps the unmatched rows that it has actions for. */
static enum join join_of_merge(const json_t *query)
{
    bool keeps_target = false, keeps_source = false;

    FOR_EACH_NODE(action, tree_get(query, "mergeActionList"))
    {
        keeps_target |= tree_number(action, "matchKind") == MERGE_TARGET_ONLY;
        keeps_source |= tree_get(action, "matched") /* before 17 */
                            ? !tree_flag(action, "matched")
                            : tree_number(action, "matchKind") == MERGE_SOURCE_ONLY;
    }
    if (keeps_target)
        return keeps_source ? JOIN_FULL : JOIN_LEFT;
    return keeps_source ? JOIN_RIGHT : JOIN_INNER;
}

/* Returns whether the rows that FROM and WHERE give are split. */
static bool judge_sources(struct scope *scope)
{
    const json_t *query = scope->query, *from = tree_get(query, "jointree");
    const struct side all = {1, scope->count};
    json_t *where = tree_get(from, "quals");

    FOR_EACH_NODE(item, tree_get(from, "fromlist"))
    judge_from(scope, item);
    if (tree_number(query, "commandType") == COMMAND_MERGE) {
        const struct side target = add_source(scope, tree_number(query, "resultRelation"));
        json_t *condition = where ? where : tree_get(query, "mergeJoinCondition");

        judge_expression(scope, condition);
        keys_join(scope, join_of_merge(query), target, (struct side){target.last + 1, all.last},
                  condition, NULL);
    } else {
        judge_expression(scope, where);
        keys_join(scope, JOIN_INNER, all, all, where, NULL);
    }
    return keys_are_split(scope, all);
}

/* From 18 on, the expressions of GROUP BY are the columns of an entry of their own. */
static void judge_group_entry(struct scope *scope, bool is_split)
{
    FOR_EACH_NODE(entry, tree_get(scope->query, "rtable"))
    if (tree_number(entry, "rtekind") == FROM_GROUP) {
        judge_expression(scope, tree_get(entry, "groupexprs"));
        scope->sources[entry_index + 1] =
            (struct source){keys_of_list(scope, tree_get(entry, "groupexprs")), is_split ? -1 : 0};
    }
}

/* Queries */

/* The call's key stays in a column of a recursive query if it starts there, and a step keeps it. */
static void seed_recursion(struct scope *scope, const json_t *query, struct rows *rows)
{
    struct scope inner = scope_of(scope->judge, scope, query, 0);
    const int start = tree_number(tree_get(tree_get(query, "setOperations"), "larg"), "rtindex");

    if (start > 0) {
        *rows = judge_entry(&inner, start);
        *rows = judge_query(scope->judge, scope, query, READER_QUERY);
    }
}

static void judge_ctes(struct scope *scope)
{
    FOR_EACH_NODE(cte, tree_get(scope->query, "cteList"))
    {
        if (scope->judge->key && tree_flag(cte, "cterecursive"))
            seed_recursion(scope, tree_get(cte, "ctequery"), &scope->ctes[cte_index]);
        scope->ctes[cte_index] =
            judge_query(scope->judge, scope, tree_get(cte, "ctequery"), READER_QUERY);
        if (scope->ctes[cte_index].is_split && tree_flag(cte, "cterecursive"))
            judge_doubt(scope->judge, NULL, "It has a recursive query on rows of several keys.");
    }
}

static struct rows judge_set_operation(struct scope *scope, const json_t *node)
{
    if (!tree_is(node, "SETOPERATIONSTMT"))
        return judge_entry(scope, tree_number(node, "rtindex"));

    const struct rows left = judge_set_operation(scope, tree_get(node, "larg"));
    const struct rows right = judge_set_operation(scope, tree_get(node, "rarg"));
    const struct rows rows = keys_in_common(scope->judge, left, right);
    bool has_key = false;

    for (size_t i = 0; i < rows.count; i++) {
        if (!keys_have_type(json_array_get(tree_get(node, "colTypes"), i + 1))) /* after "o" */
            rows.keys[i] = KEY_NO;
        has_key |= rows.keys[i] == KEY_YES;
    }
    if (left.is_split != right.is_split)
        judge_doubt(scope->judge, "Run the two sides as two statements.",
                    "One side of a UNION, INTERSECT or EXCEPT has the same rows on every shard.");
    if (rows.is_split && !has_key &&
        !(tree_number(node, "op") == SET_UNION && tree_flag(node, "all")))
        judge_doubt(scope->judge, "Select the key on both sides, or use UNION ALL.",
                    "Its UNION, INTERSECT or EXCEPT compares rows of several keys.");
    return rows;
}

/* An INSERT's target is not in its FROM. Its new rows and EXCLUDED are on the shard that runs it.
 */
static void add_insert_target(struct scope *scope, bool is_split)
{
    const int index = tree_number(scope->query, "resultRelation");
    struct source *target = keys_source(scope, index);
    struct source *excluded =
        keys_source(scope, tree_number(tree_get(scope->query, "onConflict"), "exclRelIndex"));

    if (target)
        *target = (struct source){judge_entry(scope, index), is_split ? index : 0};
    if (target && excluded)
        *excluded = *target;
}

static struct rows judge_query(struct judge *judge, struct scope *outer, const json_t *query,
                               enum reader reader)
{
    struct scope scope = scope_of(judge, outer, query, json_array_size(tree_get(query, "rtable")));
    const enum command command = (enum command)tree_number(query, "commandType");
    const json_t *sets = tree_get(query, "setOperations");
    struct rows rows = {0};

    if (command < COMMAND_SELECT || command > COMMAND_MERGE)
        judge_doubt(judge, NULL, "It is of a kind that shardctl does not know.");
    judge_ctes(&scope);
    if (sets) {
        /* Its columns are named as those of its first side. */
        rows = judge_set_operation(&scope, sets);
        while (tree_is(sets, "SETOPERATIONSTMT"))
            sets = tree_get(sets, "larg");
        if (keys_source(&scope, tree_number(sets, "rtindex")))
            scope.sources[tree_number(sets, "rtindex")] = (struct source){rows, rows.is_split};
        scope.input_chance = rows.chance;
    }

    const bool is_split = sets ? rows.is_split : judge_sources(&scope);
    if (tree_get(query, "groupingSets"))
        keys_allow_nulls(&scope, (struct side){1, scope.count});
    judge_group_entry(&scope, is_split);
    if (command == COMMAND_INSERT)
        add_insert_target(&scope, is_split);
    for (size_t i = 0; i < LENGTH(expression_fields); i++)
        judge_expression(&scope, tree_get(query, expression_fields[i]));

    rows = keys_of_list(
        &scope, tree_get(query, command == COMMAND_SELECT ? "targetList" : "returningList"));
    rows.is_split = is_split;
    if (is_split)
        clauses_check_split(&scope, reader);
    else
        rows.chance = clauses_chance_of_whole(&scope, reader);
    if (is_split && scope.input_chance && !judge->key)
        judge_doubt(judge, "Work that out first, and write the result into the statement.",
                    "It depends on %s, which each shard would decide for itself.",
                    scope.input_chance);
    if (judge->key && is_split && (command != COMMAND_SELECT || reader == READER_USER))
        judge_doubt(judge, NULL, "It would miss the rows that other shards have.");
    if (command != COMMAND_SELECT && !judge->key)
        tables_write(
            &scope, table_of(&scope, entry_at(&scope, tree_number(query, "resultRelation"))), rows);
    return rows;
}

static struct rows judge_body(struct judge *judge, const json_t *facts, enum reader reader)
{
    json_auto_t *body = read_tree(judge, tree_get(facts, "tree"));
    const json_t *queries = json_array_get(body, 0);

    judge->facts = facts;
    judge->writes = false;
    if (json_array_size(queries) != 1)
        judge_doubt(judge, NULL, "It is not one statement.");

    const struct rows rows = judge_query(judge, NULL, json_array_get(queries, 0), reader);
    judge->is_whole = !rows.is_split;
    return rows;
}

void judge_statement(struct judge *judge, const json_t *facts)
{
    judge_body(judge, facts, READER_USER);
}

void judge_filling(struct judge *judge, const json_t *facts, int64_t table)
{
    tables_fill(judge, table, judge_body(judge, facts, READER_QUERY));
}
