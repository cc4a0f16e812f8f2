/* Placement: the ring that a cluster should have after a change. Pure. */
#pragma once

#include "router/map.h"

#define MIN_WEIGHT 0.01
#define MAX_WEIGHT 100000.0
enum { DEFAULT_VNODES = 256, MAX_VNODES = 1 << 22 };

/*
 * The target ring, when the shards of `map` go from their weights in the map to `weights`, which
 * has an entry for each. A joining shard has weight 0 in the map, and a leaving one in `weights`.
 * `partners`, unless NULL, marks the only shards that the changed ones may trade with. Pins stay.
 */
struct ring *placement_place(const struct map *map, const double *weights, const bool *partners,
                             shardring_error **error);
