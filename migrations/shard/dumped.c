/* Replacing a shardring schema that came with a dump. */
#include "migrations/shard/dumped.h"

#include "migrations/shard/formats.h"
#include "schema/sql.h"

enum { DEPENDENT_NAME, DEPENDENT_STATEMENT };

bool dumped_find(struct session *session, bool *found, shardring_error **error)
{
    const char *answer = session_value(session, "SELECT to_regnamespace('shardring')", NULL, error);

    if (answer && *answer)
        answer = session_value(session, "SELECT 1 WHERE NOT EXISTS (TABLE shardring.cluster)", NULL,
                               error);
    *found = answer && *answer;
    return answer != NULL;
}

bool dumped_check(struct session *session, struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const PGresult *dependents =
        session_rows(session, arena, sql_shard_inspect_dumped, NULL, error);

    for (int row = 0; row < PQntuples(dependents); row++)
        if (PQgetisnull(dependents, row, DEPENDENT_STATEMENT))
            findings_problem(findings, session->shard,
                             format(arena, "%s depends on a dumped shardring schema",
                                    PQgetvalue(dependents, row, DEPENDENT_NAME)),
                             "That schema is made afresh, which would drop it.",
                             "Use an empty database, and shardctl clones the schema.");
    return dependents &&
           findings_collect(findings, session,
                            session_rows(session, arena, sql_shard_check_dumped, NULL, error),
                            SEVERITY_PROBLEM, error);
}

bool dumped_replace(struct session *session, shardring_error **error)
{
    bool found;
    const bool asked = dumped_find(session, &found, error);

    if (!found)
        return asked;

    SCOPED_ARENA arena = {0};
    const PGresult *dependents =
        session_rows(session, &arena, sql_shard_inspect_dumped, NULL, error);
    bool done =
        dependents &&
        session_run(session, "ALTER SCHEMA shardring RENAME TO shardring_dumped", NULL, error) &&
        formats_install(session, error);

    for (int row = 0; done && row < PQntuples(dependents); row++)
        done = PQgetisnull(dependents, row, DEPENDENT_STATEMENT)
                   ? fail(error, SHARDRING_SQL, "%s depends on a dumped shardring schema",
                          PQgetvalue(dependents, row, DEPENDENT_NAME))
                   : session_run(session, PQgetvalue(dependents, row, DEPENDENT_STATEMENT), NULL,
                                 error);
    return done && session_run(session, sql_shard_drop_dumped, NULL, error);
}
