/* Reading the command line, and describing it. Both work from `invocation->commands`. */
#pragma once

#include "tools/shardctl/cli/invocation.h"

/* Fills in the command, its arguments and its options. Failing is wrong usage. */
MUST_CHECK bool parse_arguments(struct invocation *invocation, int count, char **words);

/* In help.c. */
void print_help(FILE *to, const struct invocation *invocation);
