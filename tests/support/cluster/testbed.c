/* Sets up clusters through shardctl, as a user would, and inspects them directly. */
#include "tests/support/cluster/testbed.h"

#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct testbed *testbed_new(void)
{
    struct testbed *bed = test_memory(sizeof *bed);

    bed->directory = scratch_directory();
    bed->catalog = text_of("%s/catalog.db", bed->directory);
    return bed;
}

void testbed_found(struct testbed *bed, const char *schema)
{
    shardctl_ok(bed, "init");
    database_define(testbed_shard(bed, "a"), schema);
    testbed_add(bed, "a");
}

static size_t index_of(const struct testbed *bed, const char *name)
{
    size_t index = 0;

    while (index < bed->count && strcmp(bed->names[index], name) != 0)
        index++;
    return index;
}

struct database *testbed_use(struct testbed *bed, const char *name, struct database *database)
{
    size_t index = index_of(bed, name);

    if (index == TESTBED_MAX_SHARDS)
        test_fail("too many shards for a testbed");
    if (index == bed->count)
        bed->names[bed->count++] = text_of("%s", name);
    bed->databases[index] = database;
    return database;
}

struct database *testbed_shard(struct testbed *bed, const char *name)
{
    size_t index = index_of(bed, name);

    return index < bed->count ? bed->databases[index] : testbed_use(bed, name, database_new(NULL));
}

const char *testbed_dsn(struct testbed *bed, const char *name)
{
    return testbed_shard(bed, name)->dsn;
}

struct link *testbed_behind_link(struct testbed *bed, const char *name, int round_trip_ms)
{
    struct database *database = testbed_shard(bed, name);
    struct link *link = link_new(database->server, round_trip_ms);

    database->dsn = link_dsn(link, database->dsn);
    return link;
}

struct process *testbed_add(struct testbed *bed, const char *name)
{
    return shardctl_ok(bed, "add", name, testbed_dsn(bed, name));
}

static const char *const *prepend(const char *first, const char *const *rest)
{
    size_t count = 0;

    while (rest && rest[count])
        count++;

    const char **list = test_memory((count + 2) * sizeof *list);
    list[0] = first;
    for (size_t i = 0; i < count; i++)
        list[i + 1] = rest[i];
    return list;
}

static bool names_catalog(const char *const *environment)
{
    for (; environment && *environment; environment++)
        if (strstr(*environment, "SHARDRING_CATALOG") == *environment)
            return true;
    return false;
}

struct process *shardctl_launch(const struct testbed *bed, struct launch launch)
{
    launch.arguments = prepend(build_path("shardctl"), launch.arguments);
    if (!names_catalog(launch.environment))
        launch.environment =
            prepend(text_of("SHARDRING_CATALOG=%s", bed->catalog), launch.environment);
    if (!launch.directory)
        launch.directory = bed->directory;
    return process_start(launch);
}

const char *testbed_copy_catalog(const struct testbed *bed)
{
    const char *copy = text_of("%s/catalog.db", scratch_directory());

    file_copy(bed->catalog, copy);
    return copy;
}

static void close_router(void *router)
{
    shardring_close(router);
}

shardring *testbed_router(const struct testbed *bed, const char *catalog)
{
    const char *const *options = LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD);
    shardring_error *error = NULL;
    shardring *router = shardring_open(catalog ? catalog : bed->catalog, options, &error);

    if (!router)
        test_fail("cannot open a router: %s", shardring_error_message(error));
    return test_defer(close_router, router);
}

bool testbed_has_table(struct testbed *bed, size_t index, const char *table)
{
    struct database *database = bed->databases[index];

    return database->server->pid != 0 &&
           query_bool(as_superuser(database), "SELECT to_regclass($$%s$$) IS NOT NULL", table);
}

int64_t testbed_assert_placed(struct testbed *bed, const char *table, const char *key)
{
    shardring *router = testbed_router(bed, NULL);
    int64_t rows = 0;

    for (size_t i = 0; i < bed->count; i++) {
        if (!testbed_has_table(bed, i, table))
            continue;

        const PGresult *keys = query_rows(as_superuser(bed->databases[i]),
                                          "SELECT %s, count(*) FROM %s GROUP BY 1", key, table);
        for (int row = 0; row < PQntuples(keys); row++) {
            int64_t value = strtoll(PQgetvalue(keys, row, 0), NULL, 10);
            const char *owner = shardring_locate(router, shardring_key_int(value));

            if (strcmp(owner, bed->names[i]) != 0)
                test_fail("shard %s has rows of %s with %s = %" PRId64 ", which %s owns",
                          bed->names[i], table, key, value, owner);
            rows += strtoll(PQgetvalue(keys, row, 1), NULL, 10);
        }
    }
    test_release(router);
    return rows;
}

const char *testbed_checksum(struct testbed *bed, const char *table)
{
    int64_t rows = 0, sum = 0;

    for (size_t i = 0; i < bed->count; i++) {
        if (!testbed_has_table(bed, i, table))
            continue;

        /* A database's own defaults must not change how its values print. */
        const PGresult *result = query_rows(
            as_superuser(bed->databases[i]),
            "SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = postgres;"
            "SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 3;"
            "SET LOCAL bytea_output = hex;"
            "SELECT count(*), sum(('x' || left(md5(ROW(t.*)::text), 10))::bit(40)::int8) FROM %s t",
            table);
        rows += strtoll(PQgetvalue(result, 0, 0), NULL, 10);
        sum += strtoll(PQgetvalue(result, 0, 1), NULL, 10);
    }
    return text_of("%s: %" PRId64 " rows, checksum %" PRId64, table, rows, sum);
}

static void free_listing(void *listing)
{
    globfree(listing);
}

const char *testbed_state(struct testbed *bed)
{
    glob_t *files = test_defer(free_listing, test_memory(sizeof *files));
    const char *state = "", *dump = text_of("%s/dump", scratch_directory());

    glob(text_of("%s/*", bed->directory), 0, NULL, files);
    for (size_t i = 0; i < files->gl_pathc; i++)
        state = text_of("%s%s: %s\n", state, files->gl_pathv[i], file_digest(files->gl_pathv[i]));
    for (size_t i = 0; i < bed->count; i++) {
        if (bed->databases[i]->server->pid == 0)
            continue;
        file_write(dump, database_dump(bed->databases[i]));
        state = text_of("%sshard %s: %s\n", state, bed->names[i], file_digest(dump));
    }
    return state;
}
