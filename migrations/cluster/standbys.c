/* Reading how far a shard's standbys are, and waiting for them. */
#include "migrations/cluster/standbys.h"

#include <inttypes.h>

#include "router/base/clock.h"
#include "schema/sql.h"

/* The columns of schema/shard/standbys.sql. */
enum { WHO, PID, STORED, REPLAYED, ADVICE };

enum {
    POLL_MS = 50,
    QUIET_MS = 500,
    NO_STANDBY_MS = 5000, /* until a server that has none is asked again */

    ALLOWED_GROWTH = 16 << 20,
    LEAST_GAIN = 256 << 10, /* that a standby must make in PATIENCE_MS, to be waited for */
    PATIENCE_MS = 1500,
    FIRST_IGNORED_MS = 10000,
    LONGEST_IGNORED_MS = 160000
};

/* The standbys. Only if there are any, the server is asked for the `end` of its WAL. */
static const PGresult *look(struct session *session, struct arena *arena, int64_t *end,
                            shardring_error **error)
{
    const PGresult *rows = session_rows(session, arena, sql_shard_standbys, NULL, error);

    if (PQntuples(rows) == 0)
        return rows;
    if (!session_run(session, "SELECT pg_current_wal_flush_lsn() - '0/0'", NULL, error))
        return NULL;
    *end = result_integer(session->result, 0, 0);
    return rows;
}

/* The row of the standby that has stored least, if that is less than `end`; else -1. */
static int find_last(const PGresult *rows, int64_t end)
{
    int last = -1;

    for (int row = 0; row < PQntuples(rows); row++)
        if (result_integer(rows, row, STORED) < end) {
            end = result_integer(rows, row, STORED);
            last = row;
        }
    return last;
}

static bool fail_behind(const char *who, const char *advice, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "%s has not received the cutover", who);
    error_detail(error, "The keys have moved, and are served. The source keeps their old rows, "
                        "since a failover to that standby would need them.");
    return error_hint(error, "%s Then run `shardctl resume`.", advice);
}

bool standbys_await(const struct cluster *cluster, struct session *session,
                    struct blocker_sink sink, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const int64_t start = clock_now(), limit = cluster->config->retry_time;
    int64_t end = 0, furthest = -1, advanced = start;
    const PGresult *rows = look(session, &arena, &end, error);

    for (int last; (last = find_last(rows, end)) >= 0;) {
        const char *who =
            format(&arena, "%s on shard \"%s\"", PQgetvalue(rows, last, WHO), session->shard);
        const char *advice = PQgetvalue(rows, last, ADVICE);

        if (result_integer(rows, last, STORED) > furthest) {
            furthest = result_integer(rows, last, STORED);
            advanced = clock_now();
        } else if (limit > 0 && clock_now() - advanced >= limit) {
            return fail_behind(who, advice, error);
        }
        if (clock_now() - start >= QUIET_MS)
            sink.blocked(sink.context, PQgetisnull(rows, last, REPLAYED)
                                           ? format(&arena, "%s. %s", who, advice)
                                           : who);
        arena_free(&arena);
        if (!session_sleep(session->stop_check, POLL_MS, error))
            return false;
        rows = session_rows(session, &arena, sql_shard_standbys, NULL, error);
    }
    if (rows && clock_now() - start >= QUIET_MS)
        sink.blocked(sink.context, NULL);
    return rows != NULL;
}

/* One that is delayed, paused or frozen gains nothing from a wait. It is tried again later. */
static void ignore(const struct pace *pace, struct standby *standby, const char *who, int64_t lag)
{
    if (standby->ignored_for == 0) {
        cluster_notice(pace->cluster,
                       "%s on shard \"%s\" does not catch up, so it may be delayed, paused or "
                       "down; going on without it",
                       who, pace->session->shard);
        standby->ignored_for = FIRST_IGNORED_MS;
    } else if (standby->ignored_for < LONGEST_IGNORED_MS) {
        standby->ignored_for *= 2;
    }
    standby->ignored_until = clock_now() + standby->ignored_for;
    standby->least_lag = lag;
    standby->waited_since = 0;
}

static bool is_worth_waiting_for(const struct pace *pace, struct standby *standby, const char *who,
                                 int64_t lag)
{
    const int64_t now = clock_now();

    if (lag < standby->least_lag || now < standby->ignored_until)
        standby->least_lag = lag;
    if (lag <= standby->least_lag + ALLOWED_GROWTH) {
        standby->waited_since = 0;
        return false;
    }
    if (!standby->told)
        cluster_notice(pace->cluster,
                       "slowing down for %s on shard \"%s\", which is %" PRId64 " MB behind", who,
                       pace->session->shard, lag >> 20);
    standby->told = true;

    if (standby->waited_since == 0 || lag <= standby->lag_then - LEAST_GAIN) {
        standby->waited_since = now;
        standby->lag_then = lag;
    } else if (now - standby->waited_since >= PATIENCE_MS) {
        ignore(pace, standby, who, lag);
    }
    return standby->waited_since != 0;
}

static bool must_wait(struct pace *pace, const PGresult *rows, int64_t end)
{
    bool wait = false;

    for (int row = 0; row < PQntuples(rows) && row < MOST_STANDBYS; row++) {
        struct standby *standby = &pace->standbys[row];
        const int64_t pid = result_integer(rows, row, PID);
        const int64_t lag = end - result_integer(rows, row, REPLAYED);

        if (PQgetisnull(rows, row, REPLAYED))
            continue;
        if (standby->pid != pid)
            *standby = (struct standby){.pid = pid, .least_lag = lag};
        wait |= is_worth_waiting_for(pace, standby, PQgetvalue(rows, row, WHO), lag);
    }
    return wait;
}

bool standbys_keep_pace(struct pace *pace, shardring_error **error)
{
    while (clock_now() >= pace->next_look) {
        SCOPED_ARENA arena = {0};
        int64_t end = 0;
        const PGresult *rows = look(pace->session, &arena, &end, error);

        if (PQntuples(rows) == 0)
            pace->next_look = clock_now() + NO_STANDBY_MS;
        if (!must_wait(pace, rows, end))
            return rows != NULL;

        /* A standby says how far it is when it gets WAL, so commit an empty transaction. */
        if (!session_run(pace->session, "SELECT pg_current_xact_id()", NULL, error) ||
            !session_sleep(pace->session->stop_check, POLL_MS, error))
            return false;
    }
    return true;
}
