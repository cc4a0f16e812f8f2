/* Following keys through expressions, and tying together the sources that are joined by them. */
#include "migrations/meaning/internal.h"

#include <string.h>

#include "router/map/token.h"

static const char join_remedy[] = "Join sharded tables by their keys, as in a.key = b.key.";

struct rows keys_rows(struct judge *judge, bool is_split, size_t count)
{
    return (struct rows){is_split, arena_array(judge->arena, count + 1, sizeof(enum key)),
                         .count = count};
}

struct source *keys_source(const struct scope *scope, int index)
{
    return scope && index >= 1 && index <= scope->count ? &scope->sources[index] : NULL;
}

const json_t *keys_function(const struct scope *scope, const json_t *node, const char *field)
{
    return tree_get(tree_get(scope->judge->facts, "functions"), json_get_string(node, field));
}

static bool calls(const struct scope *scope, const json_t *node, const char *field,
                  const char *kind)
{
    return strcmp(json_get_string(keys_function(scope, node, field), "kind"), kind) == 0;
}

static json_t *argument(const json_t *node, size_t index)
{
    return json_array_get(tree_get(node, "args"), index);
}

enum key keys_at(struct rows rows, int number)
{
    return rows.keys && number >= 1 && (size_t)number <= rows.count ? rows.keys[number - 1]
                                                                    : KEY_NO;
}

struct rows keys_in_common(struct judge *judge, struct rows one, struct rows other)
{
    struct rows rows = keys_rows(judge, one.is_split, one.count);

    for (int number = 1; number <= (int)rows.count; number++) {
        const enum key first = keys_at(one, number), second = keys_at(other, number);

        rows.keys[number - 1] = first < second ? first : second;
    }
    rows.chance = one.chance ? one.chance : other.chance;
    return rows;
}

bool keys_have_type(const json_t *oid)
{
    /* bigint, smallint, int, text, varchar and uuid */
    static const char *const types[] = {"20", "21", "23", "25", "1043", "2950", NULL};

    return json_is_string(oid) && name_index(types, json_string_value(oid)) >= 0;
}

/* Without the casts that keep a key's token: among integers, and from a domain or varchar. */
static const json_t *uncast(const struct scope *scope, const json_t *node)
{
    if (tree_is(node, "RELABELTYPE") && keys_have_type(tree_get(node, "resulttype")))
        return uncast(scope, tree_get(node, "arg"));
    if (tree_is(node, "FUNCEXPR") && calls(scope, node, "funcid", "widens"))
        return uncast(scope, argument(node, 0));
    return node;
}

static struct term column_term(const struct scope *scope, const json_t *var)
{
    const int levels = tree_number(var, "varlevelsup");

    for (int up = 0; scope && up < levels; up++)
        scope = scope->outer;

    struct source *source = keys_source(scope, tree_number(var, "varno"));
    if (!source || tree_number(var, "varreturningtype") != 0) /* OLD and NEW may be NULL */
        return (struct term){.key = KEY_NO};
    return (struct term){keys_at(source->rows, tree_number(var, "varattno")), source, levels > 0};
}

static bool is_key_of_call(const struct scope *scope, const json_t *constant)
{
    const shardring_key *key = scope->judge->key;

    if (!key || (scope->judge->ties_last && (scope->outer || scope->judge->depth > 0)))
        return false;

    enum { UUID_BYTES = 16, TEXT_HEADER = 4 };
    unsigned char bytes[TEXT_HEADER + MAX_KEY_BYTES];
    const size_t count = tree_bytes(constant, bytes, sizeof bytes);
    const int length = tree_number(constant, "constlen");

    if (!keys_have_type(tree_get(constant, "consttype")) || count < TEXT_HEADER)
        return false;

    const shardring_key its =
        length < 0 ? shardring_key_text((const char *)bytes + TEXT_HEADER, count - TEXT_HEADER)
        : length == UUID_BYTES ? shardring_key_uuid(bytes)
                               : shardring_key_int(tree_integer(constant));
    return its.kind == key->kind && its.token == key->token;
}

void keys_mark(json_t *link, struct rows rows)
{
    json_t *test = tree_get(link, "testexpr"), *value = argument(test, 1);

    if (tree_number(link, "subLinkType") == SUBLINK_VALUE)
        value = link;
    if (value && !rows.is_split && keys_at(rows, 1))
        json_object_set_new(value, "is_key", json_true());
}

