/* Making errors: a message, then the facts, then what to do. */
#pragma once

#include "shardring.h"

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define MUST_CHECK __attribute__((warn_unused_result))
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/*
 * Each of these returns false, so that a function can `return fail(...)`. A new error replaces
 * the one in *error, and may quote it.
 */
bool fail(shardring_error **error, shardring_code code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_set_no_memory(shardring_error **error);

/* Inline, so that a static analyzer can follow `pointer || fail_no_memory(error)`. */
static inline bool fail_no_memory(shardring_error **error)
{
    error_set_no_memory(error);
    return false;
}

/*
 * The error in `result`, or else the connection's. A lost connection or a server that is going
 * down is UNAVAILABLE, a cancelled statement TIMEOUT, a guard's refusal of a row WRONG_SHARD.
 */
bool fail_postgres(shardring_error **error, const PGconn *connection, const PGresult *result);

/* These amend the error just made. */
bool error_detail(shardring_error **error, const char *format, ...) PRINTF_LIKE(2, 3);
bool error_hint(shardring_error **error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds a line to the hint that it has, if any. */
bool error_add_hint(shardring_error **error, const char *line);
bool error_shard(shardring_error **error, const char *shard);
bool error_transaction(shardring_error **error, const char *id);
bool error_sqlstate(shardring_error **error, const char *sqlstate);
bool error_recode(shardring_error **error, shardring_code code);
/* Puts "<context>: " before the message. */
bool error_context(shardring_error **error, const char *format, ...) PRINTF_LIKE(2, 3);

/* A number that travels with the error, and that no user sees. It is 0 in a new error. */
bool error_set_reason(shardring_error **error, int reason);
int error_reason(const shardring_error *error);

/* Hands `cause` to the caller, or frees it if the caller wants none. */
bool error_pass(shardring_error **error, shardring_error *cause);
/* Fails as `cause` did, which stays the caller's. */
bool error_repeat(shardring_error **error, const shardring_error *cause);
void error_clear(shardring_error **error);
bool error_has_sqlstate(const shardring_error *error, const char *prefix);

#define SQLSTATE_LOCK_TIMEOUT "55P03"
#define SQLSTATE_CANCELLED "57014"
/* From PostgreSQL 17 on. The server ends the session with it. */
#define SQLSTATE_TRANSACTION_TIMEOUT "25P04"
/* Raised by the shardring schema. */
#define SQLSTATE_KEY_MOVED "SR001"
#define SQLSTATE_MISPLACED_ROW "SR002"
#define SQLSTATE_UNCLAIMED "SR004"
#define SQLSTATE_INDEX_NOT_READY "SR008"
#define SQLSTATE_MISUSE "SR009"
#define SQLSTATE_GATEWAY_STALE "SR011"
#define SQLSTATE_CLAIM "SR100" /* of a notice */
/* The router's own: the transaction has committed, and then turned out to have run LISTEN. */
#define SQLSTATE_LISTENED "SR020"
