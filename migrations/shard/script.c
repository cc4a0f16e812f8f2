/* Sending a script, and following which of its parts the server has come to. */
#include "migrations/shard/script.h"

#include <string.h>

enum { PARTS_AT_ONCE = 200, LOCK_WAIT_MS = 5 };

void script_add(struct script *script, const char *table, const char *pattern, ...)
{
    struct script_part *part = arena_array(script->arena, 1, sizeof *part);
    va_list arguments;

    va_start(arguments, pattern);
    *part = (struct script_part){table, format_list(script->arena, pattern, arguments), NULL};
    va_end(arguments);
    *(script->first ? &script->last->next : &script->first) = part;
    script->last = part;
}

bool script_send(struct script *script, shardring_error **error)
{
    /* A result without columns shows where one part ends and the next begins. */
    struct lines text = {.separator = "; SELECT; "};

    for (const struct script_part *part = script->first; part; part = part->next)
        lines_add(&text, "%s", part->sql);
    script->running = script->first;
    return session_send(script->session, lines_finish(&text, script->arena), NULL, error);
}

/* A lost connection or an order to stop has nothing to do with the table. */
static bool name_table(const char *verb, const char *table, shardring_error **error)
{
    if (table && error && shardring_error_code(*error) == SHARDRING_SQL)
        error_context(error, "cannot %s %s", verb, table);
    return false;
}

bool script_next(struct script *script, shardring_error **error)
{
    while (session_next(script->session, error)) {
        const PGresult *result = script->session->result;

        if (!result || PQresultStatus(result) != PGRES_TUPLES_OK || PQnfields(result) > 0)
            return true;
        script->running = script->running->next;
    }
    return name_table(script->verb, script->running->table, error);
}

const PGresult *script_await(struct script *script, ExecStatusType status, shardring_error **error)
{
    while (script_next(script, error))
        if (!script->session->result || PQresultStatus(script->session->result) == status)
            return script->session->result;
    return NULL;
}

bool script_finish(struct script *script, shardring_error **error)
{
    while (script_next(script, error))
        if (!script->session->result)
            return true;
    return false;
}

/* Sends many parts, with hardly any wait for their locks. Sets `stopped` if one failed. */
static bool try_parts(struct script *script, bool *stopped, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    SCOPED(error_clear) shardring_error *failure = NULL;
    struct session *session = script->session;
    struct lines text = {0};

    for (const struct script_part *part = script->first; part && text.count < PARTS_AT_ONCE;
         part = part->next)
        lines_add(&text, "BEGIN; SET LOCAL lock_timeout = %d; %s; COMMIT;", LOCK_WAIT_MS,
                  part->sql);
    if (!session_send(session, lines_finish(&text, &arena), NULL, error))
        return false;
    while (session_next(session, &failure) && session->result)
        if (script->first && strcmp(PQcmdStatus(session->result), "COMMIT") == 0)
            script->first = script->first->next;
    *stopped = failure != NULL;
    return session->connection || error_repeat(error, failure);
}

bool script_run_ddl(struct script *script, struct blocker_sink sink, shardring_error **error)
{
    for (bool stopped = false; script->first;) {
        const struct script_part *part = script->first;

        if (!stopped && part->next) {
            if (!try_parts(script, &stopped, error))
                return false;
            continue;
        }
        if (!wait_and_run_ddl(script->session, part->sql, part->table, sink, error))
            return false;
        script->first = part->next;
        stopped = false;
    }
    return true;
}
