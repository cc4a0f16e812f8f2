/* How many rows a plan moves, and what each shard holds before and after. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/placement/ring_diff.h"

/* Bytes are those of the rows as stored, without indexes and free space. */
struct amount {
    int64_t rows, bytes;
};

struct estimate {
    bool sampled;                  /* some table was too big to count, and was sampled */
    struct amount *before, *after; /* by shard */
    struct amount *moves;          /* by move */
    struct amount *tables;         /* what moves of each table: by move, then by the map's table */
    int64_t *disk;                 /* by shard: what all that arrives takes, with its indexes */
};

/* Counts the sharded tables' rows by their owner in the map and in `after`. */
MUST_CHECK bool estimate_plan(struct cluster *cluster, const struct ring *after,
                              const struct ring_diff *plan, bool exact, struct arena *arena,
                              struct estimate *estimate, shardring_error **error);

/* How to read a table: whole, or a sample that is as exact for a big table as for a small one. */
struct sample {
    const char *rows; /* a FROM item named "t" */
    double scale;     /* from the sample to the whole */
    double disk;      /* the whole table's size, with its indexes */
};

/* For the map's tables that are `sharded`, or are not, in order; then zeros. NULL on failure. */
const struct sample *estimate_samples(struct session *session, struct arena *arena,
                                      const struct map *map, bool sharded, bool exact,
                                      shardring_error **error);
