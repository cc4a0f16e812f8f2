/* The connections to one shard at one address: lazy, bounded and thread-safe. */
#pragma once

#include <pthread.h>

#include "router/connection.h"

struct pool {
    const struct connector *connector;
    const struct shard *shard;
    struct pool *next; /* in the router's list */

    pthread_mutex_t lock; /* over the rest; never held during I/O */
    int64_t places_taken; /* by connections, and by threads that are opening one */
    struct connection *connections, *idle;
    struct waiter *waiters; /* oldest first */
    bool retired;

    /* Set while connecting fails slowly. Callers get it at once, but for one probe at a time. */
    shardring_error *outage;
    int64_t next_probe;
};

/* Both arguments must outlive the pool. NULL if memory runs out. */
struct pool *pool_new(const struct connector *connector, const struct shard *shard);
void pool_free(struct pool *pool);

/*
 * A connection outside any transaction, for the caller alone until released. If all are in use it
 * waits its turn, for `patience` milliseconds unless that is 0, and then sets *full.
 */
struct connection *pool_acquire(struct pool *pool, int64_t patience, bool *full,
                                shardring_error **error);
/* Rolls back any transaction. Closes a broken connection. */
void pool_release(struct connection *connection);

bool pool_has_outage(struct pool *pool);

/* Closes the idle connections now, and the others as they come back. */
void pool_retire(struct pool *pool);
/* Empties the pool in a forked child, without a word to the servers. */
void pool_after_fork(struct pool *pool);
