/*
 * The JSON of a change. The tables below list its members, and serve to read it, check it, write it
 * and make its summary. A member that they do not list is kept as it is, and stays private.
 */
#include "migrations/journal/entry.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "router/map/token.h"

static const char *const kind_names[CHANGE_KIND_COUNT + 1] = {
    [CHANGE_MOVES] = "moves", [CHANGE_LOST] = "lost",
    [CHANGE_DDL] = "ddl",     [CHANGE_BACKFILL] = "backfill",
    [CHANGE_LOAD] = "load",   [CHANGE_REFERENCE_LOAD] = "reference load"};
const char *const change_state_names[] = {"running", "aborting", "done", "aborted", NULL};
const char *const move_outcome_names[] = {"", "moved", "undone", "kept", "lost", NULL};

enum member_type {
    FLAG,     /* bool; an absent one is false */
    INTEGER,  /* int64_t; an absent one is `least` - 1 */
    FRACTION, /* double; an absent one is 0 */
    TEXT,
    CHOICE,  /* an enum, as one of `names` */
    OBJECT,  /* has `members`; it is absent if the first, an integer, is 0 */
    MOVES,   /* an object with `members` for each move */
    NAMES,   /* a name_list, as ["a"] */
    SET,     /* a name_list, as {"a": true} */
    NUMBERS, /* a name_list, as {"a": 1} */
    WEIGHTS, /* these three are parts of the target map */
    PINS,
    TABLES,
    REPORT /* has no field; see entry_report */
};

struct member {
    const char *name;
    enum member_type type;
    size_t offset;  /* of its field */
    unsigned kinds; /* those that must have it; the others have none. 0 if it is optional */
    bool is_public;
    int64_t least, most; /* `most` is 0 if there is no limit of its own */
    const char *const *names;
    const struct member *members;
};

#define IN_CHANGE(field) .offset = offsetof(struct change, field)
#define IN_MOVE(field) .offset = offsetof(struct change_move, field)
#define KIND(name) (1U << CHANGE_##name)
#define REQUIRED .kinds = ~0U
#define PUBLIC .is_public = true

static const struct member limit_members[] = {
    {"jobs", INTEGER, IN_CHANGE(limits.jobs), REQUIRED, .least = 1, .most = INT32_MAX},
    {"max_rate", INTEGER, IN_CHANGE(limits.max_rate), REQUIRED},
    {"max_pause", INTEGER, IN_CHANGE(limits.max_pause), REQUIRED, .most = INT32_MAX},
    {0}};

static const struct member pace_members[] = {
    {"bytes", INTEGER, IN_CHANGE(pace.bytes), REQUIRED, .least = 1},
    {"milliseconds", INTEGER, IN_CHANGE(pace.milliseconds), REQUIRED},
    {0}};

static const struct member move_progress_members[] = {
    {"source", TEXT, IN_MOVE(source), REQUIRED, PUBLIC},
    {"target", TEXT, IN_MOVE(target), REQUIRED, PUBLIC},
    {"step", TEXT, IN_MOVE(step), PUBLIC},
    {"progress", FRACTION, IN_MOVE(progress), PUBLIC},
    {"backlog", INTEGER, IN_MOVE(backlog), PUBLIC},
    {"blocked_by", TEXT, IN_MOVE(blocked_by), PUBLIC},
    {"outcome", CHOICE, IN_MOVE(outcome), PUBLIC, .names = move_outcome_names},
    {"rows", INTEGER, IN_MOVE(rows), PUBLIC},
    {"bytes", INTEGER, IN_MOVE(bytes), PUBLIC},
    {0}};

