/* Simulated changes. They count every token, and the rings come from the real placement. */
#include "migrations/placement/simulation.h"

#include <math.h>

#include "migrations/base/arena.h"
#include "migrations/placement/placement.h"
#include "migrations/placement/ring_diff.h"

static double skew(double widest, uint32_t shards)
{
    return widest * shards / (double)TOKEN_COUNT;
}

/* In each run of lcm(before, after) tokens, the two remainders agree for the first `fewer`. */
struct simulation simulation_modulo(uint32_t before, uint32_t after)
{
    const uint64_t fewer = before < after ? before : after;
    uint64_t period = before;

    while (period % after != 0)
        period += before;

    const uint64_t rest = TOKEN_COUNT % period;
    const uint64_t staying = TOKEN_COUNT / period * fewer + (rest < fewer ? rest : fewer);
    return (struct simulation){skew(ceil((double)TOKEN_COUNT / before), before),
                               skew(ceil((double)TOKEN_COUNT / after), after),
                               1 - (double)staying / (double)TOKEN_COUNT};
}

static double ring_skew(struct arena *arena, const struct ring *ring, uint32_t shards)
{
    double *widths = arena_array(arena, shards, sizeof *widths), widest = 0;

    for (size_t i = 0; i < ring->count; i++)
        widths[ring->vnodes[i].shard] += (double)range_width(ring_range(ring, i));
    for (uint32_t shard = 0; shard < shards; shard++)
        widest = fmax(widest, widths[shard]);
    return skew(widest, shards);
}

/* The ring in which the first `members` shards of the map have equal weights. */
static struct ring *place_equally(struct arena *arena, const struct map *map, uint32_t members,
                                  shardring_error **error)
{
    double *weights = arena_array(arena, map->shard_count, sizeof *weights);

    for (uint32_t shard = 0; shard < members; shard++)
        weights[shard] = 1;
    return placement_place(map, weights, NULL, error);
}

bool simulation_ring(enum placement placement, int vnodes, uint32_t before, uint32_t after,
                     struct simulation *result, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct map *map = must(map_new());

    map->placement = placement;
    map->vnodes = vnodes;
    for (uint32_t shard = 0; shard < before || shard < after; shard++)
        must_succeed(map_add_shard(map, format(&arena, "s%u", shard + 1), "", NULL, 0));
    map_set_ring(map, place_equally(&arena, map, before, error));
    for (uint32_t shard = 0; shard < before; shard++)
        map->shards[shard].weight = 1;

    struct ring *target = map->ring ? place_equally(&arena, map, after, error) : NULL;
    const bool placed = target != NULL;
    if (placed) {
        struct ring_diff *diff = ring_diff_between(map->ring, target);

        *result = (struct simulation){ring_skew(&arena, map->ring, before),
                                      ring_skew(&arena, target, after), ring_diff_fraction(diff)};
        ring_diff_free(diff);
    }
    ring_free(target);
    map_free(map);
    return placed;
}

double simulation_least(uint32_t before, uint32_t after)
{
    return 1 - fmin(before, after) / fmax(before, after);
}
