/*
 * A load into a sharded table. Each shard first stores its rows in shardring.staged, and the load
 * copies them from there; so any host can finish it, without the file.
 */
#pragma once

#include "migrations/data/commit.h"

extern const struct lockstep_work staged_work;

/* One shard's input for COPY, in its text format and in UTF-8. */
struct stage {
    struct session *session;
    int64_t chunks;
};

/* Takes a lockstep that is prepared. Returns a stage for each part, in a transaction; or NULL. */
struct stage *staged_begin(struct lockstep *lockstep, shardring_error **error);
MUST_CHECK bool staged_add(const struct lockstep *lockstep, struct stage *stage, const char *bytes,
                           size_t size, shardring_error **error);
/* Loads what was added. Takes `columns`, an array of quoted names. See lockstep_plan. */
MUST_CHECK bool staged_load(struct lockstep *lockstep, struct stage *stages,
                            const struct table *table, json_t *columns, json_t *settings,
                            shardring_error **error);
MUST_CHECK bool staged_finish(struct cluster *cluster, struct change *change,
                              shardring_error **error);
