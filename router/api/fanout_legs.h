/*
 * A leg is one shard's part of a fan-out. It makes two round trips: the first opens a transaction
 * and learns what SQL to run there, and the second streams that query's rows.
 */
#pragma once

#include <poll.h>

#include "router/api/fanout.h"
#include "router/wire/pool.h"

struct leg {
    struct pool *pool;
    struct connection *connection;
    bool busy;         /* answers are still to come */
    bool flushing;     /* libpq has yet to send something */
    bool streaming;    /* in the second round trip */
    bool ended;        /* the query's rows have all come */
    PGresult *opening; /* the SQL to run, and the revision of the shard's map */
    shardring_error *error;
};

struct legs {
    struct leg *items;
    struct pollfd *sockets; /* one for each */
    size_t count;
    struct fanout_sink sink;
    bool stopped; /* nothing more goes to the sink */
};

/* These only send. `tokens`, `types` and `settings` (or NULL) are the text of SQL values. */
void leg_open(struct leg *leg, const shardring_statement *statement, const char *tokens,
              int64_t epoch, const char *types, const char *settings);
void leg_stream(struct leg *leg, const shardring_statement *statement);

/*
 * Takes answers until no leg is busy, one has failed, or the sink has had enough. Returns the leg
 * that failed, if any, which at the deadline is one that is silent.
 */
struct leg *legs_wait(struct legs *legs, int64_t deadline);
/* Gives the busy legs a moment to end unheard, and breaks the connections of those that do not. */
void legs_stop(struct legs *legs);
