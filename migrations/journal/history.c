/* Gathering the entries of all changes from the shards and the catalog, and copying them. */
#include "migrations/journal/history.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/journal/entry.h"
#include "schema/sql.h"

enum { EVERY_ENTRY = INT32_MAX };

void history_free(struct history *history)
{
    for (size_t i = 0; i < history->count; i++)
        change_free(history->changes[i]);
    free(history->changes);
    *history = (struct history){0};
}

/* Sets `place` to where the change of this id is, or would go. Returns it, or NULL. */
static struct change *find(const struct history *history, int64_t id, size_t *place)
{
    size_t end = history->count;

    for (*place = 0; *place < end;) {
        const size_t middle = *place + (end - *place) / 2;

        if (history->changes[middle]->id == id)
            return history->changes[*place = middle];
        if (history->changes[middle]->id < id)
            *place = middle + 1;
        else
            end = middle;
    }
    return NULL;
}

/* Takes one copy of an entry. */
static void merge(struct history *history, struct change *change)
{
    size_t place;
    struct change *known = find(history, change->id, &place);

    if (!known || !history->changes) {
        history->changes =
            must(reallocarray(history->changes, ++history->count, sizeof(struct change *)));
        memmove(&history->changes[place + 1], &history->changes[place],
                (history->count - 1 - place) * sizeof(struct change *));
    }
    history->changes[place] = known ? entry_merge(change, known) : change;
}

bool history_fail_damaged(const char *shard, int64_t id, const char *column, const char *member,
                          shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "the journal on shard \"%s\" is damaged", shard);
    error_detail(error, "The %s of change %" PRId64 " has no valid \"%s\".", column, id, member);
    return error_hint(error,
                      "Restore that value in shardring.journal, in the column \"%s\" of the row "
                      "with id %" PRId64 ", from another shard or a backup.",
                      column, id);
}

/* An unknown kind or state is no damage, if a newer shardctl wrote it. */
static void fail_unknown(struct flaw flaw, int64_t id, const char *place, const char *name,
                         shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "change %" PRId64 " has the unknown %s \"%s\"", id, flaw.member,
         flaw.unknown);
    error_detail(error, "That is what %s \"%s\" says.", place, name);
    error_hint(error, "If a newer shardctl wrote it, upgrade shardctl on this host. If not, "
                      "restore the entry there from another shard or a backup.");
}

/* The rows have an entry, then its id. */
static bool merge_rows(struct history *history, const PGresult *rows, const char *shard,
                       shardring_error **error)
{
    for (int row = 0; row < PQntuples(rows); row++) {
        const int64_t id = result_integer(rows, row, 1);
        struct change *change;
        const struct flaw flaw = entry_read(PQgetvalue(rows, row, 0), id, false, &change);

        if (!flaw.member) {
            merge(history, change);
            continue;
        }
        if (flaw.unknown)
            fail_unknown(flaw, id, "shardring.journal on shard", shard, error);
        else
            history_fail_damaged(shard, id, change->is_summary ? "summary" : "entry", flaw.member,
                                 error);
        change_free(change);
        return false;
    }
    return true;
}

/* Takes the `newest` entries of each shard. Sets `all` if every shard that owns tokens answers. */
static bool merge_shards(struct cluster *cluster, int64_t newest, struct history *history,
                         bool *all, shardring_error **error)
{
    const struct map *map = cluster->map;
    SCOPED_ARENA arena = {0};
    const PGresult **rows =
        each_shard_query(cluster, SHARDS_CONNECTED_MEMBERS, &arena, sql_journal_newest,
                         PARAMS(format_integer(&arena, newest)), error);
    bool done = rows != NULL;

    *all = true;
    for (size_t i = 0; done && i < map->shard_count; i++) {
        *all = *all && (rows[i] || shard_is_new(map, &map->shards[i]));
        done = merge_rows(history, rows[i], map->shards[i].name, error);
    }
    return done;
}

/*
 * Whether the catalog tells of a change that no shard has kept: none has it, or another change has
 * got its id since.
 */
