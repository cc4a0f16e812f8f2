/* What an entry and a plan must hold, what of an entry is public, and which copy is the later. */
#include "migrations/cluster/entry.h"

#include <string.h>

#include "router/map/token.h"

const char *const change_state_names[] = {"running", "aborting", "done", "aborted", NULL};

int entry_kind(const json_t *entry)
{
    for (int kind = 0; kind < CHANGE_KIND_COUNT; kind++)
        if (strcmp(change_kinds[kind].name, json_get_string(entry, "kind")) == 0)
            return kind;
    return -1;
}

int entry_state(const json_t *entry)
{
    return name_index(change_state_names, json_get_string(entry, "state"));
}

static bool has_string(const json_t *object, const char *name)
{
    return json_is_string(json_object_get(object, name));
}

static bool has_integer(const json_t *object, const char *name, int64_t least, int64_t most)
{
    const json_t *value = json_object_get(object, name);

    return json_is_integer(value) && json_integer_value(value) >= least &&
           json_integer_value(value) <= most;
}

static bool is_array_of(const json_t *array, bool (*is_sound)(const json_t *))
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!is_sound(json_array_get(array, i)))
            return false;
    return json_is_array(array);
}

static bool is_note(const json_t *note)
{
    return has_string(note, "source") && has_string(note, "target");
}

static bool are_limits(const json_t *limits)
{
    return has_integer(limits, "jobs", 1, INT32_MAX) &&
           has_integer(limits, "max_rate", 0, INT64_MAX / 2) &&
           has_integer(limits, "max_pause", 0, INT32_MAX);
}

const char *entry_flaw(const json_t *entry, int64_t id)
{
    const json_t *filled = json_object_get(entry, "filled");
    const json_t *limits = json_object_get(entry, "limits");

    if (!has_integer(entry, "id", 1, INT32_MAX) || json_get_integer(entry, "id") != id)
        return "id";
    if (!has_integer(entry, "serial", 0, INT64_MAX / 2))
        return "serial";
    for (const char *const *name = PARAMS("kind", "state", "command", "started"); *name; name++)
        if (!has_string(entry, *name))
            return *name;
    if (!is_array_of(json_object_get(entry, "moves"), is_note))
        return "moves";
    if (filled && !json_is_boolean(filled))
        return "filled";
    return limits && !are_limits(limits) ? "limits" : NULL;
}

static bool are_weights(json_t *weights)
{
    for (void *at = json_object_iter(weights); at; at = json_object_iter_next(weights, at))
        if (!json_is_number(json_object_iter_value(at)) ||
            json_number_value(json_object_iter_value(at)) < 0)
            return false;
    return json_is_object(weights);
}

static bool is_pin(const json_t *pin)
{
    return has_integer(pin, "token", 0, UINT32_MAX) && has_string(pin, "key") &&
           key_kind_named(json_get_string(pin, "key_kind")) && has_string(pin, "shard");
}

/* A move's name and tokens become part of SQL. */
static bool is_move(const json_t *move)
{
    const char *name = json_get_string(move, "name");
    struct ranges ranges = {0};
    const bool sound =
        *name && !name[strspn(name, "0123456789_")] && is_note(move) &&
        strcmp(json_get_string(move, "source"), json_get_string(move, "target")) != 0 &&
        ranges_parse(&ranges, json_get_string(move, "tokens")) && ranges.count > 0;

    ranges_free(&ranges);
    return sound;
}

static bool moves_agree(const json_t *moves, const json_t *notes)
{
    for (size_t i = 0; i < json_array_size(moves); i++)
        for (const char *const *end = PARAMS("source", "target"); *end; end++)
            if (strcmp(json_get_string(json_array_get(moves, i), *end),
                       json_get_string(json_array_get(notes, i), *end)) != 0)
                return false;
    return json_array_size(moves) == json_array_size(notes);
}

static bool is_table(const json_t *table)
{
    const int role = name_index(table_role_names, json_get_string(table, "role"));

    return has_integer(table, "id", 0, INT32_MAX) && has_string(table, "name") && role >= 0 &&
           (role != TABLE_SHARDED || (has_string(table, "key_column") &&
                                      key_kind_named(json_get_string(table, "key_kind"))));
}

const char *tables_flaw(const json_t *tables)
{
    return is_array_of(tables, is_table) ? NULL : "tables";
}

