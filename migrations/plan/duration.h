/* How long a plan and its pauses will take, judged by the round trips and by past changes. */
#pragma once

#include "migrations/plan/proposal.h"

struct pace {
    double seconds;
    int64_t rate;   /* bytes a second for each worker, from the mark to the end of the purge */
    int64_t jobs;   /* the workers that have a source to work on */
    int measured;   /* the past changes that the rate comes from; 0 if it is the default */
    bool is_capped; /* max_rate, and not that rate, sets the time */
    bool has_small_moves; /* so small that their number sets the time, and no rate does */
};

/* Measures the round trip to each shard. */
MUST_CHECK bool duration_measure(struct proposal *proposal, shardring_error **error);

/* The milliseconds for which a move's keys will wait, if no long transaction holds one of them. */
double duration_pause(const struct proposal *proposal, const struct ring_diff_move *move);
/* Adds a problem to the findings if some move's pause cannot fit into max_pause. */
void duration_check_pause(struct proposal *proposal);

/* For a proposal whose rows have been counted. */
struct pace duration_forecast(const struct proposal *proposal);

/* Notes in the journal how fast a change went that was done in one run. Best effort. */
void duration_note(struct cluster *cluster, struct change *change, int64_t milliseconds);
