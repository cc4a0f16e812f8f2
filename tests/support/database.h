/* Fresh databases, owned by the operator, and sessions in them as each role. */
#pragma once

#include "tests/support/server.h"

enum login { AS_OPERATOR, AS_APPLICATION, AS_SUPERUSER, LOGIN_COUNT };

struct database {
    struct server *server;
    const char *name;
    const char *dsn; /* the operator's, with the password */

    struct {
        PGconn *connection;
        unsigned server_starts;
    } sessions[LOGIN_COUNT];
};

/*
 * An empty database; on the shared server if `server` is NULL. Roles that a test creates there are
 * dropped with its last database.
 */
struct database *database_new(struct server *server);
/* The same, with a clause for CREATE DATABASE, such as "ENCODING 'LATIN1'". */
struct database *database_new_with(struct server *server, const char *clause);
/* A copy of a database on the shared server, in which no session may be. */
struct database *database_new_from(const char *template);
/* The same database, as a standby of its server has it. */
struct database *database_on(const struct database *database, struct server *standby);

/* One lasting session for each role, opened again after the server restarts. */
PGconn *as_operator(struct database *database);
PGconn *as_application(struct database *database);
PGconn *as_superuser(struct database *database);
/* Another session. To close it before the test ends, use test_release. */
PGconn *database_connect(const struct database *database, enum login login);
const char *database_dsn(const struct database *database, enum login login);

/* Runs SQL as the operator, then lets the application read and write all the operator's tables. */
void database_define(struct database *database, const char *sql);
/* Runs a psql script, stopping at its first error. */
void database_restore(const struct database *database, enum login login, const char *script);
/* pg_dump's script of the whole database. Equal databases give equal text. */
const char *database_dump(const struct database *database);
