/* Reading a map's rows, and checking each of them. */
#include "router/map/map_rows.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/text.h"
#include "router/map/token.h"
#include "schema/sql.h"

const char *const map_query = sql_router_map;

static bool invalid(shardring_error **error, const char *what)
{
    return fail(error, SHARDRING_MISUSE, "the map has an invalid %s", what);
}

static bool read_number(const char *text, int64_t most, int64_t *number)
{
    char *end = NULL;

    if (!text)
        return false;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return end != text && !*end && !errno && *number >= 0 && *number <= most;
}

static bool read_cluster(struct map *map, const char *const *fields, shardring_error **error)
{
    const char *id = fields[1];
    const int placement = name_index(placement_names, fields[3]);
    int64_t vnodes = 0;

    if (map->cluster[0] || !id || strlen(id) != CLUSTER_ID_LENGTH || placement < 0 ||
        !read_number(fields[0], INT64_MAX, &map->epoch) ||
        !read_number(fields[2], INT64_MAX, &map->revision) ||
        !read_number(fields[4], INT_MAX, &vnodes))
        return invalid(error, "description of its cluster");
    memcpy(map->cluster, id, sizeof map->cluster);
    map->placement = (enum placement)placement;
    map->vnodes = (int)vnodes;
    return true;
}

static bool read_shard(struct map *map, const char *const *fields, shardring_error **error)
{
    const char *name = fields[1], *address = fields[2], *user = fields[3];
    const double weight = fields[4] ? text_to_double(fields[4], NULL) : 0;
    int64_t position = 0;

    if (!read_number(fields[0], MAX_SHARDS - 1, &position) ||
        (size_t)position != map->shard_count || !name || !*name || !address || !isfinite(weight) ||
        weight < 0)
        return invalid(error, "shard");
    return map_add_shard(map, name, address, user, weight) || fail_no_memory(error);
}

static bool read_replica(struct map *map, const char *const *fields, shardring_error **error)
{
    int64_t position = 0;

    if (!read_number(fields[0], (int64_t)map->shard_count - 1, &position) || !fields[1])
        return invalid(error, "replica");
    return map_add_replica(&map->shards[position], fields[1]) || fail_no_memory(error);
}

/* Reads a number and the space after it. A ring has tens of thousands, hence no strtoul(). */
static bool scan_number(const char **text, uint32_t *number)
{
    const char *next = *text;
    uint64_t value = 0;

    while (*next >= '0' && *next <= '9' && value <= UINT32_MAX)
        value = value * 10 + (uint64_t)(*next++ - '0');
    if (next == *text || value > UINT32_MAX)
        return false;
    *text = next + (*next == ' ');
    *number = (uint32_t)value;
    return true;
}

bool map_read_vnodes(struct map *map, const struct vnode *vnodes, size_t count,
                     shardring_error **error)
{
    if (count == 0)
        return true;
    for (size_t i = 0; i < count; i++)
        if (vnodes[i].shard >= map->shard_count ||
            (i + 1 < count ? vnodes[i].token >= vnodes[i + 1].token
                           : vnodes[i].token != UINT32_MAX))
            return invalid(error, "ring");
    map_set_ring(map, ring_build(vnodes, count));
    return map->ring || fail_no_memory(error);
}

static bool read_ring(struct map *map, const char *const *fields, shardring_error **error)
{
    const char *text = fields[1] ? fields[1] : "";
    int64_t count = 0, read = 0;

    if (!read_number(fields[0], (int64_t)strlen(text), &count))
        return invalid(error, "ring");

    struct vnode *vnodes = calloc((size_t)count + 1, sizeof *vnodes);
    if (!vnodes)
        return fail_no_memory(error);
    while (read < count && scan_number(&text, &vnodes[read].token) &&
           scan_number(&text, &vnodes[read].shard))
        read++;

    const bool ok = read == count && !*text ? map_read_vnodes(map, vnodes, (size_t)count, error)
                                            : invalid(error, "ring");
    free(vnodes);
    return ok;
}

static bool read_table(struct map *map, const char *const *fields, shardring_error **error)
{
    const char *name = fields[1], *key = fields[3];
    const int role = name_index(table_role_names, fields[2]);
    const uint32_t kind = key_kind_named(fields[4]);
    int64_t id = 0;

    if (!read_number(fields[0], INT_MAX, &id) || !name || role < 0 ||
        (role == TABLE_SHARDED && (!key || !kind)))
        return invalid(error, "table");
    return map_add_table(map, (int)id, name, (enum table_role)role, key, kind) ||
           fail_no_memory(error);
}

static bool read_pin(struct map *map, const char *const *fields, shardring_error **error)
{
    const char *text = fields[1], *shard = fields[3];
    const uint32_t kind = key_kind_named(fields[2]);
    int64_t token = 0;

    if (!read_number(fields[0], UINT32_MAX, &token) || !text || !kind || !shard)
        return invalid(error, "pin");
    return map_add_pin(map, (shardring_key){(uint32_t)token, kind}, text, shard) ||
           fail_no_memory(error);
}

bool map_read_row(struct map *map, const char *const row[MAP_ROW_WIDTH], shardring_error **error)
{
    static bool (*const readers[])(struct map *, const char *const *, shardring_error **) = {
        read_cluster, read_shard, read_replica, read_ring, read_table, read_pin,
    };
    int64_t part = 0;

    if (!read_number(row[0], LENGTH(readers) - 1, &part))
        return invalid(error, "row");
    return readers[part](map, row + 1, error);
}

bool map_read_end(const struct map *map, shardring_error **error)
{
    if (!map->cluster[0])
        return fail(error, SHARDRING_MISUSE, "the map names no cluster");
    if (map->shard_count > 0 && !map->ring)
        return fail(error, SHARDRING_MISUSE, "the map has shards but no ring");
    return true;
}

bool shard_format_check(const char *format, shardring_error **error)
{
    int64_t known = 0;

    if (read_number(format, SHARD_FORMAT, &known))
        return true;
    fail(error, SHARDRING_MISUSE, "the shard was set up by a newer version of shardring");
    error_detail(error, "Its format is %s, and this version reads format %d.", format,
                 SHARD_FORMAT);
    return error_hint(error, "Upgrade shardring on this host.");
}

struct map *map_from_result(const PGresult *result, shardring_error **error)
{
    if (PQresultStatus(result) != PGRES_TUPLES_OK) {
        fail_postgres(error, NULL, result);
        return NULL;
    }
    if (PQntuples(result) > 0 && !PQgetisnull(result, 0, MAP_ROW_WIDTH) &&
        !shard_format_check(PQgetvalue(result, 0, MAP_ROW_WIDTH), error))
        return NULL;

    struct map *map = map_new();
    bool ok = map || fail_no_memory(error);

    for (int i = 0; ok && i < PQntuples(result); i++) {
        const char *row[MAP_ROW_WIDTH];

        for (int column = 0; column < MAP_ROW_WIDTH; column++)
            row[column] = PQgetisnull(result, i, column) ? NULL : PQgetvalue(result, i, column);
        ok = map_read_row(map, row, error);
    }
    if (ok && map_read_end(map, error))
        return map;
    map_free(map);
    return NULL;
}
