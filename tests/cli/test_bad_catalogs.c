/* A catalog that shardctl cannot use gets a clear error, and is left as it was. */
#include <sqlite3.h>
#include <string.h>

#include "tests/support/cluster/workload.h"

static void run_sqlite(const char *path, const char *sql)
{
    sqlite3 *db = NULL;

    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

static void assert_refused(struct testbed *bed, const char *mention)
{
    const char *const *commands[] = {
        LIST("status"),        LIST("route", "--type", "int", "1"),
        LIST("table", "list"), LIST("add", "b", testbed_dsn(bed, "b")),
        LIST("remove", "a"),   LIST("verify"),
        LIST("resume"),
    };
    const char *before = testbed_state(bed);

    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        struct process *run =
            process_expect(shardctl_launch(bed, (struct launch){.arguments = commands[i]}), 1);

        assert_contains(run->err, bed->catalog);
        assert_contains(run->err, mention);
        assert_string_equal(run->out, "");
    }
    if (file_exists(bed->catalog))
        shardctl_fails(bed, "init");
    assert_string_equal(testbed_state(bed), before);
}

static void missing_catalog_points_to_init(void **state)
{
    (void)state;
    assert_refused(testbed_new(), "shardctl init");
}

static void file_that_is_no_database_is_refused(void **state)
{
    struct testbed *bed = testbed_new();

    file_write(bed->catalog, *state);
    assert_refused(bed, "not a");
}

static void database_of_another_program_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    run_sqlite(bed->catalog, "PRAGMA user_version = 1; CREATE TABLE shards (of_pottery)");
    assert_refused(bed, "not a");
}

static void newer_catalog_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init");
    run_sqlite(bed->catalog, "PRAGMA user_version = 1000");
    assert_refused(bed, "newer");
}

static void truncated_catalog_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    size_t size = 0;

    shardctl_ok(bed, "init");
    const char *contents = file_read(bed->catalog, &size);
    file_write_bytes(bed->catalog, contents, size / 2);
    assert_refused(bed, "damaged");
}

static void overwritten_catalog_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    size_t size = 0, header = 100;

    shardctl_ok(bed, "init");
    char *contents = file_read(bed->catalog, &size);
    memset(contents + header, 'x', size - header);
    file_write_bytes(bed->catalog, contents, size);
    assert_refused(bed, "damaged");
}

static void ring_that_names_an_unknown_shard_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    run_sqlite(bed->catalog, "UPDATE vnodes SET shard = 7");
    assert_refused(bed, "damaged");
}

static void init_never_replaces_a_catalog(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init");
    const char *before = testbed_state(bed);
    assert_contains(shardctl_fails(bed, "init", "--placement", "hashed")->err, bed->catalog);
    assert_string_equal(testbed_state(bed), before);
}

static void init_in_a_missing_directory_names_the_path(void **state)
{
    (void)state;
    assert_contains(shardctl_fails(testbed_new(), "init", "--catalog", "nowhere/x.db")->err,
                    "nowhere/x.db");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(missing_catalog_points_to_init),
        TEST_CASE("empty_file_is_refused", file_that_is_no_database_is_refused, ""),
        TEST_CASE("text_file_is_refused", file_that_is_no_database_is_refused,
                  "eggs, flour, milk\n"),
        TEST(database_of_another_program_is_refused),
        TEST(newer_catalog_is_refused),
        TEST(truncated_catalog_is_refused),
        TEST(overwritten_catalog_is_refused),
        TEST(ring_that_names_an_unknown_shard_is_refused),
        TEST(init_never_replaces_a_catalog),
        TEST(init_in_a_missing_directory_names_the_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
