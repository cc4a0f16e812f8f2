/* A write on all shards as a change in the journal: opening it, and finishing or undoing it. */
#include "migrations/data/commit.h"

#include "migrations/change/change.h"
#include "migrations/cluster/reference.h"
#include "schema/sql.h"

static void list_parts(struct lockstep *lockstep)
{
    const struct map *map = lockstep->cluster->map;

    lockstep->count = map->shard_count;
    lockstep->parts = arena_array(lockstep->arena, lockstep->count, sizeof *lockstep->parts);
    for (size_t i = 0; i < lockstep->count; i++)
        lockstep->parts[i] = (struct part){format(lockstep->arena, "%s", map->shards[i].name), NULL,
                                           -1, OUTCOME_ROLLED_BACK, NULL};
}

bool lockstep_prepare(struct lockstep *lockstep, struct cluster *cluster, struct arena *arena,
                      const char *action, shardring_error **error)
{
    struct change *previous = NULL;
    const bool idle = cluster_require_idle(cluster, &previous, error);

    if (change_is_open(previous))
        error_context(error, "cannot %s while a change is open", action);
    *lockstep =
        (struct lockstep){.cluster = cluster, .arena = arena, .id = change_id(previous) + 1};
    change_free(previous);
    list_parts(lockstep);
    return idle;
}

/* One shard's settings hold for all, and for whoever resumes, so that the work means one thing. */
bool lockstep_plan(struct lockstep *lockstep, enum change_kind kind, const char *command,
                   json_t *members, json_t *settings, shardring_error **error)
{
    struct session *session = cluster_any(lockstep->cluster, error);
    const char *chosen = settings ? json_text(lockstep->arena, json_incref(settings)) : "{}";
    const char *all =
        session ? session_value(session, sql_data_settings, PARAMS(chosen), error) : NULL;

    if (all) {
        json_t *plan = change_plan_for(lockstep->cluster->map);

        json_object_update(plan, members);
        json_object_set_new(plan, "settings", json_string(all));
        lockstep->change = change_create(kind, lockstep->id, command, plan);
    }
    json_decref(members);
    return all != NULL;
}

static void discard(const struct lockstep *lockstep)
{
    for (size_t i = 0; lockstep->work && lockstep->work->discard && i < lockstep->count; i++) {
        struct session *session = cluster_member(lockstep->cluster, lockstep->parts[i].shard);

        if (session)
            (void)!session_run(session, lockstep->work->discard, NULL, NULL);
    }
}

/* No shard has a mark, or can get one. A shard that is away learns of it from the others. */
static bool undo(struct lockstep *lockstep, shardring_error **error)
{
    struct cluster *cluster = lockstep->cluster;

    cluster->observer.stop = NULL; /* an interrupt may be the cause */
    for (size_t i = 0; i < lockstep->count; i++)
        (void)cluster_session(cluster, lockstep->parts[i].shard, NULL);
    change_set_state(lockstep->change, CHANGE_ABORTED);
    if (!cluster_any(cluster, error) || !journal_write(cluster, lockstep->change, false, error)) {
        change_set_state(lockstep->change, CHANGE_ABORTING);
        return false;
    }
    discard(lockstep);
    return true;
}

static bool fail_and_undo(struct lockstep *lockstep, shardring_error *cause,
                          shardring_error **error)
{
    journal_set(lockstep->cluster, lockstep->change->entry, "error",
                json_any_string(shardring_error_message(cause)));
    undo(lockstep, NULL);
    return error_pass(error, cause);
}

static bool open_change(struct lockstep *lockstep, shardring_error **error)
{
    shardring_error *failure = NULL;

    lockstep->cluster->map->revision++; /* it may have followed renames */
    return journal_write(lockstep->cluster, lockstep->change, true, &failure) ||
           fail_and_undo(lockstep, failure, error);
}

/* The part that the server refused, for a reason that will not pass by itself; or NULL. */
static struct part *refused_part(const struct lockstep *lockstep, const shardring_error *error)
{
    for (size_t i = 0; i < lockstep->count; i++)
        if (lockstep->parts[i].outcome == OUTCOME_FAILED &&
            shardring_error_code(error) != SHARDRING_UNAVAILABLE)
            return &lockstep->parts[i];
    return NULL;
}

