/* Running a schema change in open transactions on all shards, and then committing each. */
#include "migrations/ddl/internal.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/cluster/reference.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum { FIRST_LOCK_WAIT_MS = 40, UNBOUNDED_LOCK_WAIT_MS = 2000, QUIET_MS = 500 };

static bool limit_lock_waits(struct session *session, int64_t wait, shardring_error **error)
{
    return session_runf(session, error, "SET LOCAL lock_timeout = %" PRId64, wait);
}

/*
 * Locks that were contested before are taken first. Otherwise a transaction that holds the second
 * table, and queues for the first while that is rewritten, would defeat every try.
 */
static bool begin(struct ddl *ddl, struct ddl_leg *leg, int64_t wait, shardring_error **error)
{
    struct cluster *cluster = ddl->cluster;
    struct session *session = leg->session;

    leg->map = must(map_copy(cluster->map));
    ddl_set_tables(leg->map, json_object_get(ddl->change->plan, "tables"));
    leg->lookout = cluster_connect(cluster, session->shard, cluster_watch(cluster), error);
    return leg->lookout && session_run(session, "BEGIN", NULL, error) &&
           limit_lock_waits(session, wait, error) &&
           ddl_survey(ddl, session, leg->map, &leg->before, error) &&
           session_run(session, "SELECT set_config('shardring.ddl', $1, true) IS NULL",
                       PARAMS(json_get_string(ddl->change->plan, "sql")), error) &&
           ddl_adopt_settings(ddl, session, error);
}

static bool look_out(struct ddl *ddl, const struct ddl_leg *leg, shardring_error **error)
{
    char pid[sizeof "-2147483648"];

    snprintf(pid, sizeof pid, "%d", PQbackendPID(leg->session->connection));
    const PGresult *wait = session_query(leg->lookout, sql_ddl_blockers, PARAMS(pid), error);
    if (PQntuples(wait) == 0 || PQgetisnull(wait, 0, 0))
        return wait != NULL;

    const char *lock = PQgetvalue(wait, 0, 1), *known = strstr(ddl->locks, lock);
    struct arena memory = {0};
    ddl->blocker =
        format(&memory, "%s on shard \"%s\"", PQgetvalue(wait, 0, 0), leg->session->shard);
    ddl->locks = known ? format(&memory, "%s%.*s%s", lock, (int)(known - ddl->locks), ddl->locks,
                                known + strlen(lock))
                       : format(&memory, "%s%s", lock, ddl->locks);
    arena_free(&ddl->memory);
    ddl->memory = memory;
    return true;
}

/* The shards work side by side, so that none holds its locks while it waits for its turn. */
static bool run_everywhere(struct ddl *ddl, shardring_error **error)
{
    const char *sql = format(&ddl->arena, "%s%s", ddl->locks, sql_ddl_run);
    size_t running = 0;

    for (struct ddl_leg *leg = ddl->legs; leg < ddl->legs + ddl->count; leg++) {
        if (!leg->mark && !(leg->running = session_send(leg->session, sql, NULL, error)))
            return false;
        running += leg->running;
    }
    for (size_t i = 0; running > 0; i = (i + 1) % ddl->count) {
        struct ddl_leg *leg = &ddl->legs[i];

        if (!leg->running)
            continue;
        if (!session_read(leg->session, error) || !look_out(ddl, leg, error))
            return false;
        if (PQisBusy(leg->session->connection))
            continue;
        leg->running = false;
        running--;
        if (!session_receive(leg->session, error))
            return false;
    }
    return true;
}

static void roll_back(struct ddl *ddl)
{
    for (struct ddl_leg *leg = ddl->legs; leg < ddl->legs + ddl->count; leg++) {
        if (leg->running && leg->session->connection) {
            PGcancel *cancel = PQgetCancel(leg->session->connection);
            char complaint[256];

            PQcancel(cancel, complaint, sizeof complaint);
            PQfreeCancel(cancel);
            session_receive(leg->session, NULL);
        }
        session_rollback(leg->session);
    }
}

static bool explain(shardring_error **error)
{
    if (!error_has_sqlstate(*error, "0A000") ||
        !strstr(shardring_error_message(*error), "EXECUTE of transaction commands"))
        return false;
    fail(error, SHARDRING_SQL, "a schema change cannot begin or end a transaction");
    return error_hint(
        error, "All its statements run in one transaction on each shard. It may start with a plain "
               "BEGIN if it ends with COMMIT; leave out any others, ROLLBACK and savepoints.");
}

static bool prepare(struct ddl *ddl, int64_t wait, shardring_error **error)
{
    const struct ddl_leg *end = ddl->legs + ddl->count;

    for (struct ddl_leg *leg = ddl->legs; leg < end; leg++)
        if (!leg->mark && !begin(ddl, leg, wait, error))
            return false;
    if (!run_everywhere(ddl, error))
        return explain(error);
    for (struct ddl_leg *leg = ddl->legs; leg < end; leg++)
        if (!leg->mark &&
            !(ddl_restore_settings(leg->session, error) &&
              limit_lock_waits(leg->session, wait, error) && ddl_refit(ddl, leg, error)))
            return false;
    if (ddl->count > 1 &&
        !(ddl_divide_ids(ddl, error) && (ddl->decided || ddl_compare_references(ddl, error))))
        return false;
    for (struct ddl_leg *leg = ddl->legs; !ddl->dry_run && leg < end; leg++)
        if (!leg->mark && !ddl_mark(ddl, leg->session, ddl->outcome, error))
            return false;
    return true;
}

/* In order, so that the first shard has a mark if any has. */
static bool commit(struct ddl *ddl, shardring_error **error)
{
    for (struct ddl_leg *leg = ddl->legs; leg < ddl->legs + ddl->count; leg++)
        if (!leg->mark && !session_run(leg->session, "COMMIT", NULL, error))
            return false;
    return true;
}

/* A reference write carries whole rows, so it must find the same columns on every shard. */
static bool try_once(struct ddl *ddl, int64_t wait, shardring_error **error)
{
    if (!ddl_muster(ddl, error) || !reference_hold(ddl->legs[0].session, error))
        return false;

    const bool done = (ddl->decided || ddl->dry_run || reference_finish(ddl->cluster, error)) &&
                      prepare(ddl, wait, error) && (ddl->dry_run || commit(ddl, error));
    roll_back(ddl);
    reference_release(ddl->legs[0].session);
    return done;
}

/* No server sees a deadlock that spans shards; the lock timeout ends that too. */
bool ddl_transact(void *context, shardring_error **error)
{
    struct ddl *ddl = context;
    struct cluster *cluster = ddl->cluster;
    const int64_t start = clock_now(), max_pause = cluster->config->max_pause;
    const int64_t longest = max_pause ? (max_pause + 1) / 2 : UNBOUNDED_LOCK_WAIT_MS;

    cluster_announce(cluster, "ddl", "running the change on every shard");
    for (int64_t wait = FIRST_LOCK_WAIT_MS;; wait += wait / 2) {
        wait = wait < longest ? wait : longest;
        if (try_once(ddl, wait, error))
            return true;
        if (!error_has_sqlstate(*error, "55P03") && !error_has_sqlstate(*error, "40P01"))
            return false;
        error_clear(error);
        if (clock_now() - start >= QUIET_MS)
            cluster_notice(cluster, "waiting for %s", ddl->blocker ? ddl->blocker : "a lock");
        if (!watch_sleep(cluster_watch(cluster), 4 * wait, error))
            return false;
    }
}