static bool is_void(const struct change *kept, const struct history *history, bool all)
{
    size_t place;
    const struct change *known = find(history, kept->id, &place);

    if (!known)
        return all && change_is_open(kept);
    return kept->kind != known->kind || strcmp(kept->started, known->started) != 0 ||
           strcmp(kept->operator_name, known->operator_name) != 0;
}

static bool merge_catalog_row(struct catalog *catalog, struct history *history, bool all,
                              sqlite3_stmt *row, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const int64_t id = sqlite3_column_int64(row, 0);
    struct change *change;
    const struct flaw flaw =
        entry_read((const char *)sqlite3_column_text(row, 1), id, true, &change);

    if (!flaw.member && !is_void(change, history, all)) {
        merge(history, change);
        return true;
    }
    if (flaw.unknown)
        fail_unknown(flaw, id, "catalog", catalog->path, error);
    else if (flaw.member)
        catalog_fail_damaged(
            catalog, format(&arena, "change %" PRId64 " has no valid \"%s\"", id, flaw.member),
            error);
    change_free(change);
    return !flaw.member;
}

/* Adds the catalog's `newest` entries to those of some shards, or with `all` of every shard. */
static bool merge_catalog(struct catalog *catalog, int64_t newest, struct history *history,
                          bool all, shardring_error **error)
{
    sqlite3_stmt *query = catalog_prepare(
        catalog,
        "SELECT * FROM (SELECT id, entry FROM changes ORDER BY id DESC LIMIT ?) ORDER BY id",
        error);
    bool done = query &&
                (sqlite3_bind_int64(query, 1, newest) == SQLITE_OK || catalog_fail(catalog, error));

    for (int step; done && (step = sqlite3_step(query)) != SQLITE_DONE;)
        done = step == SQLITE_ROW ? merge_catalog_row(catalog, history, all, query, error)
                                  : catalog_fail(catalog, error);
    sqlite3_finalize(query);
    return done;
}

static void forget_oldest(struct history *history, size_t count)
{
    for (size_t i = 0; i < count; i++)
        change_free(history->changes[i]);
    history->count -= count;
    memmove(history->changes, history->changes + count, history->count * sizeof(struct change *));
}

bool history_read_newest(struct cluster *cluster, int64_t count, struct history *history,
                         shardring_error **error)
{
    bool all = false;

    /* The catalog's last entry may be void, so one more is read there. */
    if (!merge_shards(cluster, count, history, &all, error) ||
        !merge_catalog(cluster->catalog, count + 1, history, all, error)) {
        history_free(history);
        return false;
    }
    /* Of older changes we may have missed the best copy. */
    if (history->count > (size_t)count)
        forget_oldest(history, history->count - (size_t)count);
    /* Only giving up a lost shard starts a change while one is open, and that aborts it. */
    for (size_t i = 0; i + 1 < history->count; i++)
        if (change_is_open(history->changes[i]))
            history->changes[i]->state = CHANGE_ABORTED;
    return true;
}

bool history_read(struct cluster *cluster, struct history *history, shardring_error **error)
{
    return history_read_newest(cluster, EVERY_ENTRY, history, error);
}

bool history_keep(struct catalog *catalog, struct change *change, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *text = entry_summary_text(&arena, change);
    sqlite3_stmt *insert = catalog_prepare(catalog, "REPLACE INTO changes VALUES (?, ?)", error);
    const bool done = insert && ((sqlite3_bind_int64(insert, 1, change->id) == SQLITE_OK &&
                                  sqlite3_bind_text(insert, 2, text, -1, NULL) == SQLITE_OK &&
                                  sqlite3_step(insert) == SQLITE_DONE) ||
                                 catalog_fail(catalog, error));

    sqlite3_finalize(insert);
    return done;
}

/*
 * Runs `first`, then stores the summaries of `history` and of the catalog's own entries. No key and
 * no whole entry is left in the file, not even in its free space.
 */
