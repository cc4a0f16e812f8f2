/* Asking and telling a shard which tokens it owns, and of which it holds stray rows. */
#include "migrations/move/internal.h"

#include "schema/sql.h"

bool ownership_assign(struct session *session, const char *tokens, const char *set,
                      shardring_error **error)
{
    return session_run(session, "CALL shardring.assign($1, $2)", PARAMS(tokens, set), error);
}

const char *ownership_of(struct session *session, const char *tokens, shardring_error **error)
{
    const PGresult *row = session_query(session, sql_move_ownership, PARAMS(tokens), error);

    if (!row || !PQgetisnull(row, 0, 0))
        return row ? PQgetvalue(row, 0, 0) : NULL;
    fail(error, SHARDRING_MISUSE, "shard \"%s\" owns only part of a move's ranges", session->shard);
    error_hint(error, "Run `shardctl verify`. Has the shard been restored from a backup?");
    return NULL;
}

const char *ownership_ask_source(struct move *move, shardring_error **error)
{
    /* The COMMIT of a mover that is gone may still be in flight. It holds the turnstile. */
    if (!session_run(move->source, "BEGIN; LOCK shardring.turnstile IN ACCESS SHARE MODE", NULL,
                     error))
        return NULL;
    return ownership_of(move->source, move->plan->tokens, error);
}

bool ownership_add_strays(const struct move *move, struct session *session, shardring_error **error)
{
    return session_run(session, sql_move_add_strays, PARAMS(move->plan->name, move->plan->tokens),
                       error);
}

bool ownership_forget(const struct move *move, struct session *session, shardring_error **error)
{
    return session_run(session, sql_move_forget, PARAMS(move->plan->name, move->plan->tokens),
                       error);
}
