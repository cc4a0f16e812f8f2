/* The one engine that runs every plan, and that goes on with it or takes it back. */
#pragma once

#include "migrations/plan/proposal.h"

/* Refuses a proposal that no change can carry out. */
MUST_CHECK bool change_check(const struct proposal *proposal, shardring_error **error);

/*
 * Makes the proposed change. With `keep_source` it stops before the purge, and stays open. Sets
 * `change` once the change has begun, whatever becomes of it.
 */
MUST_CHECK bool change_start(struct proposal *proposal, const char *command, bool keep_source,
                             struct change **change, shardring_error **error);

/* The limits that this run takes from its settings, in place of those that the change has kept. */
struct renewed_limits {
    bool jobs, max_rate, max_pause;
};

struct take_up {
    bool abort, keep_source, leave_unregistered;
    struct renewed_limits renewed;
};

/* Resumes or aborts the open change, and sets `change` to it, if there is one. */
MUST_CHECK bool change_take_up(struct cluster *cluster, struct take_up how, struct change **change,
                               shardring_error **error);

/* For the engine's own files. */

/* Runs a new change of any kind, which keeps this host's limits. If it stops, notes why. */
MUST_CHECK bool change_run(struct cluster *cluster, struct change *change, shardring_error **error);

/* What a change is meant to reach, as the journal keeps it, with no moves yet. */
json_t *change_plan_for(const struct map *target);
double change_weight(const struct change *change, const char *shard);
/* Whether the joining shards have their schema, ids and reference tables. No move starts before. */
bool change_is_filled(const struct change *change);

/* Gives the map its final shards, weights and pins, and records the change as `state`. */
MUST_CHECK bool change_close(struct cluster *cluster, struct change *change,
                             enum change_state state, shardring_error **error);
