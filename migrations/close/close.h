/* The last phase of a change. */
#pragma once

#include "migrations/journal/journal.h"

/*
 * Gives the map its final shards, weights and pins, and records the change as `state`. After a
 * failure the change is still open.
 */
MUST_CHECK bool close_and_publish(struct cluster *cluster, struct change *change,
                                  enum change_state state, shardring_error **error);
