/* A ring under which the shards' loads follow their weights, for little movement. Pure. */
#pragma once

#include "router/map/map.h"

/* Tokens that move together: those after the slice before, up to and including `last`. */
struct slice {
    uint32_t last, shard;
    double load;
    bool pinned;
};

/* Fractions of a shard's fair load. The aim is the smaller, so that a second run moves nothing. */
struct tolerance {
    double trigger; /* nothing moves unless a shard is further off than this */
    double aim;     /* and then only enough to bring all of them this near */
};

#define COUNTED_TOLERANCE ((struct tolerance){0.04, 0.025})
/* Each sample is wrong by about 1%, in its own way. */
#define SAMPLED_TOLERANCE ((struct tolerance){0.05, 0.01})

/* Gives the slices, which cover the ring in order, to their new shards, and returns that ring. */
struct ring *by_load_place(const struct map *map, struct slice *slices, size_t count,
                           struct tolerance tolerance);
