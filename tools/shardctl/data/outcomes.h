/* What became of a write on each shard. */
#pragma once

#include "migrations/data/write.h"
#include "tools/shardctl/cli/invocation.h"

/* Prints a line for each shard, or adds them to the document. */
void outcomes_print(struct invocation *invocation, const struct write *write, FILE *to);
