/* Placement: the ring that a cluster should have after a change. Pure. */
#pragma once

#include "router/map/map.h"

#define MIN_WEIGHT 0.01
#define MAX_WEIGHT 100000.0
enum { DEFAULT_VNODES = 256, MAX_VNODES = 1 << 22 };

/* Refuses a weight that a shard cannot have, 0 included. */
MUST_CHECK bool placement_check_weight(const char *shard, double weight, shardring_error **error);

/*
 * The target ring, when the shards of `map` go from their weights in the map to `weights`, which
 * has an entry for each. A new shard has weight 0 in the map, and a leaving one in `weights`.
 * `partners`, unless NULL, is true for the only shards that the changed ones may trade with. Pins
 * stay. If no weight changes, the result evens out a ring that no longer follows its weights.
 */
struct ring *placement_place(const struct map *map, const double *weights, const bool *partners,
                             shardring_error **error);

/* The map's ring with this one token on `shard`. */
struct ring *placement_pin(const struct map *map, uint32_t token, uint32_t shard);
/* The map's ring with this pinned token where it would be without its pin. Nothing else moves. */
struct ring *placement_unpin(const struct map *map, uint32_t token, shardring_error **error);
