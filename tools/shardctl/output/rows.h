/* A statement's rows, as a table, CSV or JSON. */
#pragma once

#include "tools/shardctl/cli/invocation.h"

/* Starts as {invocation}. Only CSV is printed before the end, a batch at a time. */
struct rows {
    struct invocation *invocation;
    bool names_shards; /* in a first column, "shard" */
    PGresult *held;    /* the columns, and the rows not yet printed; NULL if there are no columns */
    bool printing;     /* some are out, and cannot be taken back */
};

/* Fails if the columns are not those of earlier results. `shard` is for `names_shards`. */
MUST_CHECK bool rows_add(struct rows *rows, const char *shard, const PGresult *result);
/* Prints what is held, or makes it the document. */
void rows_finish(struct rows *rows);
void rows_clear(struct rows *rows);
