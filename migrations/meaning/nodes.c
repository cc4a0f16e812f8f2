/* What one node of an expression may be, and whether chance decides its value. */
#include "migrations/meaning/internal.h"

#include <string.h>

/* PostgreSQL's own numbers, which are the same from 15 to 18. */
enum { CURRENT_CATALOG = 13, FRAME_OF_ROWS = 4, OID_RANK = 3101, OID_CUME_DIST = 3104 };

/* The nodes whose value depends only on their operands, and on the functions that they name. */
static const char *const plain_nodes[] = {"AGGREF",
                                          "ARRAYCOERCEEXPR",
                                          "ARRAYEXPR",
                                          "BOOLEANTEST",
                                          "BOOLEXPR",
                                          "CASEEXPR",
                                          "CASETESTEXPR",
                                          "CASEWHEN",
                                          "COALESCEEXPR",
                                          "COERCETODOMAIN",
                                          "COERCEVIAIO",
                                          "COLLATEEXPR",
                                          "CONST",
                                          "CONVERTROWTYPEEXPR",
                                          "DISTINCTEXPR",
                                          "FIELDSELECT",
                                          "FIELDSTORE",
                                          "FUNCEXPR",
                                          "GROUPINGFUNC",
                                          "INFERENCEELEM",
                                          "JSONBEHAVIOR",
                                          "JSONCONSTRUCTOREXPR",
                                          "JSONEXPR",
                                          "JSONFORMAT",
                                          "JSONISPREDICATE",
                                          "JSONRETURNING",
                                          "JSONTABLEPATH",
                                          "JSONTABLEPATHSCAN",
                                          "JSONTABLESIBLINGJOIN",
                                          "JSONVALUEEXPR",
                                          "MERGEACTION",
                                          "MERGESUPPORTFUNC",
                                          "MINMAXEXPR",
                                          "NAMEDARGEXPR",
                                          "NULLIFEXPR",
                                          "NULLTEST",
                                          "ONCONFLICTEXPR",
                                          "OPEXPR",
                                          "PARAM",
                                          "RANGETBLFUNCTION",
                                          "RELABELTYPE",
                                          "ROWCOMPAREEXPR",
                                          "ROWEXPR",
                                          "SCALARARRAYOPEXPR",
                                          "SETTODEFAULT",
                                          "SORTGROUPCLAUSE",
                                          "SQLVALUEFUNCTION",
                                          "SUBSCRIPTINGREF",
                                          "TABLEFUNC",
                                          "TARGETENTRY",
                                          "VAR",
                                          "WINDOWCLAUSE",
                                          "WINDOWFUNC",
                                          "XMLEXPR",
                                          NULL};

static void check_column(struct scope *scope, const json_t *var)
{
    struct scope *owner = scope;

    if (tree_number(var, "varattno") < 0 && !scope->judge->key)
        judge_doubt(scope->judge, NULL, "It uses a system column, such as ctid or xmin.");
    for (int up = tree_number(var, "varlevelsup"); owner && up > 0; up--)
        owner = owner->outer;

    const struct source *source = keys_source(owner, tree_number(var, "varno"));
    for (; source && source->group != 0 && scope != owner; scope = scope->outer)
        scope->is_per_row = true;
}

static void check_call(struct scope *scope, const json_t *node, const char *field)
{
    const json_t *function = keys_function(scope, node, field);
    const char *name = json_get_string(function, "name"), *kind = json_get_string(function, "kind");

    if (strcmp(kind, "owns") == 0 &&
        keys_term(scope, json_array_get(tree_get(node, "args"), 0)).key == KEY_YES)
        return;
    if (!function)
        judge_doubt(scope->judge, NULL, "It calls a function that cannot be found.");
    if (tree_get(function, "uses"))
        judge_doubt(scope->judge, NULL, "It calls %s, which may use %s.", name,
                    json_get_string(function, "uses"));
    if (strcmp(kind, "volatile") == 0 ||
        (strcmp(kind, "gathers") == 0 &&
         !clauses_sort_all(tree_get(node, "args"), tree_get(node, "aggorder"))))
        note_chance(&scope->chance, format(scope->judge->arena, "the value of %s", name));
}

/* Ranks, and aggregates over a frame that is not of ROWS, treat rows that tie alike. */
static bool tells_ties_apart(const json_t *node)
{
    const int function = tree_number(node, "winfnoid");

    if (tree_is(node, "WINDOWCLAUSE"))
        return (tree_number(node, "frameOptions") & FRAME_OF_ROWS) != 0;
    return tree_is(node, "WINDOWFUNC") && !tree_flag(node, "winagg") &&
           (function < OID_RANK || function > OID_CUME_DIST);
}

void nodes_check(struct scope *scope, const json_t *node)
{
    static const char *const call_fields[] = {"funcid", "opfuncid", "aggfnoid", "winfnoid"};
    const char *kind = json_get_string(node, "");

    if (tree_is(node, "VAR"))
        check_column(scope, node);
    if (scope->judge->key)
        return;
    if (scope->judge->uses)
        cuts_note(scope, node);
    if (name_index(plain_nodes, kind) < 0)
        judge_doubt(scope->judge, NULL, "It has a part that shardctl does not know: %s.", kind);
    if (tree_is(node, "SQLVALUEFUNCTION") && tree_number(node, "op") == CURRENT_CATALOG)
        judge_doubt(scope->judge, NULL, "Each shard has its own CURRENT_CATALOG.");
    if (tells_ties_apart(node))
        note_chance(&scope->chance, "the order of rows that tie in a window");
    for (size_t i = 0; i < LENGTH(call_fields); i++)
        if (tree_get(node, call_fields[i]))
            check_call(scope, node, call_fields[i]);
}
