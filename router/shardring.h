/*
 * libshardring routes row keys to PostgreSQL shards, and follows the keys when they move.
 *
 * The library never prints, exits, starts a thread or installs a signal handler. Wherever a
 * function takes `error`, that may be NULL; otherwise it points to a NULL pointer, which a failure
 * replaces with an error for the caller to free.
 */
#ifndef SHARDRING_H
#define SHARDRING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <libpq-fe.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Errors */

typedef struct shardring_error shardring_error;

/* What the caller should do next. */
typedef enum {
    SHARDRING_OK = 0,
    SHARDRING_MISUSE = 1,      /* fix the call, the settings or the catalog */
    SHARDRING_UNAVAILABLE = 2, /* nothing was committed; safe to retry */
    SHARDRING_TIMEOUT = 3,     /* nothing was committed; safe to retry */
    SHARDRING_SQL = 4,         /* the server refused the statement; see its SQLSTATE */
    SHARDRING_WRONG_SHARD = 5, /* the statement wrote a row that belongs on another shard */
    SHARDRING_IN_DOUBT = 6,    /* COMMIT was sent and not answered; look before you retry */
    SHARDRING_NO_MEMORY = 7    /* nothing was committed */
} shardring_code;

/* The strings live as long as the error. A part that the error lacks is "", never NULL. */
shardring_code shardring_error_code(const shardring_error *error);
const char *shardring_error_message(const shardring_error *error);
const char *shardring_error_detail(const shardring_error *error);
const char *shardring_error_hint(const shardring_error *error);
const char *shardring_error_sqlstate(const shardring_error *error);
const char *shardring_error_shard(const shardring_error *error);
void shardring_error_free(shardring_error *error);

/* Keys */

enum { SHARDRING_KEY_INT = 1, SHARDRING_KEY_TEXT = 2, SHARDRING_KEY_UUID = 3 };

/* A key's place on the ring, and its kind: text "42" and integer 42 are different keys. */
typedef struct {
    uint32_t token, kind;
} shardring_key;

shardring_key shardring_key_int(int64_t value);
shardring_key shardring_key_text(const char *utf8, size_t length);
shardring_key shardring_key_uuid(const unsigned char bytes[16]);

/* The router. One serves all of a program's threads, and its forked children. */

typedef struct shardring shardring;

/*
 * Reads the catalog, and connects to nothing yet. `options` is NULL, or name, value, ..., NULL:
 * the INI file's [router] names, and "config" for such a file. A NULL `catalog` stands for
 * $SHARDRING_CATALOG, else the INI file's, else ./shardring.db.
 */
shardring *shardring_open(const char *catalog, const char *const *options, shardring_error **error);
/* No other call may be running. A transaction that is still on loan is rolled back. */
void shardring_close(shardring *router);

/* The name of the key's owner, by the ring in memory; valid until the router is closed. */
const char *shardring_locate(shardring *router, shardring_key key);

/*
 * One statement, other than COPY, in its own transaction. `values` are its $1, $2, ... as text.
 * NULL on any failure, else a result to PQclear.
 */
PGresult *shardring_exec(shardring *router, shardring_key key, const char *sql, int count,
                         const char *const *values, shardring_error **error);

/* Transactions. With no isolation flag, the server's default applies. */

enum {
    SHARDRING_READ_COMMITTED = 1,
    SHARDRING_REPEATABLE_READ = 2,
    SHARDRING_SERIALIZABLE = 4,
    SHARDRING_READ_ONLY = 8
};

/*
 * Lends a plain libpq connection to the key's shard, inside a transaction during which the key
 * cannot move. Give it back with commit or rollback; either ends the loan, whatever it returns.
 */
PGconn *shardring_begin(shardring *router, shardring_key key, unsigned flags,
                        shardring_error **error);
bool shardring_commit(shardring *router, PGconn *connection, shardring_error **error);
void shardring_rollback(shardring *router, PGconn *connection);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
