/* Editing libpq's connection options. PQconninfoFree() frees them. */
#pragma once

#include "router/error.h"

/* Takes keywords, a URI or a database's bare name. No error quotes a password. */
PQconninfoOption *conninfo_parse(const char *dsn, shardring_error **error);

/* NULL if the option is unset or empty. */
const char *conninfo_get(const PQconninfoOption *options, const char *keyword);
/* Replaces an option; NULL unsets it. This and the next fail only for want of memory. */
MUST_CHECK bool conninfo_set(PQconninfoOption *options, const char *keyword, const char *value);
/* Sets an option that is unset. */
MUST_CHECK bool conninfo_default(PQconninfoOption *options, const char *keyword, const char *value);

enum { CONNINFO_PLACE = 1, CONNINFO_USER = 2, CONNINFO_SECRETS = 4, CONNINFO_ALL = 7 };

/* Those parts of the options as keywords, for the caller to free; NULL if memory runs out. */
char *conninfo_format(const PQconninfoOption *options, unsigned parts);