static const struct member entry_members[] = {
    {"summary", FLAG, IN_CHANGE(is_summary)},
    {"id", INTEGER, IN_CHANGE(id), REQUIRED, PUBLIC, .least = 1, .most = INT32_MAX},
    {"kind", CHOICE, IN_CHANGE(kind), REQUIRED, PUBLIC, .names = kind_names},
    {"command", TEXT, IN_CHANGE(command), REQUIRED},
    {"operator", TEXT, IN_CHANGE(operator_name), REQUIRED, PUBLIC},
    {"state", CHOICE, IN_CHANGE(state), REQUIRED, PUBLIC, .names = change_state_names},
    {"started", TEXT, IN_CHANGE(started), REQUIRED, PUBLIC},
    {"moves", MOVES, IN_CHANGE(moves), REQUIRED, PUBLIC, .members = move_progress_members},
    {"limits", OBJECT, IN_CHANGE(limits), PUBLIC, .members = limit_members},
    {"serial", INTEGER, IN_CHANGE(serial), REQUIRED, PUBLIC, .least = 1},
    {"tenure", INTEGER, IN_CHANGE(tenure), PUBLIC, .least = 1},
    {"noted", TEXT, IN_CHANGE(noted), PUBLIC},
    {"ended", TEXT, IN_CHANGE(ended), PUBLIC},
    {"filled", FLAG, IN_CHANGE(filled), .kinds = 0, PUBLIC},
    {"filled", FLAG, IN_CHANGE(filled), .kinds = KIND(LOST)}, /* which shows it even if false */
    {"pace", OBJECT, IN_CHANGE(pace), PUBLIC, .members = pace_members},
    {"lost", REPORT, PUBLIC},
    {"concurrent", TEXT, IN_CHANGE(concurrent), PUBLIC},
    {"refused", FLAG, IN_CHANGE(refused)},
    {"left_out", NAMES, IN_CHANGE(left_out)},
    {"error", TEXT, IN_CHANGE(error)},
    {"cause", TEXT, IN_CHANGE(cause), PUBLIC},
    {0}};

static const struct member move_plan_members[] = {{"name", TEXT, IN_MOVE(name), REQUIRED},
                                                  {"source", TEXT, IN_MOVE(source), REQUIRED},
                                                  {"target", TEXT, IN_MOVE(target), REQUIRED},
                                                  {"tokens", TEXT, IN_MOVE(tokens), REQUIRED},
                                                  {0}};

static const struct member plan_members[] = {
    {"weights", WEIGHTS, REQUIRED},
    {"pins", PINS, REQUIRED},
    {"moves", MOVES, IN_CHANGE(moves), REQUIRED, .members = move_plan_members},
    {"leave_unregistered", FLAG, IN_CHANGE(leave_unregistered)},
    {"accepted", TEXT, IN_CHANGE(accepted)},
    {"accept", TEXT, IN_CHANGE(accept)},
    {"lost", SET, IN_CHANGE(lost), .kinds = KIND(LOST)},
    {"sql", TEXT, IN_CHANGE(sql), .kinds = KIND(DDL) | KIND(BACKFILL)},
    {"assigned", TEXT, IN_CHANGE(assigned)},
    {"refreshes", FLAG, IN_CHANGE(refreshes), .kinds = KIND(BACKFILL)},
    {"table", INTEGER, IN_CHANGE(table), .kinds = KIND(LOAD)},
    {"columns", NAMES, IN_CHANGE(columns), .kinds = KIND(LOAD)},
    {"chunks", NUMBERS, IN_CHANGE(chunks), .kinds = KIND(LOAD)},
    {"settings", TEXT, IN_CHANGE(settings),
     .kinds = KIND(DDL) | KIND(BACKFILL) | KIND(LOAD) | KIND(REFERENCE_LOAD)},
    {"tables", TABLES, .kinds = KIND(DDL)},
    {0}};

static bool applies_to(const struct member *member, const struct change *change)
{
    return member->kinds == 0 || member->kinds & (1U << change->kind);
}

/* Reading. The change's texts point into its JSON. */

static const char *read_members(struct change *change, const struct member *members, void *record,
                                json_t *object);

static bool is_integer(const json_t *value, int64_t least, int64_t most)
{
    return json_is_integer(value) && json_integer_value(value) >= least &&
           json_integer_value(value) <= (most > 0 ? most : INT64_MAX / 2);
}

