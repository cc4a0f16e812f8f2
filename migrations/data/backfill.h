/* A backfill: one statement that writes, on every shard or on none. */
#pragma once

#include "migrations/data/write.h"

extern const struct write_work backfill_work;

struct backfill {
    const char *sql;
    bool refreshes; /* a materialized view; no other statement may change the schema */
    bool per_shard; /* it may mean something else on shards than on one database */
    bool is_whole;  /* set here: every shard gives the same rows, and not its own part */
};

/* Takes a write that is prepared, and leaves each shard's result in its part. */
MUST_CHECK bool backfill_start(struct write *write, struct backfill *backfill,
                               shardring_error **error);
