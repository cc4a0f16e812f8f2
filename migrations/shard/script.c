/* Sending a script, and following which of its parts the server has come to. */
#include "migrations/shard/script.h"

struct script_part {
    const char *table, *sql;
    struct script_part *next;
};

void script_add(struct script *script, const char *table, const char *pattern, ...)
{
    struct script_part *part = arena_array(script->arena, 1, sizeof *part);
    va_list arguments;

    va_start(arguments, pattern);
    *part = (struct script_part){table, format_list(script->arena, pattern, arguments), NULL};
    va_end(arguments);
    *(script->last ? &script->last->next : &script->first) = part;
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

/* Sets `done` if the command succeeded. Fails only for a lost session or a full disk. */
static bool try_to_maintain(struct session *session, const char *command, const char *tables,
                            bool *done, shardring_error **error)
{
    SCOPED(error_clear) shardring_error *failure = NULL;

    *done = session_maintain(session, command, tables, &failure);
    return *done ||
           (shardring_error_code(failure) == SHARDRING_SQL &&
            !error_has_sqlstate(failure, "53100")) ||
           error_repeat(error, failure);
}

bool script_maintain(struct session *session, const char *command, const struct shapes *shapes,
                     shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct lines names = {.separator = ", "};
    bool all = true, one;

    for (size_t i = 0; i < shapes->count; i++)
        lines_add(&names, "%s", shapes->items[i].table->name);
    if (shapes->count > 0 &&
        !try_to_maintain(session, command, lines_finish(&names, &arena), &all, error))
        return false;

    /*
     * From version 17 on, these commands hide the search path from an index's function. Given a
     * list of columns, they take no statistics of indexed expressions.
     */
    for (size_t i = 0; !all && i < shapes->count; i++) {
        const char *name = shapes->items[i].table->name;
        const char *columns = format(&arena, "%s (%s)", name, shapes->items[i].columns);

        if (!try_to_maintain(session, command, name, &one, error) ||
            (!one && !try_to_maintain(session, command, columns, &one, error)))
            return false;
    }
    return true;
}