static bool leave_out(struct lockstep *lockstep, struct part *part, shardring_error **error)
{
    json_t *entry = lockstep->change->entry;

    cluster_notice(lockstep->cluster, "%s; giving up that shard's part",
                   shardring_error_message(*error));
    error_clear(error);
    if (!json_object_get(entry, "left_out"))
        journal_set(lockstep->cluster, entry, "left_out", json_array());
    json_array_append_new(json_object_get(entry, "left_out"), json_string(part->shard));
    return journal_write(lockstep->cluster, lockstep->change, false, error) &&
           lockstep_leave_out(lockstep, part, error);
}

/* Some shard has committed. With `may_give_up`, those that refuse their part go without it. */
static bool finish_rest(struct lockstep *lockstep, bool may_give_up, shardring_error **error)
{
    struct cluster *cluster = lockstep->cluster;
    struct change *change = lockstep->change;

    while (!cluster_retry(cluster, lockstep_round, lockstep, error)) {
        struct part *part = refused_part(lockstep, *error);

        if (part && may_give_up) {
            if (!leave_out(lockstep, part, error))
                return false;
            continue;
        }
        if (part) {
            journal_set(cluster, change->entry, "refused", json_true());
            error_hint(error,
                       "Remove the cause, as with `shardctl sql --key`, before you resume. If you "
                       "abort instead, shard \"%s\" goes without its part%s.",
                       part->shard,
                       lockstep->work->set_aside ? ", whose rows are kept in a table of their own"
                                                 : "");
        }
        return error_context(error, "only some shards have the write");
    }
    return true;
}

static bool record(void *context, shardring_error **error)
{
    const struct lockstep *lockstep = context;

    return journal_write(lockstep->cluster, lockstep->change, true, error);
}

/* The map stays as it is, so routers have nothing to learn. */
static bool close_change(struct lockstep *lockstep, shardring_error **error)
{
    const bool whole = !json_object_get(lockstep->change->entry, "left_out");

    change_set_state(lockstep->change, whole ? CHANGE_DONE : CHANGE_ABORTED);
    if (cluster_retry(lockstep->cluster, record, lockstep, error))
        return true;
    change_set_state(lockstep->change, CHANGE_RUNNING);
    return error_context(error, "the write is committed, but the change is not closed");
}

/* Takes `failure`. Succeeds if some shard has committed in spite of it; else undoes the change. */
static bool recover(struct lockstep *lockstep, shardring_error *failure, shardring_error **error)
{
    if (lockstep->committing &&
        !cluster_retry(lockstep->cluster, lockstep_read_marks, lockstep, error)) {
        error_clear(&failure);
        return error_context(error, "%s",
                             lockstep->decided ? "only some shards may have the write"
                                               : "the write may have been committed");
    }
    if (!lockstep->decided)
        return fail_and_undo(lockstep, failure, error);
    cluster_notice(lockstep->cluster, "%s; finishing the write where it is missing",
                   shardring_error_message(failure));
    error_clear(&failure);
    return true;
}

static bool go_forward(struct lockstep *lockstep, shardring_error **error)
{
    shardring_error *failure = NULL;

    return (lockstep_round(lockstep, &failure) ||
            (recover(lockstep, failure, error) && finish_rest(lockstep, false, error))) &&
           close_change(lockstep, error);
}

static bool note_failure(struct lockstep *lockstep, shardring_error **error)
{
    const char *hint = shardring_error_hint(*error);

    if (!change_is_open(lockstep->change))
        return false;
    journal_note_error(lockstep->cluster, lockstep->change, *error);
    return error_hint(error, "%s%sDo not repeat the command: `shardctl resume` finishes it.", hint,
                      *hint ? "\n" : "");
}

bool lockstep_run(struct lockstep *lockstep, const struct lockstep_work *work,
                  shardring_error **error)
{
    lockstep->work = work;
    return (open_change(lockstep, error) && go_forward(lockstep, error)) ||
           note_failure(lockstep, error);
}

