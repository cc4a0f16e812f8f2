/*
 * Throwaway PostgreSQL servers on the loopback interface, set up like a managed service: every
 * login needs a password, and the operator is no superuser.
 */
#pragma once

#include <sys/types.h>

#include "tests/support/query.h"

/* Owns the databases and tables. Its one privilege is to set session_replication_role. */
#define OPERATOR_USER "app_owner"
#define OPERATOR_PASSWORD "owner-s3cret"
/* Has only what it is granted. */
#define APPLICATION_USER "app_user"
#define APPLICATION_PASSWORD "user-s3cret"
#define SUPERUSER "postgres"
#define SUPERUSER_PASSWORD "super-s3cret"

struct server {
    char *bin;       /* where its programs are */
    char *directory; /* holds "data" and "log" */
    int port;        /* stays reserved while the server is down */
    int reservation; /* the socket that reserves it */
    pid_t pid;       /* 0 while it is down */
    unsigned starts; /* how often it has been started */
    bool shared;
};

/* $PG_BIN, else the newest installed version. */
const char *postgres_bin(void);
/* $PG_BIN_NEWER, a later major version to move to. Skips the test if there is none. */
const char *postgres_bin_newer(void);

/* The server that this program's tests share. To stop or reconfigure one, make your own. */
struct server *server_shared(void);
/* A running server for this test. `bin` and `settings` (postgresql.conf lines) may be NULL. */
struct server *server_new(const char *bin, const char *settings);
/* A running, streaming, asynchronous standby. */
struct server *server_standby(struct server *primary);
void server_await_replay(struct server *standby, struct server *primary);
void server_promote(struct server *standby);
/* The files of a standby that follows the server up to now, and then falls behind for good. */
const char *server_lagging_standby(struct server *primary);
/* Crashes the server, and promotes a copy of such a standby at the same address. */
void server_fail_over(struct server *server, const char *standby);

/* These return when it is done: a started server takes connections. */
void server_start(struct server *server);
void server_stop(struct server *server);  /* as pg_ctl stop -m fast */
void server_crash(struct server *server); /* as pg_ctl stop -m immediate */
void server_restart(struct server *server);

/* SIGSTOP and SIGCONT for all of its processes: connections stay open, and nothing answers. */
void server_freeze(struct server *server);
void server_thaw(struct server *server);

const char *server_log(const struct server *server);

/* A URI. `password` may be NULL. */
const char *server_dsn(const struct server *server, const char *database, const char *user,
                       const char *password);
/* A new connection. To close it before the test ends, use test_release. */
PGconn *connect_to(const char *dsn);
/* A new connection as the superuser, to the database "postgres". */
PGconn *server_connect(const struct server *server);
/* Such a connection to the shared server, which lasts from test to test. Leave it as it was. */
PGconn *server_shared_session(void);
