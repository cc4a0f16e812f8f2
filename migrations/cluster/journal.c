/* The newest change: making it, reading it from the shards, and storing it there. */
#include "migrations/cluster/journal.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "migrations/cluster/history.h"
#include "migrations/placement/pins.h"
#include "schema/sql.h"

enum { NOTED_SHARDS = 2 };

static json_t *timestamp(void)
{
    const time_t now = time(NULL);
    struct tm parts;
    char text[sizeof "2000-01-01T00:00:00Z"];

    strftime(text, sizeof text, "%FT%TZ", gmtime_r(&now, &parts));
    return json_string(text);
}

static json_t *operator_name(struct arena *arena)
{
    const struct passwd *user = getpwuid(geteuid());
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    return json_any_string(format(arena, "%s@%s", user ? user->pw_name : "?", host));
}

static struct change *assemble(json_t *entry, json_t *plan)
{
    struct change *change = must(calloc(1, sizeof *change));
    const json_t *moves = json_object_get(plan, "moves");

    change->entry = entry;
    change->plan = plan;
    change->kind = (enum change_kind)entry_kind(entry);
    change->state = (enum change_state)entry_state(entry);
    change->move_count = json_array_size(moves);
    change->moves = arena_array(&change->arena, change->move_count, sizeof *change->moves);
    for (size_t i = 0; i < change->move_count; i++) {
        const json_t *planned = json_array_get(moves, i);
        struct change_move *move = &change->moves[i];

        move->name = json_get_string(planned, "name");
        move->source = json_get_string(planned, "source");
        move->target = json_get_string(planned, "target");
        move->tokens = json_get_string(planned, "tokens");
        move->note = json_array_get(json_object_get(entry, "moves"), i);
        must_succeed(ranges_parse(&move->ranges, move->tokens));
    }
    return change;
}

struct change *change_create(enum change_kind kind, int64_t id, const char *command, json_t *plan)
{
    struct arena arena = {0};
    const json_t *moves = json_object_get(plan, "moves");
    json_t *notes = json_array();

    for (size_t i = 0; i < json_array_size(moves); i++) {
        const json_t *move = json_array_get(moves, i);

        json_array_append_new(notes, json_pack("{ss ss}", "source", json_get_string(move, "source"),
                                               "target", json_get_string(move, "target")));
    }
    json_t *entry = must(
        json_pack("{sI ss so so ss so so}", "id", (json_int_t)id, "kind", change_kinds[kind].name,
                  "command", json_any_string(command), "operator", operator_name(&arena), "state",
                  change_state_names[CHANGE_RUNNING], "started", timestamp(), "moves", notes));
    arena_free(&arena);
    return assemble(entry, plan);
}

void change_free(struct change *change)
{
    if (!change)
        return;
    for (size_t i = 0; i < change->move_count; i++)
        ranges_free(&change->moves[i].ranges);
    json_decref(change->entry);
    json_decref(change->plan);
    arena_free(&change->arena);
    free(change);
}

bool change_is_open(const struct change *change)
{
    return change && change->state < CHANGE_DONE;
}

int64_t change_id(const struct change *change)
{
    return change ? json_get_integer(change->entry, "id") : 0;
}

void change_set_state(struct change *change, enum change_state state)
{
    change->state = state;
    json_object_set_new(change->entry, "state", json_string(change_state_names[state]));
    if (!change_is_open(change))
        json_object_set_new(change->entry, "ended", timestamp());
}

bool journal_fail_damaged(const char *shard, int64_t id, const char *column, const char *member,
                          shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "the journal on shard \"%s\" is damaged", shard);
    error_detail(error, "The %s of change %" PRId64 " has no valid \"%s\".", column, id, member);
    return error_hint(error,
                      "Restore that value in shardring.journal, in the column \"%s\" of the row "
                      "with id %" PRId64 ", from another shard or a backup.",
                      column, id);
}

