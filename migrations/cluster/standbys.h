/* A shard's standbys: waiting until they have its commits, and not writing faster than they replay.
 */
#pragma once

#include "migrations/cluster/cluster.h"

/*
 * Waits until the standbys hold all that the server has committed. Fails, saying what to do, once
 * one has got no further for retry_time.
 */
MUST_CHECK bool standbys_await(const struct cluster *cluster, struct session *session,
                               struct blocker_sink sink, shardring_error **error);

enum { MOST_STANDBYS = 64 };

/* Starts with the first two set, and the rest 0. */
struct pace {
    struct cluster *cluster;
    struct session *session; /* on the shard that is written to, and in no transaction */

    int64_t next_look;
    struct standby {
        int64_t pid;
        int64_t least_lag;              /* in bytes, as all lags are */
        int64_t waited_since, lag_then; /* 0 unless it is being waited for */
        int64_t ignored_until, ignored_for;
        bool told;
    } standbys[MOST_STANDBYS];
};

/*
 * Call this before the first write, and after each few megabytes. It waits while a standby's lag is
 * well above what it was, but only as long as waiting makes it less.
 */
MUST_CHECK bool standbys_keep_pace(struct pace *pace, shardring_error **error);
