/* The connections to one shard at one address: lazy, bounded and thread-safe. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "router/base/list.h"
#include "router/wire/connection.h"

enum {
    COUNTERS = SHARDRING_REPLICA_READS + 1,
    POOL_SHORT_WAIT = 250, /* milliseconds to wait for a connection that we can do without */
};

/* What a router keeps of a shard until it is closed, whatever becomes of its pools. */
struct shard_record {
    struct shard_record *next;
    _Atomic uint64_t counts[COUNTERS];
    char name[];
};

struct pool {
    const struct connector *connector;
    struct shard *shard; /* the primary's pool owns this copy, whose name is the record's */
    struct shard_record *record;
    size_t views;         /* how many have this pool; under the router's lock */
    struct pool *next;    /* in the router's list, which has primaries only */
    struct pool *primary; /* itself, unless it is a replica's or a second pool */
    struct pool *second;  /* of a primary: see router/route/second.h */
    const char *replica;  /* that one's address */
    _Atomic size_t next_replica;
    _Atomic bool outdated; /* a caller has been refused because the shard needs an upgrade */

    _Atomic int64_t next_look; /* for orphans */
    _Atomic bool may_prepare;  /* when last asked, the server allowed prepared transactions */

    _Atomic bool has_foreign_orphan; /* at the last look: one that this role cannot finish */
    _Atomic int64_t next_warning;    /* of that, in the log */

    /* Of a replica's pool. */
    _Atomic int64_t next_try;  /* after a connection has failed */
    _Atomic int64_t next_goal; /* NO_DEADLINE while a thread is asking the primary */
    _Atomic enum goal_kind goal_kind;
    _Atomic bool unused; /* the log has been told so */

    pthread_mutex_t lock; /* over the rest; never held during I/O */
    int64_t places_taken; /* by connections, and by threads that are opening one */
    struct connection *connections, *idle;
    struct list waiters; /* oldest first */
    bool retired;
    struct goal goal; /* the latest, for the connections to a replica */

    /* Set while connecting fails slowly. One caller at a time tries again; the others get this. */
    shardring_error *outage;
    int64_t next_retry;

    struct pool *replicas[]; /* of a primary: one for each of its shard's */
};

static inline void pool_count(struct pool *pool, shardring_counter counter)
{
    atomic_fetch_add_explicit(&pool->record->counts[counter], 1, memory_order_relaxed);
}

/* A primary's pool, with its second and its replicas'. It copies `shard`. NULL without memory. */
struct pool *pool_new(const struct connector *connector, const struct shard *shard,
                      struct shard_record *record);
void pool_free(struct pool *pool);

/*
 * A connection outside any transaction, for the caller alone until released. If all are in use it
 * waits its turn, for `timeout` milliseconds unless that is 0, and then sets *full.
 */
struct connection *pool_acquire(struct pool *pool, int64_t timeout, bool *full,
                                shardring_error **error);
/* The same, even on a shard that has not been upgraded. */
struct connection *pool_acquire_for_map(struct pool *pool, int64_t timeout, bool *full,
                                        shardring_error **error);
/* Rolls back any transaction. Closes a broken connection. */
void pool_release(struct connection *connection);

bool pool_has_outage(struct pool *pool);

/* Whether it is the caller's turn to look for orphans. One caller in a second has it. */
bool pool_take_look(struct pool *pool);

/* Notes an orphan of another role, and tells the log now and then. No lock may be held. */
void pool_note_foreign_orphan(struct pool *pool, const char *gid, const char *role);
/* If the error is a timeout that such an orphan may have caused, says so in its hint. */
void pool_explain_wait(const struct pool *pool, shardring_error **error);

static inline void pool_resolve(struct pool *pool)
{
    pool->connector->resolve(pool->connector->router, pool);
}

/* Closes the idle connections now, and the others as they come back. */
void pool_retire(struct pool *pool);
/* Empties the pool in a forked child, and sends nothing to the servers. */
void pool_after_fork(struct pool *pool);

/* replica.c */

/*
 * A connection to one of the shard's replicas, which has all that was committed `max_lag` ago.
 * NULL if there is none; the primary serves then.
 */
struct connection *replica_acquire(struct pool *primary);
/* Fails with the reason if that replica would not serve. It may wait some seconds to see. */
MUST_CHECK bool replica_check(struct pool *replica, shardring_error **error);
