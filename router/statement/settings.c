/* Checking a statement's own settings, and writing them as one parameter. */
#include "router/statement/settings.h"

#include <stdlib.h>
#include <string.h>

#include "router/statement/lexer.h"

bool settings_check(const char *const *settings, shardring_error **error)
{
    for (; settings && settings[0]; settings += 2) {
        const struct lexeme prefix = lexer_next(settings[0]);

        if (!settings[1]) {
            fail(error, SHARDRING_MISUSE, "setting \"%s\" has no value", settings[0]);
            return error_hint(error, "Give the settings as name, value, ..., NULL.");
        }
        if (lexer_is_among(prefix, "shardring") && *prefix.end == '.') {
            fail(error, SHARDRING_MISUSE, "setting \"%s\" belongs to shardring", settings[0]);
            return error_hint(error, "Give your settings another prefix, as in app.tenant.");
        }
    }
    return true;
}

bool settings_are_custom(const char *const *settings)
{
    for (; settings && settings[0]; settings += 2)
        if (!strchr(settings[0], '.'))
            return false;
    return true;
}

char *settings_format(const char *const *settings)
{
    size_t size = sizeof "{}";

    for (size_t i = 0; settings[i]; i++)
        size += 2 * strlen(settings[i]) + sizeof ",{\"\"";

    char *array = malloc(size);
    if (!array)
        return NULL;

    char *end = stpcpy(array, "{");
    for (size_t i = 0; settings[i]; i++) {
        end = stpcpy(end, i == 0 ? "{\"" : i % 2 ? ",\"" : ",{\"");
        for (const char *at = settings[i]; *at; at++) {
            if (*at == '"' || *at == '\\')
                *end++ = '\\';
            *end++ = *at;
        }
        end = stpcpy(end, i % 2 ? "\"}" : "\"");
    }
    stpcpy(end, "}");
    return array;
}

bool settings_apply(PGconn *connection, const char *const *settings, shardring_error **error)
{
    if (!settings)
        return true;

    char *array = settings_format(settings);
    if (!array)
        return fail_no_memory(error);

    PGresult *result =
        PQexecParams(connection, SETTINGS_SQL, 1, NULL, (const char *[]){array}, NULL, NULL, 0);
    const bool ok =
        PQresultStatus(result) == PGRES_TUPLES_OK || fail_postgres(error, connection, result);
    PQclear(result);
    free(array);
    return ok;
}
