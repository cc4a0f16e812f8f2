/*
 * Using only the replicas that are within the lag limit, and saying why one is not used.
 *
 * A standby cannot know its own lag: cut off from its primary, it has replayed all that it has
 * received. So the router notes how far the primary is, and when. A standby that has passed that
 * goal is good until the limit has run out, counted from then. Each connection is checked by
 * itself, since one address may lead to several standbys.
 */
#include "router/wire/pool.h"

#include <inttypes.h>
#include <stdio.h>

#include "router/base/clock.h"
#include "schema/sql.h"

/* How often to check within the lag limit: a replica that is fresh, and one that is not. */
enum { CHECKS_IF_FRESH = 2, CHECKS_IF_BEHIND = 20 };
/* Milliseconds that replica_check waits for a standby, and between its looks. */
enum { LONGEST_CHECK = 6000, CHECK_INTERVAL = 20 };

/* A position in the WAL costs nothing, but not every service tells it. An id may cost a commit. */
static const struct {
    const char *goal, *passed;
} queries[] = {
    [GOAL_POSITION] = {"SELECT pg_catalog.pg_current_wal_flush_lsn()",
                       "SELECT pg_catalog.pg_last_wal_replay_lsn() OPERATOR(pg_catalog.>=) $1"},
    [GOAL_TRANSACTIONS] = {sql_router_replica_goal, sql_router_replica_passed},
};

static int64_t limit_of(const struct pool *replica)
{
    return replica->connector->config->max_lag;
}

static bool ask_primary(struct pool *primary, struct goal *goal, shardring_error **error)
{
    bool full = false;
    struct connection *connection = pool_acquire(primary, POOL_SHORT_WAIT, &full, error);
    PGresult *result =
        connection ? connection_query(connection, queries[goal->kind].goal, 0, NULL, error) : NULL;
    const bool answered = result != NULL;

    if (PQntuples(result) == 1)
        snprintf(goal->text, sizeof goal->text, "%s", PQgetvalue(result, 0, 0));
    PQclear(result);
    if (connection)
        pool_release(connection);
    return answered || error_context(error, "its primary does not say how far it is");
}

/* The pool's latest, which may be empty. One thread at a time renews that. */
static bool take_goal(struct pool *replica, struct goal *goal, shardring_error **error)
{
    int64_t due = atomic_load(&replica->next_goal);
    struct goal renewed = {.kind = atomic_load(&replica->goal_kind), .time = clock_now()};
    const bool renews = renewed.time >= due &&
                        atomic_compare_exchange_strong(&replica->next_goal, &due, NO_DEADLINE);
    const bool ok = !renews || ask_primary(replica->primary, &renewed, error);

    pthread_mutex_lock(&replica->lock);
    if (renews)
        replica->goal = renewed;
    *goal = replica->goal;
    pthread_mutex_unlock(&replica->lock);
    if (renews)
        atomic_store(&replica->next_goal, clock_now() + limit_of(replica) / CHECKS_IF_BEHIND);
    return ok;
}

/* Drops the connection's goal, if it has one, unless its standby has yet to pass that. */
static bool ask_standby(struct connection *connection, shardring_error **error)
{
    struct lag *lag = &connection->lag;

    if (!*lag->goal.text)
        return true;

    PGresult *result = connection_query(connection, queries[lag->goal.kind].passed, 1,
                                        (const char *[]){lag->goal.text}, error);
    const bool answered = result != NULL;
    const bool passed = PQntuples(result) == 1 && *PQgetvalue(result, 0, 0) == 't';

    PQclear(result);
    if (passed)
        lag->fresh_until = lag->goal.time + limit_of(connection->pool);
    if (passed || !answered)
        *lag->goal.text = '\0';
    return answered || error_context(error, "it does not say how far it is");
}

