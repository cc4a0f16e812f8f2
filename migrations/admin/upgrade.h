/* Bringing a cluster's shards, and this host's catalog, to this release's formats. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/formats.h"

enum upgrade_state {
    UPGRADE_DUE,
    UPGRADE_DONE,
    UPGRADE_NOT_NEEDED,
    UPGRADE_NO_SCHEMA, /* a new shard, which will get this release's */
    UPGRADE_LEFT       /* it did not answer, or its upgrade failed */
};

struct shard_upgrade {
    const char *shard;
    enum upgrade_state state;
    int format; /* that it had; 0 if that is not known */
    shardring_error *failure;
};

struct upgrade {
    struct cluster *cluster;
    struct shard_upgrade *shards; /* those of the cluster's map, in its order */
    size_t count;
    enum upgrade_state catalog;
};

/*
 * Finds what is to be done, and changes nothing. Fails if another operator is at work, or if a
 * shard answers and cannot be upgraded. Free the upgrade either way.
 */
MUST_CHECK bool upgrade_plan(struct cluster *cluster, struct upgrade *upgrade,
                             shardring_error **error);
/* Upgrades each shard in one transaction, and then the catalog. A shard that fails is left. */
MUST_CHECK bool upgrade_run(struct upgrade *upgrade, shardring_error **error);
size_t upgrade_count(const struct upgrade *upgrade, enum upgrade_state state);
void upgrade_free(struct upgrade *upgrade);
