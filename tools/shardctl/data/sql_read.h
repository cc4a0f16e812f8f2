/* The reads of `shardctl sql --all`. */
#pragma once

#include "tools/shardctl/data/sql_job.h"

/* Prints the rows of all shards, or with --merge the rows of that query. */
MUST_CHECK bool sql_read_all(struct sql_job *job);
