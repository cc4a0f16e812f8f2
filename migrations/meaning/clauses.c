/* The clauses that look at several rows at once: groups, windows, DISTINCT, ORDER BY and LIMIT. */
#include "migrations/meaning/internal.h"

#include <inttypes.h>
#include <string.h>

static const char total_hint[] =
    "For a total, let a second query combine the shards' answers:\n"
    "--all \"SELECT count(*) AS n FROM orders\" --merge \"SELECT sum(n) FROM shards\"";
static const char top_hint[] =
    "For rows in order, let a second query sort the shards' answers:\n"
    "--all \"SELECT ... ORDER BY x LIMIT 10\" --merge \"TABLE shards ORDER BY x LIMIT 10\"";
static const char page_hint[] =
    "Move OFFSET to a second query, and add its number to the first LIMIT:\n"
    "--all \"SELECT ... ORDER BY x LIMIT 30\" --merge \"TABLE shards ORDER BY x LIMIT 10 OFFSET "
    "20\"";

/* Grouping a subquery would change what the statement does. */
static const char *aggregate_remedy(const struct scope *scope, const json_t *key)
{
    if (scope->outer)
        return NULL;
    if (tree_flag(key, "constbyval"))
        return format(scope->judge->arena, "Run it with --key %" PRId64 ".", tree_integer(key));
    return key ? NULL : "GROUP BY the key.";
}

static void check_windows(struct scope *scope, const char *remedy)
{
    FOR_EACH_NODE(window, tree_get(scope->query, "windowClause"))
    if (!keys_among(scope, tree_get(window, "partitionClause")))
        judge_doubt(scope->judge, remedy, "It has a window over rows of several keys.");
}

/* Whether the first `count` of those clauses have all the columns of GROUP BY. */
static bool has_groups(const json_t *query, const json_t *clauses, size_t count)
{
    const json_t *groups = tree_get(query, "groupClause");
    size_t found = 0;

    FOR_EACH_NODE(group, groups)
    FOR_EACH_NODE(clause, clauses)
    found += clause_index < count &&
             tree_number(clause, "tleSortGroupRef") == tree_number(group, "tleSortGroupRef");
    return found == json_array_size(groups) && !tree_get(query, "groupingSets");
}

/* Whether a second query can get an aggregate's value from its values on the shards. */
static bool can_be_merged(const json_t *function)
{
    static const char *const names[] = {"count", "sum", "min", "max", "bool_", "every", "bit_"};

    for (size_t i = 0; i < LENGTH(names); i++)
        if (strstr(json_get_string(function, "name"), names[i]))
            return true;
    return false;
}

static void check_aggregate(struct scope *scope, const json_t *call)
{
    const json_t *function = keys_function(scope, call, "aggfnoid");
    const char *name = json_get_string(function, "name");

    if (strcmp(json_get_string(function, "kind"), "gathers") == 0)
        return; /* it keeps the values, or is the user's own */
    if (!can_be_merged(function))
        judge_doubt(
            scope->judge,
            "For an average, select sum(x) AS s, count(x) AS n, and merge with sum(s) / "
            "sum(n).\nOtherwise select the values, and move the call to the query of --merge.",
            "The shards' values of %s cannot be combined.", name);
    if (tree_get(call, "aggdistinct") &&
        keys_at(keys_of_list(scope, tree_get(call, "args")), 1) == KEY_NO)
        judge_doubt(scope->judge,
                    "Write SELECT DISTINCT x, and move the call to the query of --merge.",
                    "Its %s(DISTINCT ...) would take a value once on each shard.", name);
}

static void check_aggregates(struct scope *scope, json_t *node)
{
    const char *field;
    json_t *value;

    FOR_EACH_NODE(item, node)
    check_aggregates(scope, item);
    if (tree_is(node, "AGGREF"))
        check_aggregate(scope, node);
    else if (!tree_is(node, "QUERY"))
        json_object_foreach(node, field, value) check_aggregates(scope, value);
}

/* For aggregates over groups that have rows on several shards. */
static void check_parts_of_groups(struct scope *scope)
{
    const json_t *query = scope->query, *distinct = tree_get(query, "distinctClause");
    const size_t width = json_array_size(tree_get(query, "groupClause"));

    if (tree_get(query, "limitCount") && !has_groups(query, tree_get(query, "sortClause"), width))
        judge_doubt(scope->judge, "Move LIMIT to the query of --merge.",
                    "Its LIMIT may keep a group on one shard, and drop it on another.");
    if (distinct && !has_groups(query, distinct, json_array_size(distinct)))
        judge_doubt(scope->judge, "Move DISTINCT to the query of --merge.",
                    "Its DISTINCT may keep a group on one shard, and drop it on another.");
    check_aggregates(scope, tree_get(query, "targetList"));
}

