/* Finding where a statement may keep only some digits of an id. */
#include "migrations/meaning/internal.h"

#include <inttypes.h>
#include <string.h>

/* PostgreSQL's own numbers, which are the same from 15 to 18. */
enum { WRITTEN_CAST = 1, IMPLICIT_CAST = 2, OID_NEXTVAL = 1574 };

/* A cast to a length has more arguments, and cuts a string short if it is written out. */
static bool is_cast(const json_t *node)
{
    const int form = tree_number(node, "funcformat");

    return form == IMPLICIT_CAST ||
           (form == WRITTEN_CAST && json_array_size(tree_get(node, "args")) == 1);
}

static const json_t *without_casts(const json_t *node)
{
    if (tree_is(node, "COERCEVIAIO") || tree_is(node, "RELABELTYPE"))
        return without_casts(tree_get(node, "arg"));
    return is_cast(node) ? without_casts(json_array_get(tree_get(node, "args"), 0)) : node;
}

static void note_column(const struct scope *scope, const json_t *var)
{
    struct lines *cut = &scope->judge->uses->cut;
    const int number = tree_number(var, "varattno");

    for (int up = tree_number(var, "varlevelsup"); scope->outer && up > 0; up--)
        scope = scope->outer;

    const json_t *entry =
        json_array_get(tree_get(scope->query, "rtable"), (size_t)tree_number(var, "varno") - 1);
    const json_t *target =
        json_array_get(tree_get(tree_get(entry, "subquery"), "targetList"), (size_t)number - 1);
    if (target)
        lines_add(cut, "%s.%d", json_get_string(target, "resorigtbl"),
                  tree_number(target, "resorigcol"));
    else if (tree_get(entry, "relid"))
        lines_add(cut, "%s.%d", json_get_string(entry, "relid"), number);
}

void cuts_note(const struct scope *scope, const json_t *node)
{
    if (!tree_is(node, "OPEXPR") && (!tree_is(node, "FUNCEXPR") || is_cast(node)))
        return;

    const bool cuts =
        tree_number(node, "funcformat") == WRITTEN_CAST ||
        strcmp(json_get_string(keys_function(scope, node, "funcid"), "kind"), "cuts") == 0;
    FOR_EACH_NODE(argument, tree_get(node, "args"))
    {
        const json_t *value = without_casts(argument);

        if (tree_number(value, "funcid") == OID_NEXTVAL)
            lines_add(&scope->judge->uses->cut, "%" PRId64 ".0",
                      tree_integer(json_array_get(tree_get(value, "args"), 0)));
        else if (cuts && argument_index == 0 && tree_is(value, "VAR"))
            note_column(scope, value);
    }
}