struct term keys_term(const struct scope *scope, const json_t *expression)
{
    const json_t *node = uncast(scope, expression);

    if (tree_is(node, "VAR"))
        return column_term(scope, node);
    if (tree_get(expression, "is_key") || tree_get(node, "is_key") || is_key_of_call(scope, node))
        return (struct term){KEY_YES, .is_outer = true};
    if (!tree_is(node, "COALESCEEXPR") || json_array_size(tree_get(node, "args")) != 2)
        return (struct term){.key = KEY_NO};

    /* As FULL JOIN ... USING makes it. */
    const struct term one = keys_term(scope, argument(node, 0));
    const struct term other = keys_term(scope, argument(node, 1));
    if (!one.key || !other.key || one.is_outer || other.is_outer ||
        one.source->group != other.source->group)
        return (struct term){.key = KEY_NO};
    return one.key < other.key ? one : other;
}

struct rows keys_of_list(const struct scope *scope, const json_t *list)
{
    size_t count = json_array_size(list);

    FOR_EACH_NODE(item, list)
    if (tree_number(item, "resno") > (int)count)
        count = (size_t)tree_number(item, "resno");

    const struct rows rows = keys_rows(scope->judge, true, count);
    FOR_EACH_NODE(item, list)
    {
        const int number = tree_number(item, "resno");
        const struct term term = keys_term(scope, number > 0 ? tree_get(item, "expr") : item);

        /* A whole source's key is the call's, or an outer row's, which says nothing of these. */
        if (term.key && ((!term.is_outer && term.source->group != 0) ||
                         (scope->judge->key && !scope->is_per_row)))
            rows.keys[number > 0 ? (size_t)number - 1 : item_index] = term.key;
    }
    return rows;
}

bool keys_among(const struct scope *scope, const json_t *clauses)
{
    const json_t *targets = tree_get(scope->query, "targetList");
    const struct rows rows = keys_of_list(scope, targets);

    FOR_EACH_NODE(clause, clauses)
    FOR_EACH_NODE(target, targets)
    if (tree_number(target, "ressortgroupref") == tree_number(clause, "tleSortGroupRef") &&
        keys_at(rows, tree_number(target, "resno")) == KEY_YES)
        return true;
    return false;
}

typedef bool equality_visitor(const struct scope *scope, const json_t *one, const json_t *other,
                              void *context);

/* Visits each a = b that must hold for the condition to hold, both ways round, until one says true.
 */
static bool any_equality(const struct scope *scope, const json_t *node, equality_visitor *visit,
                         void *context)
{
    if (tree_is(node, "OPEXPR") && calls(scope, node, "opfuncid", "equals"))
        return visit(scope, argument(node, 0), argument(node, 1), context) ||
               visit(scope, argument(node, 1), argument(node, 0), context);
    if (scope->judge->key && tree_number(node, "subLinkType") == SUBLINK_ANY)
        return any_equality(scope, tree_get(node, "testexpr"), visit, context);
    if (strcmp(json_get_string(node, "boolop"), "and") == 0)
        FOR_EACH_NODE(part, tree_get(node, "args"))
    if (any_equality(scope, part, visit, context))
        return true;
    return false;
}

static bool fixes_key(const struct scope *scope, const json_t *one, const json_t *other,
                      void *constant)
{
    const struct term term = keys_term(scope, one);

    *(const json_t **)constant = uncast(scope, other);
    return term.key && !term.is_outer && term.source->group != 0 &&
           tree_is(uncast(scope, other), "CONST");
}

const json_t *keys_fixed(const struct scope *scope)
{
    const json_t *where = tree_get(tree_get(scope->query, "jointree"), "quals"), *constant = NULL;

    return any_equality(scope, where, fixes_key, (void *)&constant) ? constant : NULL;
}

/* With a NULL on either side, the answer would depend on the other shards' rows. */
static bool matches_key(const struct scope *scope, const json_t *one, const json_t *other,
                        void *rows)
{
    other = uncast(scope, other);
    return keys_term(scope, one).key == KEY_YES && tree_is(other, "PARAM") &&
           keys_at(*(const struct rows *)rows, tree_number(other, "paramid")) == KEY_YES;
}

bool keys_match(const struct scope *scope, const json_t *test, struct rows rows)
{
    return any_equality(scope, test, matches_key, &rows);
}

