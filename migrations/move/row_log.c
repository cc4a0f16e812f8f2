/* The log: a table on the source, which names the leaving rows that were written. */
#include "migrations/move/internal.h"

#include "migrations/base/map_json.h"
#include "schema/sql.h"

bool row_log_create(struct move *move, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    json_t *tables = json_array();

    for (size_t i = 0; i < move->shapes.count; i++) {
        const struct shape *shape = &move->shapes.items[i];

        json_array_append_new(tables, json_pack("{si ss ss ss}", "id", shape->table->id, "numbers",
                                                shape->identity.numbers, "identity",
                                                shape->identity.as_array, "token", shape->token));
    }

    const PGresult *ddl = session_rows(move->source, &arena, sql_move_create_log,
                                       PARAMS(move->shapes.log, json_text(&arena, tables)), error);
    return ddl && session_run(move->source, PQgetvalue(ddl, 0, 0), NULL, error);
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
