/* An operator's mistakes are refused in plain words, with nothing changed. */
#include <string.h>

#include "router/map/map.h"
#include "tests/support/cluster/workload.h"

#define assert_refused(bed, status, mention, ...) \
    assert_run_refused(bed, status, mention, LIST(__VA_ARGS__))

static void assert_run_refused(struct testbed *bed, int status, const char *mention,
                               const char *const *arguments)
{
    const char *before = testbed_state(bed);
    struct process *run =
        process_expect(shardctl_launch(bed, (struct launch){.arguments = arguments}), status);

    assert_contains(run->err, "shardctl: ");
    assert_contains(run->err, mention);
    assert_string_equal(testbed_state(bed), before);
}

static void steps_before_the_first_shard_point_to_add(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init");
    assert_refused(bed, 1, "shardctl add", "table", "add", "orders", "--key", "id");
    assert_refused(bed, 1, "shardctl add", "route", "--type", "int", "1");
    assert_refused(bed, 1, "shard", "remove", "a");
}

static void wrong_dsn_is_named_for_what_it_is(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct launch unset = {.arguments = LIST("add", "a", ""),
                           .environment = LIST("PGHOST=/nonexistent")};

    shardctl_ok(bed, "init");
    assert_contains(process_expect(shardctl_launch(bed, unset), 2)->err, "DSN is empty");
    assert_refused(bed, 1, "must start with postgres://", "add", "a", "jdbc:postgresql://db/app");
    assert_refused(bed, 1, "shardctl status", "init");
}

static void table_that_missed_the_split_is_registered_by_going_back(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes AS SELECT generate_series(1, 20) AS id;"
                       "ALTER TABLE notes ADD PRIMARY KEY (id)");
    assert_contains(shardctl_fails(bed, "add", "b", testbed_dsn(bed, "b"))->err,
                    "no table is sharded");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered");
    assert_refused(bed, 1, "`shardctl remove`", "table", "add", "notes", "--key", "id");

    shardctl_ok(bed, "remove", "b");
    shardctl_ok(bed, "table", "add", "notes", "--key", "id");
    testbed_add(bed, "c");
    assert_int_equal(testbed_assert_placed(bed, "notes", "id"), 20);
}

static void weight_must_be_a_positive_number(struct testbed *bed)
{
    for (const char *const *weight = LIST("0", "-1", "NaN", "inf"); *weight; weight++)
        assert_refused(bed, 1, "weight", "add", "b", testbed_dsn(bed, "b"), "--weight", *weight);
}

static void name_cannot_be_used_twice(struct testbed *bed)
{
    assert_refused(bed, 1, "\"a\"", "add", "a", testbed_dsn(bed, "b"));
}

static void database_cannot_be_added_twice(struct testbed *bed)
{
    assert_refused(bed, 1, "\"a\"", "add", "b", testbed_dsn(bed, "a"));
}

static void last_shard_cannot_be_removed(struct testbed *bed)
{
    assert_refused(bed, 1, "last shard", "remove", "a");
}

static void unknown_names_are_quoted_back(struct testbed *bed)
{
    assert_refused(bed, 1, "nonesuch", "remove", "nonesuch");
    assert_refused(bed, 1, "nonesuch", "table", "add", "nonesuch", "--reference");
    assert_refused(bed, 1, "nonesuch", "table", "remove", "nonesuch");
    database_define(testbed_shard(bed, "a"), "CREATE TABLE notes (id int NOT NULL)");
    assert_refused(bed, 1, "nonesuch", "table", "add", "notes", "--key", "nonesuch");
}

static void one_bad_table_keeps_the_others_unregistered_too(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, workload_schema);
    assert_refused(bed, 1, "nonesuch", "table", "add", "accounts", "nonesuch", "--key",
                   "account_id");
}

static void server_that_is_down_is_not_added(struct testbed *bed)
{
    struct database *down = database_new(server_new(NULL, NULL));

    server_stop(down->server);
    assert_refused(bed, 1, text_of("%d", down->server->port), "add", "b", down->dsn);
}

static const char *repeated(char letter, size_t count)
{
    return memset(test_memory(count + 1), letter, count);
}

static void name_and_key_may_reach_their_limits_and_no_further(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *dsn = testbed_dsn(bed, "a");

    shardctl_ok(bed, "init");
    assert_refused(bed, 1, "up to 40", "add", repeated('n', 41), dsn);
    shardctl_ok(bed, "add", repeated('n', 40), dsn);
    assert_refused(bed, 1, "at most 8192", "route", "--type", "text", repeated('k', 8193));
    shardctl_ok(bed, "route", "--type", "text", repeated('k', 8192));
}

/* Nothing answers at their address, so any other message would show that it had been tried. */
static void too_many_shards_are_refused_before_any_is_tried(struct testbed *bed)
{
    const char **arguments = test_memory((2 * MAX_SHARDS + 2) * sizeof *arguments);

    arguments[0] = "add";
    for (int i = 0; i < MAX_SHARDS; i++) {
        arguments[2 * i + 1] = text_of("s%d", i);
        arguments[2 * i + 2] = "host=/nonexistent";
    }
    assert_run_refused(bed, 1, "at most 4096 shards", arguments);
}

static void too_many_virtual_nodes_are_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    assert_refused(bed, 2, "65535", "init", "--placement", "hashed", "--vnodes", "65536");
    shardctl_ok(bed, "init", "--placement", "hashed");
    assert_refused(bed, 1, "4194304", "add", "a", testbed_dsn(bed, "a"), "--weight", "20000");
}

static void resume_and_abort_with_nothing_to_do_succeed(struct testbed *bed)
{
    const char *before = database_dump(testbed_shard(bed, "a"));

    shardctl_ok(bed, "resume");
    shardctl_ok(bed, "abort");
    assert_string_equal(database_dump(testbed_shard(bed, "a")), before);
}

/* These change nothing, so they share shard a, with its tables, and an empty database b. */
static void mistakes_before_a_split(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    testbed_shard(bed, "b");
    weight_must_be_a_positive_number(bed);
    name_cannot_be_used_twice(bed);
    database_cannot_be_added_twice(bed);
    last_shard_cannot_be_removed(bed);
    unknown_names_are_quoted_back(bed);
    server_that_is_down_is_not_added(bed);
    too_many_shards_are_refused_before_any_is_tried(bed);
    resume_and_abort_with_nothing_to_do_succeed(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(steps_before_the_first_shard_point_to_add),
        TEST(wrong_dsn_is_named_for_what_it_is),
        TEST(table_that_missed_the_split_is_registered_by_going_back),
        TEST(mistakes_before_a_split),
        TEST(one_bad_table_keeps_the_others_unregistered_too),
        TEST(name_and_key_may_reach_their_limits_and_no_further),
        TEST(too_many_virtual_nodes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
