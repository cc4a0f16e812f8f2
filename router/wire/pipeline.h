/*
 * A convoy is many guarded transactions in one round trip on one connection, an exchange each.
 *
 * Each has its own BEGIN and COMMIT, and they share one Sync. So libpq and the server each write
 * once, and after a failure the server skips all that follow: none can overtake one that has to be
 * sent again.
 */
#pragma once

#include "router/wire/exchange.h"

/* The cache has room for each one's guard and the router's own, so none in flight is evicted. */
enum { OWN_STATEMENTS = 32, MAX_CONVOY = (STATEMENT_CACHE_SIZE - OWN_STATEMENTS) / 2 };

struct convoy {
    struct connection *connection;
    struct exchange *transactions; /* one for each statement sent */
    size_t count;

    struct exchange *current;       /* the one to poll; NULL once all are over */
    const struct exchange *culprit; /* the first to fail */
    struct exchange *end;
    struct exchange exchanges[]; /* some to make room in the cache, the transactions, the Sync */
};

/* For up to `capacity` statements at a time. NULL if memory runs out; else it is for free(). */
struct convoy *convoy_new(struct connection *connection, size_t capacity);

/* Sends the statements, or if they are large as many as it sees fit: convoy->count. */
void convoy_send(struct convoy *convoy, const shardring_statement *const *statements, size_t count,
                 int64_t epoch);
/* Takes the answers that have come, without waiting. Returns whether it is over. */
bool convoy_advance(struct convoy *convoy);

/* Whether the server itself stopped at the culprit, so that it ran nothing behind that. */
bool convoy_was_stopped(const struct convoy *convoy);
/* Makes it ready to send again. */
void convoy_clear(struct convoy *convoy);
