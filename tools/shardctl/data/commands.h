/* The commands that work on the shards' rows and schema. */
#pragma once

#include "migrations/data/write.h"
#include "tools/shardctl/cli/invocation.h"

int run_sql_command(struct invocation *invocation);
int run_ddl(struct invocation *invocation);
int run_load(struct invocation *invocation);

/* Prints what became of a write on each shard, or adds that to the document. */
void outcomes_print(struct invocation *invocation, const struct write *write);
