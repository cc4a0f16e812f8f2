/* Splitting a DSN into what everyone may know and what only this host may. */
#pragma once

#include "router/error.h"

struct address {
    char *place;   /* libpq keywords, with no user and no secret */
    char *user;    /* or NULL */
    char *secrets; /* libpq keywords: password and sslpassword; or NULL */
};

/* Takes anything that libpq does. No error quotes a password. */
MUST_CHECK bool address_parse(const char *dsn, struct address *address, shardring_error **error);
void address_free(struct address *address);

/*
 * `place`, completed with the host, port and database that `connection` took from the environment
 * or the user's name, so that it means the same to everyone. NULL if memory runs out.
 */
char *address_complete(const char *place, PGconn *connection);

/* The options of `connection` less its secrets, for another program's arguments. */
char *address_of_connection(PGconn *connection);
