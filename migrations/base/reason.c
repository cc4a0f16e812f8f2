/* The engine's reasons to stop, and the codes that users see for them. */
#include "migrations/base/reason.h"

#include <string.h>

#include "migrations/base/arena.h"

bool reason_fail(shardring_error **error, enum reason reason, const char *pattern, ...)
{
    struct arena arena = {0};
    va_list arguments;

    va_start(arguments, pattern);
    fail(error, SHARDRING_MISUSE, "%s", format_list(&arena, pattern, arguments));
    va_end(arguments);
    arena_free(&arena);
    return reason_set(error, reason);
}

bool reason_set(shardring_error **error, enum reason reason)
{
    if (reason == REASON_START_OVER)
        error_sqlstate(error, "SRSO");
    return error_recode(error, reason == REASON_TRY_AGAIN ? SHARDRING_TIMEOUT : SHARDRING_MISUSE);
}

enum reason reason_of(const shardring_error *error)
{
    if (shardring_error_code(error) == SHARDRING_TIMEOUT)
        return REASON_TRY_AGAIN;
    if (error_has_sqlstate(error, "SRSO"))
        return REASON_START_OVER;
    return strcmp(shardring_error_message(error), "interrupted") ? REASON_NONE : REASON_INTERRUPTED;
}
