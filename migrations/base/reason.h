/* Why the engine stopped some work of its own accord. An error's code is for users; this is not. */
#pragma once

#include "router/base/error.h"

enum reason {
    REASON_NONE,        /* an ordinary failure */
    REASON_TRY_AGAIN,   /* it gave way, took too long, or met a change; users see "timeout" */
    REASON_INTERRUPTED, /* the operator or another worker asked it to stop; users see "misuse" */
    REASON_START_OVER   /* a server has restarted, so all moves must be located again */
};

/* Gives a reason, and its code, to the error just made. Returns false. */
bool reason_set(shardring_error **error, enum reason reason);
/* Like fail(), with a reason in place of the code. */
#define reason_fail(error, reason, ...) \
    (fail(error, SHARDRING_MISUSE, __VA_ARGS__), reason_set(error, reason))
/* A server's own timeout counts as REASON_TRY_AGAIN. `error` may be NULL. */
enum reason reason_of(const shardring_error *error);
