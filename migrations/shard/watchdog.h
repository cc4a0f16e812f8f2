/*
 * The watchdog of a session: a second session on its server, which ends work that holds the
 * application up. It runs on the server, so it also acts when shardctl cannot. It bounds a short
 * pause by the time that others wait, and a long hold by a lease.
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

/* Gives the session a watchdog, unless it has one. The calls below do that too, if need be. */
MUST_CHECK bool watchdog_connect(struct session *session, shardring_error **error);
/* Gives up the watchdog's connection, unless the session has a hold. */
void watchdog_disconnect(struct session *session);
/* The watchdog's own session, for a query while `session` is busy; NULL if it cannot be had. */
struct session *watchdog_borrow(struct session *session);

/*
 * Puts the locks of these sessions under a lease, until watchdog_release. Use it for locks that
 * stall the application, and that honest work may need for long. Holds nest. Where the server
 * refuses the connections for it, there is no lease.
 *
 * The lease runs out if shardctl, or any shard on which it has its own session, is silent for
 * max_pause. The watchdog then ends the session as soon as anyone waits for it. The error of a
 * session that ended so is UNAVAILABLE, with REASON_TRY_AGAIN as its error_reason.
 */
MUST_CHECK bool watchdog_hold(struct session *const *sessions, size_t count,
                              shardring_error **error);
void watchdog_release(struct session *session);

/*
 * Returns once the session's open transaction is watched as a pause. Others may wait for it for
 * `patience` milliseconds in all, or without limit if that is 0.
 */
MUST_CHECK bool watchdog_start(struct session *session, enum counting counting, int64_t patience,
                               shardring_error **error);
/* Has it end the gateway's readers, whenever only they keep the open transaction from a lock. */
MUST_CHECK bool watchdog_end_readers(struct session *session, shardring_error **error);
/* Fails if the watchdog has ended the transaction, or has been lost. Does not wait. */
MUST_CHECK bool watchdog_check(struct session *session, shardring_error **error);
/* Rolls the transaction back if it is still open, and gives the verdict, which may be empty. */
struct verdict watchdog_finish(struct session *session, struct arena *arena);