static bool rewrite_catalog(struct catalog *catalog, const char *first, struct history *history,
                            bool all, shardring_error **error)
{
    bool done =
        catalog_run(catalog, "BEGIN IMMEDIATE; UPDATE pins SET key = '" PIN_HIDDEN "'", error) &&
        catalog_run(catalog, first, error) &&
        merge_catalog(catalog, EVERY_ENTRY, history, all, error) &&
        catalog_run(catalog, "DELETE FROM changes", error);

    for (size_t i = 0; done && i < history->count; i++)
        done = history_keep(catalog, history->changes[i], error);
    if (done && catalog_run(catalog, "COMMIT; VACUUM", error))
        return true;
    catalog_run(catalog, "ROLLBACK", NULL);
    return false;
}

bool history_fetch(struct cluster *cluster, const PGresult *more, bool rewind,
                   shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    SCOPED(history_free) struct history history = {0};
    bool all = false;

    if (!merge_shards(cluster, EVERY_ENTRY, &history, &all, error) ||
        !merge_rows(&history, more, "of the DSN", error))
        return false;
    const char *forget = format(&arena, "DELETE FROM changes WHERE id >= %" PRId64,
                                history.count > 0 ? history.changes[history.count - 1]->id : 0);

    return rewrite_catalog(cluster->catalog, rewind ? forget : "", &history, all, error);
}

/* Sets `gaps` if this role may write the shard's journal, and that lacks some past change. */
static bool find_gaps(struct session *session, bool *gaps, shardring_error **error)
{
    if (!session_run(session, sql_journal_may_write, NULL, error))
        return false;
    if (!result_bool(session->result, 0, 0))
        return true;
    if (!session_run(session, "SELECT count(*) < max(id) FROM shardring.journal", NULL, error))
        return false;
    *gaps |= result_bool(session->result, 0, 0);
    return true;
}

static bool note_gaps(void *gaps, struct session *session, uint32_t index, shardring_error **error)
{
    (void)index;
    return find_gaps(session, gaps, error);
}

static bool share_with_shard(void *entries, struct session *session, uint32_t index,
                             shardring_error **error)
{
    bool gaps = false;

    (void)index;
    return find_gaps(session, &gaps, error) &&
           (!gaps || session_run(session, sql_journal_store_history, PARAMS(entries), error));
}

/* Gives the whole, closed entries to the connected shards whose journal we may write. */
static bool share(struct cluster *cluster, const struct history *history, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct lines pairs = {.separator = ","};

    for (size_t i = 0; i < history->count; i++)
        if (!history->changes[i]->is_summary && !change_is_open(history->changes[i]))
            lines_add(&pairs, "[%s,%s]", entry_text(&arena, history->changes[i]),
                      entry_summary_text(&arena, history->changes[i]));

    return each_shard_work(cluster, SHARDS_CONNECTED_MEMBERS, share_with_shard,
                           format(&arena, "[%s]", lines_finish(&pairs, &arena)), error);
}

bool history_share(void *cluster, shardring_error **error)
{
    SCOPED(history_free) struct history history = {0};
    bool gaps = false;

    return each_shard_work(cluster, SHARDS_CONNECTED_MEMBERS, note_gaps, &gaps, error) &&
           (!gaps || (history_read(cluster, &history, error) && share(cluster, &history, error)));
}

/* An older shardctl has written all of a catalog's entries, or its last ones. */
bool history_catalog_is_old(struct catalog *catalog)
{
    enum { ENOUGH = 16 };
    SCOPED(history_free) struct history kept = {0};
    const bool sound = merge_catalog(catalog, ENOUGH, &kept, false, NULL);
    bool old = false;

    for (size_t i = 0; i < kept.count; i++)
        old |= !kept.changes[i]->is_summary;
    return sound && old;
}

/* The catalog may have the only whole entry of a change whose shards have all been removed. */
bool history_upgrade_catalog(struct cluster *cluster, shardring_error **error)
{
    SCOPED(history_free) struct history kept = {0};
    SCOPED(history_free) struct history rewritten = {0};

    return merge_catalog(cluster->catalog, EVERY_ENTRY, &kept, false, error) &&
           share(cluster, &kept, error) &&
           rewrite_catalog(cluster->catalog, "", &rewritten, false, error);
}
