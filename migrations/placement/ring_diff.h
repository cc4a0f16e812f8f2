/* The difference between two rings, as moves. Pure. */
#pragma once

#include "router/map/ring.h"

struct plan_move {
    uint32_t source, target;
    struct ranges ranges;
};

/* One move for each pair of shards that trades, ordered by source and then by target. */
struct plan {
    struct plan_move *moves;
    size_t move_count;
};

/* `before` is NULL for the first shard, to which nothing moves. */
struct plan *plan_between(const struct ring *before, const struct ring *after);
void plan_free(struct plan *diff);

/* The fraction of all tokens that change owner. */
double plan_moved_fraction(const struct plan *diff);
