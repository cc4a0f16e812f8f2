/*
 * An application that writes through the library while a test moves its rows, and remembers what
 * each acknowledged write should have left behind.
 *
 *     struct testbed *bed = testbed_new();
 *     workload_found(bed);
 *     struct workload *workload = workload_start(bed, (struct workload_options){0});
 *     testbed_add(bed, "b");
 *     workload_check(workload);
 */
#pragma once

#include "tests/support/cluster/testbed.h"

/* The tables `accounts` and `entries`, both to be sharded by account_id. */
extern const char workload_schema[];

/* testbed_found with that schema, and its tables registered. */
void workload_found(struct testbed *bed);

/* Zero gives each its default. */
struct workload_options {
    int writers;        /* threads, on one router; 2 */
    int accounts;       /* keys; 64 */
    int entries;        /* rows that each account starts with; 8 */
    unsigned isolation; /* for its explicit transactions: SHARDRING_SERIALIZABLE and the like */
    unsigned seed;
    bool stale;    /* on a private copy of the catalog */
    bool outages;  /* servers will go down, so a write may be unavailable or in doubt */
    bool flat_out; /* with no rest between writes */
};

struct workload;

/* Opens its own accounts, so several can run at once, and returns when the writers are writing. */
struct workload *workload_start(struct testbed *bed, struct workload_options options);
/* Waits until each writer has had this many more operations acknowledged. Fails if one met an
 * error. */
void workload_await(struct workload *workload, int count);
/* Stops the writers. Fails if one met an error, or read something other than what it wrote. */
void workload_stop(struct workload *workload);
/* Starts them again, on the same router. */
void workload_continue(struct workload *workload);

/* Stops, and asserts that each acknowledged write is on its owner once, and on no other shard. */
void workload_check(struct workload *workload);
/* Stops, and asserts that a new router reads each exactly once. This holds in mid-change too. */
void workload_check_routed(struct workload *workload);