/* Reads the marks of a change that was stopped. One that has any is no longer aborting. */
static bool take_up(struct lockstep *lockstep, shardring_error **error)
{
    list_parts(lockstep);
    if (!cluster_retry(lockstep->cluster, lockstep_read_marks, lockstep, error))
        return false;
    if (lockstep->decided && lockstep->change->state == CHANGE_ABORTING) {
        cluster_notice(lockstep->cluster, "the write has been committed on some shards, so it "
                                          "cannot be undone; finishing it instead");
        change_set_state(lockstep->change, CHANGE_RUNNING);
    }
    return true;
}

bool lockstep_finish(struct cluster *cluster, struct change *change,
                     const struct lockstep_work *work, shardring_error **error)
{
    struct lockstep lockstep = {cluster, &change->arena, change_id(change), change, .work = work};
    /* Only an operator who has been told of a refusal gives a shard up. */
    const bool may_give_up =
        change->state == CHANGE_ABORTING && json_object_get(change->entry, "refused");

    if (!take_up(&lockstep, error))
        return false;
    if (change->state == CHANGE_ABORTING)
        return undo(&lockstep, error);
    return record(&lockstep, error) &&
           (lockstep.decided
                ? finish_rest(&lockstep, may_give_up, error) && close_change(&lockstep, error)
                : go_forward(&lockstep, error));
}

bool lockstep_finish_on_survivors(struct cluster *cluster, struct change *change,
                                  const struct lockstep_work *work, shardring_error **error)
{
    struct lockstep lockstep = {cluster, &change->arena, change_id(change), change, .work = work};
    size_t survivors = 0;

    list_parts(&lockstep);
    for (size_t i = 0; i < lockstep.count; i++)
        if (cluster_member(cluster, lockstep.parts[i].shard))
            lockstep.parts[survivors++] = lockstep.parts[i];
    lockstep.count = survivors;
    if (!lockstep_read_marks(&lockstep, error))
        return false;
    cluster_notice(cluster, "`%s` was open; it is %s on the shards that are left",
                   json_get_string(change->entry, "command"),
                   lockstep.decided ? "finished" : "undone");
    if (lockstep.decided)
        return finish_rest(&lockstep, true, error);
    discard(&lockstep);
    return true;
}

struct reference_call {
    struct lockstep *lockstep;
    reference_work *work;
    void *context;
};

static bool mark_and_work(void *context, PGconn *connection, shardring_error **error)
{
    struct reference_call *call = context;
    struct cluster *cluster = call->lockstep->cluster;
    struct session session = {cluster->map->shards[0].name, connection,
                              .watch = cluster_watch(cluster), .borrowed = true};

    call->lockstep->committing =
        lockstep_mark(call->lockstep, &session, error) &&
        session_run(&session, "SET LOCAL synchronous_commit = on", NULL, error) &&
        call->work(call->context, connection, error);
    PQclear(session.result);
    if (call->lockstep->committing)
        cluster->observer.stop = NULL;
    return call->lockstep->committing;
}

static bool spread_reference(void *context, shardring_error **error)
{
    struct lockstep *lockstep = context;

    /* reference_finish passes over shards that are not connected. */
    return lockstep_read_marks(lockstep, error) && reference_finish(lockstep->cluster, error);
}

static bool close_reference(struct lockstep *lockstep, shardring_error **error)
{
    return cluster_retry(lockstep->cluster, spread_reference, lockstep, error) &&
           close_change(lockstep, error);
}

bool lockstep_run_reference(struct lockstep *lockstep, shardring *router, reference_work *work,
                            void *context, shardring_error **error)
{
    struct reference_call call = {lockstep, work, context};
    shardring_error *failure = NULL;

    return (open_change(lockstep, error) &&
            (reference_write(router, mark_and_work, &call, &failure) ||
             recover(lockstep, failure, error)) &&
            close_reference(lockstep, error)) ||
           note_failure(lockstep, error);
}

bool lockstep_finish_reference(struct cluster *cluster, struct change *change,
                               shardring_error **error)
{
    struct lockstep lockstep = {cluster, &change->arena, change_id(change), .change = change};

    if (!take_up(&lockstep, error))
        return false;
    if (lockstep.decided)
        return close_reference(&lockstep, error);
    cluster_notice(cluster, "no shard had committed the load; run it again");
    return undo(&lockstep, error);
}
