/* Reading and writing the protections that this host has asked for. */
#include "router/host/protections.h"

#include <unistd.h>

#include "router/host/catalog.h"
#include "schema/sql.h"

static bool read_rows(struct catalog *catalog, struct password **list, shardring_error **error)
{
    const int found = sqlite3_table_column_metadata(catalog->db, NULL, "protections", NULL, NULL,
                                                    NULL, NULL, NULL, NULL);
    if (found != SQLITE_OK)
        return found == SQLITE_ERROR || catalog_fail(catalog, error);

    sqlite3_stmt *rows = catalog_prepare(catalog, "SELECT shard, keywords FROM protections", error);
    bool ok = rows != NULL;
    int step = SQLITE_DONE;

    while (ok && (step = sqlite3_step(rows)) == SQLITE_ROW) {
        const char *shard = (const char *)sqlite3_column_text(rows, 0);
        const char *keywords = (const char *)sqlite3_column_text(rows, 1);

        ok = (shard && keywords && passwords_set(list, shard, NULL, keywords)) ||
             fail_no_memory(error);
    }
    ok = ok && (step == SQLITE_DONE || catalog_fail(catalog, error));
    sqlite3_finalize(rows);
    return ok;
}

bool protections_table_read(const char *path, struct password **list, shardring_error **error)
{
    if (access(path, F_OK) != 0)
        return true;

    struct catalog *catalog = catalog_open(path, false, error);
    const bool ok = catalog && read_rows(catalog, list, error);

    catalog_close(catalog);
    return ok;
}

static bool write_row(struct catalog *catalog, const struct password *entry,
                      shardring_error **error)
{
    char *sql = entry->secrets
                    ? sqlite3_mprintf("REPLACE INTO protections VALUES (%Q, %Q)", entry->shard,
                                      entry->secrets)
                    : sqlite3_mprintf("DELETE FROM protections WHERE shard = %Q", entry->shard);
    const bool ok = sql ? catalog_run(catalog, sql, error) : fail_no_memory(error);

    sqlite3_free(sql);
    return ok;
}

bool protections_table_write(const char *path, struct password *list, shardring_error **error)
{
    while (list && !list->unsaved)
        list = list->next;
    if (!list)
        return true;

    struct catalog *catalog = catalog_open(path, true, error);
    bool ok = catalog && catalog_run(catalog, "BEGIN IMMEDIATE", error) &&
              catalog_run(catalog, sql_catalog_protections, error);

    for (const struct password *entry = list; ok && entry; entry = entry->next)
        ok = !entry->unsaved || write_row(catalog, entry, error);
    ok = ok && catalog_run(catalog, "COMMIT", error);
    for (struct password *entry = list; ok && entry; entry = entry->next)
        entry->unsaved = false;
    catalog_close(catalog);
    return ok;
}