/* Only an operator, who holds the cluster, is sure to see a plan and a map of the same moment. */
static const char *misfit(const struct cluster *cluster, const json_t *plan, const json_t *entry)
{
    const struct map *map = cluster->map;
    const json_t *notes = json_object_get(entry, "moves");
    const bool may_move =
        entry_state(entry) == CHANGE_RUNNING || json_is_true(json_object_get(entry, "filled"));

    if (cluster->access != ACCESS_OPERATE || entry_state(entry) >= CHANGE_DONE)
        return NULL;
    for (size_t i = 0; i < map->shard_count; i++)
        if (!json_object_get(json_object_get(plan, "weights"), map->shards[i].name))
            return "weights";
    for (size_t i = 0; may_move && i < json_array_size(notes); i++) {
        const json_t *note = json_array_get(notes, i);

        for (const char *const *end = PARAMS("source", "target"); *end; end++)
            if (!*json_get_string(note, "outcome") &&
                !map_shard(map, json_get_string(note, *end)) &&
                !json_object_get(json_object_get(plan, "lost"), json_get_string(note, *end)))
                return "moves";
    }
    return NULL;
}

/* Checks this shard's copy of the plan, and sets `plan` to it unless that is set. */
static bool read_plan(const struct cluster *cluster, struct session *session, const json_t *entry,
                      json_t **plan, shardring_error **error)
{
    const int64_t id = json_get_integer(entry, "id");

    if (!session_runf(
            session, error,
            "SELECT plan FROM shardring.history WHERE id = %" PRId64 " AND plan IS NOT NULL", id))
        return false;
    if (PQntuples(session->result) == 0)
        return true;

    json_t *copy = json_loads(PQgetvalue(session->result, 0, 0), 0, NULL);
    const char *flaw = plan_flaw(copy, entry);
    if (!flaw)
        flaw = misfit(cluster, copy, entry);
    json_object_del(copy, "mark");
    if (!flaw && !*plan)
        *plan = json_incref(copy);
    json_decref(copy);
    return !flaw || journal_fail_damaged(session->shard, id, "plan", flaw, error);
}

static bool read_keys(struct map *map, struct session *session, shardring_error **error)
{
    const PGresult *keys =
        session_query(session, "SELECT token, key FROM shardring.pin_keys", NULL, error);

    for (int row = 0; row < PQntuples(keys); row++) {
        const int64_t token = result_integer(keys, row, 0);

        for (size_t i = 0; i < map->pin_count; i++) {
            if (map->pins[i].key.token == token && pin_is_hidden(&map->pins[i])) {
                free(map->pins[i].text);
                map->pins[i].text = must(strdup(PQgetvalue(keys, row, 1)));
            }
        }
    }
    return keys != NULL;
}

bool journal_read(struct cluster *cluster, struct change **change, shardring_error **error)
{
    json_t *entries = journal_history(cluster, error);
    json_t *newest = json_array_get(entries, json_array_size(entries) - 1);
    json_t *plan = NULL;
    bool done = entries != NULL;

    for (size_t i = 0; done && i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        done = !session ||
               ((!newest || read_plan(cluster, session, newest, &plan, error)) &&
                (!pins_are_hidden(cluster->map) || read_keys(cluster->map, session, error)));
    }
    *change = done && newest ? assemble(json_incref(newest), json_incref(plan)) : NULL;
    if (*change)
        (*change)->stored = true;
    json_decref(plan);
    json_decref(entries);
    return done;
}

void journal_describe(struct cluster *cluster, struct change *change)
{
    const json_t *moves = json_object_get(change->entry, "moves");
    struct session *session = cluster_any(cluster, NULL);
    const char *holder = session ? session_value(session, sql_cluster_operator, NULL, NULL) : NULL;
    const char *step = change_kinds[change->kind].first_step;

    for (size_t i = 0; i < json_array_size(moves); i++)
        if (json_object_get(json_array_get(moves, i), "step"))
            step = json_get_string(json_array_get(moves, i), "step");
    json_object_set_new(change->entry, "step", json_string(step));
    json_object_set_new(change->entry, "held_by",
                        holder && *holder ? json_any_string(holder) : json_null());
}

