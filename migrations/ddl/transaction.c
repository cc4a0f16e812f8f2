/* Running a schema change in a transaction on each shard, without making the application wait. */
#include "migrations/ddl/internal.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/cluster/reference.h"
#include "migrations/journal/history.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum { FIRST_LOCK_WAIT_MS = 40, UNBOUNDED_LOCK_WAIT_MS = 2000, QUIET_MS = 500 };

static struct ddl_part *end_of_parts(const struct ddl *ddl)
{
    return ddl->parts + ddl->write.count;
}

static void forget_attempt(struct ddl *ddl)
{
    for (size_t i = 0; ddl->parts && i < ddl->write.count; i++) {
        session_close(ddl->parts[i].monitor);
        map_free(ddl->parts[i].map);
    }
    json_decref(ddl->effect);
    arena_free(&ddl->arena);
    ddl->parts = NULL;
    ddl->effect = NULL;
}

void transaction_free(struct ddl *ddl)
{
    forget_attempt(ddl);
    arena_free(&ddl->memory);
}

/* Each part starts with the tables in its shard's record, or else with those in the plan. */
static bool list_parts(struct ddl *ddl, shardring_error **error)
{
    const struct write *write = &ddl->write;

    forget_attempt(ddl);
    ddl->parts = arena_array(&ddl->arena, write->count, sizeof *ddl->parts);
    for (size_t i = 0; i < write->count; i++) {
        const struct write_part *shard = &write->parts[i];
        struct ddl_part *part = &ddl->parts[i];

        *part = (struct ddl_part){shard->session, .committed = *shard->record != '\0',
                                  .map = must(map_copy(write->cluster->map))};

        json_auto_t *state =
            part->committed ? json_loads(shard->record, 0, NULL)
                            : json_pack("{so}", "tables", tables_to_json(write->change->target));
        if (part->committed && !ddl->effect)
            ddl->effect = json_incref(state);
        if (!entry_read_tables(part->map, json_object_get(state, "tables")))
            return history_fail_damaged(shard->shard, write->id, "plan", "mark", error);
    }
    ddl->repeats = ddl->effect != NULL;
    return true;
}

static bool limit_lock_waits(const struct ddl *ddl, struct session *session,
                             shardring_error **error)
{
    return session_runf(session, error, "SET LOCAL lock_timeout = %" PRId64, ddl->lock_timeout);
}

bool transaction_begin(struct write *write, struct write_part *shard, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;
    struct ddl_part *part = &ddl->parts[shard - write->parts];
    struct session *session = part->session;

    part->monitor =
        cluster_connect(write->cluster, shard->shard, cluster_stop_check(write->cluster), error);
    return part->monitor && session_run(session, "BEGIN", NULL, error) &&
           limit_lock_waits(ddl, session, error) &&
           effect_survey(ddl, part, &part->before, error) &&
           session_run(session, "SELECT set_config('shardring.ddl', $1, true) IS NULL",
                       PARAMS(write->change->sql), error) &&
           attempt_apply_settings(write, session, error);
}

/* If the part waits for a lock, notes who has it, and puts that lock first for the next attempt. */
static bool note_blocker(struct ddl *ddl, const struct ddl_part *part, shardring_error **error)
{
    char pid[sizeof "-2147483648"];

    snprintf(pid, sizeof pid, "%d", PQbackendPID(part->session->connection));
    const PGresult *wait = session_query(part->monitor, sql_ddl_blockers, PARAMS(pid), error);
    if (PQntuples(wait) == 0 || PQgetisnull(wait, 0, 0))
        return wait != NULL;

    const char *lock = PQgetvalue(wait, 0, 1), *known = strstr(ddl->locks, lock);
    struct arena memory = {0};
    ddl->blocker =
        format(&memory, "%s on shard \"%s\"", PQgetvalue(wait, 0, 0), part->session->shard);
    ddl->locks = known ? format(&memory, "%s%.*s%s", lock, (int)(known - ddl->locks), ddl->locks,
                                known + strlen(lock))
                       : format(&memory, "%s%s", lock, ddl->locks);
    arena_free(&ddl->memory);
    ddl->memory = memory;
    return true;
}

/*
 * The shards work at once, so that none holds its locks while it waits for its turn.
 *
 * The locks that earlier attempts waited for are taken first. Otherwise every attempt could lose to
 * a transaction that holds the second table, and queues for the first while that is rewritten.
 */
