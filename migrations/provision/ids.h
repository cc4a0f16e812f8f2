/* Giving ranges of ids to new shards, and more to any shard. Every call can be repeated. */
#pragma once

#include "migrations/provision/sequences.h"
#include "migrations/shard/findings.h"

/* first_ids.c: of each sequence, gives every new shard half of the most room that any has. */
MUST_CHECK bool ids_give_first(struct cluster *cluster, int64_t change, shardring_error **error);

/* A new range for one shard's part of a sequence, as the application will see it. */
struct refill {
    struct refill *next;
    const char *sequence, *shard;
    int64_t first, last;
};

/*
 * The full names of the `chosen` sequences, which may lack their schemas, or of all if none is
 * chosen; and then NULL. For those that need new ranges, it finds what widths_check does.
 */
const char **ids_choose(struct cluster *cluster, const struct sequences *all,
                        const char *const *chosen, struct findings *findings,
                        shardring_error **error);
/*
 * Each of those passes the ids that rows have taken, and gets a new range on each shard where it is
 * low or overlaps. The ranges are appended to `refills`. What cannot be refilled is a problem in
 * `findings`, whose arena holds the results. A cluster that is open for reading is not changed.
 */
MUST_CHECK bool ids_refill(struct cluster *cluster, struct sequences *all, const char *const *names,
                           struct refill **refills, struct findings *findings,
                           shardring_error **error);

/*
 * The same for the sequences of tables that are `added` to a split cluster, which a migration may
 * have made on each shard by itself. Without `divide` it only checks them.
 */
MUST_CHECK bool ids_register(struct cluster *cluster, const struct map *added, bool divide,
                             struct findings *findings, shardring_error **error);
