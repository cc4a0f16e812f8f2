/*
 * Using only the replicas that are within the lag limit.
 *
 * A standby cannot know its own lag: cut off from its primary, it has replayed all that it has
 * received. So the router notes the primary's position in the log, and when. A standby that has
 * passed that position is good until the limit has run out, counted from then.
 */
#include "router/wire/pool.h"

#include <stdio.h>

#include "router/base/clock.h"

/* How often to check within the lag limit: a replica that is fresh, and one that is not. */
enum { CHECKS_IF_FRESH = 2, CHECKS_IF_BEHIND = 20 };

/* The first value of one of the router's own queries, or "". */
static void ask(struct pool *pool, const char *sql, const char *value, char answer[POSITION_SIZE])
{
    bool full = false;
    struct connection *connection = pool_acquire(pool, POOL_SHORT_WAIT, &full, NULL);
    PGresult *result =
        connection ? connection_query(connection, sql, value != NULL, &value, NULL) : NULL;

    snprintf(answer, POSITION_SIZE, "%s", PQntuples(result) == 1 ? PQgetvalue(result, 0, 0) : "");
    PQclear(result);
    if (connection)
        pool_release(connection);
}

static void measure(struct pool *replica, int64_t now, int64_t limit)
{
    struct lag *lag = &replica->lag;
    char passed[POSITION_SIZE] = "";

    /* Under load a standby is always a little behind, so a goal is kept until it is too old. */
    if (!*lag->goal || now >= lag->goal_time + limit) {
        lag->goal_time = now;
        ask(replica->primary, "SELECT pg_catalog.pg_current_wal_flush_lsn()", NULL, lag->goal);
    }
    if (*lag->goal)
        ask(replica, "SELECT pg_catalog.pg_last_wal_replay_lsn() OPERATOR(pg_catalog.>=) $1",
            lag->goal, passed);
    if (*passed == 't') {
        *lag->goal = '\0';
        atomic_store(&lag->fresh_until, lag->goal_time + limit);
    }
    atomic_store(&lag->next_check, *passed == 't' ? lag->goal_time + limit / CHECKS_IF_FRESH
                                                  : clock_now() + limit / CHECKS_IF_BEHIND);
}

static bool is_fresh(struct pool *replica)
{
    const int64_t limit = replica->connector->config->max_lag, now = clock_now();
    int64_t due = atomic_load(&replica->lag.next_check);

    if (!limit)
        return true;
    if (now >= due && atomic_compare_exchange_strong(&replica->lag.next_check, &due, NO_DEADLINE))
        measure(replica, now, limit);
    return clock_now() < atomic_load(&replica->lag.fresh_until);
}

struct connection *replica_acquire(struct pool *primary)
{
    const size_t count = primary->shard->replica_count, first = primary->next_replica++;

    for (size_t i = 0; i < count; i++) {
        struct pool *replica = primary->replicas[(first + i) % count];
        bool full = false;
        struct connection *connection =
            is_fresh(replica) ? pool_acquire(replica, POOL_SHORT_WAIT, &full, NULL) : NULL;

        if (connection)
            return connection;
    }
    return NULL;
}