/* Each shard may group, sort and limit its rows, but must drop none that the merge needs. */
static void check_before_merge(struct scope *scope)
{
    struct judge *judge = scope->judge;
    const json_t *query = scope->query, *groups = tree_get(query, "groupClause");
    const bool is_fixed = keys_fixed(scope) != NULL;
    const bool has_whole_groups =
        groups && !tree_get(query, "groupingSets") && (is_fixed || keys_among(scope, groups));

    if (tree_get(query, "havingQual") && !has_whole_groups)
        judge_doubt(judge, "Move HAVING to the query of --merge.",
                    "Its HAVING would test one shard's part of a group.");
    if (is_fixed)
        return;
    check_windows(scope, "Move the window to the query of --merge.");
    if (tree_get(query, "limitOffset"))
        judge_doubt(judge, page_hint, "Its OFFSET would skip rows on every shard.");
    if (tree_flag(query, "hasAggs") && !has_whole_groups)
        check_parts_of_groups(scope);
}

static const char *merge_hint(const json_t *query)
{
    if (tree_get(query, "limitOffset"))
        return page_hint;
    return tree_get(query, "sortClause") && !tree_flag(query, "hasAggs") ? top_hint : total_hint;
}

static void check_as_one_database(struct scope *scope, enum reader reader)
{
    struct judge *judge = scope->judge;
    const json_t *query = scope->query, *groups = tree_get(query, "groupClause");
    const json_t *distinct = tree_get(query, "distinctClause"), *key = keys_fixed(scope);

    /* These give a row even on a shard that has none. */
    if (tree_get(query, "groupingSets"))
        judge_doubt(judge, NULL, "It has grouping sets over rows of several keys.");
    if (!groups && (tree_flag(query, "hasAggs") || tree_get(query, "havingQual")))
        judge_doubt(judge, aggregate_remedy(scope, key),
                    "It has an aggregate over the rows of all shards.");

    if (key)
        return;
    if (groups && !keys_among(scope, groups))
        judge_doubt(judge, "Add the key to GROUP BY.", "It groups rows of several keys.");
    if (distinct && !keys_among(scope, distinct))
        judge_doubt(judge, "Add the key to DISTINCT.",
                    "Its DISTINCT compares rows of several keys.");
    check_windows(scope, "Add the key to PARTITION BY.");
    if (tree_get(query, "limitCount") || tree_get(query, "limitOffset"))
        judge_doubt(judge, NULL, "Its LIMIT or OFFSET counts rows of several keys.");
    if (judge->key)
        return; /* the key's rows keep their order */
    if (tree_get(query, "sortClause") && !tree_flag(query, "hasDistinctOn"))
        judge_doubt(judge, "Leave out ORDER BY.", "Its ORDER BY sorts rows of several keys.");
    if (tree_get(query, "sortClause") && reader == READER_USER)
        judge_doubt(judge, "If only DISTINCT ON needs the order, write SELECT * FROM (...) AS x.",
                    "Its ORDER BY sorts rows of several keys.");
}

void clauses_check_split(struct scope *scope, enum reader reader)
{
    struct judge *judge = scope->judge;
    const bool was_sure = !judge->doubt;

    if (reader == READER_USER && judge->before_merge) {
        check_before_merge(scope);
        return;
    }
    check_as_one_database(scope, reader);
    if (reader == READER_USER && was_sure && judge->doubt)
        judge->merge_hint = merge_hint(scope->query);
}

bool clauses_sort_all(const json_t *targets, const json_t *order)
{
    FOR_EACH_NODE(target, targets)
    {
        bool is_sorted = tree_is(tree_get(target, "expr"), "CONST");

        FOR_EACH_NODE(clause, order)
        is_sorted |=
            tree_number(clause, "tleSortGroupRef") == tree_number(target, "ressortgroupref");
        if (!is_sorted)
            return false;
    }
    return true;
}

/*
 * Each shard computes whole rows for itself. What chance decides there, one database would decide
 * once, unless it is computed for each split row anyway.
 */
const char *clauses_chance_of_whole(struct scope *scope, enum reader reader)
{
    const json_t *query = scope->query;

    if ((tree_get(query, "limitCount") || tree_get(query, "limitOffset") ||
         tree_flag(query, "hasDistinctOn") || reader == READER_ARRAY) &&
        !clauses_sort_all(tree_get(query, "targetList"), tree_get(query, "sortClause")))
        note_chance(&scope->chance, "the order of rows that no ORDER BY tells apart");
    return scope->input_chance || scope->is_per_row ? scope->input_chance : scope->chance;
}
