/* Finding a shard in a map, and what it owns. */
#include "migrations/base/shards.h"

struct shard *shard_named(const struct map *map, const char *name, shardring_error **error)
{
    struct shard *shard = map_shard(map, name);
    if (shard)
        return shard;

    SCOPED_ARENA arena = {0};
    struct lines names = {.separator = ", "};

    for (size_t i = 0; i < map->shard_count; i++)
        lines_add(&names, "%s", map->shards[i].name);
    fail(error, SHARDRING_MISUSE, "there is no shard \"%s\"", name);
    if (map->shard_count > 0)
        error_hint(error, "The shards are: %s.", lines_finish(&names, &arena));
    else
        error_hint(error, "The cluster has no shard yet. Add one: shardctl add NAME DSN");
    return NULL;
}

uint32_t shard_index(const struct map *map, const struct shard *shard)
{
    return (uint32_t)(shard - map->shards);
}

bool shard_is_new(const struct map *map, const struct shard *shard)
{
    return shard->weight == 0 &&
           (!map->ring || ring_share(map->ring, shard_index(map, shard)) == 0);
}

const char *shard_tokens(struct arena *arena, const struct ring *ring, uint32_t shard)
{
    SCOPED(ranges_free) struct ranges ranges = {0};

    must_succeed(!ring || ring_ranges(ring, shard, &ranges));
    return arena_keep(arena, ranges_format(&ranges));
}
