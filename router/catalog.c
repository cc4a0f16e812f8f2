/* The catalog file: creating it, recognising it, and keeping a map in it. */
#include "router/catalog.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "router/map_rows.h"
#include "router/text.h"
#include "router/token.h"
#include "schema/sql.h"

enum { APPLICATION_ID = 0x53524E47 };

/* Milliseconds to wait for another's lock on the file. */
enum { PATIENT = 10000, HURRIED = 20 };

static bool fail_damaged(const struct catalog *catalog, const char *how, shardring_error **error)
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
        return fail_damaged(catalog, reason, error);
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

static bool run(struct catalog *catalog, const char *sql, shardring_error **error)
{
    return sqlite3_exec(catalog->db, sql, NULL, NULL, NULL) == SQLITE_OK ||
           catalog_fail(catalog, error);
}

static sqlite3_stmt *prepare(struct catalog *catalog, const char *sql, shardring_error **error)
{
    sqlite3_stmt *statement = NULL;

    if (sqlite3_prepare_v2(catalog->db, sql, -1, &statement, NULL) != SQLITE_OK)
        catalog_fail(catalog, error);
    return statement;
}

/* The one row of a query, for the caller to finalize. */
static sqlite3_stmt *select_row(struct catalog *catalog, const char *sql, shardring_error **error)
{
    sqlite3_stmt *query = prepare(catalog, sql, error);
    const int step = query ? sqlite3_step(query) : SQLITE_ERROR;

    if (step == SQLITE_ROW)
        return query;
    if (step == SQLITE_DONE)
        fail_damaged(catalog, "a row is missing", error);
    else if (query)
        catalog_fail(catalog, error);
    sqlite3_finalize(query);
    return NULL;
}

