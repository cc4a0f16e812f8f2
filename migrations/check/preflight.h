/* The preflight: refusing, before anything changes, all that can be known to fail. */
#pragma once

#include "migrations/check/checks.h"
#include "migrations/placement/ring_diff.h"

/*
 * Checks every shard's database and the map's tables. What only stands in the way of a move is
 * reported as `move`. Where that is only a warning, as in registering tables, only the tables that
 * are new to the shards are checked, if there are any.
 *
 * These functions fail only if they cannot check; what they find is in `findings`.
 */
MUST_CHECK bool preflight_cluster(struct cluster *cluster, enum severity move,
                                  struct findings *findings, shardring_error **error);

struct preflight_plan {
    const struct map *target;
    const struct ring_diff *plan;
    enum severity parted;      /* of a foreign key whose rows will be on different shards */
    enum severity left_behind; /* of rows that only a leaving shard has */
};

/* The same, and the new and leaving shards, and the rows that the plan parts or joins. */
MUST_CHECK bool preflight_plan(struct cluster *cluster, const struct preflight_plan *planned,
                               struct findings *findings, shardring_error **error);

/*
 * Refuses each difference that several shards would make, unless it is accepted. preflight_plan
 * ends with this. With `shows_all`, those that were accepted earlier get a note.
 */
MUST_CHECK bool preflight_differences(struct cluster *cluster, bool shows_all,
                                      struct findings *findings, shardring_error **error);

/* Says what sharding changes for the application. */
void preflight_explain(struct findings *findings);
