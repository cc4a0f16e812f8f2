/* Giving ranges of ids to new shards, and more to any shard. Every call can be repeated. */
#pragma once

#include "migrations/provision/sequences.h"
#include "migrations/shard/findings.h"

/* The columns of schema/provision/id_columns.sql. */
enum { ID_SEQUENCE, ID_COLUMN, ID_IS_NARROW, ID_IS_LISTED };

/* first_ids.c: of each sequence, gives every new shard half of the most room that any has. */
MUST_CHECK bool ids_give_first(struct cluster *cluster, int64_t change, shardring_error **error);

/* A new range for one shard's part of a sequence, as the application will see it. */
struct refill {
    struct refill *next;
    const char *sequence, *shard;
    int64_t first, last;
};

/*
 * Gives a new range to each shard on which a sequence is low or overlaps, and appends it to
 * `refills`. What cannot be refilled is a problem in `findings`, whose arena holds the results.
 * A cluster that is open for reading is not changed.
 */
MUST_CHECK bool ids_refill(struct cluster *cluster, struct sequences *all, const char *name,
                           struct refill **refills, struct findings *findings,
                           shardring_error **error);
/* The same for the `chosen` sequences, with or without their schemas; for all if none is chosen. */
MUST_CHECK bool ids_refill_chosen(struct cluster *cluster, struct sequences *all,
                                  const char *const *chosen, struct refill **refills,
                                  struct findings *findings, shardring_error **error);
