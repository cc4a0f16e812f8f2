/* What a change in the number of equal shards does under each way of placing keys. Pure. */
#pragma once

#include "router/map/map.h"

/* Skew is the largest share over the ideal one. */
struct simulation {
    double skew_before, skew_after;
    double moved; /* a fraction of all tokens */
};

/* Both counts are from 1 to MAX_SHARDS. The shards that come or go are the last ones. */
struct simulation simulation_modulo(uint32_t before, uint32_t after);
/* `vnodes` counts under hashed placement only. */
MUST_CHECK bool simulation_ring(enum placement placement, int vnodes, uint32_t before,
                                uint32_t after, struct simulation *result, shardring_error **error);
/* The least that can move, from one even cluster to another. */
double simulation_least(uint32_t before, uint32_t after);
