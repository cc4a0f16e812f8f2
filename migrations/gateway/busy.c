/*
 * Changing the gateway while others use it.
 *
 * This is no pause in the sense of migrations/shard/pause.h. A gateway that is out of date gives
 * errors, so its readers may wait for as long as the change takes. Each try therefore stays in
 * a lock's queue, where no new reader gets ahead, while a second session looks at who is in front.
 */
#include "migrations/gateway/internal.h"

#include <stdio.h>

#include "migrations/shard/locks.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum {
    LOOK_MS = 100,
    QUIET_MS = 1000, /* before anyone is named */
    GRACE_MS = 2000, /* before anyone is ended */
    LOCK_WAIT_MS = 3000,
    REST_MS = 300, /* between tries, for the readers that have queued, and for another refresh */
    BRIEF_MS = 4000
};

struct busy {
    struct gateway *gateway;
    int64_t patience; /* or 0, for no limit; all times are milliseconds */
    bool may_end;

    struct session *observer; /* NULL until a statement is slow, or if it is refused */
    bool observer_tried;
    int64_t looked;
    int64_t waited; /* for others, and not for its own work */
    bool named;
    char who[400], refusal[200]; /* as schema/shard/holders.sql has last given them */
};

static bool is_late(const struct busy *busy)
{
    return busy->patience > 0 && busy->waited >= busy->patience;
}

static bool fail_busy(const struct busy *busy, shardring_error **error)
{
    fail(error, SHARDRING_TIMEOUT, "the gateway is busy");
    if (*busy->who)
        error_detail(error, "In the way: %s.", busy->who);
    return error_hint(error, "%s",
                      *busy->refusal ? busy->refusal
                                     : "Try again once the open transactions there have ended.");
}

/* Runs one of the queries in schema/shard that need a table of the gateway's readers. */
static const PGresult *ask(const struct busy *busy, struct arena *arena, const char *query,
                           const char *value)
{
    return session_rows(busy->observer, arena,
                        format(arena,
                               "WITH refresh(lock) AS (VALUES (ARRAY[" LOCK_GATEWAY "])),"
                               " gateway_readers AS MATERIALIZED (%s) %s",
                               sql_gateway_sessions, query),
                        PARAMS(value), NULL);
}

/* Whether anyone is in the way. If that cannot be found out, lock_timeout ends the wait. */
static bool find_holders(struct busy *busy, const char *pid)
{
    enum { WHO, ONLY_READERS, REFUSAL };
    SCOPED_ARENA arena = {0};

    if (!busy->observer_tried)
        busy->observer = database_log_in(busy->gateway, NULL);
    busy->observer_tried = true;

    const char *blockers = session_value(busy->observer, sql_shard_blockers, PARAMS(pid), NULL);
    const PGresult *holders =
        blockers && *blockers ? ask(busy, &arena, sql_shard_holders, format(&arena, "%s", blockers))
                              : NULL;
    if (!holders || PQgetisnull(holders, 0, WHO))
        return false;
    snprintf(busy->who, sizeof busy->who, "%s", PQgetvalue(holders, 0, WHO));
    snprintf(busy->refusal, sizeof busy->refusal, "%s",
             result_bool(holders, 0, ONLY_READERS) ? PQgetvalue(holders, 0, REFUSAL) : "");
    return true;
}

/* The stop check of the gateway's session. */
static bool look(void *context, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct busy *busy = context;
    struct cluster *cluster = busy->gateway->cluster;
    const struct stop_check interrupt = cluster_stop_check(cluster);
    const struct session *session = busy->gateway->session;
    const int64_t since =
        clock_now() - (busy->looked > session->heard ? busy->looked : session->heard);

    if (!interrupt.check(interrupt.context, error))
        return false;
    if (since < LOOK_MS)
        return true;

    const char *pid = format_integer(&arena, session->pid);
    const bool is_blocked = find_holders(busy, pid);

    busy->looked = clock_now();
    if (!is_blocked)
        return true;
    busy->waited += since;
    if (busy->may_end && busy->waited >= GRACE_MS &&
        PQntuples(ask(busy, &arena, sql_shard_end_gateway_readers, pid)) > 0) {
        cluster_notice(cluster, "ending %s in the gateway, to update it", busy->who);
        return true;
    }
    if (busy->waited >= QUIET_MS && !busy->named) {
        cluster_notice(cluster, "waiting for %s in the gateway%s%s", busy->who,
                       *busy->refusal ? ". " : "", busy->refusal);
        busy->named = true;
    }
    return !is_late(busy) || fail_busy(busy, error);
}

static bool try_once(struct busy *busy, gateway_work *work, void *context, shardring_error **error)
{
    struct gateway *gateway = busy->gateway;

    session_close(gateway->session);
    gateway->session = database_log_in(gateway, error);
    if (!gateway->session)
        return false;
    gateway->session->stop_check = (struct stop_check){look, busy};

    /* Lock first: another command may be making or dropping the gateway. */
    const PGresult *database =
        session_runf(gateway->session, error,
                     "SET lock_timeout = %d; SELECT pg_advisory_lock(" LOCK_GATEWAY ")",
                     LOCK_WAIT_MS)
            ? database_examine(gateway, error)
            : NULL;
    const bool done = database && work(context, database, error);

    gateway->session->stop_check = cluster_stop_check(gateway->cluster);
    return done;
}

static bool keep_trying(struct busy *busy, gateway_work *work, void *context,
                        shardring_error **error)
{
    struct gateway *gateway = busy->gateway;

    for (;;) {
        shardring_error *failure = NULL;

        if (try_once(busy, work, context, &failure))
            return true;
        /* The server may report a lock timeout as a cancel. */
        if (!error_has_sqlstate(failure, SQLSTATE_LOCK_TIMEOUT) &&
            !error_has_sqlstate(failure, SQLSTATE_CANCELLED) &&
            !error_has_sqlstate(failure, "40P01"))
            return error_pass(error, failure);
        error_clear(&failure);

        busy->waited += REST_MS + (busy->observer ? 0 : LOCK_WAIT_MS);
        if (is_late(busy))
            return fail_busy(busy, error);

        /* If a shard has failed the try, the gateway's transaction still has its locks. */
        session_close(gateway->session);
        gateway->session = NULL;
        if (!session_sleep(cluster_stop_check(gateway->cluster), REST_MS, error))
            return false;
    }
}

bool busy_run(struct gateway *gateway, const struct gateway_request *request, gateway_work *work,
              void *context, shardring_error **error)
{
    const bool dry_run = request && request->dry_run;
    struct busy busy = {
        .gateway = gateway,
        .patience = request && !dry_run ? gateway->cluster->config->retry_time : BRIEF_MS,
        .may_end = !dry_run,
    };
    const bool done = keep_trying(&busy, work, context, error);

    session_close(busy.observer);
    return done || database_reword(error);
}
