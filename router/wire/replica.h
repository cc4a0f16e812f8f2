/* Choosing a standby that is fresh enough to read from. */
#pragma once

#include "router/wire/pool.h"

/*
 * A connection to one of the shard's replicas, which has all that was committed `max_lag` ago.
 * NULL if there is none; the primary serves then.
 */
struct connection *replica_acquire(struct pool *primary);
