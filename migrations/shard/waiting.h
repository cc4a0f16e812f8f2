/* Waiting for the application, without making it wait. */
#pragma once

#include "migrations/shard/session.h"
#include "router/host/config.h"

/* Told who is in the way once a wait has lasted a moment, and NULL when such a wait ends. */
struct blocker_sink {
    void (*blocked)(void *context, const char *who);
    void *context;
    const struct config *config; /* limits the locks that the application waits behind */
};

/* Waits for every transaction of the database that is open now, except the gateway's readers. */
MUST_CHECK bool wait_for_transactions(struct session *session, struct blocker_sink sink,
                                      shardring_error **error);
/* The same, and then for the prepared ones, which some of those may have become. */
MUST_CHECK bool wait_for_writers(struct session *session, struct blocker_sink sink,
                                 shardring_error **error);
/* Waits for the parts of transactions on several shards that are prepared now. */
MUST_CHECK bool wait_for_parts(struct session *session, struct blocker_sink sink,
                               shardring_error **error);

/*
 * Runs DDL that locks `relation`, in a transaction of its own, as a pause: see pause.h. Fails if
 * max_pause has been too short for retry_time.
 */
MUST_CHECK bool wait_and_run_ddl(struct session *session, const char *sql, const char *relation,
                                 struct blocker_sink sink, shardring_error **error);
