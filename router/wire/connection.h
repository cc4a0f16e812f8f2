/* A router's connection to one shard. It is in pipeline mode and never blocks, except on loan. */
#pragma once

#include <poll.h>
#include <sys/types.h>

#include "router/login/keyring.h"
#include "router/statement/prepared.h"
#include "router/wire/claim_list.h"

struct pool;

/* What all of a router's connections have in common. */
struct connector {
    struct config *config;
    struct keyring *keyring;
    const char *cluster;
    shardring_log_callback *log; /* or NULL */
    void *log_context;
    struct task_slot tasks;

    /* Finishes what dead clients have left prepared on the pool's shard. No lock may be held. */
    void (*resolve)(shardring *router, struct pool *pool);
    shardring *router;
};

/* The task of a call from an event loop; NULL in a blocking call. */
static inline struct task *connector_task(const struct connector *connector)
{
    return task_running(&connector->tasks);
}

/* Tells the application's log. No pool's lock may be held. */
void connector_log(const struct connector *connector, shardring_log_level level, const char *shard,
                   const char *format, ...) PRINTF_LIKE(4, 5);

/* How far a primary was at some time. */
struct goal {
    enum goal_kind { GOAL_POSITION, GOAL_TRANSACTIONS } kind;
    int64_t time;
    char text[sizeof "{18446744073709551615,18446744073709551615}"]; /* or "" */
};

/* What is known of the standby at the other end of a connection. */
struct lag {
    int64_t fresh_until, next_check;
    struct goal goal; /* that it has yet to pass */
};

struct connection {
    PGconn *postgres;
    const struct config *config;
    const struct shard *shard;
    const struct task_slot *tasks; /* its router's */
    ino_t socket_inode; /* tells a forked child whether the descriptor is still this socket */
    bool broken;        /* not to be used again */
    bool outdated;      /* the shard lacks this release's functions, so only its map can be read */
    bool standby;       /* it leads to a replica */
    bool direct;        /* no pooler stands in between */
    bool prepares;      /* it keeps prepared statements and settings between transactions */
    bool reused;        /* it has been idle, so the server may have closed it */
    bool read_only;     /* the transaction on loan is read-only */
    bool keyed;         /* it may write, and only the rows of its key */
    bool sent_listen;   /* it has run a LISTEN command */
    bool dirty;         /* a caller may have left something in the session */
    bool watches;       /* it looks for orphans, since its server may have prepared transactions */
    bool saw_prepared;  /* there were some when it was opened, and nobody has been told */
    bool defers_claims; /* a deferred trigger may write a row that needs a claim */
    bool forwards;      /* the borrower's notice receiver passes notices on */
    bool warned;        /* a commit has stopped waiting for its standbys */
    struct claim_list claims; /* that the open transaction has to make */
    shardring_error *failure; /* of the borrower's last statement that failed; or NULL */
    char *kept;               /* the settings that cleaning restores, as an SQL array; or NULL */
    int64_t revision;         /* of the shard's map, when last entered */
    struct statement_cache statements;
    struct lag lag; /* of a standby */

    struct pool *pool;
    struct connection *next, *next_idle; /* under the pool's lock */
    struct connection *next_loan;        /* under the router's */
    const struct view *view;             /* held during a loan, for the sake of the pool */
};

/* Logs in, and checks that this is the pool's shard of that cluster: its primary, or a standby. */
struct connection *connection_open(struct pool *pool, shardring_error **error);
void connection_close(struct connection *connection);

/* The receiver of its notices. It keeps claims, notes warnings, and drops the rest. */
void connection_take_notice(void *connection, const PGresult *notice);

/* Switches between the router's modes and those that libpq starts in, or breaks the connection. */
bool connection_set_pipelined(struct connection *connection, bool pipelined);

/* One of the router's own statements, within the connect timeout. It ends any transaction first. */
PGresult *connection_query(struct connection *connection, const char *sql, int count,
                           const char *const *values, shardring_error **error);
/* Ends any transaction and cleans the session, or else breaks the connection, which does both. */
void connection_rollback(struct connection *connection);

enum probe_finding {
    PROBE_SILENT, /* the server does not answer a login */
    PROBE_IDLE,   /* the session has gone, or is waiting for us */
    PROBE_ALIVE,  /* it is working, or nothing can be said against that */
};

/*
 * Asks about a silent connection on another. A refused login is an answer, a failure on our side
 * proves nothing, and TCP's keepalives find a host that has gone. Orphans, for whose locks the
 * connection may be waiting, are resolved.
 */
enum probe_finding connection_probe(const struct connection *connection, int64_t timeout);

/* In a forked child: cuts it off from the parent's server. False if it is not safe to close. */
bool connection_disown(struct connection *connection);
