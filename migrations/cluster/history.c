/* The entries of all changes: gathering them from the shards and the catalog, and copying them. */
#include "migrations/cluster/history.h"

#include <inttypes.h>
#include <string.h>

#include "schema/sql.h"

/* An unknown kind or state is no damage, if a newer shardctl wrote it. */
static bool check_known(const json_t *entry, const char *place, shardring_error **error)
{
    const char *unknown = entry_state(entry) < 0 ? "state" : entry_kind(entry) < 0 ? "kind" : NULL;

    if (!unknown)
        return true;
    fail(error, SHARDRING_MISUSE, "change %" PRId64 " has the unknown %s \"%s\"",
         json_get_integer(entry, "id"), unknown, json_get_string(entry, unknown));
    error_detail(error, "That is what %s says.", place);
    return error_hint(error, "If a newer shardctl wrote it, upgrade shardctl on this host. If not, "
                             "restore the entry there from another shard or a backup.");
}

/* The rows have an entry, then its id. */
static bool merge_rows(json_t *entries, const PGresult *rows, const char *shard,
                       shardring_error **error)
{
    struct arena arena = {0};
    const char *place = format(&arena, "shardring.journal on shard \"%s\"", shard);
    bool done = true;

    for (int row = 0; done && row < PQntuples(rows); row++) {
        json_t *entry = json_loads(PQgetvalue(rows, row, 0), 0, NULL);
        const int64_t id = result_integer(rows, row, 1);
        const char *flaw = entry_flaw(entry, id);

        done = flaw ? journal_fail_damaged(shard, id, entry_is_summary(entry) ? "summary" : "entry",
                                           flaw, error)
                    : check_known(entry, place, error);
        if (done)
            entries_merge(entries, json_incref(entry));
        json_decref(entry);
    }
    arena_free(&arena);
    return done;
}

/* Sets `all` if every shard was heard. */
static bool merge_shards(struct cluster *cluster, json_t *entries, bool *all,
                         shardring_error **error)
{
    *all = true;
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];
        struct session *session = cluster_member(cluster, shard->name);

        if (!session) {
            *all = *all && shard_is_joining(cluster->map, shard);
            continue;
        }
        const PGresult *rows = session_query(
            session, "SELECT entry, id FROM shardring.history ORDER BY id", NULL, error);
        if (!rows || !merge_rows(entries, rows, shard->name, error))
            return false;
    }
    return true;
}

/* Format 1 kept whole entries in the catalog, and they did not name their kind. */
static void name_kind(json_t *entry)
{
    const char *command = json_get_string(entry, "command"), *last = strrchr(command, ' ');
    const enum change_kind kind =
        strncmp(command, "ddl ", strlen("ddl ")) == 0 ? CHANGE_DDL
        : strncmp(command, "remove ", strlen("remove ")) == 0 && strcmp(last, " --lost") == 0
            ? CHANGE_LOST
            : CHANGE_MOVES;

    if (!entry_is_summary(entry) && !json_object_get(entry, "kind"))
        json_object_set_new(entry, "kind", json_string(change_kinds[kind].name));
}

static bool add_kept(struct catalog *catalog, json_t *entries, sqlite3_stmt *row,
                     shardring_error **error)
{
    struct arena arena = {0};
    const int64_t id = sqlite3_column_int64(row, 0);
    json_t *entry = json_loads((const char *)sqlite3_column_text(row, 1), 0, NULL);

    name_kind(entry);
    const char *flaw = entry_flaw(entry, id);
    const bool done =
        flaw ? catalog_fail_damaged(
                   catalog, format(&arena, "change %" PRId64 " has no valid \"%s\"", id, flaw),
                   error)
             : check_known(entry, format(&arena, "catalog \"%s\"", catalog->path), error);

    json_array_append_new(entries, entry);
    arena_free(&arena);
    return done;
}

/* The catalog's entries, oldest first. */
static json_t *read_kept(struct catalog *catalog, shardring_error **error)
{
    json_t *entries = json_array();
    sqlite3_stmt *query =
        catalog_prepare(catalog, "SELECT id, entry FROM changes ORDER BY id", error);
    bool done = query != NULL;

    for (int step; done && (step = sqlite3_step(query)) != SQLITE_DONE;)
        done = step == SQLITE_ROW ? add_kept(catalog, entries, query, error)
                                  : catalog_fail(catalog, error);
    sqlite3_finalize(query);
    if (done)
        return entries;
    json_decref(entries);
    return NULL;
}

/*
 * Whether the catalog tells of a change that did not last on any shard: none has it, or another
 * change has got its id since.
 */
static bool is_void(const json_t *kept, const json_t *entries, bool all)
{
    const json_t *known = entries_find(entries, json_get_integer(kept, "id"));

    if (!known)
        return all && entry_state(kept) < CHANGE_DONE;
    for (const char *const *name = PARAMS("kind", "started", "operator"); *name; name++)
        if (strcmp(json_get_string(kept, *name), json_get_string(known, *name)) != 0)
            return true;
    return false;
}

