/* The catalog file: creating it, recognising it, and replacing the map in it. */
#include "router/host/catalog.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "schema/sql.h"

enum { APPLICATION_ID = 0x53524E47 };

/* Milliseconds to wait for another's lock on the file. */
enum { PATIENT = 10000, HURRIED = 20 };

bool catalog_fail_damaged(const struct catalog *catalog, const char *how, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "catalog \"%s\" is damaged: %s", catalog->path, how);
    return error_hint(error, "Move it aside, and build another from any shard: shardctl join DSN");
}

static bool fail_foreign(const struct catalog *catalog, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "\"%s\" is not a shardring catalog", catalog->path);
    return error_hint(error, "Check the path. Catalogs are made by shardctl init and join.");
}

bool catalog_fail(const struct catalog *catalog, shardring_error **error)
{
    const int code = sqlite3_errcode(catalog->db);
    const char *reason = sqlite3_errmsg(catalog->db);

    if (code == SQLITE_NOMEM)
        return fail_no_memory(error);
    if (code == SQLITE_NOTADB)
        return fail_foreign(catalog, error);
    if (code == SQLITE_CORRUPT || code == SQLITE_ERROR) /* such as a missing table */
        return catalog_fail_damaged(catalog, reason, error);
    if (code == SQLITE_CANTOPEN && sqlite3_system_errno(catalog->db))
        reason = strerror(sqlite3_system_errno(catalog->db));

    fail(error, code == SQLITE_BUSY ? SHARDRING_UNAVAILABLE : SHARDRING_MISUSE,
         "cannot use catalog \"%s\": %s", catalog->path, reason);
    if (sqlite3_extended_errcode(catalog->db) == SQLITE_READONLY_ROLLBACK)
        error_hint(error, "A write to it was cut short. Run shardctl status as its owner.");
    else if (code == SQLITE_READONLY)
        error_hint(error, "This takes write access to the file and to its directory.");
    return false;
}

bool catalog_run(struct catalog *catalog, const char *sql, shardring_error **error)
{
    return sqlite3_exec(catalog->db, sql, NULL, NULL, NULL) == SQLITE_OK ||
           catalog_fail(catalog, error);
}

sqlite3_stmt *catalog_prepare(struct catalog *catalog, const char *sql, shardring_error **error)
{
    sqlite3_stmt *statement = NULL;

    if (sqlite3_prepare_v2(catalog->db, sql, -1, &statement, NULL) != SQLITE_OK)
        catalog_fail(catalog, error);
    return statement;
}

/* The one row of a query, for the caller to finalize. */
static sqlite3_stmt *select_row(struct catalog *catalog, const char *sql, shardring_error **error)
{
    sqlite3_stmt *query = catalog_prepare(catalog, sql, error);
    const int step = query ? sqlite3_step(query) : SQLITE_ERROR;

    if (step == SQLITE_ROW)
        return query;
    if (step == SQLITE_DONE)
        catalog_fail_damaged(catalog, "a row is missing", error);
    else if (query)
        catalog_fail(catalog, error);
    sqlite3_finalize(query);
    return NULL;
}

char *catalog_absolute_path(const char *path, shardring_error **error)
{
    /* Errors quote the path, and this one may hold a password. */
    if (conninfo_is_dsn(path)) {
        fail(error, SHARDRING_MISUSE, "the catalog's path is a connection string");
        error_hint(error, "Name a file. To make one from a shard: shardctl join DSN");
        return NULL;
    }

    char *directory = path[0] == '/' ? NULL : getcwd(NULL, 0);

    if (path[0] != '/' && !directory) {
        fail(error, errno == ENOMEM ? SHARDRING_NO_MEMORY : SHARDRING_MISUSE,
             "cannot find catalog \"%s\" from the current directory: %s", path, strerror(errno));
        return NULL;
    }
    if (strncmp(path, "./", 2) == 0)
        path += 2;

    char *absolute = directory ? text_format("%s/%s", directory, path) : strdup(path);
    if (!absolute)
        fail_no_memory(error);
    free(directory);
    return absolute;
}

static bool check_file(const struct catalog *catalog, shardring_error **error)
{
    struct stat file;

    if (stat(catalog->path, &file) == 0)
        return S_ISREG(file.st_mode) || fail_foreign(catalog, error);
    if (errno != ENOENT)
        return fail(error, SHARDRING_MISUSE, "cannot use catalog \"%s\": %s", catalog->path,
                    strerror(errno));
    fail(error, SHARDRING_MISUSE, "catalog \"%s\" does not exist", catalog->path);
    return error_hint(error, "Start a cluster with shardctl init, or use one with shardctl join.");
}

static bool check_format(struct catalog *catalog, shardring_error **error)
{
    sqlite3_stmt *row =
        select_row(catalog, "SELECT * FROM pragma_application_id, pragma_user_version", error);

    if (!row)
        return false;
    const int application = sqlite3_column_int(row, 0), format = sqlite3_column_int(row, 1);
    sqlite3_finalize(row);

    if (application != APPLICATION_ID || format < 1)
        return fail_foreign(catalog, error);
    if (format <= CATALOG_FORMAT)
        return true;
    fail(error, SHARDRING_MISUSE, "catalog \"%s\" was written by a newer version of shardring",
         catalog->path);
    error_detail(error, "Its format is %d, and this version reads format %d.", format,
                 CATALOG_FORMAT);
    return error_hint(error, "Upgrade shardring on this host.");
}

