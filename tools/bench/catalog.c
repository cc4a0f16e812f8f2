/*
 * Writes the catalog of a cluster that has grown one shard at a time, and has no servers.
 *   bench-catalog FILE SHARDS
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/base/arena.h"
#include "migrations/placement/placement.h"
#include "router/host/catalog.h"

static bool grow(struct map *map, size_t count, shardring_error **error)
{
    struct arena arena = {0};
    double *weights = arena_array(&arena, count, sizeof *weights);
    bool done = true;

    for (size_t i = 0; done && i < count; i++) {
        const char *name = format(&arena, "s%zu", i + 1);

        must_succeed(map_add_shard(map, name, format(&arena, "host=%s.invalid", name), NULL, 0));
        weights[i] = 1;

        struct ring *ring = placement_place(map, weights, NULL, error);
        done = ring != NULL;
        map_set_ring(map, ring);
        map->shards[i].weight = 1;
    }
    arena_free(&arena);
    return done;
}

int main(int count, char **words)
{
    static const char cluster[] = "00000000-0000-4000-8000-000000000000";

    if (count != 3)
        return 2;

    struct map *map = must(map_new());
    shardring_error *error = NULL;

    memcpy(map->cluster, cluster, sizeof cluster);
    map->epoch = map->revision = 1;
    const bool done =
        grow(map, strtoul(words[2], NULL, 10), &error) && catalog_create(words[1], map, &error);
    if (!done)
        fprintf(stderr, "bench-catalog: %s\n", shardring_error_message(error));
    shardring_error_free(error);
    map_free(map);
    return !done;
}
