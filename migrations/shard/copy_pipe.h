/* Streaming rows from one shard to another through COPY, a buffer at a time. */
#pragma once

#include "migrations/shard/inspect.h"

/* Counts what has been streamed, and holds it to a rate. */
struct meter {
    int64_t max_rate; /* bytes a second, or 0 */
    int64_t rows, bytes;
    double due; /* the time by which the bytes so far may have been sent */
};

/* Counts the bytes, and sleeps as long as the rate requires. */
MUST_CHECK bool meter_count(struct meter *meter, int64_t bytes, struct stop_check stop_check,
                            shardring_error **error);

/* Copies the rows of `query` on the source into `table`, in the target's transaction. */
MUST_CHECK bool copy_pipe_rows(struct session *source, const char *query, struct session *target,
                               const char *table, const struct shape *shape, struct meter *meter,
                               shardring_error **error);

/* Keeps users' triggers, foreign keys and the guard out of a transaction's writes. */
#define AS_MOVER "SET LOCAL session_replication_role = replica; SET LOCAL shardring.mover = on"
