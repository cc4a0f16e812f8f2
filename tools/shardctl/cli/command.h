/* The old name of the headers below. */
#pragma once

#include "tools/shardctl/cli/arguments.h"
#include "tools/shardctl/commands/commands.h"

int run_sql_command(struct invocation *invocation);
int run_ddl(struct invocation *invocation);
int run_load(struct invocation *invocation);
