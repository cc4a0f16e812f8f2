/*
 * A pipeline is many guarded transactions in one round trip on one connection, an exchange each.
 *
 * Each has its own BEGIN and COMMIT, and they share one Sync. So libpq and the server each write
 * once, and after a failure the server skips all that follow: none can overtake one that has to be
 * sent again.
 */
#pragma once

#include "router/wire/exchange.h"

/* The cache has room for each one's guard and the router's own, so none in flight is evicted. */
enum { OWN_STATEMENTS = 32, MAX_PIPELINE = (STATEMENT_CACHE_SIZE - OWN_STATEMENTS) / 2 };

struct pipeline {
    struct connection *connection;
    struct exchange *transactions; /* one for each statement sent */
    size_t count;

    struct exchange *current;            /* the one to poll; NULL once all are over */
    const struct exchange *first_failed; /* or NULL */
    struct exchange *end;
    struct exchange exchanges[]; /* some to make room in the cache, the transactions, the Sync */
};

/* For up to `capacity` statements at a time. NULL if memory runs out; else it is for free(). */
struct pipeline *pipeline_new(struct connection *connection, size_t capacity);

/* Sends the statements, or if they are large only the first pipeline->count of them. */
void pipeline_send(struct pipeline *pipeline, const shardring_statement *const *statements,
                   size_t count, int64_t epoch);
/* Takes the answers that have come, without waiting. Returns whether it is over. */
bool pipeline_advance(struct pipeline *pipeline);

/* Whether the server itself stopped at the first failure, so that it ran nothing after that. */
bool pipeline_was_stopped(const struct pipeline *pipeline);
/* Makes it ready to send again. */
void pipeline_clear(struct pipeline *pipeline);
