/* Fan-out reads, with more than shardring.h offers. */
#pragma once

#include "router/base/error.h"

#define SQLSTATE_UNFILTERED "SR010"

struct fanout_sink {
    shardring_row_callback *row;
    /* Or NULL. Gets each shard's last result, which describes the columns and has no rows. */
    shardring_row_callback *end;
    void *context;
};

/* As shardring_fanout. */
MUST_CHECK bool fanout_run(shardring *router, const shardring_statement *statement,
                           struct fanout_sink sink, shardring_error **error);
