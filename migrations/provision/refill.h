/* Keeping every shard supplied with ids. */
#pragma once

#include "migrations/provision/sequences.h"

/* The columns of schema/provision/id_columns.sql. */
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
