/* A move's sessions on its two shards: who may use them, and when they give way. */
#include "migrations/move/internal.h"

#include "migrations/shard/watchdog.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum { MONITOR_INTERVAL_MS = 25 };

/*
 * A schema change that waits for the mover's locks would make all traffic wait behind it. This
 * never waits for the monitor: one call asks, and a later one takes the answer.
 */
static bool give_way(const struct session *session, struct session *monitor,
                     shardring_error **error)
{
    if (!session || !session->connection || !monitor)
        return true;
    if (PQtransactionStatus(monitor->connection) == PQTRANS_ACTIVE) {
        if (!session_has_answer(monitor))
            return true;

        const PGresult *waiter = session_receive(monitor, error);
        if (!waiter)
            return false;
        if (PQntuples(waiter) > 0) {
            reason_fail(error, REASON_TRY_AGAIN,
                        "gave way to a schema change by pid %s on shard \"%s\"",
                        PQgetvalue(waiter, 0, 0), session->shard);
            /* A busy backend would be slow to see that the connection has closed. */
            (void)!session_runf(monitor, NULL, "SELECT pg_cancel_backend(%d)", session->pid);
            return false;
        }
    }

    SCOPED_ARENA arena = {0};
    return PQtransactionStatus(session->connection) == PQTRANS_IDLE ||
           session_send(monitor, sql_move_give_way, PARAMS(format_integer(&arena, session->pid)),
                        error);
}

static bool check_stop(void *context, shardring_error **error)
{
    struct move *move = context;

    if (!cluster_stop_check(move->cluster).check(move->cluster, error))
        return false;
    if (atomic_load(&move->workers->halted))
        return reason_fail(error, REASON_INTERRUPTED, "another move failed");
    if (move->is_pausing)
        return watchdog_check(move->source, error);
    if (clock_now() < move->next_monitoring)
        return true;

    move->next_monitoring = clock_now() + MONITOR_INTERVAL_MS;
    return give_way(move->source, move->source_monitor, error) &&
           give_way(move->target, move->target_monitor, error);
}

bool sessions_sleep(struct move *move, int64_t milliseconds, shardring_error **error)
{
    return session_sleep((struct stop_check){check_stop, move}, milliseconds, error);
}

/*
 * The operator's lock goes with its connection. A mover that was away for long may get the lock
 * back, but must not go on by a plan and a map that are out of date.
 */
bool sessions_check_tenure(struct move *move, struct session *session, shardring_error **error)
{
    SCOPED_ARENA arena = {0};

    pthread_mutex_lock(&move->cluster->mutex);
    const char *entry = entry_text(&arena, move->workers->change);
    pthread_mutex_unlock(&move->cluster->mutex);

    const PGresult *superseded = session_query(session, sql_move_superseded, PARAMS(entry), error);
    if (!superseded || !result_bool(superseded, 0, 0))
        return superseded != NULL;
    fail(error, SHARDRING_MISUSE, "another operator has taken over the change");
    return error_hint(error, "`shardctl status` and `shardctl history` show what became of it.");
}

/* Whatever has been checked on a server holds only for as long as that server runs. */
static bool check_same_server(struct move *move, struct session *session, int64_t *started,
                              shardring_error **error)
{
    const struct map *map = move->cluster->map;
    const PGresult *row = session_query(session, "SELECT " SERVER_STARTED, NULL, error);
    if (!row)
        return false;

    *started = result_integer(row, 0, 0);
    const int64_t before = atomic_exchange(
        &move->workers->started[shard_index(map, map_shard(map, session->shard))], *started);
    if (before == 0 || before == *started)
        return true;
    atomic_store(&move->workers->restarted, true);
    return reason_fail(error, REASON_TRY_AGAIN, "shard \"%s\" has restarted or failed over",
                       session->shard);
}

static bool open_sessions(struct move *move, const char *shard, struct session **session,
                          struct session **monitor, int64_t *started, shardring_error **error)
{
    struct cluster *cluster = move->cluster;

    /* The operator's lock goes with the cluster's own session, which may have been lost too. */
    pthread_mutex_lock(&cluster->mutex);
    struct session *own = cluster_session(cluster, shard, error);
    const bool held = own && session_run(own, "SELECT", NULL, error);
    if (held)
        watchdog_disconnect(own); /* the move's sessions may need its place */
    pthread_mutex_unlock(&cluster->mutex);

    if (!held || !(*monitor = cluster_connect(cluster, shard, cluster_stop_check(cluster), error)))
        return false;
    *session = cluster_connect(cluster, shard, (struct stop_check){check_stop, move}, error);
    return *session && inspect_widen_path(*session, error) &&
           check_same_server(move, *session, started, error) &&
           sessions_check_tenure(move, *session, error);
}

bool sessions_open_source(struct move *move, shardring_error **error)
{
    return open_sessions(move, move->plan->source, &move->source, &move->source_monitor,
                         &move->source_started, error);
}

bool sessions_open_target(struct move *move, shardring_error **error)
{
    return open_sessions(move, move->plan->target, &move->target, &move->target_monitor,
                         &move->target_started, error);
}

bool sessions_open(struct move *move, shardring_error **error)
{
    return sessions_open_source(move, error) && sessions_open_target(move, error);
}

void sessions_close(struct move *move)
{
    struct session **sessions[] = {&move->source, &move->target, &move->source_monitor,
                                   &move->target_monitor};

    for (size_t i = 0; i < LENGTH(sessions); i++) {
        session_close(*sessions[i]);
        *sessions[i] = NULL;
    }
}

bool sessions_raise_fence(struct move *move, shardring_error **error)
{
    const PGresult *row = session_rows(move->target, &move->arena, sql_move_raise_fence,
                                       PARAMS(move->plan->name), error);

    if (row) {
        move->fence = PQgetvalue(row, 0, 0);
        move->log_suffix = PQgetvalue(row, 0, 1);
    }
    return row != NULL;
}

const char *sessions_fenced_begin(const struct move *move, struct arena *arena)
{
    /* The row's lock also orders this transaction after one whose COMMIT is still in flight. */
    return format(arena,
                  "BEGIN; " AS_MOVER "; DO $$ BEGIN"
                  " UPDATE shardring.arrivals SET fence = fence WHERE move = '%s' AND fence = '%s';"
                  " IF NOT FOUND THEN RAISE 'another operator has taken over the move'; END IF;"
                  " END $$",
                  move->plan->name, move->fence);
}

bool sessions_begin_target(struct move *move, shardring_error **error)
{
    SCOPED_ARENA arena = {0};

    return session_run(move->target, sessions_fenced_begin(move, &arena), NULL, error);
}
