/* Splitting a DSN into what everyone may know and what only this host may. */
#pragma once

#include "router/base/error.h"

/* All but the users are libpq keywords. */
struct address {
    char *place;       /* with no user, no credential and no file of this host */
    char *user;        /* or NULL */
    char *secrets;     /* the credentials, such as password and sslcert; or NULL */
    char *holder;      /* for sslcert and the like without a user: libpq's default one; or NULL */
    char *protections; /* such as sslmode and sslrootcert; see protections.h */
};

/* Takes anything that libpq does. No error quotes a password. */
MUST_CHECK bool address_parse(const char *dsn, struct address *address, shardring_error **error);
void address_free(struct address *address);

/*
 * `place`, completed with the host, port and database that `connection` took from the environment
 * or the user's name, so that it means the same to everyone. NULL if memory runs out.
 */
char *address_complete(const char *place, PGconn *connection);
