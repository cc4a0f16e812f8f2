/* A load must not put a value of a unique index on two shards. */
#pragma once

#include "migrations/data/write.h"

#define SQLSTATE_UNIQUE_VIOLATION "23505"

/*
 * Every part has its rows in an open transaction. A duplicate is an error with that SQLSTATE and no
 * shard, whose detail has a line for each pair of rows.
 */
MUST_CHECK bool unique_require(struct write *write, shardring_error **error);
