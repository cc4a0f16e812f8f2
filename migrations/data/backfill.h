/* A backfill: one statement that writes, on every shard or on none. */
#pragma once

#include "migrations/data/write.h"

extern const struct write_work backfill_work;

/*
 * Takes a write that is prepared, and leaves each shard's result in its part. The statement may
 * change the schema only if it `refreshes` a materialized view.
 */
MUST_CHECK bool backfill_start(struct write *write, const char *sql, bool refreshes,
                               shardring_error **error);
