/* More ids for the shards that need them. */
#pragma once

#include "migrations/provision/ids.h"

/* Gives a new range to each shard on which the sequence is low or overlaps, as ids_refill does. */
MUST_CHECK bool refill_sequence(struct cluster *cluster, struct sequences *all, const char *name,
                                struct refill **refills, struct findings *findings,
                                shardring_error **error);
