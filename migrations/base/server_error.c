/* Adding the fields of a server's error to its detail. */
#include "migrations/base/server_error.h"

#include <string.h>

#include "migrations/base/arena.h"

enum { LONGEST_CONTEXT = 500 };

/* Empty unless the server names an object that its message leaves out. */
static const char *name_objects(struct arena *arena, const PGresult *result, const char *message)
{
    static const struct {
        int field;
        const char *word;
    } objects[] = {{PG_DIAG_SCHEMA_NAME, "schema"},
                   {PG_DIAG_TABLE_NAME, "table"},
                   {PG_DIAG_COLUMN_NAME, "column"},
                   {PG_DIAG_DATATYPE_NAME, "type"},
                   {PG_DIAG_CONSTRAINT_NAME, "constraint"}};
    struct lines names = {.separator = ", "};
    bool adds = false;

    for (size_t i = 0; i < LENGTH(objects); i++) {
        const char *name = PQresultErrorField(result, objects[i].field);

        if (name) {
            lines_add(&names, "%s \"%s\"", objects[i].word, name);
            adds |= !strstr(message, format(arena, "\"%s\"", name));
        }
    }

    const char *list = lines_finish(&names, arena);
    return adds ? format(arena, "It concerns %s.", list) : "";
}

static void cut_at_last(char *text, const char *part)
{
    char *last = NULL;

    for (char *at = text; (at = strstr(at, part)); at++)
        last = at;
    if (last)
        *last = '\0';
}

/* Cuts off the last line if it names that code of ours, which only runs the user's SQL. */
static bool cut_runner(char *context, const char *name)
{
    char *last = strrchr(context, '\n');

    if (!last || !strstr(last, name))
        return false;
    *last = '\0';
    return true;
}

/* The server lists what it was doing, the innermost first. */
static const char *tell_context(struct arena *arena, const PGresult *result)
{
    const char *whole = PQresultErrorField(result, PG_DIAG_CONTEXT);
    char *context = format(arena, "\n%s", whole ? whole : "");

    bool is_ours = cut_runner(context, "inline_code_block");
    is_ours |= cut_runner(context, "shardring.run_step(");
    is_ours |= cut_runner(context, "shardring.describe(");
    if (is_ours)
        cut_at_last(context, "\nSQL statement \"");

    size_t length = strnlen(context, LONGEST_CONTEXT);
    while ((context[length] & 0xC0) == 0x80) /* in the middle of a character */
        length--;
    if (length <= 1)
        return "";
    return format(arena, "Where: %.*s%s", (int)length - 1, context + 1,
                  context[length] ? "..." : "");
}

bool server_error_fail(shardring_error **error, const PGconn *connection, const PGresult *result)
{
    fail_postgres(error, connection, result);
    if (!error || !result)
        return false;

    SCOPED_ARENA arena = {0};
    const char *const parts[] = {shardring_error_detail(*error),
                                 name_objects(&arena, result, shardring_error_message(*error)),
                                 tell_context(&arena, result)};
    struct lines detail = {0};

    for (size_t i = 0; i < LENGTH(parts); i++)
        if (*parts[i])
            lines_add(&detail, "%s", parts[i]);
    return error_detail(error, "%s", lines_finish(&detail, &arena));
}
