/*
 * A load into a sharded table. Each shard first stores its rows in shardring.staged, and the load
 * copies them from there; so any host can finish it, without the file.
 */
#pragma once

#include "migrations/data/write.h"

extern const struct write_work staged_work;

/* One shard's input for COPY, in its text format and in UTF-8. */
struct stage {
    struct session *session;
    int64_t chunks;
};

/* Takes a write that is prepared. Returns a stage for each part, in a transaction; or NULL. */
struct stage *staged_begin(struct write *write, shardring_error **error);
MUST_CHECK bool staged_add(const struct write *write, struct stage *stage, const char *bytes,
                           size_t size, shardring_error **error);
MUST_CHECK bool staged_commit(const struct write *write, struct stage *stages,
                              shardring_error **error);
/* For a load that ends before it is opened. */
void staged_discard(const struct write *write);
/* Takes the write once it is planned, and loads what was committed. */
MUST_CHECK bool staged_load(struct write *write, const struct stage *stages,
                            const struct table *table, const struct name_list *columns,
                            shardring_error **error);

/* The names with commas between them, and `suffix` after each. */
const char *staged_columns(struct arena *arena, const struct name_list *columns,
                           const char *suffix);
