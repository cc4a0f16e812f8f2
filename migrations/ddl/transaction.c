/* Running a schema change in a transaction on each shard, without making the application wait. */
#include "migrations/ddl/internal.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/cluster/reference.h"
#include "migrations/data/unique.h"
#include "migrations/journal/history.h"
#include "migrations/meaning/meaning.h"
#include "migrations/meaning/script.h"
#include "migrations/provision/widths.h"
#include "router/base/text.h"
#include "schema/sql.h"

enum { CLAIMS_PER_MS = 1 }; /* far fewer than a server makes */

static struct ddl_part *end_of_parts(const struct ddl *ddl)
{
    return ddl->parts + ddl->write.count;
}

static void forget_attempt(struct ddl *ddl)
{
    for (size_t i = 0; ddl->parts && i < ddl->write.count; i++) {
        struct ddl_part *part = &ddl->parts[i];

        map_free(part->map);
        json_decref(part->dropped);
        json_decref(part->dropped_indexes);
        lines_finish(&part->ranges, &ddl->arena);
        lines_finish(&part->renumbering, &ddl->arena);
    }
    json_decref(ddl->steps);
    json_decref(ddl->effect);
    arena_free(&ddl->arena);
    ddl->parts = NULL;
    ddl->steps = ddl->effect = NULL;
    ddl->references = (struct shapes){0};
}

void transaction_free(struct ddl *ddl)
{
    forget_attempt(ddl);
    arena_free(&ddl->memory);
}

/* Once some shard has committed the change, the others must follow, whatever a judge would say. */
static json_t *plan_steps(const struct ddl *ddl)
{
    const struct change *change = ddl->write.change;
    json_auto_t *settings = json_loads(change->settings, 0, NULL);

    if (ddl->write.count == 1 || ddl->repeats || json_object_get(settings, SETTING_PER_SHARD))
        return json_pack("[{ss}]", "sql", change->sql);
    return script_steps(change->sql);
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

        *part =
            (struct ddl_part){shard->session, .committed = *shard->record != '\0',
                              .map = must(map_copy(write->cluster->map)),
                              .dropped = must(json_array()), .dropped_indexes = must(json_array())};

        json_auto_t *state =
            part->committed ? json_loads(shard->record, 0, NULL)
                            : json_pack("{so}", "tables", tables_to_json(write->change->target));
        if (part->committed && !ddl->effect)
            ddl->effect = json_incref(state);
        if (!entry_read_tables(part->map, json_object_get(state, "tables")))
            return history_fail_damaged(shard->shard, write->id, "plan", "mark", error);
    }
    ddl->repeats = ddl->effect != NULL;
    ddl->steps = must(plan_steps(ddl));
    return true;
}

/* The turnstile stops the transactions on all tables, so a try that has it must be quick. */
static const char *limits(struct ddl *ddl)
{
    const int64_t max_pause = ddl->pause.sink.config->max_pause, wait = ddl->pause.lock_wait;
    const int64_t left = wait < max_pause / 2 ? max_pause - wait : max_pause / 2 + 1;

    return format(&ddl->arena,
                  "SET LOCAL lock_timeout = %" PRId64 "; %s SET LOCAL statement_timeout = %" PRId64
                  ";",
                  wait, pause_detour(&ddl->pause), *pause_detour(&ddl->pause) ? left : 0);
}

bool transaction_begin(struct write *write, struct write_part *shard, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;
    struct ddl_part *part = ddl_part_of(write, shard);
    struct session *session = part->session;

    /* The user's own statements take as long as they take, here as on one database. */
    return session_run(session, "BEGIN", NULL, error) &&
           pause_begin(&ddl->pause, session, COUNT_WAITS, error) &&
           session_runf(session, error, "SET LOCAL lock_timeout = %" PRId64 "; %s",
                        ddl->pause.lock_wait, attempt_route_sql(write, &ddl->arena)) &&
           (part->before = effect_survey(ddl, part, error)) &&
           kept_indexes_survey(ddl, part, error) &&
           session_run(session,
                       "SELECT set_config('shardring.ddl', $1, true) IS NULL, "
                       "set_config('shardring.steps', $2, true) IS NULL",
                       PARAMS(write->change->sql, json_text(&ddl->arena, json_incref(ddl->steps))),
                       error) &&
           attempt_apply_settings(write, session, error);
}

