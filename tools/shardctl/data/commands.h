/* The commands that work on the shards' rows and schema. */
#pragma once

#include "tools/shardctl/cli/invocation.h"

int run_sql_command(struct invocation *invocation);
int run_ddl(struct invocation *invocation);
int run_load(struct invocation *invocation);
