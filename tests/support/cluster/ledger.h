/* What the workload believes its tables hold, and the comparison with what they do. */
#pragma once

#include "tests/support/cluster/testbed.h"

enum { ABSENT = -1 };

/* A row of `entries`. Its number is its place in the account. */
struct entry {
    int version;     /* how often it was updated, or ABSENT */
    int alternative; /* the same, unless a write to it is in doubt, or a failover may take it back
                      */
    bool counted;    /* inserted in one transaction with a rise of the account's balance */
    int64_t id;      /* from the sequence; 0 if we were never told */
    int port;        /* of the server that acknowledged a write which a failover may take back */
    int seen_by;     /* the last fan-out that returned it */
};

/* Only one writer ever touches an account, so it always knows what the account holds. */
struct account {
    int64_t key;
    struct entry *entries;
    int count, capacity;
};

struct ledger {
    struct account *accounts; /* with consecutive keys */
    int count;
};

/* Appends an absent entry. Safe in a writer's thread. */
struct entry *account_append(struct account *account);
/* The key must be one of the ledger's. Safe in a writer's thread. */
struct account *ledger_account(const struct ledger *ledger, int64_t key);

/* As for workload_lose_server and workload_end_lag. The second counts the writes that were kept. */
void ledger_lose_server(const struct ledger *ledger, struct testbed *bed,
                        const struct server *server);
int ledger_end_lag(const struct ledger *ledger, struct testbed *bed, const char *report);

void ledger_check_shards(const struct ledger *ledger, struct testbed *bed);
void ledger_check_routed(const struct ledger *ledger, shardring *router);
