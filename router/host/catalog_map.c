/* A map as rows of the catalog's tables. */
#include "router/host/catalog.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "router/map/map_rows.h"
#include "router/map/token.h"
#include "schema/sql.h"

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

/* Reports an inconsistent map as damage to the catalog. */
static bool fail_flawed(const struct catalog *catalog, shardring_error *flaw,
                        shardring_error **error)
{
    if (shardring_error_code(flaw) != SHARDRING_NO_MEMORY)
        catalog_fail_damaged(catalog, shardring_error_message(flaw), &flaw);
    return error_pass(error, flaw);
}

/* A ring has tens of thousands of virtual nodes, too many to pass through text. */
static bool read_ring(struct catalog *catalog, size_t count, struct map *map,
                      shardring_error **error)
{
    struct vnode *vnodes = calloc(count + 1, sizeof *vnodes);
    sqlite3_stmt *query =
        catalog_prepare(catalog, "SELECT token, shard FROM vnodes ORDER BY token", error);
    shardring_error *flaw = NULL;
    bool ok = query && (vnodes || fail_no_memory(error));

    for (size_t i = 0; ok && i < count; i++) {
        ok = sqlite3_step(query) == SQLITE_ROW || catalog_fail(catalog, error);
        vnodes[i] = (struct vnode){(uint32_t)sqlite3_column_int64(query, 0),
                                   (uint32_t)sqlite3_column_int64(query, 1)};
    }
    ok = ok && (map_read_vnodes(map, vnodes, count, &flaw) || fail_flawed(catalog, flaw, error));
    sqlite3_finalize(query);
    free(vnodes);
    return ok;
}

static bool read_row(struct catalog *catalog, sqlite3_stmt *query, struct map *map,
                     shardring_error **error)
{
    const char *row[MAP_ROW_WIDTH];
    shardring_error *flaw = NULL;

    if (sqlite3_column_int(query, 0) == MAP_PART_RING)
        return read_ring(catalog, (size_t)sqlite3_column_int64(query, 1), map, error);
    for (int column = 0; column < MAP_ROW_WIDTH; column++) {
        row[column] = (const char *)sqlite3_column_text(query, column);
        if (!row[column] && sqlite3_errcode(catalog->db) == SQLITE_NOMEM)
            return fail_no_memory(error);
    }
    return map_read_row(map, row, &flaw) || fail_flawed(catalog, flaw, error);
}

/* Until the query ends, it keeps writers from changing the ring. */
static bool read_rows(struct catalog *catalog, sqlite3_stmt *query, struct map *map,
                      shardring_error **error)
{
    shardring_error *flaw = NULL;
    int64_t checksum = 0;
    int step;

    while ((step = sqlite3_step(query)) == SQLITE_ROW) {
        if (!read_row(catalog, query, map, error))
            return false;
        checksum |= sqlite3_column_int64(query, MAP_ROW_WIDTH);
    }
    if (step != SQLITE_DONE)
        return catalog_fail(catalog, error);
    if (!map_read_end(map, &flaw))
        return fail_flawed(catalog, flaw, error);
    return checksum == ring_checksum(map) ||
           catalog_fail_damaged(catalog, "the ring does not match its checksum", error);
}

struct map *catalog_read_map(struct catalog *catalog, shardring_error **error)
{
    struct map *map = map_new();
    sqlite3_stmt *query = catalog_prepare(catalog, sql_catalog_map, error);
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
        writer->statement = catalog_prepare(writer->catalog, sql, &writer->error);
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

bool catalog_insert_map(struct catalog *catalog, const struct map *map, shardring_error **error)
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
               PIN_HIDDEN, key_kind_name(pin->key.kind), pin->shard);
    }
    sqlite3_finalize(writer.statement);
    return !writer.error || error_pass(error, writer.error);
}
