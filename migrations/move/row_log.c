/* The logs: a table for each sharded table, naming the leaving rows that were written. */
#include "migrations/move/internal.h"

#include "schema/sql.h"

bool row_log_create(struct move *move, shardring_error **error)
{
    for (size_t i = 0; i < move->shapes.count; i++) {
        const struct shape *shape = &move->shapes.items[i];
        const char *ddl = session_value(
            move->source, sql_move_create_log,
            PARAMS(shape->log, format_integer(&move->arena, shape->table->id), shape->table->name,
                   shape->identity.definitions, shape->identity.names, shape->identity.assignments),
            error);

        if (!ddl || !session_runf(move->source, error, "%s", ddl))
            return false;
    }
    return true;
}

bool row_log_retire(struct session *session, bool in_use, struct blocker_sink sink,
                    shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *logs = session_rows(session, &arena, sql_move_retire_logs, NULL, error);
    bool done = logs != NULL;

    /* With no cutover to stop it, an open transaction may be about to write to a log. */
    if (PQntuples(logs) > 0 && in_use)
        done = wait_for_transactions(session, sink, error);
    for (int i = 0; done && i < PQntuples(logs); i++)
        done = wait_and_run_ddl(session, format(&arena, "DROP TABLE %s", PQgetvalue(logs, i, 0)),
                                PQgetvalue(logs, i, 0), sink, error);
    return done;
}
