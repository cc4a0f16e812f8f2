/* Where on the ring the rows or the bytes of the sharded tables lie. */
#pragma once

#include "migrations/placement/by_load.h"
#include "migrations/plan/estimate.h"

enum { HEAVY_KEYS = 5 };

enum measure { MEASURE_ROWS, MEASURE_BYTES };

struct heavy_key {
    const char *text;
    uint32_t token;
    bool shared; /* other keys have its token, and are counted with it */
    struct amount amount;
    double load; /* the amount, in the measure asked for */
};

struct cluster_load {
    struct slice *slices; /* cover the ring in order, as the map has it */
    size_t slice_count;
    struct heavy_key heaviest[HEAVY_KEYS]; /* the heaviest first */
    size_t heavy_count;
    double total;
    bool sampled;
};

/* Counts only rows that their shard owns. The number of slices does not grow with the data. */
MUST_CHECK bool measure_load(struct cluster *cluster, enum measure measure, bool exact,
                             struct arena *arena, struct cluster_load *loads,
                             shardring_error **error);
