/*
 * Protections: the libpq keywords that say how safe a connection must be, such as sslmode and
 * sslrootcert. What this host asks for is never weakened by an address from the cluster's map.
 */
#pragma once

#include "router/base/error.h"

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