/* Puts the lock that a part last waited for first, for the next attempt. */
static bool note_lock(struct ddl *ddl, struct session *session, const struct verdict *verdict,
                      shardring_error **error)
{
    if (!*verdict->relation || !session->connection)
        return true;

    const char *lock =
        session_value(session, sql_ddl_lock, PARAMS(verdict->relation, verdict->mode), error);
    if (!lock)
        return false;

    const char *known = strstr(ddl->locks, lock);
    struct arena memory = {0};
    ddl->locks = known ? format(&memory, "%s%.*s%s", lock, (int)(known - ddl->locks), ddl->locks,
                                known + strlen(lock))
                       : format(&memory, "%s%s", lock, ddl->locks);
    arena_free(&ddl->memory);
    ddl->memory = memory;
    return true;
}

static bool receive_report(struct ddl *ddl, struct ddl_part *part, shardring_error **error)
{
    struct session *session = part->session;

    while (session_next(session, error)) {
        if (!session->result)
            return true;
        if (PQfnumber(session->result, "shardring_report") == 0)
            part->report = format(&ddl->arena, "%s", PQgetvalue(session->result, 0, 0));
    }
    return false;
}

/*
 * The shards work at once, so that none holds its locks while it waits for its turn.
 *
 * The locks that earlier attempts waited for are taken first. Otherwise every attempt could lose to
 * a transaction that holds the second table, and queues for the first while that is rewritten.
 *
 * The checks that follow run as the operator, whatever role and settings the SQL has left.
 */
static bool run_sql(struct ddl *ddl, shardring_error **error)
{
    const char *sql = format(&ddl->arena, "%s%s%s%s; %s%s%s", limits(ddl), ddl->locks,
                             sql_ddl_hold_sequences, sql_ddl_run, attempt_restore_sql(&ddl->arena),
                             limits(ddl), attempt_route_sql(&ddl->write, &ddl->arena));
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
        if (!session_read(part->session, error))
            return false;
        if (PQisBusy(part->session->connection))
            continue;
        part->running = false;
        running--;
        if (!receive_report(ddl, part, error))
            return false;
    }
    return true;
}

static bool roll_back_if_idle(void *context, struct session *session, uint32_t index,
                              shardring_error **error)
{
    const struct ddl *ddl = context;

    (void)error;
    if (!ddl->parts[index].running)
        session_rollback(session);
    return true;
}

/* A rollback would close these sessions, and so lose the operator's lock and the reference lock. */
static void cancel_running(struct ddl *ddl)
{
    struct cluster *cluster = ddl->write.cluster;

    (void)!each_shard_work(cluster, SHARDS_CONNECTED_MEMBERS, roll_back_if_idle, ddl, NULL);
    for (struct ddl_part *part = ddl->parts; part < end_of_parts(ddl); part++) {
        if (!part->running || !part->session->connection || !session_read(part->session, NULL))
            continue;
        if (PQisBusy(part->session->connection)) {
            struct session *other =
                cluster_connect(cluster, part->session->shard, cluster_stop_check(cluster), NULL);
            const bool cancelled =
                session_runf(other, NULL, "SELECT pg_cancel_backend(%d)", part->session->pid);

            session_close(other);
            if (!cancelled)
                session_rollback(part->session);
        }
        if (part->session->connection)
            session_receive(part->session, NULL);
        session_rollback(part->session);
    }
}

static bool explain_failure(shardring_error **error)
{
    const char *message = shardring_error_message(*error);

    /* "EXECUTE of transaction commands is not implemented", in any language. */
    if (!error_has_sqlstate(*error, "0A000") || !strstr(message, "EXECUTE") ||
        strstr(message, "INTO"))
        return false;
    fail(error, SHARDRING_SQL, "a schema change cannot begin or end a transaction");
    return error_hint(
        error, "All its statements run in one transaction on each shard. It may start with a plain "
               "BEGIN if it ends with COMMIT; leave out any others, ROLLBACK and savepoints.");
}

static bool store_effect(struct write *write, struct write_part *shard, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;

    return !shard->open ||
           attempt_store_record(write, shard, json_text(&ddl->arena, json_incref(ddl->effect)),
                                error);
}

/* Gives the columns that the script has assigned on the first shard, or NULL if it is refused. */
static const char *judge_script(struct ddl *ddl, shardring_error **error)
{
    struct column_uses uses = {0};
    bool done = true;

    for (const struct ddl_part *part = ddl->parts; done && part < end_of_parts(ddl); part++)
        done = part->committed || meaning_check_script(ddl->steps, part->report,
                                                       part == ddl->parts ? &uses : NULL, error);

    const char *columns = lines_finish(&uses.assigned, &ddl->arena);
    const char *cut = lines_finish(&uses.cut, &ddl->arena);
    done = done && (ddl->repeats ||
                    widths_require_stated(ddl->write.cluster, ddl->parts->session, cut, error));
    return done ? columns : NULL;
}

static bool check_unique(struct ddl *ddl, const char *assigned, shardring_error **error)
{
    const struct ddl_part *first = ddl->parts;
    const char *named =
        unique_name_columns(first->session, &ddl->arena, first->map, assigned, error);

    return named && unique_require_each(&ddl->write, first->map, named, error);
}

