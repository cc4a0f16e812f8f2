/* One try at a write on all shards: a transaction on each that has no mark, and then the commits.
 */
#include "migrations/data/commit.h"

#include "schema/sql.h"

struct part *lockstep_next(const struct lockstep *lockstep, struct part *part)
{
    for (part = part ? part + 1 : lockstep->parts; part < lockstep->parts + lockstep->count; part++)
        if (part->session)
            return part;
    return NULL;
}

void part_keep_result(struct lockstep *lockstep, struct part *part)
{
    PGresult *result = part->session->result;

    part->result = result ? arena_keep_result(lockstep->arena, result) : NULL;
    part->session->result = NULL;
}

bool part_fail(struct lockstep *lockstep, struct part *part)
{
    part->outcome = OUTCOME_FAILED;
    part_keep_result(lockstep, part);
    return false;
}

bool lockstep_read_marks(void *context, shardring_error **error)
{
    struct lockstep *lockstep = context;
    const char *id = format_integer(lockstep->arena, lockstep->id);

    for (struct part *part = lockstep->parts; part < lockstep->parts + lockstep->count; part++) {
        struct session *session = cluster_session(lockstep->cluster, part->shard, error);
        /* The row's lock waits out a COMMIT that is still in flight. */
        const PGresult *row = session ? session_query(session,
                                                      "SELECT plan IS NULL, plan ? 'mark' FROM "
                                                      "shardring.journal WHERE id = $1 FOR UPDATE",
                                                      PARAMS(id), error)
                                      : NULL;
        if (!row)
            return false;
        if (PQntuples(row) == 1 && result_bool(row, 0, 0)) {
            fail(error, SHARDRING_MISUSE, "another operator has closed the change");
            return error_hint(error, "`shardctl history` shows whether it was done.");
        }
        if (PQntuples(row) == 1 && result_bool(row, 0, 1))
            part->outcome = OUTCOME_COMMITTED;
        else if (part->outcome != OUTCOME_FAILED)
            part->outcome = OUTCOME_ROLLED_BACK;
        lockstep->decided |= part->outcome == OUTCOME_COMMITTED;
    }
    return true;
}

/* It comes before the work, which may leave the session with any role and any search path. */
bool lockstep_mark(const struct lockstep *lockstep, struct session *session,
                   shardring_error **error)
{
    if (!session_run(session, "SET LOCAL search_path = pg_catalog, pg_temp", NULL, error) ||
        !session_run(session,
                     "UPDATE shardring.journal SET plan = plan || '{\"mark\": true}'"
                     " WHERE id = $1 AND NOT plan ? 'mark'",
                     PARAMS(format_integer(lockstep->arena, lockstep->id)), error))
        return false;
    if (session_affected(session) != 1)
        return fail(error, SHARDRING_SQL, "shard \"%s\" has no record of the change",
                    session->shard);
    return session_run(session, "SELECT set_config(key, value, true) FROM json_each_text($1)",
                       PARAMS(json_get_string(lockstep->change->plan, "settings")), error);
}

static bool begin(struct lockstep *lockstep, struct part *part, shardring_error **error)
{
    *part = (struct part){part->shard, cluster_session(lockstep->cluster, part->shard, error), -1,
                          OUTCOME_ROLLED_BACK, NULL};
    /* Work that can only be finished must not fail for being slow. */
    return part->session && session_run(part->session, sql_data_begin, NULL, error) &&
           session_run(part->session,
                       lockstep->decided ? "BEGIN; SET LOCAL statement_timeout = 0" : "BEGIN", NULL,
                       error) &&
           lockstep_mark(lockstep, part->session, error);
}

/* Deferred constraints would otherwise fail one COMMIT after another has succeeded. */
static bool check(struct lockstep *lockstep, shardring_error **error)
{
    FOR_EACH_PART(part, lockstep)
        if (!session_send(part->session, "SET CONSTRAINTS ALL IMMEDIATE", NULL, error))
            return part_fail(lockstep, part);
    FOR_EACH_PART(part, lockstep)
        if (!session_receive(part->session, error))
            return part_fail(lockstep, part);
    return true;
}

/* If the first COMMIT fails, the write can still be undone. After it, each shard is tried. */
static bool commit(struct lockstep *lockstep, shardring_error **error)
{
    bool all = true;

    lockstep->committing = true;
    lockstep->cluster->observer.stop = NULL; /* to stop now would leave the write half done */
    FOR_EACH_PART(part, lockstep) {
        part->outcome = OUTCOME_IN_DOUBT;
        if (session_run(part->session, "COMMIT", NULL, error)) {
            part->outcome = OUTCOME_COMMITTED;
            lockstep->decided = true;
            continue;
        }
        all = false;
        if (part->session->connection)
            part_fail(lockstep, part);
        if (!lockstep->decided)
            break;
    }
    return all;
}

/* Gives the sessions back with the operator's settings, or closed. */
static void end(struct lockstep *lockstep)
{
    FOR_EACH_PART(part, lockstep) {
        struct session *session = part->session;

        session_rollback(session);
        if (session->connection &&
            !(session_run(session, "RESET ROLE; RESET ALL; SET search_path = pg_catalog, pg_temp",
                          NULL, NULL) &&
              session_run(session, sql_shard_settings, NULL, NULL)))
            session_lose(session, NULL);
        part->session = NULL;
    }
}

bool lockstep_round(void *context, shardring_error **error)
{
    struct lockstep *lockstep = context;
    bool done = lockstep_read_marks(lockstep, error);

    for (size_t i = 0; done && i < lockstep->count; i++)
        done = lockstep->parts[i].outcome == OUTCOME_COMMITTED ||
               begin(lockstep, &lockstep->parts[i], error);
    done = done && lockstep->work->run(lockstep, error) && check(lockstep, error) &&
           commit(lockstep, error);
    end(lockstep);
    return done;
}

bool lockstep_leave_out(struct lockstep *lockstep, struct part *part, shardring_error **error)
{
    const bool done = begin(lockstep, part, error) &&
                      (!lockstep->work->set_aside || lockstep->work->set_aside(lockstep, error)) &&
                      commit(lockstep, error);

    end(lockstep);
    return done;
}
