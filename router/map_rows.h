/* Building a map from rows of text, which is how both the catalog and the shards hand one over. */
#pragma once

#include "router/map.h"

enum { SHARD_FORMAT = 1 };

/* One statement, so one snapshot, that reads a shard's whole map. */
extern const char *const map_query;

/* The map in a result of map_query. Its shards have no users. */
struct map *map_from_result(const PGresult *result, shardring_error **error);