int64_t entry_rows_moved(const json_t *entry)
{
    const json_t *moves = json_object_get(entry, "moves");
    int64_t rows = 0;

    for (size_t i = 0; i < json_array_size(moves); i++)
        if (strcmp(json_get_string(json_array_get(moves, i), "outcome"), "undone") != 0)
            rows += json_get_integer(json_array_get(moves, i), "rows");
    return rows;
}

static const char *next_entry_text(struct arena *arena, struct change *change)
{
    json_object_set_new(change->entry, "serial",
                        json_integer(json_get_integer(change->entry, "serial") + 1));
    json_object_set_new(change->entry, "noted", timestamp());
    return json_text(arena, json_incref(change->entry));
}

bool journal_store(const struct map *map, struct change *change, struct session *session,
                   shardring_error **error)
{
    struct arena arena = {0};
    const bool open = change_is_open(change);
    const char *document = json_text(&arena, map_to_json(map));
    const char *plan = open ? json_text(&arena, json_incref(change->plan)) : "";
    const char *pins = json_text(&arena, open ? json_incref(json_object_get(change->plan, "pins"))
                                              : pins_to_json(map));
    const char *entry = next_entry_text(&arena, change);
    const char *summary = json_text(&arena, entry_summary(change->entry));

    const bool done =
        session_run(session, "BEGIN", NULL, error) &&
        session_run(session, "CALL shardring.store($1)", PARAMS(document), error) &&
        session_run(session, sql_cluster_store_change, PARAMS(entry, summary, plan), error) &&
        session_run(session, sql_cluster_store_keys, PARAMS(pins), error) &&
        session_run(session, "COMMIT", NULL, error);
    if (done)
        change->stored = true;
    arena_free(&arena);
    return done;
}

bool journal_write(struct cluster *cluster, struct change *change, bool all,
                   shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const char *name = cluster->map->shards[i].name;

        if (all && !cluster_session(cluster, name, error))
            return false;

        struct session *session = cluster_member(cluster, name);
        if (session && !journal_store(cluster->map, change, session, error))
            return false;
    }
    return catalog_write_map(cluster->catalog, cluster->map, error) &&
           history_keep(cluster->catalog, change->entry, error);
}

void journal_set(struct cluster *cluster, json_t *object, const char *name, json_t *value)
{
    pthread_mutex_lock(&cluster->mutex);
    if (value)
        json_object_set_new(object, name, value);
    else
        json_object_del(object, name);
    pthread_mutex_unlock(&cluster->mutex);
}

void journal_note(struct cluster *cluster, struct change *change)
{
    struct arena arena = {0};
    int noted = 0;

    pthread_mutex_lock(&cluster->mutex);
    const char *entry = next_entry_text(&arena, change);
    const char *summary = json_text(&arena, entry_summary(change->entry));
    for (size_t i = 0; noted < NOTED_SHARDS && i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        noted +=
            session && session_run(session, sql_cluster_note_change, PARAMS(entry, summary), NULL);
    }
    pthread_mutex_unlock(&cluster->mutex);
    arena_free(&arena);
}

/* In words of our own, since the error's may quote a row. */
static const char *cause_of(const struct cluster *cluster, const shardring_error *error)
{
    if (cluster->observer.stop && atomic_load(cluster->observer.stop))
        return "interrupted";
    return shardring_error_code(error) == SHARDRING_UNAVAILABLE ? "a shard was out of reach"
                                                                : "a step failed";
}

void journal_note_error(struct cluster *cluster, struct change *change,
                        const shardring_error *error)
{
    journal_set(cluster, change->entry, "error", json_any_string(shardring_error_message(error)));
    journal_set(cluster, change->entry, "cause", json_string(cause_of(cluster, error)));
    journal_note(cluster, change);
    if (change->stored)
        (void)!history_keep(cluster->catalog, change->entry, NULL);
}
