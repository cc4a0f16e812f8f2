/* Streaming rows from one shard to another through COPY, a buffer at a time. */
#pragma once

#include "migrations/shard/inspect.h"
#include "migrations/shard/script.h"

/* Counts what has been streamed, and holds it to a rate. */
struct meter {
    int64_t max_rate; /* bytes a second, or 0 */
    int64_t rows, bytes;
    double due; /* the time by which the bytes so far may have been sent */
};

/* Counts the bytes, and sleeps as long as the rate requires. */
MUST_CHECK bool meter_count(struct meter *meter, int64_t bytes, struct stop_check stop_check,
                            shardring_error **error);

/*
 * A script for each shard, to which the caller may add other statements round the COPYs. The source
 * is asked once, and the target once more for each COPY, which libpq cannot feed before it begins.
 */
struct copy_pipe {
    struct script source, target;
    struct meter *meter;
    struct stop_check between; /* if set, called between buffers; it may wait */
    size_t copies;
};

struct copy_pipe copy_pipe_new(struct session *source, struct session *target, struct meter *meter,
                               struct arena *arena);
/* Adds a COPY of the rows of `query` on the source into `table`. */
void copy_pipe_add(struct copy_pipe *pipe, const char *query, const char *table,
                   const struct shape *shape);
/* Sends both scripts, and passes all rows on. The results after the last COPY are left to read. */
MUST_CHECK bool copy_pipe_stream(struct copy_pipe *pipe, shardring_error **error);
/* Reads the results that are left. */
MUST_CHECK bool copy_pipe_finish(struct copy_pipe *pipe, shardring_error **error);

/* All that for one COPY, in the target's transaction. */
MUST_CHECK bool copy_pipe_rows(struct session *source, const char *query, struct session *target,
                               const char *table, const struct shape *shape, struct meter *meter,
                               shardring_error **error);

/* Keeps users' triggers, foreign keys and the guard out of a transaction's writes. */
#define AS_MOVER "SET LOCAL session_replication_role = replica; SET LOCAL shardring.mover = on"