static const char *text_of(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

/* The name and the tokens become part of SQL. The plan must name the same shards as the entry. */
static bool check_planned_move(struct change_move *move, const struct change_move *in_entry)
{
    return *move->name && !move->name[strspn(move->name, "0123456789_")] &&
           strcmp(move->source, in_entry->source) == 0 &&
           strcmp(move->target, in_entry->target) == 0 && strcmp(move->source, move->target) != 0 &&
           ranges_parse(&move->ranges, move->tokens) && move->ranges.count > 0;
}

static bool read_moves(struct change *change, const struct member *members, json_t *moves)
{
    const bool of_plan = members == move_plan_members;

    while (!of_plan && change->move_count < json_array_size(moves))
        change_add_move(change);
    for (size_t i = 0; i < change->move_count; i++) {
        const struct change_move before = change->moves[i];

        if (read_members(change, members, &change->moves[i], json_array_get(moves, i)) ||
            (of_plan && !check_planned_move(&change->moves[i], &before)))
            return false;
    }
    return json_is_array(moves) && json_array_size(moves) == change->move_count;
}

static bool read_list(struct arena *arena, struct name_list *list, json_t *value, bool is_array)
{
    *list = (struct name_list){0};
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!json_is_string(json_array_get(value, i)))
            return false;
        name_list_add(list, arena, json_string_value(json_array_get(value, i)), 0);
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        name_list_add(list, arena, json_object_iter_key(at),
                      json_integer_value(json_object_iter_value(at)));
    return is_array ? json_is_array(value) : json_is_object(value);
}

static bool read_weights(struct map *map, json_t *weights)
{
    for (void *at = json_object_iter(weights); at; at = json_object_iter_next(weights, at)) {
        const json_t *weight = json_object_iter_value(at);

        if (!json_is_number(weight) || json_number_value(weight) < 0)
            return false;
        must_succeed(
            map_add_shard(map, json_object_iter_key(at), "", NULL, json_number_value(weight)));
    }
    return json_is_object(weights);
}

static bool read_pins(struct map *map, const json_t *pins)
{
    for (size_t i = 0; i < json_array_size(pins); i++) {
        const json_t *pin = json_array_get(pins, i), *token = json_object_get(pin, "token");
        const char *text = text_of(pin, "key"), *shard = text_of(pin, "shard");
        const shardring_key key = {(uint32_t)json_integer_value(token),
                                   key_kind_named(json_get_string(pin, "key_kind"))};

        if (!is_integer(token, 0, UINT32_MAX) || !key.kind || !text || !shard)
            return false;
        must_succeed(map_add_pin(map, key, text, shard));
    }
    return json_is_array(pins);
}

bool entry_read_tables(struct map *map, const json_t *tables)
{
    while (map->table_count > 0)
        map_remove_table(map, &map->tables[map->table_count - 1]);
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i), *id = json_object_get(table, "id");
        const int role = name_index(table_role_names, json_get_string(table, "role"));
        const char *name = text_of(table, "name"), *key = text_of(table, "key_column");
        const uint32_t kind = key ? key_kind_named(json_get_string(table, "key_kind")) : 0;

        if (!is_integer(id, 0, INT32_MAX) || !name || role < 0 || (role == TABLE_SHARDED && !kind))
            return false;
        must_succeed(map_add_table(map, (int)json_integer_value(id), name, (enum table_role)role,
                                   key, kind));
    }
    return json_is_array(tables);
}

/* Sets the field, also if `value` is NULL. Returns whether the value is of the member's type. */
static bool read_value(struct change *change, const struct member *member, void *field,
                       json_t *value)
{
    const char *text = json_string_value(value);

    switch (member->type) {
    case FLAG:
        *(bool *)field = json_is_true(value);
        return !value || json_is_boolean(value);
    case INTEGER:
        *(int64_t *)field = value ? json_integer_value(value) : member->least - 1;
        return is_integer(value, member->least, member->most);
    case FRACTION:
        *(double *)field = json_number_value(value);
        return json_is_number(value);
    case TEXT:
        *(const char **)field = text;
        return text != NULL;
    case CHOICE:
        *(int *)field = text ? name_index(member->names, text) : 0;
        return text && *(int *)field >= 0;
    case OBJECT:
        return !read_members(change, member->members, change, value);
    case MOVES:
        return read_moves(change, member->members, value);
    case NAMES:
    case SET:
    case NUMBERS:
        return read_list(&change->arena, field, value, member->type == NAMES);
    case WEIGHTS:
        return read_weights(change->target, value);
    case PINS:
        return read_pins(change->target, value);
    case TABLES:
        return entry_read_tables(change->target, value);
    case REPORT:
        break;
    }
    return true;
}

