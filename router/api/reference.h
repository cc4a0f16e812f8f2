/* Writing reference tables on every shard. docs/internals/design.md says why it is safe. */
#pragma once

#include "router/base/error.h"

/*
 * Does the writing, on a plain blocking connection inside a transaction that it must leave open.
 * It is called at most once. If it returns false, having set the error, nothing is changed.
 */
typedef bool reference_work(void *context, PGconn *connection, shardring_error **error);

/* Told of each shard's transaction before it takes the lock; again if the write starts over. */
typedef bool reference_begun(void *context, const char *shard, PGconn *connection,
                             shardring_error **error);

/* Runs `work` on one shard, and gives the others the rows that it changed. `begun` may be NULL. */
MUST_CHECK bool reference_write(shardring *router, reference_begun *begun, reference_work *work,
                                void *context, shardring_error **error);

/* Work that runs a user's statement must run this first, with that statement as $1. */
#define REFERENCE_CHECK_TEXT "SELECT shardring.reference_check_text($1)"

/* Takes a shard's reference lock. Its result is the shard's state, with these columns. */
#define REFERENCE_ENTER "SELECT * FROM shardring.reference_enter()"
enum { REFERENCE_SERIAL, REFERENCE_SIGNATURE, REFERENCE_REVISION, REFERENCE_FOLLOWERS };

/* Fails unless `shard`, whose state is `other`, has had the writes of `ahead`, or all but one. */
MUST_CHECK bool reference_in_step(const PGresult *ahead, const PGresult *other, const char *shard,
                                  bool *behind, shardring_error **error);