/*
 * Even a reader asks for write access, and SQLite accepts less: without it, nobody could roll
 * back the journal that a killed writer leaves behind.
 */
static bool open_database(struct catalog *catalog, const char *file, int flags, int timeout,
                          shardring_error **error)
{
    if (sqlite3_open_v2(file, &catalog->db, flags | SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK)
        return catalog_fail(catalog, error);
    sqlite3_busy_timeout(catalog->db, timeout);
    return true;
}

static struct catalog *open_existing(const char *path, int timeout, shardring_error **error)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);

    if (!catalog) {
        fail_no_memory(error);
        return NULL;
    }
    catalog->path = catalog_absolute_path(path, error);
    if (catalog->path && check_file(catalog, error) &&
        open_database(catalog, catalog->path, 0, timeout, error) && check_format(catalog, error))
        return catalog;
    catalog_close(catalog);
    return NULL;
}

struct catalog *catalog_open(const char *path, bool writable, shardring_error **error)
{
    struct catalog *catalog = open_existing(path, PATIENT, error);

    if (!catalog || writable || catalog_run(catalog, "PRAGMA query_only = on", error))
        return catalog;
    catalog_close(catalog);
    return NULL;
}

void catalog_close(struct catalog *catalog)
{
    if (!catalog)
        return;
    sqlite3_close_v2(catalog->db);
    free(catalog->path);
    free(catalog);
}

static bool replace_map(struct catalog *catalog, const struct map *map, shardring_error **error)
{
    sqlite3_stmt *stored = select_row(catalog, "SELECT id, revision FROM cluster", error);

    if (!stored)
        return false;
    const bool same = text_equal((const char *)sqlite3_column_text(stored, 0), map->cluster);
    const int64_t revision = sqlite3_column_int64(stored, 1);
    sqlite3_finalize(stored);

    if (!same) {
        fail(error, SHARDRING_MISUSE, "catalog \"%s\" belongs to another cluster", catalog->path);
        return error_hint(error, "Give each cluster a catalog of its own.");
    }
    return revision > map->revision || (catalog_run(catalog, sql_catalog_clear, error) &&
                                        catalog_insert_map(catalog, map, error));
}

bool catalog_write_map(struct catalog *catalog, const struct map *map, shardring_error **error)
{
    if (!catalog_run(catalog, "BEGIN IMMEDIATE", error))
        return false;
    if (replace_map(catalog, map, error) && catalog_run(catalog, "COMMIT", error))
        return true;
    catalog_run(catalog, "ROLLBACK", NULL);
    return false;
}

struct map *catalog_peek(const char *path)
{
    struct catalog *catalog = open_existing(path, HURRIED, NULL);
    struct map *map = catalog ? catalog_read_map(catalog, NULL) : NULL;

    catalog_close(catalog);
    return map;
}

/* Most offers come second, and need neither the lock nor the ring to find that out. */
static bool is_older(struct catalog *catalog, const struct map *map)
{
    sqlite3_stmt *row = select_row(catalog, "SELECT revision FROM cluster", NULL);
    const bool older = row && sqlite3_column_int64(row, 0) < map->revision;

    sqlite3_finalize(row);
    return older;
}

void catalog_offer_map(const char *path, const struct map *map)
{
    struct catalog *catalog = open_existing(path, HURRIED, NULL);
    const bool locked =
        catalog && is_older(catalog, map) && catalog_run(catalog, "BEGIN IMMEDIATE", NULL);
    struct map *stored = locked ? catalog_read_map(catalog, NULL) : NULL;
    struct map *copy = stored && stored->revision < map->revision ? map_copy(map) : NULL;

    if (copy && map_take_users(copy, stored) && replace_map(catalog, copy, NULL))
        catalog_run(catalog, "COMMIT", NULL);
    map_free(copy);
    map_free(stored);
    catalog_close(catalog); /* rolls back what was not committed */
}

static bool fail_to_link(const struct catalog *catalog, shardring_error **error)
{
    if (errno != EEXIST)
        return fail(error, SHARDRING_MISUSE, "cannot create catalog \"%s\": %s", catalog->path,
                    strerror(errno));
    fail(error, SHARDRING_MISUSE, "catalog \"%s\" already exists", catalog->path);
    return error_hint(error, "`shardctl status` shows its cluster. For another, use --catalog.");
}

/* The catalog is built under another name. Unlike rename(), link() never replaces a file. */
bool catalog_create(const char *path, const struct map *map, shardring_error **error)
{
    struct catalog catalog = {.path = catalog_absolute_path(path, error)};
    unsigned long long suffix = 0;

    if (!catalog.path)
        return false;
    sqlite3_randomness(sizeof suffix, &suffix);

    char *draft = text_format("%s.%llx.new", catalog.path, suffix);
    bool ok = (draft || fail_no_memory(error)) &&
              open_database(&catalog, draft, SQLITE_OPEN_CREATE, PATIENT, error) &&
              catalog_run(&catalog, "BEGIN", error) &&
              catalog_run(&catalog, sql_catalog_0001_catalog, error) &&
              catalog_insert_map(&catalog, map, error) && catalog_run(&catalog, "COMMIT", error);

    sqlite3_close_v2(catalog.db);
    if (ok && link(draft, catalog.path) != 0)
        ok = fail_to_link(&catalog, error);
    if (draft)
        unlink(draft);
    free(draft);
    free(catalog.path);
    return ok;
}