/* Making claims has no time limit, so beyond a few, this fails as a slow statement would. */
static bool require_few_claims(struct ddl *ddl, shardring_error **error)
{
    int64_t claims = 0;

    FOR_EACH_PART(part, &ddl->write) {
        claims += part->claims.count;
        if (claims > CLAIMS_PER_MS * ddl->pause.sink.config->max_pause) {
            fail(error, SHARDRING_SQL, "there are too many claims to make in a pause");
            error_sqlstate(error, "57014");
            return error_shard(error, part->shard);
        }
    }
    return true;
}

/* The locks are held from here on, so each step works on all shards at once. */
bool transaction_run(struct write *write, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;

    if (!run_sql(ddl, error)) {
        cancel_running(ddl);
        return explain_failure(error);
    }

    const char *assigned = judge_script(ddl, error);
    if (!assigned || !effect_check(ddl, error) ||
        (*assigned && !check_unique(ddl, assigned, error)))
        return false;
    if (write->count > 1 && !(new_sequences_divide(ddl, error) &&
                              (ddl->repeats || effect_compare_references(ddl, error))))
        return false;

    if (*pause_detour(&ddl->pause) && !require_few_claims(ddl, error))
        return false;

    /* The record comes last, because only now is the effect known. */
    return write->dry_run || attempt_work(write, store_effect, error);
}

/* A reference write carries whole rows, so it must find the same columns on every shard. */
static bool try_once(struct ddl *ddl, shardring_error **error)
{
    struct write *write = &ddl->write;

    for (struct ddl_part *part = ddl->parts; part < end_of_parts(ddl); part++)
        if (!part->committed && !pause_connect(&ddl->pause, part->session, error))
            return false;
    if (!reference_hold(ddl->parts[0].session, error))
        return false;

    const bool done = (ddl->repeats || write->dry_run || reference_finish(write->cluster, error)) &&
                      attempt_transact(write, error);
    reference_release(ddl->parts[0].session);
    return done;
}

/* If the attempt gave way to the application, waits for the next. Any other failure stands. */
static bool after_try(struct ddl *ddl, shardring_error *failure, shardring_error **error)
{
    struct session *failed = NULL;
    struct verdict verdict = {0};
    bool noted = true;

    for (size_t i = 0; i < ddl->write.count; i++) {
        /* A session that was lost may have been closed since. */
        struct session *session = cluster_member(ddl->write.cluster, ddl->write.parts[i].shard);
        if (!session)
            continue;

        const struct verdict seen = watchdog_finish(session, &ddl->arena);
        noted = noted && (!failure || note_lock(ddl, session, &seen, error));
        if (failure && text_equal(shardring_error_shard(failure), session->shard)) {
            failed = session;
            verdict = seen;
        }
    }

    /* The work has proved too slow to be done behind the turnstile. */
    const bool was_slow = *pause_detour(&ddl->pause) && error_has_sqlstate(failure, "57014") &&
                          verdict.reason == VERDICT_NONE;
    ddl->pause.detour_misses += was_slow;
    if (noted && failure && !(failed && (was_slow || pause_gave_way(failure, &verdict))))
        return error_pass(error, failure);
    shardring_error_free(failure);
    if (!noted || !failed || was_slow)
        return noted;

    ddl->pause.subject = *verdict.relation ? verdict.relation : "what it changes";
    return pause_rest(&ddl->pause, failed, &verdict, error) && pause_may_go_on(&ddl->pause, error);
}

/* No server sees a deadlock that spans shards; the lock timeout ends that too. */
static bool keep_trying(struct ddl *ddl, shardring_error **error)
{
    for (bool done = false; !done;) {
        shardring_error *failure = NULL;

        if (!attempt_read_records(&ddl->write, error) || !list_parts(ddl, error))
            return false;
        done = try_once(ddl, &failure);
        if (!after_try(ddl, failure, error))
            return false;
    }
    return true;
}

bool transaction_keep_trying(void *context, shardring_error **error)
{
    struct ddl *ddl = context;
    struct cluster *cluster = ddl->write.cluster;

    ddl->pause = pause_new(cluster_blocker_sink(cluster), NULL);
    ddl->pause.may_detour = cluster->config->max_pause > 0;
    ddl->pause.ends_nobody = ddl->write.dry_run;

    const bool done = keep_trying(ddl, error);

    /* A detour that stays costs the application a little time, until the next map. */
    for (struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_MEMBERS);
         each_shard_next(&walk, NULL);)
        (void)!pause_end_detour(&ddl->pause, walk.session, NULL);
    return done;
}
