/* Publishing the cluster's map: to the shards, and then to this host's catalog. */
#pragma once

#include "migrations/cluster/each_shard.h"

/* A new shard that lacks the shardring schema is always left out. */
enum publish_rule {
    PUBLISH_TO_ALL,       /* fails if a shard is down */
    PUBLISH_TO_CONNECTED, /* leaves out the shards that are not connected */
    PUBLISH_BEST_EFFORT   /* the same, and goes on if a shard fails */
};

/*
 * The first shard gets it first, because set_address.c relies on that one to have the newest map.
 * The rest get it at once. `store` may be NULL. Otherwise it runs in place of install_map, to store
 * more with the map.
 */
MUST_CHECK bool publish_map(struct cluster *cluster, enum publish_rule rule, shard_work *store,
                            void *context, shardring_error **error);

/* Fits the guards to the map's tables, one shard at a time: a table's writers wait meanwhile. */
MUST_CHECK bool publish_guards(struct cluster *cluster, enum shard_set set,
                               shardring_error **error);
