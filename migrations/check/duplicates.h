/* Values that two shards have, in tables that are about to be sharded. */
#pragma once

#include "migrations/check/checks.h"

/*
 * Finds those of the unique indexes of `added`, and the ids that a sequence has given on two shards
 * because a migration made it on each. One database would have neither.
 */
MUST_CHECK bool duplicates_check(struct cluster *cluster, const struct map *added,
                                 struct findings *findings, shardring_error **error);
