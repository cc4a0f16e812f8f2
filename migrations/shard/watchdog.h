/*
 * The watchdog of a session: a second session on its server, which ends a transaction that holds
 * the application up. It runs on the server, so it also acts when shardctl cannot.
 */
#pragma once

#include "migrations/shard/session.h"

enum counting {
    COUNT_ALL,  /* all the time for which the application waits counts */
    COUNT_WAITS /* only the time counts for which the transaction waits for locks itself */
};

/* What the watchdog saw of one transaction. Each text is "" if it saw nothing of the kind. */
struct verdict {
    enum verdict_reason {
        VERDICT_NONE,     /* it did not end the transaction */
        VERDICT_PAUSE,    /* somebody had waited for too long */
        VERDICT_DEADLOCK, /* the server might have ended the application's instead */
        VERDICT_TIMEOUT   /* somebody's own timeout was near */
    } reason;
    const char *timeout; /* whose and which */

    /* Of the last lock that the transaction waited for. */
    const char *holders; /* for schema/shard/holders.sql */
    const char *relation, *mode;
};

/* Makes `watchdog`, which may be NULL after a failure to connect, the session's own. */
MUST_CHECK bool watchdog_adopt(struct session *session, struct session *watchdog,
                               shardring_error **error);
bool watchdog_is_connected(const struct session *session);

/*
 * Returns once the session's open transaction is watched. Others may then wait for it for
 * `patience` milliseconds in all, or without limit if that is 0.
 */
MUST_CHECK bool watchdog_start(struct session *session, enum counting counting, int64_t patience,
                               shardring_error **error);
/* Fails if the watchdog has ended the transaction, or has been lost. Does not wait. */
MUST_CHECK bool watchdog_check(struct session *session, shardring_error **error);
/* Rolls the transaction back if it is still open, and gives the verdict, which may be empty. */
struct verdict watchdog_finish(struct session *session, struct arena *arena);
