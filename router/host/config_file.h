/* The syntax of the INI file. */
#pragma once

#include "router/host/config.h"

/* Sets what the file says. An error names its line. */
MUST_CHECK bool config_read_file(struct config *config, const char *path, shardring_error **error);
