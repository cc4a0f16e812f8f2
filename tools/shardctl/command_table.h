/* Every command, for parsing and for help. */
#pragma once

#include "tools/shardctl/cli/invocation.h"

extern const struct command command_table[];
