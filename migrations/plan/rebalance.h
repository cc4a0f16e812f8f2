/* Choosing a target ring that evens out the shards' rows or bytes. */
#pragma once

#include "migrations/plan/measure_load.h"
#include "migrations/plan/proposal.h"

/* How even the shards will be. Starts as {0}, and stays so if there is nothing to measure. */
struct rebalance {
    struct cluster_load loads;  /* its slices have their new shards */
    double *fair, *after;       /* by shard: the load that its weight asks for, and that it gets */
    bool too_heavy[HEAVY_KEYS]; /* this heavy key alone is more than its shard's fair load */
    const struct shard *uneven; /* if no key is too heavy: the shard furthest from even, or NULL */
};

MUST_CHECK bool rebalance_place(struct proposal *proposal, enum measure measure,
                                struct rebalance *rebalance, shardring_error **error);
