/*
 * An exchange is one round trip: a pipeline of steps, and then their answers.
 *
 * Only exchange_wait() blocks. A caller with exchanges on many connections can instead poll for all
 * their exchange_events(), and exchange_advance() those that are ready. A step that cannot be sent
 * fails the exchange, so there is nothing to check until the end.
 */
#pragma once

#include <poll.h>

#include "router/connection.h"

/* In the order in which a transaction takes them. */
enum step_kind {
    STEP_NONE,
    STEP_DEALLOCATE, /* its failure is of no account */
    STEP_PREPARE,
    STEP_BEGIN,
    STEP_ENTER,
    STEP_STATEMENT,
    STEP_COMMIT,
    STEP_SYNC,
    STEP_COMMITTING_SYNC, /* ends an implicit transaction */
};

struct step {
    enum step_kind kind;
    struct prepared *slot; /* that it fills or runs */
    bool cached;           /* it runs a statement that an earlier exchange prepared */
};

enum { MAX_STEPS = 12 };

/* One past the ring: enter() with this holds no key, and any shard admits it. */
#define NO_TOKEN (INT64_C(1) << 32)

/* Starts as {.connection = ...}. */
struct exchange {
    struct connection *connection;
    struct step steps[MAX_STEPS];
    size_t sent, answered;
    bool flushing; /* libpq still holds some of the steps */

    PGresult *result;   /* the statement's */
    PGresult *failure;  /* the first, or NULL if the connection broke without one */
    struct step failed; /* STEP_NONE while all is well */
    bool timed_out;
    bool commit_pending; /* a commit was sent, and nothing has yet said how it went */
    bool committed;      /* so a connection that breaks now fails nothing */
};

/*
 * The slot in which it is or will be prepared; NULL if it is to run unprepared. Comes before the
 * transaction's first step, since making room is a transaction of its own.
 */
struct prepared *exchange_reserve(struct exchange *exchange, const shardring_statement *statement);

/* `begin` is the BEGIN statement, or NULL for an implicit transaction. Then shardring.enter(). */
void exchange_enter(struct exchange *exchange, const char *begin, int64_t token, int64_t epoch);
void exchange_statement(struct exchange *exchange, const shardring_statement *statement,
                        struct prepared *slot);
void exchange_sync(struct exchange *exchange);
/* Commits, with a COMMIT if the transaction had a BEGIN. The last step. */
void exchange_commit(struct exchange *exchange, bool explicit);

struct pollfd exchange_events(const struct exchange *exchange);
/* Sends and reads what it can. Returns whether the exchange is over. */
bool exchange_advance(struct exchange *exchange);
/* Advances to the end. At the deadline it gives up, which breaks the connection. */
void exchange_wait(struct exchange *exchange, int64_t deadline);
/* The deadline for an application's statement that starts now. */
int64_t exchange_deadline(const struct exchange *exchange);

bool exchange_failed(const struct exchange *exchange);
/* Whether the step of that kind failed, with an SQLSTATE that starts so. */
bool exchange_failed_with(const struct exchange *exchange, enum step_kind kind, const char *prefix);
/* Says why it failed, and whether anything may have been committed. */
bool exchange_fail(const struct exchange *exchange, shardring_error **error);

PGresult *exchange_take_result(struct exchange *exchange);
void exchange_clear(struct exchange *exchange);
