/* Schema changes: the same SQL on every shard, or on none. */
#pragma once

#include "migrations/journal/journal.h"

/*
 * Runs `sql`, which must be UTF-8, as a change called `command`; or with `dry_run` only tries it.
 * Sets `change` once the change has begun, whatever becomes of it. Its entry lists the tables
 * `created` and `dropped`. A dry run cannot try a change that is `concurrent`.
 */
MUST_CHECK bool ddl_start(struct cluster *cluster, const char *sql, const char *command,
                          bool dry_run, struct change **change, shardring_error **error);

/* Takes an open schema change to its end; one that is aborting, if it can, to its beginning. */
MUST_CHECK bool ddl_finish(struct cluster *cluster, struct change *change, shardring_error **error);
