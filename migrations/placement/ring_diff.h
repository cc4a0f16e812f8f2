/* The difference between two rings, as moves. Pure. */
#pragma once

#include "router/map/ring.h"

struct ring_diff_move {
    uint32_t source, target;
    struct ranges ranges;
};

/* One move for each pair of shards that trades, ordered by source and then by target. */
struct ring_diff {
    struct ring_diff_move *moves;
    size_t move_count;
};

/* `before` is NULL for the first shard, to which nothing moves. */
struct ring_diff *ring_diff_between(const struct ring *before, const struct ring *after);
void ring_diff_free(struct ring_diff *diff);

/* The fraction of all tokens that change owner. */
double ring_diff_fraction(const struct ring_diff *diff);