/* Fails if the standby is known to be too far behind, or if that cannot be found out. */
static bool measure(struct connection *connection, shardring_error **error)
{
    struct lag *lag = &connection->lag;
    const int64_t limit = limit_of(connection->pool), now = clock_now();

    /* Under load a standby is always a little behind, so a goal is kept until it is too old. */
    if (!ask_standby(connection, error))
        return false;

    const bool late = *lag->goal.text && now >= lag->goal.time + limit;
    const bool due = !*lag->goal.text && now >= lag->fresh_until - limit / CHECKS_IF_FRESH;
    if ((late || due) &&
        !(take_goal(connection->pool, &lag->goal, error) && ask_standby(connection, error)))
        return false;
    if (!late || clock_now() < lag->fresh_until)
        return true;
    fail(error, SHARDRING_UNAVAILABLE, "it is more than %" PRId64 " ms behind its primary", limit);
    return error_hint(error,
                      "See whether it still receives and replays the WAL, or raise max_lag.");
}

static bool measure_somehow(struct connection *connection, shardring_error **error)
{
    struct pool *replica = connection->pool;
    const enum goal_kind kind = atomic_load(&replica->goal_kind);
    int64_t due = 0;

    if (measure(connection, error))
        return true;
    if (kind != GOAL_POSITION || shardring_error_code(*error) != SHARDRING_SQL)
        return false;

    /* A server has refused the function. Ask for the other kind now, unless a thread is asking. */
    atomic_store(&replica->goal_kind, GOAL_TRANSACTIONS);
    if ((due = atomic_load(&replica->next_goal)) != NO_DEADLINE)
        atomic_compare_exchange_strong(&replica->next_goal, &due, 0);
    error_clear(error);
    return measure(connection, error);
}

/* Sets `reason` if a check has just shown why not. */
static bool is_fresh(struct connection *connection, shardring_error **reason)
{
    struct lag *lag = &connection->lag;
    const int64_t limit = limit_of(connection->pool), now = clock_now();

    if (!limit)
        return true;
    if (now >= lag->next_check && now >= lag->fresh_until - limit / CHECKS_IF_FRESH) {
        measure_somehow(connection, reason);
        lag->next_check = clock_now() + limit / CHECKS_IF_BEHIND;
    }
    return !connection->broken && clock_now() < lag->fresh_until;
}

static struct connection *acquire(struct pool *replica, shardring_error **reason)
{
    bool full = false;
    struct connection *connection = pool_acquire(replica, POOL_SHORT_WAIT, &full, reason);

    if (connection && is_fresh(connection, reason))
        return connection;
    if (!connection || connection->broken)
        atomic_store(&replica->next_try, clock_now() + limit_of(replica) / CHECKS_IF_BEHIND);
    if (connection)
        pool_release(connection);
    return NULL;
}

/* Tells the log when a replica stops serving, and when it starts again. */
static void report(struct pool *replica, bool serves, const shardring_error *reason)
{
    if (serves == !atomic_load(&replica->unused) || (!serves && !reason) ||
        atomic_exchange(&replica->unused, !serves) == !serves)
        return;
    connector_log(
        replica->connector, serves ? SHARDRING_LOG_INFO : SHARDRING_LOG_WARNING,
        replica->shard->name, "replica \"%s\" %s%s", replica->replica,
        serves ? "is used again" : "is not used: ", serves ? "" : shardring_error_message(reason));
}

struct connection *replica_acquire(struct pool *primary)
{
    const size_t count = primary->shard->replica_count, first = primary->next_replica++;
    struct connection *connection = NULL;

    for (size_t i = 0; !connection && i < count; i++) {
        struct pool *replica = primary->replicas[(first + i) % count];
        shardring_error *reason = NULL;

        if (clock_now() < atomic_load(&replica->next_try))
            continue;
        connection = acquire(replica, &reason);
        if (!task_is_cancelled(connector_task(primary->connector)))
            report(replica, connection != NULL, reason);
        shardring_error_free(reason);
    }
    return connection;
}

bool replica_check(struct pool *replica, shardring_error **error)
{
    const int64_t deadline = clock_deadline(LONGEST_CHECK);
    shardring_error *reason = NULL;
    struct connection *connection = NULL;

    while (!(connection = acquire(replica, &reason)) && !reason && clock_now() < deadline)
        poll(NULL, 0, CHECK_INTERVAL);
    if (connection)
        pool_release(connection);
    return !reason || error_pass(error, reason);
}