static bool has_source(const struct scope *scope, struct side side, const struct source *source)
{
    return source - scope->sources >= side.first && source - scope->sources <= side.last;
}

static bool has_group(const struct scope *scope, struct side side, int group)
{
    for (int i = side.first; i <= side.last; i++)
        if (scope->sources[i].group == group)
            return true;
    return false;
}

struct tie {
    struct side moving; /* the sources whose rows the condition filters */
    struct side kept;   /* the preserved side of an outer join, whose groups stay */
};

/* A source whose key equals a key of this shard has all its matching rows on this shard. */
static bool tie(const struct scope *scope, const json_t *one, const json_t *other, void *context)
{
    const struct tie *sides = context;
    const struct term from = keys_term(scope, one), to = keys_term(scope, other);

    if (!from.key || !to.key || from.is_outer || !has_source(scope, sides->moving, from.source))
        return false;

    const int old = from.source->group, new = to.is_outer ? 0 : to.source->group;
    if (old == 0 || has_group(scope, sides->kept, old))
        return false;
    for (int i = sides->moving.first; i <= sides->moving.last; i++)
        if (scope->sources[i].group == old)
            scope->sources[i].group = new;
    return false;
}

bool keys_are_split(struct scope *scope, struct side side)
{
    int group = 0;

    for (int i = side.first; i <= side.last; i++) {
        const int other = scope->sources[i].group;

        if (group && other && other != group)
            judge_doubt(scope->judge, join_remedy,
                        "It joins rows that may be on different shards.");
        group = other ? other : group;
    }
    return group != 0;
}

void keys_allow_nulls(struct scope *scope, struct side side)
{
    for (int i = side.first; i <= side.last; i++) {
        struct rows *rows = &scope->sources[i].rows;
        const struct rows before = *rows; /* a WITH query's other readers share its keys */

        rows->keys = keys_rows(scope->judge, true, before.count).keys;
        for (size_t column = 0; column < before.count; column++)
            rows->keys[column] = before.keys[column] ? KEY_OR_NULL : KEY_NO;
    }
}

/* A kept row with no match on its own shard must have none on any other. */
static void check_outer_join(struct scope *scope, struct side kept, struct side optional)
{
    for (int i = optional.first; i <= optional.last; i++)
        if (scope->sources[i].group && !has_group(scope, kept, scope->sources[i].group))
            judge_doubt(scope->judge, join_remedy,
                        "It keeps rows that have no match, and the match may be on another shard.");
}

/* The columns of USING belong to the join's own entry, and are not NULL where one side is. */
static void merge_columns(struct scope *scope, const json_t *node)
{
    const int index = tree_number(node, "rtindex");
    const json_t *entry = json_array_get(tree_get(scope->query, "rtable"), (size_t)index - 1);
    struct source *source = keys_source(scope, index);

    if (!source)
        return;
    source->rows = keys_rows(scope->judge, false, (size_t)tree_number(entry, "joinmergedcols"));
    for (size_t i = 0; i < source->rows.count; i++) {
        const struct term term =
            keys_term(scope, json_array_get(tree_get(entry, "joinaliasvars"), i));

        if (term.key && (term.source->group || scope->judge->key) &&
            (!source->group || term.source->group == source->group)) {
            source->rows.keys[i] = term.key;
            source->group = term.source->group;
        }
    }
}

void keys_join(struct scope *scope, enum join join, struct side left, struct side right,
               const json_t *condition, const json_t *node)
{
    if (join == JOIN_RIGHT) {
        keys_join(scope, JOIN_LEFT, right, left, condition, node);
    } else if (join == JOIN_INNER) {
        any_equality(scope, condition, tie, &(struct tie){{left.first, right.last}, {1, 0}});
        merge_columns(scope, node);
    } else {
        const bool was_split = join == JOIN_FULL && keys_are_split(scope, right);

        any_equality(scope, condition, tie, &(struct tie){right, left});
        check_outer_join(scope, left, right);
        if (join != JOIN_LEFT) {
            check_outer_join(scope, right, left);
            if (was_split != keys_are_split(scope, right))
                judge_doubt(scope->judge, join_remedy, "It keeps rows that are on other shards.");
        }
        merge_columns(scope, node);
        keys_allow_nulls(scope, right);
        if (join != JOIN_LEFT)
            keys_allow_nulls(scope, left);
    }
}
