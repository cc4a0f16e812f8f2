/* What the workload believes its tables hold, and the comparison with what they do. */
#pragma once

#include "tests/support/cluster/testbed.h"

enum { ABSENT = -1 };

/* A row of `entries`. Its number is its place in the account. */
struct entry {
    int version;     /* how often it was updated, or ABSENT */
    int alternative; /* the same, unless a write to it is in doubt */
    bool counted;    /* inserted in one transaction with a rise of the account's balance */
    int64_t id;      /* from the sequence; 0 if we were never told */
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

void ledger_check_shards(const struct ledger *ledger, struct testbed *bed);
void ledger_check_routed(const struct ledger *ledger, shardring *router);
