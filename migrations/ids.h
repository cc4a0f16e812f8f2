/* Keeping every shard supplied with ids. */
#pragma once

#include "migrations/sequences.h"

/* The id that a mirrored one stands for. */
int64_t ids_actual(const struct sequence *sequence, int64_t mirrored);
/* The end of its range, or of what its columns can hold. */
int64_t ids_end(const struct sequence *sequence);
/* Whether less than a tenth of its range is left. */
bool ids_are_low(const struct sequence *sequence);
/* Whether another of the `count` shards has some of its range. */
bool ids_overlap(const struct sequences *all, size_t count, const struct sequence *sequence);

/* The columns of schema/inspect/id_columns.sql. */
enum { ID_SEQUENCE, ID_COLUMN, ID_IS_NARROW, ID_IS_LISTED };

/* A new range for one shard's part of a sequence, as the application will see it. */
struct refill {
    struct refill *next;
    const char *sequence, *shard;
    int64_t first, last;
};

/*
 * Gives a new range to each shard on which a sequence is low or overlaps, and appends it to
 * `refills`. What cannot be refilled is a problem in `findings`, whose arena holds the results.
 * A cluster that is open for reading is not changed. Repeatable.
 */
MUST_CHECK bool ids_refill(struct cluster *cluster, struct sequences *all, const char *name,
                           struct refill **refills, struct findings *findings,
                           shardring_error **error);
