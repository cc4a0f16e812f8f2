/* Balanced placement: shares that follow the weights, for the least movement. Pure. */
#pragma once

#include "router/map/map.h"

/* As placement_place, once the weights are checked. `ring` is the map's without its pins. */
struct ring *by_weight_place(const struct map *map, const struct ring *ring, const double *weights,
                             const bool *partners, shardring_error **error);
