/* Building a map from rows of text, which is how both the catalog and the shards hand one over. */
#pragma once

#include "router/map/map.h"

/* Of the contract between routers and shards. Raising it locks out every older router. */
enum { SHARD_FORMAT = 1 };

/*
 * A row is the number of its part and then that part's fields. The parts come in this order:
 *
 *   0 cluster   epoch, id, revision, placement, vnodes
 *   1 shard     position, name, address, user, weight
 *   2 replica   position of its shard, address
 *   3 ring      count, "token position token position ..."
 *   4 table     id, name, role, key column, key kind
 *   5 pin       token, key, key kind, shard
 */
enum { MAP_ROW_WIDTH = 6, MAP_PART_RING = 3 };

/* Adds a row, in which NULL is NULL, to a map that began as map_new(). Trusts none of it. */
MUST_CHECK bool map_read_row(struct map *map, const char *const row[MAP_ROW_WIDTH],
                             shardring_error **error);
/* Stands in for the ring's row. */
MUST_CHECK bool map_read_vnodes(struct map *map, const struct vnode *vnodes, size_t count,
                                shardring_error **error);
/* Checks that the rows made a whole map. */
MUST_CHECK bool map_read_end(const struct map *map, shardring_error **error);

/* One statement, so one snapshot, that reads a shard's whole map. */
extern const char *const map_query;

/* The map in a result of map_query. Its shards have no users. */
struct map *map_from_result(const PGresult *result, shardring_error **error);

/* Refuses a value of shardring.cluster.format that this version does not know. */
MUST_CHECK bool shard_format_check(const char *format, shardring_error **error);