const char *plan_flaw(const json_t *plan, const json_t *entry)
{
    const json_t *moves = json_object_get(plan, "moves"), *tables = json_object_get(plan, "tables");
    const enum change_kind kind = (enum change_kind)entry_kind(entry);

    if (!are_weights(json_object_get(plan, "weights")))
        return "weights";
    if (!is_array_of(json_object_get(plan, "pins"), is_pin))
        return "pins";
    if (!is_array_of(moves, is_move) || !moves_agree(moves, json_object_get(entry, "moves")))
        return "moves";
    for (const struct plan_member *member = change_kinds[kind].members; member->name; member++) {
        const json_t *value = json_object_get(plan, member->name);

        if (!value || json_typeof(value) != member->type)
            return member->name;
    }
    return kind == CHANGE_DDL ? tables_flaw(tables) : NULL;
}

static json_t *members_of(const json_t *object, const char *const *names)
{
    json_t *part = json_object();

    for (; *names; names++)
        if (json_object_get(object, *names))
            json_object_set_new(part, *names, json_deep_copy(json_object_get(object, *names)));
    return part;
}

/* The arguments of most commands are keys, SQL or files. */
static json_t *public_command(const char *command)
{
    const size_t verb = strcspn(command, " ");

    for (const char *const *name = PARAMS("add ", "remove ", "weight ", "rebalance "); *name;
         name++)
        if (strncmp(command, *name, strlen(*name)) == 0)
            return json_string(command);
    return json_stringn(command, verb);
}

/* What is not named here stays private. */
json_t *entry_summary(const json_t *entry)
{
    const json_t *notes = json_object_get(entry, "moves");
    const char *cause = json_get_string(entry, "cause");
    json_t *moves = json_array();
    json_t *summary = members_of(entry, PARAMS("id", "kind", "state", "serial", "tenure",
                                               "operator", "started", "noted", "ended", "filled",
                                               "limits", "pace", "lost", "concurrent", "cause"));

    for (size_t i = 0; i < json_array_size(notes); i++)
        json_array_append_new(moves,
                              members_of(json_array_get(notes, i),
                                         PARAMS("source", "target", "step", "progress", "backlog",
                                                "blocked_by", "outcome", "rows", "bytes")));
    json_object_set_new(summary, "moves", moves);
    json_object_set_new(summary, "command", public_command(json_get_string(entry, "command")));
    if (json_object_get(entry, "error"))
        json_object_set_new(summary, "error", json_string(*cause ? cause : "a step failed"));
    json_object_set_new(summary, "summary", json_true());
    return summary;
}

bool entry_is_summary(const json_t *entry)
{
    return json_object_get(entry, "summary") != NULL;
}

/* Above 0 if `entry` is the later of two copies, and below 0 if `other` is. */
static int64_t compare(const json_t *entry, const json_t *other)
{
    const int ahead = entry_state(entry) - entry_state(other);

    return ahead != 0 ? ahead
                      : json_get_integer(entry, "serial") - json_get_integer(other, "serial");
}

/* Brings a whole entry up to date with a later summary. */
static void overlay(json_t *whole, const json_t *summary)
{
    json_t *news = json_deep_copy(summary);
    const json_t *notes = json_object_get(whole, "moves"),
                 *later = json_object_get(summary, "moves");

    for (size_t i = 0; i < json_array_size(notes); i++)
        json_object_update(json_array_get(notes, i), json_array_get(later, i));
    for (const char *const *name = PARAMS("summary", "command", "moves"); *name; name++)
        json_object_del(news, *name);
    json_object_del(whole, "error");
    json_object_del(whole, "cause");
    json_object_update(whole, news);
    json_decref(news);
}

/* The one of two copies to keep. */
static json_t *combine(json_t *one, json_t *other)
{
    if (entry_is_summary(one) == entry_is_summary(other))
        return compare(one, other) > 0 ? one : other;

    json_t *whole = entry_is_summary(one) ? other : one;
    const json_t *summary = whole == one ? other : one;
    if (compare(summary, whole) > 0)
        overlay(whole, summary);
    return whole;
}

/* The number of entries whose id is at most `id`. */
static size_t count_up_to(const json_t *entries, int64_t id)
{
    size_t low = 0, high = json_array_size(entries);

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (json_get_integer(json_array_get(entries, middle), "id") <= id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

json_t *entries_find(const json_t *entries, int64_t id)
{
    json_t *entry = json_array_get(entries, count_up_to(entries, id) - 1);

    return entry && json_get_integer(entry, "id") == id ? entry : NULL;
}

void entries_merge(json_t *entries, json_t *entry)
{
    const int64_t id = json_get_integer(entry, "id");
    const size_t at = count_up_to(entries, id);
    json_t *known = entries_find(entries, id);

    if (known)
        json_array_set(entries, at - 1, combine(entry, known));
    else
        json_array_insert(entries, at, entry);
    json_decref(entry);
}
