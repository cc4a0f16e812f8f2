/* Waiting for the application, without making it wait. */
#pragma once

#include "migrations/shard/session.h"

/* Told who is in the way once a wait has lasted a moment, and NULL when such a wait ends. */
struct blocker_sink {
    void (*blocked)(void *context, const char *who);
    void *context;
};

/* Waits for every transaction of the database that is open now. */
MUST_CHECK bool wait_for_transactions(struct session *session, struct blocker_sink sink,
                                      shardring_error **error);
/* The same, and then for the prepared ones, which some of those may have become. */
MUST_CHECK bool wait_for_writers(struct session *session, struct blocker_sink sink,
                                 shardring_error **error);
/* Waits until the server's standbys hold all that it has committed. */
MUST_CHECK bool wait_for_standbys(struct session *session, struct blocker_sink sink,
                                  shardring_error **error);

/*
 * Runs DDL that locks `relation`, in a transaction of its own. All traffic would queue behind
 * its wait for the lock, so it waits only briefly, and tries again.
 */
MUST_CHECK bool wait_and_run_ddl(struct session *session, const char *sql, const char *relation,
                                 struct blocker_sink sink, shardring_error **error);
