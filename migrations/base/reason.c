/* The engine's reasons to stop, and the codes that users see for them. */
#include "migrations/base/reason.h"

bool reason_set(shardring_error **error, enum reason reason)
{
    error_set_reason(error, (int)reason);
    return error_recode(error, reason == REASON_TRY_AGAIN ? SHARDRING_TIMEOUT : SHARDRING_MISUSE);
}

enum reason reason_of(const shardring_error *error)
{
    if (shardring_error_code(error) == SHARDRING_TIMEOUT)
        return REASON_TRY_AGAIN;
    return (enum reason)error_reason(error);
}