/* Adds the catalog's entries to those of the shards, or with `all` of every shard. */
static bool merge_catalog(struct catalog *catalog, json_t *entries, bool all,
                          shardring_error **error)
{
    json_t *kept = read_kept(catalog, error);
    const bool done = kept != NULL;

    for (size_t i = 0; i < json_array_size(kept); i++)
        if (!is_void(json_array_get(kept, i), entries, all))
            entries_merge(entries, json_incref(json_array_get(kept, i)));
    json_decref(kept);
    return done;
}

json_t *journal_history(struct cluster *cluster, shardring_error **error)
{
    json_t *entries = json_array();
    bool all = false;

    if (!merge_shards(cluster, entries, &all, error) ||
        !merge_catalog(cluster->catalog, entries, all, error)) {
        json_decref(entries);
        return NULL;
    }
    /* Only giving up a lost shard starts a change while one is open, and that aborts it. */
    for (size_t i = 0; i + 1 < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);

        if (entry_state(entry) < CHANGE_DONE)
            json_object_set_new(entry, "state", json_string(change_state_names[CHANGE_ABORTED]));
    }
    return entries;
}

bool history_keep(struct catalog *catalog, const json_t *entry, shardring_error **error)
{
    struct arena arena = {0};
    const char *text = json_text(&arena, entry_summary(entry));
    sqlite3_stmt *insert = catalog_prepare(catalog, "REPLACE INTO changes VALUES (?, ?)", error);
    const bool done =
        insert && ((sqlite3_bind_int64(insert, 1, json_get_integer(entry, "id")) == SQLITE_OK &&
                    sqlite3_bind_text(insert, 2, text, -1, NULL) == SQLITE_OK &&
                    sqlite3_step(insert) == SQLITE_DONE) ||
                   catalog_fail(catalog, error));

    sqlite3_finalize(insert);
    arena_free(&arena);
    return done;
}

/*
 * Runs `first`, then stores the summaries of `entries` and of the catalog's own. No key and no
 * whole entry is left in the file, not even in its free space.
 */
static bool rewrite_catalog(struct catalog *catalog, const char *first, json_t *entries, bool all,
                            shardring_error **error)
{
    bool done =
        catalog_run(catalog, "BEGIN IMMEDIATE; UPDATE pins SET key = '" PIN_HIDDEN "'", error) &&
        catalog_run(catalog, first, error) && merge_catalog(catalog, entries, all, error) &&
        catalog_run(catalog, "DELETE FROM changes", error);

    for (size_t i = 0; done && i < json_array_size(entries); i++)
        done = history_keep(catalog, json_array_get(entries, i), error);
    if (done && catalog_run(catalog, "COMMIT; VACUUM", error))
        return true;
    catalog_run(catalog, "ROLLBACK", NULL);
    return false;
}

bool journal_fetch(struct cluster *cluster, const PGresult *more, bool rewind,
                   shardring_error **error)
{
    struct arena arena = {0};
    json_t *entries = json_array();
    bool all = false;

    bool done = merge_shards(cluster, entries, &all, error) &&
                merge_rows(entries, more, "of the DSN", error);
    const char *forget =
        format(&arena, "DELETE FROM changes WHERE id >= %" PRId64,
               json_get_integer(json_array_get(entries, json_array_size(entries) - 1), "id"));

    done = done && rewrite_catalog(cluster->catalog, rewind ? forget : "", entries, all, error);
    json_decref(entries);
    arena_free(&arena);
    return done;
}

/* Gives the whole, closed ones of `entries` to the connected shards whose journal we may write. */
static bool share(struct cluster *cluster, const json_t *entries, shardring_error **error)
{
    static const char may_write[] =
        "SELECT has_table_privilege(to_regclass('shardring.journal'), 'INSERT')";
    struct arena arena = {0};
    json_t *pairs = json_array();
    bool done = true;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);

        if (!entry_is_summary(entry) && entry_state(entry) >= CHANGE_DONE)
            json_array_append_new(pairs, json_pack("[Oo]", entry, entry_summary(entry)));
    }
    const char *text = json_text(&arena, pairs);
    for (size_t i = 0; done && i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        done = !session || (session_run(session, may_write, NULL, error) &&
                            (!result_bool(session->result, 0, 0) ||
                             session_run(session, sql_cluster_store_history, PARAMS(text), error)));
    }
    arena_free(&arena);
    return done;
}

bool journal_share(struct cluster *cluster, shardring_error **error)
{
    json_t *entries = journal_history(cluster, error);
    const bool done = entries && share(cluster, entries, error);

    json_decref(entries);
    return done;
}

bool journal_catalog_is_old(struct catalog *catalog)
{
    json_t *kept = read_kept(catalog, NULL);
    bool old = false;

    for (size_t i = 0; i < json_array_size(kept); i++)
        old = old || !entry_is_summary(json_array_get(kept, i));
    json_decref(kept);
    return old;
}

/* The catalog may have the only whole entry of a change whose shards have all been removed. */
bool journal_upgrade_catalog(struct cluster *cluster, shardring_error **error)
{
    json_t *kept = read_kept(cluster->catalog, error), *none = json_array();
    const bool done = kept && share(cluster, kept, error) &&
                      rewrite_catalog(cluster->catalog, "", none, false, error);

    json_decref(kept);
    json_decref(none);
    return done;
}
