/*
 * A pause: the time for which shardctl asks for or holds a lock that the application waits behind.
 * It may take several tries. This decides how long each waits for its lock, and when the next
 * comes.
 *
 *     pause_connect, BEGIN, pause_begin, the work under lock_timeout = lock_wait, COMMIT,
 *     watchdog_finish; then pause_end, or if pause_gave_way, pause_rest and all of it again
 *
 * An application's lock_timeout cannot be lifted while it waits for its own table. So before a
 * longer wait there is a detour: every routed transaction is sent through the turnstile, which the
 * try locks first. A caller that allows that must call pause_end_detour, however the tries end.
 *
 * The gateway's readers get a few seconds, from when only they are first in the way. After that,
 * each try ends those that it would wait for, if the operator's role may.
 */
#pragma once

#include "migrations/shard/waiting.h"
#include "migrations/shard/watchdog.h"

struct pause {
    struct blocker_sink sink;
    const char *subject; /* what is locked, for messages */
    int64_t lock_wait;   /* for the next try; all times are milliseconds */

    /* The caller may set these. */
    bool may_detour;
    bool ends_nobody; /* the gateway's readers are waited for as others are */
    int64_t work;     /* expected, once the lock is granted */
    /* Called now and then during a long rest, with the sink's context. */
    bool (*meanwhile)(void *context, shardring_error **error);

    int64_t drain; /* how long the last try would have had to wait for its lock */
    bool told;     /* the sink has heard of a wait */

    int64_t gateway_since; /* when only its readers were first in the way, or 0 */
    bool ends_readers;     /* their time is over */

    bool has_detour;   /* the shards send routed transactions through the turnstile */
    int detour_misses; /* tries that kept it locked for longer than a pause allows */

    /* Since max_pause was first seen to be too short. */
    int misfits;
    int64_t misfit_since;
    int64_t enough; /* a max_pause that would do */
    char obstacle[400], remedy[120];
};

struct pause pause_new(struct blocker_sink sink, const char *subject);
/* Outside a transaction: gives the session its watchdog, and its shard the detour. */
MUST_CHECK bool pause_connect(const struct pause *pause, struct session *session,
                              shardring_error **error);
/* Has the session's open transaction ended before anyone has waited for it for max_pause. */
MUST_CHECK bool pause_begin(const struct pause *pause, struct session *session,
                            enum counting counting, shardring_error **error);
/* Whether a try failed only because the application was in its way, or would have suffered. */
bool pause_gave_way(const shardring_error *failure, const struct verdict *verdict);
/*
 * The same for shardctl's own SQL, which has no statement_timeout, so that a cancel counts too. The
 * server may report a lock timeout as one, and a watchdog's verdict may come too late.
 */
bool pause_own_sql_gave_way(const shardring_error *failure, const struct verdict *verdict);
/*
 * Waits for the transactions that were in the way of a try, and sets the next lock_wait by how long
 * they took. Tells the sink who they are, or which max_pause would be enough. An autovacuum worker
 * is made to leave.
 */
MUST_CHECK bool pause_rest(struct pause *pause, struct session *session,
                           const struct verdict *verdict, shardring_error **error);
/*
 * For a statement that runs outside a transaction and keeps nobody waiting, as CREATE INDEX
 * CONCURRENTLY does. It needs only one try, and no other call but pause_new.
 * Those whom it waits for are named, and the gateway's readers are ended, as for any try.
 */
MUST_CHECK bool pause_run_concurrently(struct pause *pause, struct session *session,
                                       const char *sql, shardring_error **error);
/* Fails, with the same advice, once max_pause has been too short for retry_time. */
MUST_CHECK bool pause_may_go_on(const struct pause *pause, shardring_error **error);
/* SQL for the start of a try, which locks the turnstile; or "" if this try should not. */
const char *pause_detour(const struct pause *pause);
MUST_CHECK bool pause_end_detour(const struct pause *pause, struct session *session,
                                 shardring_error **error);
/* Tells the sink that the wait is over. */
void pause_end(const struct pause *pause);

int64_t pause_longest_lock_wait(const struct pause *pause);
