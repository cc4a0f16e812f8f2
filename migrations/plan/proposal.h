/*
 * A change before it is made: its target, its plan, and what the preflight says of it. Making one
 * changes nothing anywhere, so a dry run prints the same proposal that a real one would run.
 */
#pragma once

#include "migrations/journal/journal.h"
#include "migrations/plan/estimate.h"
#include "migrations/shard/findings.h"

struct proposal_options {
    bool exact;              /* count rows, rather than sample */
    bool allow_parted_rows;  /* go on although foreign keys will cross shards */
    bool leave_unregistered; /* go on although a removed shard has rows of its own */
};

struct proposal {
    struct cluster *cluster; /* its map gains the new shards, with no weight and no tokens */
    struct proposal_options options;
    struct arena arena;
    struct change *previous; /* the newest so far, or NULL */

    struct map *target; /* the same shards, with the weights, ring and pins that they are to have */
    struct ring_diff *plan;
    struct estimate estimate;
    double *round_trips; /* in milliseconds, by shard; NULL until they are measured */
    struct findings findings;
};

/* Fails if a shard does not answer, or a change is open. */
struct proposal *proposal_begin(struct cluster *cluster, struct proposal_options options,
                                shardring_error **error);
void proposal_free(struct proposal *proposal);

/* Ask this before adding any, since each addition connects to its shard. */
MUST_CHECK bool proposal_has_room(const struct proposal *proposal, size_t new_shards,
                                  shardring_error **error);
MUST_CHECK bool proposal_add(struct proposal *proposal, const char *name, const char *dsn,
                             double weight, shardring_error **error);
MUST_CHECK bool proposal_remove(struct proposal *proposal, const char *name,
                                shardring_error **error);
MUST_CHECK bool proposal_set_weight(struct proposal *proposal, const char *name, double weight,
                                    shardring_error **error);

/* These two choose the target ring themselves, and move one token at most. */
MUST_CHECK bool proposal_pin(struct proposal *proposal, const struct pin *pin,
                             shardring_error **error);
MUST_CHECK bool proposal_unpin(struct proposal *proposal, const struct pin *pin,
                               shardring_error **error);

/* Chooses the target ring for the target's weights. `partners` is as for placement_place. */
MUST_CHECK bool proposal_place(struct proposal *proposal, const bool *partners,
                               shardring_error **error);

/*
 * The same, but with no new weight nothing moves. If one shard has a new weight, and its share goes
 * the other way, sets `contrary` to that shard of the target.
 */
MUST_CHECK bool proposal_place_weights(struct proposal *proposal, const struct shard **contrary,
                                       shardring_error **error);

/*
 * Plans the way to the target ring, measures the round trips, runs the preflight and, if that
 * passes, counts the rows.
 */
MUST_CHECK bool proposal_examine(struct proposal *proposal, shardring_error **error);
