/* The catalog: this host's SQLite copy of the map, and of the history of changes. */
#pragma once

#include <sqlite3.h>

#include "router/map/map.h"

enum { CATALOG_FORMAT = 1 };

struct catalog {
    char *path; /* absolute */
    sqlite3 *db;
};

/* Creates a catalog holding `map`, whole or not at all. Refuses to replace a file. */
MUST_CHECK bool catalog_create(const char *path, const struct map *map, shardring_error **error);

/* Refuses a missing, foreign, damaged or newer file, and leaves it as it is. Waits for a writer. */
struct catalog *catalog_open(const char *path, bool writable, shardring_error **error);
void catalog_close(struct catalog *catalog);

struct map *catalog_read_map(struct catalog *catalog, shardring_error **error);
/* Stores `map`, unless the catalog holds a newer revision. Refuses another cluster's. */
MUST_CHECK bool catalog_write_map(struct catalog *catalog, const struct map *map,
                                  shardring_error **error);

/* For a running router. These wait only briefly for a writer, and report nothing. */
struct map *catalog_peek(const char *path);
/* Stores `map` if its revision is higher. The shards that the catalog knows keep their users. */
void catalog_offer_map(const char *path, const struct map *map);

/* `path` as seen from any directory, for the caller to free. */
char *catalog_absolute_path(const char *path, shardring_error **error);

/* The error of the last SQLite call on the catalog. These return false. */
bool catalog_fail(const struct catalog *catalog, shardring_error **error);
bool catalog_fail_damaged(const struct catalog *catalog, const char *how, shardring_error **error);

bool catalog_run(struct catalog *catalog, const char *sql, shardring_error **error);
sqlite3_stmt *catalog_prepare(struct catalog *catalog, const char *sql, shardring_error **error);
/* Into empty tables, in the caller's transaction. */
MUST_CHECK bool catalog_insert_map(struct catalog *catalog, const struct map *map,
                                   shardring_error **error);