char *catalog_absolute_path(const char *path, shardring_error **error)
{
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
 * Even a reader asks for write access, and SQLite settles for less: without it, nobody could roll
 * back the journal that a killed writer leaves behind.
 */
static bool open_database(struct catalog *catalog, const char *file, int flags, int patience,
                          shardring_error **error)
{
    if (sqlite3_open_v2(file, &catalog->db, flags | SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
        return catalog_fail(catalog, error);
    sqlite3_busy_timeout(catalog->db, patience);
    return true;
}

static struct catalog *open_existing(const char *path, int patience, shardring_error **error)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);

    if (!catalog) {
        fail_no_memory(error);
        return NULL;
    }
    catalog->path = catalog_absolute_path(path, error);
    if (catalog->path && check_file(catalog, error) &&
        open_database(catalog, catalog->path, 0, patience, error) && check_format(catalog, error))
        return catalog;
    catalog_close(catalog);
    return NULL;
}

struct catalog *catalog_open(const char *path, bool writable, shardring_error **error)
{
    struct catalog *catalog = open_existing(path, PATIENT, error);

    if (!catalog || writable || run(catalog, "PRAGMA query_only = on", error))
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

/* Covers all that decides the name of a token's owner. Part of the format. */
static int64_t ring_checksum(const struct map *map)
{
    const uint64_t prime = UINT64_C(0x100000001b3);
    uint64_t sum = 0;

    for (size_t i = 0; i < map->shard_count; i++)
        sum = (sum ^ shardring_key_text(map->shards[i].name, strlen(map->shards[i].name)).token) *
              prime;
    for (size_t i = 0; map->ring && i < map->ring->count; i++) {
        sum = (sum ^ map->ring->vnodes[i].token) * prime;
        sum = (sum ^ map->ring->vnodes[i].shard) * prime;
    }
    return (int64_t)(sum & INT64_MAX);
}

static bool read_rows(struct catalog *catalog, sqlite3_stmt *query, struct map *map,
                      shardring_error **error)
{
    shardring_error *flaw = NULL;
    int64_t checksum = 0;
    int step = SQLITE_DONE;

    while (!flaw && (step = sqlite3_step(query)) == SQLITE_ROW) {
        const char *row[MAP_ROW_WIDTH];

        for (int column = 0; column < MAP_ROW_WIDTH; column++) {
            row[column] = (const char *)sqlite3_column_text(query, column);
            if (!row[column] && sqlite3_errcode(catalog->db) == SQLITE_NOMEM)
                return fail_no_memory(error);
        }
        if (map_read_row(map, row, &flaw))
            checksum |= sqlite3_column_int64(query, MAP_ROW_WIDTH);
    }
    if (!flaw && step != SQLITE_DONE)
        return catalog_fail(catalog, error);
    if (!flaw && map_read_end(map, &flaw))
        return checksum == ring_checksum(map) ||
               fail_damaged(catalog, "the ring does not match its checksum", error);

    if (shardring_error_code(flaw) != SHARDRING_NO_MEMORY)
        fail_damaged(catalog, shardring_error_message(flaw), &flaw);
    return error_pass(error, flaw);
}

struct map *catalog_read_map(struct catalog *catalog, shardring_error **error)
{
    struct map *map = map_new();
    sqlite3_stmt *query = prepare(catalog, sql_catalog_map, error);
    const bool ok = query && (map ? read_rows(catalog, query, map, error) : fail_no_memory(error));

    sqlite3_finalize(query);
    if (ok)
        return map;
    map_free(map);
    return NULL;
}

/* Prepares each INSERT once for all the rows that follow one another. */
struct writer {
    struct catalog *catalog;
    const char *sql;
    sqlite3_stmt *statement;
    shardring_error *error; /* the first; nothing is written after it */
};

/* `types` has a letter for each value: i for int64_t, r for double, t for text or NULL. */
static void insert(struct writer *writer, const char *sql, const char *types, ...)
{
    int code = SQLITE_OK;
    va_list values;

    if (!writer->error && sql != writer->sql) {
        sqlite3_finalize(writer->statement);
        writer->statement = prepare(writer->catalog, sql, &writer->error);
        writer->sql = sql;
    }
    if (writer->error)
        return;

    va_start(values, types);
    for (int i = 0; code == SQLITE_OK && types[i]; i++) {
        if (types[i] == 'i')
            code = sqlite3_bind_int64(writer->statement, i + 1, va_arg(values, int64_t));
        else if (types[i] == 'r')
            code = sqlite3_bind_double(writer->statement, i + 1, va_arg(values, double));
        else
            code = sqlite3_bind_text(writer->statement, i + 1, va_arg(values, const char *), -1,
                                     SQLITE_STATIC);
    }
    va_end(values);
    if (code != SQLITE_OK || sqlite3_step(writer->statement) != SQLITE_DONE)
        catalog_fail(writer->catalog, &writer->error);
    sqlite3_reset(writer->statement);
}

static bool insert_map(struct catalog *catalog, const struct map *map, shardring_error **error)
{
    struct writer writer = {.catalog = catalog};

    insert(&writer, "INSERT INTO cluster VALUES (?, ?, ?, ?, ?, ?)", "tiitii", map->cluster,
           map->epoch, map->revision, placement_names[map->placement], (int64_t)map->vnodes,
           ring_checksum(map));
    for (size_t i = 0; i < map->shard_count; i++) {
        const struct shard *shard = &map->shards[i];

        insert(&writer, "INSERT INTO shards VALUES (?, ?, ?, ?, ?)", "itttr", (int64_t)i,
               shard->name, shard->address, shard->user, shard->weight);
        for (size_t j = 0; j < shard->replica_count; j++)
            insert(&writer, "INSERT INTO replicas VALUES (?, ?)", "it", (int64_t)i,
                   shard->replicas[j]);
    }
    for (size_t i = 0; map->ring && i < map->ring->count; i++)
        insert(&writer, "INSERT INTO vnodes VALUES (?, ?)", "ii",
               (int64_t)map->ring->vnodes[i].token, (int64_t)map->ring->vnodes[i].shard);
    for (size_t i = 0; i < map->table_count; i++) {
        const struct table *table = &map->tables[i];

        insert(&writer, "INSERT INTO tables VALUES (?, ?, ?, ?, ?)", "itttt", (int64_t)table->id,
               table->name, table_role_names[table->role], table->key, key_kind_name(table->kind));
    }
    for (size_t i = 0; i < map->pin_count; i++) {
        const struct pin *pin = &map->pins[i];

        insert(&writer, "INSERT INTO pins VALUES (?, ?, ?, ?)", "ittt", (int64_t)pin->key.token,
               pin->text, key_kind_name(pin->key.kind), pin->shard);
    }
    sqlite3_finalize(writer.statement);
    return !writer.error || error_pass(error, writer.error);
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
    return revision > map->revision ||
           (run(catalog, sql_catalog_clear, error) && insert_map(catalog, map, error));
}

bool catalog_write_map(struct catalog *catalog, const struct map *map, shardring_error **error)
{
    if (!run(catalog, "BEGIN IMMEDIATE", error))
        return false;
    if (replace_map(catalog, map, error) && run(catalog, "COMMIT", error))
        return true;
    run(catalog, "ROLLBACK", NULL);
    return false;
}

struct map *catalog_peek(const char *path)
{
    struct catalog *catalog = open_existing(path, HURRIED, NULL);
    struct map *map = catalog ? catalog_read_map(catalog, NULL) : NULL;

    catalog_close(catalog);
    return map;
}

void catalog_offer_map(const char *path, const struct map *map)
{
    struct catalog *catalog = open_existing(path, HURRIED, NULL);
    const bool locked = catalog && run(catalog, "BEGIN IMMEDIATE", NULL);
    struct map *stored = locked ? catalog_read_map(catalog, NULL) : NULL;
    struct map *copy = stored && stored->revision < map->revision ? map_copy(map) : NULL;

    if (copy && map_take_users(copy, stored) && replace_map(catalog, copy, NULL))
        run(catalog, "COMMIT", NULL);
    map_free(copy);
    map_free(stored);
    catalog_close(catalog); /* rolls back what was not committed */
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
              run(&catalog, "BEGIN", error) && run(&catalog, sql_catalog_0001_catalog, error) &&
              insert_map(&catalog, map, error) && run(&catalog, "COMMIT", error);

    sqlite3_close_v2(catalog.db);
    if (ok && link(draft, catalog.path) != 0) {
        ok = errno == EEXIST
                 ? fail(error, SHARDRING_MISUSE, "catalog \"%s\" already exists", catalog.path)
                 : fail(error, SHARDRING_MISUSE, "cannot create catalog \"%s\": %s", catalog.path,
                        strerror(errno));
    }
    if (draft)
        unlink(draft);
    free(draft);
    free(catalog.path);
    return ok;
}
