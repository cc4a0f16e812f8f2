/*
 * A request is one call's way to its shard, through redirects and retries.
 *
 * It is a state machine that never waits. Its state names what it needs next. A driver provides
 * that, and then calls request_advance(). driver.h does so, for threads and tasks.
 */
#pragma once

#include "router/route/router.h"
#include "router/wire/guarded.h"

enum request_target {
    TARGET_KEY,   /* the owner of `key` */
    TARGET_TOKEN, /* the same, for a key of no kind */
    TARGET_SHARD, /* the shard named `shard` */
    TARGET_ANY,   /* any shard that owns tokens and answers; repeating must do no harm */
    TARGET_ALL,   /* several shards at once; the caller makes each attempt */
};

enum request_state {
    REQUEST_NEW,

    /* What the driver has to do. */
    REQUEST_REPLICA,    /* set `connection` to one of a replica of `pool`, if any is fit */
    REQUEST_CONNECTION, /* set `connection` to one of `pool`, or else set `error` and `pool_full` */
    REQUEST_SOCKET,     /* poll `exchange` to its end, with the deadline `until` */
    REQUEST_ROLLBACK,   /* end the transaction on `connection` */
    REQUEST_RELEASE,    /* give `connection` back */
    REQUEST_MAP,        /* fetch the map over `connection`, and then give that back */
    REQUEST_SURVEY,     /* ask the shards but `pool`'s for a newer map, and set `answered` */
    REQUEST_TIME,       /* let the time `until` come */

    /* What the caller has to do. */
    REQUEST_ATTEMPT, /* try the shards of `view`, and call request_report() */
    REQUEST_SERVED,  /* take `result` and `connection` */
    REQUEST_FAILED,  /* take `error` */
};

/* How an attempt ended. */
enum request_outcome {
    ATTEMPT_SERVED,
    ATTEMPT_FAILED, /* it may have run, or it would fail again */

    /* After these, the caller's statement has had no effect. */
    ATTEMPT_NO_SHARD,      /* the map has no such shard, or no table with such keys */
    ATTEMPT_REFUSED,       /* the shard does not own the key */
    ATTEMPT_OLD_MAP,       /* a shard has a newer map, and the call needs the newest */
    ATTEMPT_OLD_STATEMENT, /* a prepared statement is gone, or the schema has changed under it */
    ATTEMPT_UNCLAIMED,     /* it cannot commit until its claims are made */
    ATTEMPT_DROPPED,       /* a connection that had worked was lost */
    ATTEMPT_UNREACHABLE,   /* the shard does not answer at this address */
};

/* The caller sets the first group of fields. The others start as zero. */
struct request {
    shardring *router;
    enum request_target target;
    shardring_key key;
    const char *shard;
    const char *skip_sqlstate; /* with TARGET_ANY: an error that another shard may not have */
    unsigned flags;
    const shardring_statement *statement; /* to run and commit; NULL leaves a transaction open */
    int64_t time_limit; /* on the second pool: milliseconds to wait for the answer, or 0 */

    enum request_state state;
    bool cancelled; /* the driver sets it; nothing more is then sent or tried */
    PGresult *result;
    shardring_error *error;

    /* The present attempt. */
    const struct view *view; /* held */
    struct pool *pool;       /* the primary's */
    struct connection *connection;
    struct guarded plan; /* with `makes_claims`, the caller has yet to commit the statement */
    struct exchange exchange;
    int64_t until;
    bool pool_full, answered;
    enum request_outcome outcome;
    bool on_replica, lost_connection;

    struct retries {
        int64_t deadline; /* for finding a map that the shards accept; 0 until the first delay */
        int delay;        /* the last one, in milliseconds */
        bool replica, prepare, connect, password; /* each is tried once */
    } retries;

    /* With TARGET_ANY: the held view whose tokens are tried, from where, and how many are behind.
     */
    const struct view *first_view;
    size_t first_vnode, vnodes_passed;
};

/* Moves to the next state, once the driver has done what the present one asks. */
void request_advance(struct request *request);
/* The error of a cancelled call that has committed nothing. */
void request_fail_cancelled(shardring_error **error);
/* Lets go of its views. It comes last, when the connections of its attempt have been given back. */
void request_end(struct request *request);

/*
 * Moves on from an attempt that the caller made by `view`. After a failure, the caller first sets
 * `error`, and `pool` and `connection` if they are known. The request takes that connection over.
 */
void request_report(struct request *request, enum request_outcome outcome);
/* The outcome of an exchange that failed. It also expires the prepared statements at fault. */
enum request_outcome request_judge(const struct exchange *exchange);