/* `record` is the change or one of its moves. Returns the first member with a flaw, or NULL. */
static const char *read_members(struct change *change, const struct member *members, void *record,
                                json_t *object)
{
    for (const struct member *member = members; member->name; member++) {
        json_t *value = json_object_get(object, member->name);

        if (applies_to(member, change) &&
            !read_value(change, member, (char *)record + member->offset, value) &&
            (value || member->kinds))
            return member->name;
    }
    return NULL;
}

/* Format 1 kept whole entries in the catalog, and they did not name their kind. */
static void name_old_kind(json_t *entry)
{
    const char *command = json_get_string(entry, "command"), *last = strrchr(command, ' ');
    const enum change_kind kind =
        strncmp(command, "ddl ", strlen("ddl ")) == 0 ? CHANGE_DDL
        : strncmp(command, "remove ", strlen("remove ")) == 0 && strcmp(last, " --lost") == 0
            ? CHANGE_LOST
            : CHANGE_MOVES;

    if (!json_object_get(entry, "summary") && !json_object_get(entry, "kind"))
        json_object_set_new(entry, "kind", json_string(kind_names[kind]));
}

struct flaw entry_read(const char *text, int64_t id, bool from_catalog, struct change **change)
{
    json_t *entry = json_loads(text, 0, NULL);

    *change = must(calloc(1, sizeof **change));
    (*change)->entry = entry;
    if (from_catalog)
        name_old_kind(entry);

    struct flaw flaw = {read_members(*change, entry_members, *change, entry), NULL};
    if ((*change)->id != id)
        flaw.member = "id";
    else if (flaw.member && (strcmp(flaw.member, "kind") == 0 || strcmp(flaw.member, "state") == 0))
        flaw.unknown = text_of(entry, flaw.member);
    return flaw;
}

const char *entry_read_plan(struct change *change, const char *text)
{
    change->has_plan = true;
    change->target = must(map_new());
    change->plan = json_loads(text, 0, NULL);
    json_object_del(change->plan, "mark"); /* the commit record, which is each shard's own */
    return read_members(change, plan_members, change, change->plan);
}

/* Writing. It updates the change's JSON in place. */

static json_t *write_members(struct change *change, const struct member *members, void *record,
                             json_t *object);

static json_t *write_list(const struct name_list *list, enum member_type type)
{
    json_t *json = type == NAMES ? json_array() : json_object();

    for (size_t i = 0; i < list->count; i++)
        if (type == NAMES)
            json_array_append_new(json, json_any_string(list->items[i].name));
        else
            json_object_set_new(json, list->items[i].name,
                                type == SET ? json_true() : json_integer(list->items[i].number));
    return json;
}

/* A new reference, or NULL if the member is to be absent. `old` is its present value, or NULL. */
static json_t *write_value(struct change *change, const struct member *member, const void *field,
                           json_t *old)
{
    json_t *json = NULL;

    switch (member->type) {
    case FLAG:
        return *(const bool *)field || member->kinds ? json_boolean(*(const bool *)field) : NULL;
    case INTEGER:
        return *(const int64_t *)field >= member->least ? json_integer(*(const int64_t *)field)
                                                        : NULL;
    case FRACTION:
        return *(const double *)field > 0 ? json_real(*(const double *)field) : NULL;
    case TEXT:
        return *(const char *const *)field ? json_any_string(*(const char *const *)field) : NULL;
    case CHOICE:
        return *member->names[*(const int *)field] ? json_string(member->names[*(const int *)field])
                                                   : NULL;
    case OBJECT:
        return *(const int64_t *)field ? write_members(change, member->members, change, old) : NULL;
    case MOVES:
        json = json_array();
        for (size_t i = 0; i < change->move_count; i++)
            json_array_append_new(json, write_members(change, member->members, &change->moves[i],
                                                      json_array_get(old, i)));
        return json;
    case NAMES:
    case SET:
    case NUMBERS:
        return ((const struct name_list *)field)->count > 0 || member->kinds
                   ? write_list(field, member->type)
                   : NULL;
    case WEIGHTS:
        json = json_object();
        for (size_t i = 0; i < change->target->shard_count; i++)
            json_object_set_new(json, change->target->shards[i].name,
                                json_real(change->target->shards[i].weight));
        return json;
    case PINS:
        return pins_to_json(change->target);
    case TABLES:
        return tables_to_json(change->target);
    case REPORT:
        break;
    }
    return json_incref(old);
}

