/*
 * Working on the shards of the cluster's map: all at once, or in the map's order.
 */
#pragma once

#include "migrations/cluster/cluster.h"

/* Which shards take part, and what happens if one is down or new. */
enum shard_set {
    /* These connect again if need be, end any open transaction, and fail if a shard is down. */
    SHARDS_ALL,     /* a new shard may still lack the shardring schema */
    SHARDS_MEMBERS, /* all must answer, but those that lack the schema are left out */
    SHARDS_OWNERS,  /* all but the new shards */
    SHARDS_NEW,

    /* These use the sessions as they are, and leave out a shard that is not connected. */
    SHARDS_CONNECTED_MEMBERS,
    SHARDS_CONNECTED_OWNERS
};

/*
 * One shard after another, for work whose order matters or that uses two shards:
 *
 *     struct shard_walk walk = each_shard(cluster, SHARDS_ALL);
 *
 *     while (each_shard_next(&walk, error))
 *         if (!work(walk.session, error))
 *             return false;
 *     return !walk.failed;
 */
struct shard_walk {
    struct cluster *cluster;
    enum shard_set set;
    struct session *session;
    uint32_t index, next; /* in the map */
    bool failed;          /* a shard that had to answer did not */
};

struct shard_walk each_shard(struct cluster *cluster, enum shard_set set);
MUST_CHECK bool each_shard_next(struct shard_walk *walk, shardring_error **error);

/* One shard's part of the work. `index` is its place in the map. */
typedef bool shard_work(void *context, struct session *session, uint32_t index,
                        shardring_error **error);

/*
 * Works on all shards of the set at once. Nothing starts unless all that must answer do. Every part
 * runs to its end, and the error is that of the first shard in the map that failed.
 *
 * The parts take turns, and a turn ends only while a part waits for its server. So they may share
 * an arena or a sum without a lock, but their order is not fixed: keep by `index` what users will
 * see. A part may use no other session, and must not wait for a mutex that the caller holds.
 */
MUST_CHECK bool each_shard_work(struct cluster *cluster, enum shard_set set, shard_work *work,
                                void *context, shardring_error **error);

/* The same for one statement. Gives the results by index, with NULL for a shard left out. */
const PGresult **each_shard_query(struct cluster *cluster, enum shard_set set, struct arena *arena,
                                  const char *sql, const char *const *params,
                                  shardring_error **error);
/* The same, with no results. */
MUST_CHECK bool each_shard_run(struct cluster *cluster, enum shard_set set, const char *sql,
                               const char *const *params, shardring_error **error);
