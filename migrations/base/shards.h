/* Questions about one shard of a map. Pure. */
#pragma once

#include "migrations/base/arena.h"
#include "router/map/map.h"

/* Fails, and lists the shards, if the map has none of that name. */
struct shard *shard_named(const struct map *map, const char *name, shardring_error **error);
uint32_t shard_index(const struct map *map, const struct shard *shard);
/* Whether the shard has never had tokens. Such a shard may still lack the shardring schema. */
bool shard_is_new(const struct map *map, const struct shard *shard);
/* What a shard owns in `ring`, as an int8multirange literal. */
const char *shard_tokens(struct arena *arena, const struct ring *ring, uint32_t shard);
