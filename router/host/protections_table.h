/* The catalog's table of protections. Every router can read it, and a copy of the file has it. */
#pragma once

#include "router/host/passwords.h"

/* Adds its rows to an empty list, with the keywords as `secrets`. A missing catalog has none. */
MUST_CHECK bool protections_table_read(const char *path, struct password **list,
                                       shardring_error **error);
/* Stores the list's unsaved entries, if it has any. */
MUST_CHECK bool protections_table_write(const char *path, struct password *list,
                                        shardring_error **error);
