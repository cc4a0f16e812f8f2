/* Schema changes: the same SQL on every shard, or on none. */
#pragma once

#include "migrations/journal/journal.h"

struct ddl_request {
    const char *sql;     /* in UTF-8 */
    const char *command; /* the change's title */
    bool dry_run;        /* it is only tried */
    bool per_shard;      /* it may mean something else on shards than on one database */
};

/*
 * Sets `change` once the change has begun, whatever becomes of it. Its entry lists the tables
 * `created` and `dropped`. A dry run cannot try a change that is `concurrent`.
 */
MUST_CHECK bool ddl_start(struct cluster *cluster, struct ddl_request request,
                          struct change **change, shardring_error **error);

/* Takes an open schema change to its end; one that is aborting, if it can, to its beginning. */
MUST_CHECK bool ddl_finish(struct cluster *cluster, struct change *change, shardring_error **error);