static bool run_sql(struct ddl *ddl, shardring_error **error)
{
    const char *sql = format(&ddl->arena, "%s%s", ddl->locks, sql_ddl_run);
    size_t running = 0;

    for (struct ddl_part *part = ddl->parts; part < end_of_parts(ddl); part++) {
        if (!part->committed && !(part->running = session_send(part->session, sql, NULL, error)))
            return false;
        running += part->running;
    }
    for (size_t i = 0; running > 0; i = (i + 1) % ddl->write.count) {
        struct ddl_part *part = &ddl->parts[i];

        if (!part->running)
            continue;
        if (!session_read(part->session, error) || !note_blocker(ddl, part, error))
            return false;
        if (PQisBusy(part->session->connection))
            continue;
        part->running = false;
        running--;
        if (!session_receive(part->session, error))
            return false;
    }
    return true;
}

/* A rollback would close these sessions, and so lose the operator's lock and the reference lock. */
static void cancel_running(struct ddl *ddl)
{
    for (struct ddl_part *part = ddl->parts; part < end_of_parts(ddl); part++) {
        if (part->running && part->session->connection) {
            PGcancel *cancel = PQgetCancel(part->session->connection);
            char complaint[256];

            PQcancel(cancel, complaint, sizeof complaint);
            PQfreeCancel(cancel);
            session_receive(part->session, NULL);
        }
        session_rollback(part->session);
    }
}

static bool explain_failure(shardring_error **error)
{
    if (!error_has_sqlstate(*error, "0A000") ||
        !strstr(shardring_error_message(*error), "EXECUTE of transaction commands"))
        return false;
    fail(error, SHARDRING_SQL, "a schema change cannot begin or end a transaction");
    return error_hint(
        error, "All its statements run in one transaction on each shard. It may start with a plain "
               "BEGIN if it ends with COMMIT; leave out any others, ROLLBACK and savepoints.");
}

bool transaction_run(struct write *write, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;

    if (!run_sql(ddl, error)) {
        cancel_running(ddl);
        return explain_failure(error);
    }
    /* The checks run as the operator, whatever role and settings the SQL has left. */
    for (struct ddl_part *part = ddl->parts; part < end_of_parts(ddl); part++)
        if (!part->committed &&
            !(attempt_restore_settings(part->session, error) &&
              limit_lock_waits(ddl, part->session, error) && effect_check(ddl, part, error)))
            return false;
    if (write->count > 1 && !(new_sequences_divide(ddl, error) &&
                              (ddl->repeats || effect_compare_references(ddl, error))))
        return false;

    /* The record comes last, because only now is the effect known. */
    const char *record = json_text(&ddl->arena, json_incref(ddl->effect));
    FOR_EACH_PART(part, write)
        if (!write->dry_run && !attempt_store_record(write, part, record, error))
            return false;
    return true;
}

/* A reference write carries whole rows, so it must find the same columns on every shard. */
static bool try_once(struct ddl *ddl, shardring_error **error)
{
    struct write *write = &ddl->write;

    if (!attempt_read_records(write, error) || !list_parts(ddl, error) ||
        !reference_hold(ddl->parts[0].session, error))
        return false;

    const bool done = (ddl->repeats || write->dry_run || reference_finish(write->cluster, error)) &&
                      attempt_transact(write, error);
    reference_release(ddl->parts[0].session);
    return done;
}

/* No server sees a deadlock that spans shards; the lock timeout ends that too. */
bool transaction_keep_trying(void *context, shardring_error **error)
{
    struct ddl *ddl = context;
    struct cluster *cluster = ddl->write.cluster;
    const int64_t start = clock_now(), max_pause = cluster->config->max_pause;
    const int64_t longest = max_pause ? (max_pause + 1) / 2 : UNBOUNDED_LOCK_WAIT_MS;

    cluster_announce(cluster, "ddl", "running the change on every shard");
    for (int64_t wait = FIRST_LOCK_WAIT_MS;; wait += wait / 2) {
        ddl->lock_timeout = wait = wait < longest ? wait : longest;
        if (try_once(ddl, error))
            return true;
        if (!error_has_sqlstate(*error, "55P03") && !error_has_sqlstate(*error, "40P01"))
            return false;
        error_clear(error);
        if (clock_now() - start >= QUIET_MS)
            cluster_notice(cluster, "waiting for %s", ddl->blocker ? ddl->blocker : "a lock");
        if (!session_sleep(cluster_stop_check(cluster), 4 * wait, error))
            return false;
    }
}
