/* A backfill: one statement that writes, on every shard or on none. */
#pragma once

#include "migrations/data/commit.h"

extern const struct lockstep_work backfill_work;

/*
 * Takes a lockstep that is prepared, and leaves each shard's result in its part. The statement may
 * change the schema only if it `refreshes` a materialized view.
 */
MUST_CHECK bool backfill_start(struct lockstep *lockstep, const char *sql, bool refreshes,
                               shardring_error **error);
MUST_CHECK bool backfill_finish(struct cluster *cluster, struct change *change,
                                shardring_error **error);

/* The error for a statement of `shardctl sql` that has changed the schema. Returns false. */
bool refuse_schema_change(shardring_error **error);
