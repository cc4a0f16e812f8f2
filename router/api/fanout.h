/* Fan-out reads, with more than shardring.h offers. */
#pragma once

#include "router/base/error.h"

#define SQLSTATE_UNFILTERED "SR010"

/* The columns of an opening. The last two are a merge's: see shardring.merge_part. */
enum { OPENING_SQL, OPENING_REVISION, OPENING_COLUMNS, OPENING_PARAMETERS };

struct fanout_sink {
    shardring_row_callback *row;
    /* Or NULL. Gets each shard's last result, which describes the columns and has no rows. */
    shardring_row_callback *end;
    void *context;
    /*
     * Or NULL. Makes it a merge's fan-out, whose values have a text that loses nothing. Gets each
     * shard's opening, before any row.
     */
    shardring_row_callback *opened;
};

/* As shardring_fanout. */
MUST_CHECK bool fanout_run(shardring *router, const shardring_statement *statement,
                           struct fanout_sink sink, shardring_error **error);
