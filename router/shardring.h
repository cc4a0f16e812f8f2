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

/* The release of the library that is running: major * 10000 + minor * 100 + patch. */
int shardring_version(void);

/* Errors */

typedef struct shardring_error shardring_error;

/* What the caller should do next. */
typedef enum {
    SHARDRING_OK = 0,
    SHARDRING_MISUSE = 1,      /* fix the call, the settings or the catalog */
    SHARDRING_UNAVAILABLE = 2, /* nothing was committed; safe to retry */
    SHARDRING_TIMEOUT = 3,     /* nothing was committed; safe to retry */
    SHARDRING_SQL = 4,         /* the server refused the statement; see its SQLSTATE */
    SHARDRING_WRONG_SHARD = 5, /* the statement wrote a row of another key or shard */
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
/* After IN_DOUBT from shardring_commit_many: the id to give to shardring_outcome. */
const char *shardring_error_transaction(const shardring_error *error);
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
/* No other call may be running, and no set of calls left. A transaction on loan is rolled back. */
void shardring_close(shardring *router);

/* The name of the key's owner, by the ring in memory; valid until the router is closed. */
const char *shardring_locate(shardring *router, shardring_key key);

/* Reads a key from text of up to 8,192 bytes, as a value of that table's key column. */
bool shardring_key_parse(shardring *router, const char *table, const char *text, shardring_key *key,
                         shardring_error **error);
/* A new id from the sequence behind that table's key column, to route its INSERT by. */
bool shardring_next_id(shardring *router, const char *table, int64_t *id, shardring_error **error);

/*
 * Statements. Each runs in a transaction of its own, and a result is the caller's to PQclear. Every
 * statement and every loan starts with a clean session. LISTEN is refused.
 */

/* With no isolation flag, the server's default applies. */
enum {
    SHARDRING_READ_COMMITTED = 1,
    SHARDRING_REPEATABLE_READ = 2,
    SHARDRING_SERIALIZABLE = 4,
    SHARDRING_READ_ONLY = 8,
    SHARDRING_REPLICA = 16 /* read-only, on a standby within the lag limit, else on the primary */
};

/*
 * Start from a designated or zero initialiser: every field but `key` and `sql` may be left zero.
 * Those from `count` to `result_format` are as for PQexecParams.
 */
typedef struct {
    shardring_key key;
    const char *sql;
    int count;
    const Oid *types;
    const char *const *values;
    const int *lengths, *formats;
    int result_format;
    unsigned flags;
    const char *const *settings; /* NULL, or name, value, ..., NULL, for this statement alone */
    const void *reserved[6];     /* must be zero; later fields take their place */
} shardring_statement;

/* Runs a statement on its key's shard. It may write only that key's rows. NULL on any failure. */
PGresult *shardring_exec(shardring *router, shardring_key key, const char *sql, int count,
                         const char *const *values, shardring_error **error);
PGresult *shardring_run(shardring *router, const shardring_statement *statement,
                        shardring_error **error);

/*
 * Runs many, pipelined, on all their shards at once; those on one key run in order. Each gets a
 * result, or NULL and an error, at its own index. `errors` may be NULL. True if none failed.
 */
bool shardring_batch(shardring *router, const shardring_statement *statements, size_t count,
                     PGresult **results, shardring_error **errors);

/*
 * Reads reference tables, on the first shard that answers. The key is ignored. This and the next
 * call refuse a statement that reads a sharded table, however indirectly.
 */
PGresult *shardring_read_reference(shardring *router, const shardring_statement *statement,
                                   shardring_error **error);

/*
 * Writes reference tables: runs the statement once, and gives every shard the rows that it changed.
 * The key is ignored, and the isolation is READ COMMITTED. It needs every shard. After IN_DOUBT the
 * write may stand, and then the next one, or `shardctl resume`, takes it to the remaining shards.
 */
PGresult *shardring_write_reference(shardring *router, const shardring_statement *statement,
                                    shardring_error **error);

/*
 * Reads from all shards at once, each row exactly once even while keys move. The key is ignored.
 * `row` gets the rows as they come, one in each result, and returns false to stop early. After a
 * failure, the rows that it has had are incomplete.
 */
typedef bool shardring_row_callback(void *context, const char *shard, const PGresult *row);
bool shardring_fanout(shardring *router, const shardring_statement *statement,
                      shardring_row_callback *row, void *context, shardring_error **error);

/*
 * Fans the statement out, and then runs the query `merge` on one shard, where the rows are a table
 * named "shards" that has the statement's columns. `merge` may also read reference tables. Both get
 * the parameters, flags and settings. The rows may take 64 MB together. NULL on any failure.
 */
PGresult *shardring_merge(shardring *router, const shardring_statement *statement,
                          const char *merge, shardring_error **error);

/* Statements for an event loop. No call here waits for a server, or for a free connection. */

/* A set of calls belongs to the thread that made it. Free it before its router is closed. */
typedef struct shardring_calls shardring_calls;

shardring_calls *shardring_calls_new(shardring *router, shardring_error **error);
/* Cancels the calls that are left, and drops their results. A forked child may only do this. */
void shardring_calls_free(shardring_calls *calls);

/* The one descriptor to watch. While it is readable, advance, and then collect until false. */
int shardring_calls_fd(const shardring_calls *calls);

/*
 * Copies the statement, and runs it as shardring_run does. Calls run in no order, even on one key.
 * Each that has started is collected once, with its `context`.
 */
bool shardring_calls_start(shardring_calls *calls, const shardring_statement *statement,
                           void *context, shardring_error **error);
/* Does what is ready. Calls finish only here. */
void shardring_calls_advance(shardring_calls *calls);
/*
 * Takes a finished call, or returns false. It sets all three, and one of `result` and `error` to
 * NULL; the other is the caller's to free. Any of the three may be NULL.
 */
bool shardring_calls_collect(shardring_calls *calls, void **context, PGresult **result,
                             shardring_error **error);
/*
 * Stops waiting for the unfinished calls with that context. They are still collected: with TIMEOUT
 * and SQLSTATE 57014, with IN_DOUBT if a write was on its way, or with an answer that had come.
 */
void shardring_calls_cancel(shardring_calls *calls, const void *context);

/* Transactions */

/*
 * Lends a plain libpq connection to the key's shard, inside a transaction during which the key
 * cannot move, and which may write only that key's rows. Give it back with commit or rollback;
 * either ends the loan, whatever it returns.
 */
PGconn *shardring_begin(shardring *router, shardring_key key, unsigned flags,
                        shardring_error **error);
/* The same on a named shard. It may write all rows of that shard, and holds no key in place. */
PGconn *shardring_begin_on(shardring *router, const char *shard, unsigned flags,
                           shardring_error **error);
bool shardring_commit(shardring *router, PGconn *connection, shardring_error **error);
void shardring_rollback(shardring *router, PGconn *connection);

/* Transactions on several keys. Every server needs max_prepared_transactions above 0. */

typedef struct shardring_transaction shardring_transaction;

/* A flag beside those above: such transactions take turns at a key, and cannot deadlock there. */
enum { SHARDRING_LOCK_KEYS = 32 };

/*
 * Begins a transaction on the shard of each key, of which there may be 1 to 1,000. They cannot
 * move until it ends, none can be added, and it may write only their rows. A lock that is not free
 * within `lock_timeout` fails its statement with SQLSTATE 55P03. Only the first key's connection
 * may NOTIFY or use temporary tables.
 */
shardring_transaction *shardring_begin_many(shardring *router, const shardring_key *keys,
                                            size_t count, unsigned flags, shardring_error **error);
/* The connection for one of its keys; NULL for any other. Keys on one shard share a connection. */
PGconn *shardring_connection(shardring_transaction *transaction, shardring_key key);
/*
 * All shards commit or none does, after IN_DOUBT too. This and the next call end the loans and
 * free the transaction, whatever they return.
 */
bool shardring_commit_many(shardring *router, shardring_transaction *transaction,
                           shardring_error **error);
void shardring_rollback_many(shardring *router, shardring_transaction *transaction);

/* How a transaction that was in doubt has ended. Any router can tell, for an hour. */
bool shardring_outcome(shardring *router, const char *id, bool *committed, shardring_error **error);
/*
 * Finishes the transactions that dead clients of this role have left prepared, and counts their
 * parts in `finished`, which may be NULL. Other calls do so too, on the shards that they use.
 */
bool shardring_resolve(shardring *router, size_t *finished, shardring_error **error);

/* Finding a row without its key */

/*
 * The key of the row that has these values in an index that `shardctl index add` has made
 * cluster-wide. Give one value in text for each of its columns or expressions. The row may change
 * afterwards, so keep the values in the WHERE of the statement that reads it.
 */
bool shardring_find(shardring *router, const char *index, int count, const char *const *values,
                    shardring_key *key, bool *found, shardring_error **error);

/* Watching a router */

/* The shards' names, from index 0 until NULL; each is valid until the router is closed. */
const char *shardring_shard(shardring *router, size_t index);

typedef enum {
    SHARDRING_STATEMENTS = 0,   /* statements and transactions sent */
    SHARDRING_REDIRECTS = 1,    /* of those, refused because the key had moved */
    SHARDRING_WAITS = 2,        /* times that all connections were in use */
    SHARDRING_ERRORS = 3,       /* failures that the caller saw */
    SHARDRING_REPLICA_READS = 4 /* served by a standby */
} shardring_counter;

/* The count since the router was opened, for one shard, or with NULL for all. */
uint64_t shardring_count(shardring *router, const char *shard, shardring_counter counter);

/*
 * Tells of new maps, redirects and connection failures. Set it before the router is shared. It is
 * called on the thread concerned, and must not call the router or its sets. `shard` may be NULL.
 */
typedef enum { SHARDRING_LOG_INFO = 0, SHARDRING_LOG_WARNING = 1 } shardring_log_level;
typedef void shardring_log_callback(void *context, shardring_log_level level, const char *shard,
                                    const char *message);
void shardring_set_log(shardring *router, shardring_log_callback *log, void *context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
