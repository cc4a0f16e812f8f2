/* Changes as the shards and the catalog record them. */
#include "migrations/journal.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "schema/sql.h"

enum { NOTED_SHARDS = 2 };

static const char *const state_names[] = {"running", "aborting", "done", "aborted", NULL};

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

static int kind_of(const json_t *entry)
{
    for (int kind = 0; kind < CHANGE_KIND_COUNT; kind++)
        if (strcmp(change_kinds[kind].name, json_get_string(entry, "kind")) == 0)
            return kind;
    return -1;
}

static bool check_known(const json_t *entry, shardring_error **error)
{
    const char *unknown = name_index(state_names, json_get_string(entry, "state")) < 0 ? "state"
                          : kind_of(entry) < 0                                         ? "kind"
                                                                                       : NULL;

    if (!unknown)
        return true;
    fail(error, SHARDRING_MISUSE, "change %" PRId64 " has the unknown %s \"%s\"",
         json_get_integer(entry, "id"), unknown, json_get_string(entry, unknown));
    return error_hint(error, "If a newer shardctl wrote it, upgrade shardctl on this host.");
}

static struct change *assemble(json_t *entry, json_t *plan)
{
    struct change *change = must(calloc(1, sizeof *change));
    const json_t *moves = json_object_get(plan, "moves");

    change->entry = entry;
    change->plan = plan;
    change->kind = (enum change_kind)kind_of(entry);
    change->state = (enum change_state)name_index(state_names, json_get_string(entry, "state"));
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

struct change *change_new(int64_t id, const char *command, json_t *plan)
{
    return change_create(json_object_get(plan, "lost") ? CHANGE_LOST : CHANGE_MOVES, id, command,
                         plan);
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
                  state_names[CHANGE_RUNNING], "started", timestamp(), "moves", notes));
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
    json_object_set_new(change->entry, "state", json_string(state_names[state]));
    if (!change_is_open(change))
        json_object_set_new(change->entry, "ended", timestamp());
}

/* Of two copies of one change's entry. */
static bool is_later(const json_t *entry, const json_t *than)
{
    const int ahead = name_index(state_names, json_get_string(entry, "state")) -
                      name_index(state_names, json_get_string(than, "state"));

    return ahead != 0 ? ahead > 0
                      : json_get_integer(entry, "serial") > json_get_integer(than, "serial");
}

/* Merges one copy of an entry into `entries`, which is ordered by id. */
static void merge(json_t *entries, const char *text)
{
    json_t *entry = json_loads(text, 0, NULL);
    const int64_t id = json_get_integer(entry, "id");
    size_t at = json_array_size(entries);

    while (at > 0 && json_get_integer(json_array_get(entries, at - 1), "id") > id)
        at--;
    if (at == 0 || json_get_integer(json_array_get(entries, at - 1), "id") != id)
        json_array_insert(entries, at, entry);
    else if (is_later(entry, json_array_get(entries, at - 1)))
        json_array_set(entries, at - 1, entry);
    json_decref(entry);
}

static bool merge_catalog(struct catalog *catalog, json_t *entries, shardring_error **error)
{
    sqlite3_stmt *query = NULL;
    int status = sqlite3_prepare_v2(catalog->db, "SELECT entry FROM changes", -1, &query, NULL);

    while (query && (status = sqlite3_step(query)) == SQLITE_ROW)
        merge(entries, (const char *)sqlite3_column_text(query, 0));

    const bool done = status == SQLITE_DONE || catalog_fail(catalog, error);
    sqlite3_finalize(query);
    return done;
}

static void merge_rows(json_t *entries, const PGresult *rows)
{
    for (int row = 0; row < PQntuples(rows); row++)
        merge(entries, PQgetvalue(rows, row, 0));
}

static bool merge_shards(struct cluster *cluster, json_t *entries, shardring_error **error)
{
    bool done = true;

    for (size_t i = 0; done && i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);
        const PGresult *rows = NULL;

        done = !session ||
               (rows = session_query(session, "SELECT entry FROM shardring.journal", NULL, error));
        merge_rows(entries, rows);
    }
    return done;
}

json_t *journal_history(struct cluster *cluster, shardring_error **error)
{
    json_t *entries = json_array();
    const bool done =
        merge_catalog(cluster->catalog, entries, error) && merge_shards(cluster, entries, error);

    /* Only giving up a lost shard starts a change while one is open, and that aborts it. */
    for (size_t i = 0; i + 1 < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);

        if (name_index(state_names, json_get_string(entry, "state")) < CHANGE_DONE)
            json_object_set_new(entry, "state", json_string(state_names[CHANGE_ABORTED]));
    }
    if (done)
        return entries;
    json_decref(entries);
    return NULL;
}

