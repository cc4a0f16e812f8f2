/* Editing libpq's connection options. PQconninfoFree() frees them. */
#pragma once

#include "router/base/error.h"

/* Takes keywords, a URI or a database's bare name. No error quotes a password. */
PQconninfoOption *conninfo_parse(const char *dsn, shardring_error **error);

/* NULL if the option is unset or empty. */
const char *conninfo_get(const PQconninfoOption *options, const char *keyword);
/* Replaces an option; NULL unsets it. This and the next fail only if memory runs out. */
MUST_CHECK bool conninfo_set(PQconninfoOption *options, const char *keyword, const char *value);
/* Sets an option that is unset. */
MUST_CHECK bool conninfo_default(PQconninfoOption *options, const char *keyword, const char *value);

/* Sets the unset options that `keywords` has. NULL, or text that cannot be parsed, has none. */
MUST_CHECK bool conninfo_fill(PQconninfoOption *options, const char *keywords);

/* What libpq fills in on this host: from that service or PGSERVICE's, the environment, itself. */
PQconninfoOption *conninfo_defaults(const char *service, shardring_error **error);

/* Whether text is a URI of PostgreSQL's, or has a password as some connection string would. */
bool conninfo_is_dsn(const char *text);

/* Each keyword belongs to one part. */
enum conninfo_part {
    CONNINFO_PLACE = 1,
    CONNINFO_USER = 2,
    CONNINFO_SECRETS = 4,
    CONNINFO_LOGIN = 8,    /* the rest of a user's credentials, such as sslcert */
    CONNINFO_DEMANDS = 16, /* how safe the connection must be, such as sslmode */
    CONNINFO_TRUST = 32,   /* the files that a server's certificate is checked against */

    CONNINFO_SHARED = CONNINFO_PLACE | CONNINFO_DEMANDS,
    CONNINFO_CREDENTIALS = CONNINFO_SECRETS | CONNINFO_LOGIN,
    CONNINFO_PROTECTIONS = CONNINFO_DEMANDS | CONNINFO_TRUST,
    CONNINFO_ALL = 63
};

enum conninfo_part conninfo_part(const PQconninfoOption *option);
/* Unsets the options of all other parts. */
void conninfo_keep(PQconninfoOption *options, unsigned parts);
/* Makes the paths of files absolute. Fails only if the working directory is unknown. */
MUST_CHECK bool conninfo_anchor(PQconninfoOption *options, shardring_error **error);

/* Those parts of the options as keywords, for the caller to free; NULL if memory runs out. */
char *conninfo_format(const PQconninfoOption *options, unsigned parts);
