/* Many pieces of DDL, each in a transaction of its own, without a round trip for each. */
#pragma once

#include "migrations/shard/waiting.h"

/* Starts as {0}. */
struct batch {
    struct batch_step {
        struct batch_step *next;
        const char *sql, *relation; /* as wait_and_run_ddl takes them */
    } * first, *last;
};

/* The strings must last as long as the batch. */
void batch_add(struct batch *batch, struct arena *arena, const char *sql, const char *relation);

/*
 * Runs the steps in order, and takes each off once it has committed. After an error of SQL, the
 * first is the one that failed. Locks on two relations could deadlock with the application, so no
 * transaction has two steps.
 */
MUST_CHECK bool batch_run(struct batch *batch, struct session *session, struct blocker_sink sink,
                          shardring_error **error);