/* Returns a new reference to `object`, or a new object if that is NULL. */
static json_t *write_members(struct change *change, const struct member *members, void *record,
                             json_t *object)
{
    object = object ? json_incref(object) : json_object();
    for (const struct member *member = members; member->name; member++) {
        if (!applies_to(member, change))
            continue;

        json_t *old = json_object_get(object, member->name);
        json_auto_t *value = write_value(change, member, (char *)record + member->offset, old);

        /* An equal value must stay, because the change's texts may point into it. */
        if (!value)
            json_object_del(object, member->name);
        else if (!json_equal(value, old))
            json_object_set(object, member->name, value);
    }
    return object;
}

json_t *entry_json(struct change *change)
{
    return change ? write_members(change, entry_members, change, change->entry) : NULL;
}

void entry_report(struct change *change, const char *name, json_t *value)
{
    json_object_set_new(change->entry, name, value);
}

const char *entry_text(struct arena *arena, struct change *change)
{
    return json_text(arena, entry_json(change));
}

const char *entry_plan_text(struct arena *arena, struct change *change)
{
    return json_text(arena, write_members(change, plan_members, change, change->plan));
}

/* Summaries. */

static json_t *public_part(const struct member *members, const json_t *object)
{
    json_t *part = json_object();

    for (const struct member *member = members; member->name; member++) {
        json_t *value = json_object_get(object, member->name);
        if (!value || !member->is_public)
            continue;

        json_t *shown = member->type == MOVES ? json_array() : json_incref(value);
        for (size_t i = 0; member->type == MOVES && i < json_array_size(value); i++)
            json_array_append_new(shown, public_part(member->members, json_array_get(value, i)));
        json_object_set_new(part, member->name, shown);
    }
    return part;
}

/* The arguments of most commands are keys, SQL or files. */
static json_t *public_command(const char *command)
{
    static const char *const shown_whole[] = {"add ", "remove ", "weight ", "rebalance ", NULL};

    for (const char *const *verb = shown_whole; *verb; verb++)
        if (strncmp(command, *verb, strlen(*verb)) == 0)
            return json_string(command);
    return json_stringn(command, strcspn(command, " "));
}

const char *entry_summary_text(struct arena *arena, struct change *change)
{
    json_t *entry = entry_json(change), *summary = public_part(entry_members, entry);

    json_object_set_new(summary, "command", public_command(json_get_string(entry, "command")));
    if (change->error)
        json_object_set_new(summary, "error",
                            json_string(change->cause ? change->cause : "a step failed"));
    json_object_set_new(summary, "summary", json_true());
    json_decref(entry);
    return json_text(arena, summary);
}

/* Merging. */

static bool is_later(const struct change *one, const struct change *other)
{
    return one->state != other->state ? one->state > other->state : one->serial > other->serial;
}

/* Brings a whole entry up to date with a later summary, which is then good only to be freed. */
static void update_from_summary(struct change *whole, json_t *summary)
{
    for (size_t i = 0; i < whole->move_count; i++)
        json_object_update(json_array_get(json_object_get(whole->entry, "moves"), i),
                           json_array_get(json_object_get(summary, "moves"), i));
    json_object_del(summary, "summary");
    json_object_del(summary, "command");
    json_object_del(summary, "moves");
    json_object_del(whole->entry, "error");
    json_object_del(whole->entry, "cause");
    json_object_update(whole->entry, summary);
    (void)read_members(whole, entry_members, whole, whole->entry);
}

struct change *entry_merge(struct change *one, struct change *other)
{
    const bool alike = one->is_summary == other->is_summary;
    struct change *kept = (alike ? is_later(one, other) : other->is_summary) ? one : other;
    struct change *dropped = kept == one ? other : one;

    if (!alike && is_later(dropped, kept))
        update_from_summary(kept, dropped->entry);
    change_free(dropped);
    return kept;
}
