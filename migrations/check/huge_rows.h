/* Rows that PostgreSQL can store, but not send: COPY builds each row in one piece of memory. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/placement/ring_diff.h"
#include "migrations/shard/findings.h"

/* Finds those among the rows that the plan moves, and in the tables that a new shard gets whole. */
MUST_CHECK bool huge_rows_check(struct cluster *cluster, const struct ring_diff *plan,
                                struct findings *findings, shardring_error **error);
