/*
 * Protections: the libpq keywords that say how safe a connection must be, such as sslmode and
 * sslrootcert. What this host asks for is never weakened by an address from the cluster's map.
 */
#pragma once

#include "router/host/passwords.h"

/* The protections that a DSN of this host asks for, with its service's, as keywords to free. */
char *protections_of(const char *dsn, shardring_error **error);
/* The same for the environment, and for this service or else that of PGSERVICE. */
char *protections_of_host(const char *service, shardring_error **error);

/*
 * Makes `options` at least as safe as `keywords`, which may be NULL. Of two levels, the stricter
 * holds. A file that `options` names stays, and any other value is replaced.
 */
MUST_CHECK bool protections_raise(PQconninfoOption *options, const char *keywords,
                                  shardring_error **error);

/* The catalog's table of protections. Every router can read it, and a copy of the file has it. */

/* Adds its rows to an empty list, with the keywords as `secrets`. A missing catalog has none. */
MUST_CHECK bool protections_table_read(const char *path, struct password **list,
                                       shardring_error **error);
/* Stores the list's unsaved entries, if it has any. */
MUST_CHECK bool protections_table_write(const char *path, struct password *list,
                                        shardring_error **error);