static bool read_plan(struct cluster *cluster, int64_t id, json_t **plan, shardring_error **error)
{
    for (size_t i = 0; !*plan && i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        if (!session)
            continue;
        if (!session_runf(session, error,
                          "SELECT plan - 'mark' FROM shardring.journal WHERE id = %" PRId64, id))
            return false;
        if (PQntuples(session->result) == 1)
            *plan = json_loads(PQgetvalue(session->result, 0, 0), 0, NULL);
    }
    return true;
}

bool journal_read(struct cluster *cluster, struct change **change, shardring_error **error)
{
    json_t *entries = journal_history(cluster, error);
    json_t *newest = json_array_get(entries, json_array_size(entries) - 1);
    json_t *plan = NULL;

    const bool done = entries && (!newest || check_known(newest, error)) &&
                      read_plan(cluster, json_get_integer(newest, "id"), &plan, error);
    *change = done && newest ? assemble(json_incref(newest), plan) : NULL;
    json_decref(entries);
    return done;
}

void journal_describe(struct cluster *cluster, struct change *change)
{
    const json_t *moves = json_object_get(change->entry, "moves");
    struct session *session = cluster_any(cluster, NULL);
    const char *holder = session ? session_value(session, sql_move_operator, NULL, NULL) : NULL;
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
    const char *document = json_text(&arena, map_to_json(map));
    const char *plan = change_is_open(change) ? json_text(&arena, json_incref(change->plan)) : "";

    const bool done = session_run(session, "BEGIN", NULL, error) &&
                      session_run(session, "CALL shardring.store($1)", PARAMS(document), error) &&
                      session_run(session, sql_move_store_change,
                                  PARAMS(next_entry_text(&arena, change), plan), error) &&
                      session_run(session, "COMMIT", NULL, error);
    arena_free(&arena);
    return done;
}

static bool insert_entry(struct catalog *catalog, int64_t id, const char *text,
                         shardring_error **error)
{
    sqlite3_stmt *insert = NULL;

    sqlite3_prepare_v2(catalog->db, "REPLACE INTO changes VALUES (?, ?)", -1, &insert, NULL);
    const bool done = (insert && sqlite3_bind_int64(insert, 1, id) == SQLITE_OK &&
                       sqlite3_bind_text(insert, 2, text, -1, NULL) == SQLITE_OK &&
                       sqlite3_step(insert) == SQLITE_DONE) ||
                      catalog_fail(catalog, error);

    sqlite3_finalize(insert);
    return done;
}

static bool store_in_catalog(struct catalog *catalog, struct change *change,
                             shardring_error **error)
{
    struct arena arena = {0};
    const bool done =
        insert_entry(catalog, change_id(change), next_entry_text(&arena, change), error);

    arena_free(&arena);
    return done;
}

static bool run_in_catalog(struct catalog *catalog, const char *sql, shardring_error **error)
{
    return sqlite3_exec(catalog->db, sql, NULL, NULL, NULL) == SQLITE_OK ||
           catalog_fail(catalog, error);
}

bool journal_fetch(struct cluster *cluster, const PGresult *more, bool rewind,
                   shardring_error **error)
{
    struct catalog *catalog = cluster->catalog;
    struct arena arena = {0};
    json_t *entries = json_array();

    merge_rows(entries, more);
    bool done = merge_shards(cluster, entries, error);
    const char *forget =
        format(&arena, "DELETE FROM changes WHERE id >= %" PRId64,
               json_get_integer(json_array_get(entries, json_array_size(entries) - 1), "id"));

    done = done && run_in_catalog(catalog, "BEGIN IMMEDIATE", error) &&
           (!rewind || run_in_catalog(catalog, forget, error)) &&
           merge_catalog(catalog, entries, error);
    for (size_t i = 0; done && i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);

        done = insert_entry(catalog, json_get_integer(entry, "id"),
                            json_text(&arena, json_incref(entry)), error);
    }
    done = done && run_in_catalog(catalog, "COMMIT", error);
    if (!done)
        run_in_catalog(catalog, "ROLLBACK", NULL);
    json_decref(entries);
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
           store_in_catalog(cluster->catalog, change, error);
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
    for (size_t i = 0; noted < NOTED_SHARDS && i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        noted += session && session_run(session, sql_move_note_change, PARAMS(entry), NULL);
    }
    pthread_mutex_unlock(&cluster->mutex);
    arena_free(&arena);
}

void journal_note_error(struct cluster *cluster, struct change *change,
                        const shardring_error *error)
{
    /* Only the message: everyone can read the journal, and a detail may quote a row. */
    journal_set(cluster, change->entry, "error", json_any_string(shardring_error_message(error)));
    journal_note(cluster, change);
    store_in_catalog(cluster->catalog, change, NULL);
}
