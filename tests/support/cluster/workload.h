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
    int rest_ms;        /* between a writer's operations, but for workload_await; 15 */
    unsigned isolation; /* for its explicit transactions: SHARDRING_SERIALIZABLE and the like */
    unsigned seed;
    bool stale;      /* on a private copy of the catalog */
    bool outages;    /* servers will go down, so a write may be unavailable or in doubt */
    bool flat_out;   /* with no rest between writes */
    bool lingering;  /* some transactions stay open for a while after their write */
    bool all_shards; /* with fan-outs, and writes to a reference table `tallies` that it makes */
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
/* While it is stopped: shares its work between two routers from now on. NULL is its own. */
void workload_use_routers(struct workload *workload, shardring *one, shardring *other);

/* The option `outages`, for a while. The end stops the writers. */
void workload_begin_outage(struct workload *workload);
void workload_end_outage(struct workload *workload);

/*
 * A failover to a standby that lags. Each of these stops the writers. Call the first before the
 * standby falls behind, the second while its primary is down, and the third when no change is open.
 * That asserts that each write since the first is served, or kept in a table that `report` names,
 * unless only the lost server had it.
 */
void workload_begin_lag(struct workload *workload);
void workload_lose_server(struct workload *workload, const struct server *server);
void workload_end_lag(struct workload *workload, const char *report);

/* Stops, and asserts that each acknowledged write is on its owner once, and on no other shard. */
void workload_check(struct workload *workload);
/* Stops, and asserts that a new router reads each exactly once. This holds in mid-change too. */
void workload_check_routed(struct workload *workload);
void workload_check_through(struct workload *workload, shardring *router);
/* Stops, and asserts that the shard has each acknowledged reference write once. */
void workload_check_tallies(struct workload *workload, struct database *shard);

struct workload_counts {
    int writes, reads, fanouts, reference_writes;
    int failures; /* that were excused */
    int kept;     /* writes that a failover left in a salvage table */
};

/* Stops, and adds what it has done to `sum`. */
void workload_count(struct workload *workload, struct workload_counts *sum);
