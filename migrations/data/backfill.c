/* Running a backfill's statement in the shards' transactions. */
#include "migrations/data/backfill.h"

#include "schema/sql.h"

bool refuse_schema_change(shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "`sql` does not change the schema");
    return error_hint(error, "Use `shardctl ddl`, which keeps the shards alike.");
}

static bool receive(struct lockstep *lockstep, struct part *part, shardring_error **error)
{
    struct session *session = part->session;

    if (!session_receive(session, error))
        return false;
    if (*PQcmdTuples(session->result))
        part->rows = session_affected(session);
    part_keep_result(lockstep, part);
    if (json_is_true(json_object_get(lockstep->change->plan, "refreshes")))
        return true;

    const PGresult *changed = session_query(session, sql_data_changed_schema, NULL, error);
    return changed && (!result_bool(changed, 0, 0) || refuse_schema_change(error));
}

static bool run(struct lockstep *lockstep, shardring_error **error)
{
    static const char *const no_params[] = {NULL}; /* so that the server takes one statement only */
    const char *sql = json_get_string(lockstep->change->plan, "sql");

    FOR_EACH_PART(part, lockstep) {
        if (lockstep->notices)
            PQsetNoticeReceiver(part->session->connection, lockstep->notices, part->session->shard);
        if (!session_send(part->session, sql, no_params, error))
            return part_fail(lockstep, part);
    }
    FOR_EACH_PART(part, lockstep)
        if (!receive(lockstep, part, error))
            return part_fail(lockstep, part);
    return true;
}

const struct lockstep_work backfill_work = {.run = run};

bool backfill_start(struct lockstep *lockstep, const char *sql, bool refreshes,
                    shardring_error **error)
{
    json_t *members = json_pack("{ss sb}", "sql", sql, "refreshes", refreshes);

    if (!members)
        return fail(error, SHARDRING_MISUSE, "the statement is not UTF-8");
    return lockstep_plan(lockstep, CHANGE_BACKFILL, "sql --all", members, NULL, error) &&
           lockstep_run(lockstep, &backfill_work, error);
}

bool backfill_finish(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return lockstep_finish(cluster, change, &backfill_work, error);
}
