/* A cluster to test on: a directory, a catalog in it, databases called a, b, c..., and shardctl. */
#pragma once

#include "router/shardring.h"
#include "tests/support/database.h"
#include "tests/support/files.h"
#include "tests/support/link.h"
#include "tests/support/process.h"

enum { TESTBED_MAX_SHARDS = 16 };

struct testbed {
    const char *directory; /* where shardctl runs */
    const char *catalog;   /* shardctl gets it as $SHARDRING_CATALOG */

    /* Every database that has been named, whether or not it is in the cluster now. */
    size_t count;
    const char *names[TESTBED_MAX_SHARDS];
    struct database *databases[TESTBED_MAX_SHARDS];

    int64_t last_account; /* the highest key that a workload has taken */
};

/* No catalog and no databases yet. */
struct testbed *testbed_new(void);
/* Runs `init`, defines `schema` in database a, and adds a. No table is registered yet. */
void testbed_found(struct testbed *bed, const char *schema);

/* The database for the shard of this name. The first call creates it, on the shared server. */
struct database *testbed_shard(struct testbed *bed, const char *name);
/* Names a database of your own making instead, such as one on a server that will crash. */
struct database *testbed_use(struct testbed *bed, const char *name, struct database *database);
/* The operator's DSN for that database. */
const char *testbed_dsn(struct testbed *bed, const char *name);
/* From now on that DSN goes through this new link. The test's own sessions do not. */
struct link *testbed_behind_link(struct testbed *bed, const char *name, int round_trip_ms);
/* `shardctl add NAME DSN`, which must succeed. */
struct process *testbed_add(struct testbed *bed, const char *name);

/* Each takes shardctl's arguments: shardctl_ok(bed, "remove", "a"). */
#define shardctl_start(bed, ...) \
    shardctl_launch(bed, (struct launch){.arguments = LIST(__VA_ARGS__)})
#define shardctl_run(bed, ...) process_wait(shardctl_start(bed, __VA_ARGS__))
#define shardctl_ok(bed, ...) process_expect(shardctl_start(bed, __VA_ARGS__), 0)
#define shardctl_fails(bed, ...) process_expect(shardctl_start(bed, __VA_ARGS__), 1)
#define shardctl_json(bed, ...) process_json(shardctl_ok(bed, "--json", __VA_ARGS__))
/* Starts shardctl with input or more environment. `launch.arguments` leaves out the program. */
struct process *shardctl_launch(const struct testbed *bed, struct launch launch);

/* A private copy of the catalog as it is now, which shardctl will never update. */
const char *testbed_copy_catalog(const struct testbed *bed);
/* A router that logs in as the application; on the testbed's own catalog if `catalog` is NULL. */
shardring *testbed_router(const struct testbed *bed, const char *catalog);

/* The rest look at every named database whose server is up, and trust nothing that shardctl says.
 */

/* Asserts that each row is on the shard that the catalog gives its integer key. Counts the rows. */
int64_t testbed_assert_placed(struct testbed *bed, const char *table, const char *key);
/* The count and a checksum of a table's rows on all shards together, which no move may change. */
const char *testbed_checksum(struct testbed *bed, const char *table);
/* Digests of the directory's files and the databases' dumps, to show that nothing changed. */
const char *testbed_state(struct testbed *bed);
/* Whether the database at `index` is up and has the table. */
bool testbed_has_table(struct testbed *bed, size_t index, const char *table);
