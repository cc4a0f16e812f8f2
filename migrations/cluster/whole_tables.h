/* Copying the tables that are not divided by key, to a new shard. */
#pragma once

#include "migrations/cluster/cluster.h"

/*
 * Copies, checksums and analyzes the reference tables, and the local ones that are empty on the
 * target, in the caller's two transactions. The source's must keep one snapshot.
 */
MUST_CHECK bool whole_tables_copy(struct cluster *cluster, struct session *source,
                                  struct session *target, const struct map *tables,
                                  shardring_error **error);
