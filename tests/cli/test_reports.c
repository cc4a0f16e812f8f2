/* What shardctl says about a cluster, to people and to programs. */
#include "tests/support/cluster/workload.h"

static void empty_cluster_has_a_status(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init");
    json_t *status = shardctl_json(bed, "status");

    assert_true(json_is_array(json_at(status, "shards")));
    assert_int_equal(json_array_size(json_at(status, "shards")), 0);
    assert_true(json_is_null(json_at(status, "change")));
}

static void status_gives_the_epoch_and_each_share(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    int64_t epoch = json_integer_at(shardctl_json(bed, "status"), "epoch");
    shardctl_ok(bed, "add", "big", testbed_dsn(bed, "big"), "--weight", "3");
    json_t *status = shardctl_json(bed, "status");

    assert_true(json_integer_at(status, "epoch") > epoch);
    assert_int_equal(json_array_size(json_at(status, "shards")), 2);
    assert_string_equal(json_text_at(status, "shards.1.name"), "big");
    assert_float_equal(json_number_at(status, "shards.0.share"), 0.25, 0.01);
    assert_float_equal(json_number_at(status, "shards.1.share"), 0.75, 0.01);
    assert_true(json_is_true(json_at(status, "shards.1.reachable")));
    assert_true(json_is_null(json_at(status, "change")));
    assert_contains(shardctl_ok(bed, "status")->out, "big");
}

static void shard_that_is_down_is_reported(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *server = server_new(NULL, NULL);

    testbed_use(bed, "b", database_new(server));
    workload_found(bed);
    testbed_add(bed, "b");
    server_stop(server);
    json_t *status = process_json(shardctl_run(bed, "status", "--json"));

    assert_true(json_is_true(json_at(status, "shards.0.reachable")));
    assert_true(json_is_false(json_at(status, "shards.1.reachable")));
    shardctl_fails(bed, "verify");
}

static void table_list_follows_add_and_remove(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(
        bed, "CREATE SCHEMA \"Shop\"; CREATE TABLE \"Shop\".\"Line Items\" (buyer int NOT NULL);"
             "CREATE TABLE colours (name text PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "\"Shop\".\"Line Items\"", "--key", "buyer");
    shardctl_ok(bed, "table", "add", "COLOURS", "--reference");

    const char *list = shardctl_ok(bed, "table", "list")->out;
    for (const char *const *word = LIST("\"Shop\".\"Line Items\"", "buyer", "colours", "reference");
         *word; word++)
        assert_contains(list, *word);

    shardctl_ok(bed, "table", "remove", "colours");
    assert_lacks(shardctl_ok(bed, "table", "list")->out, "colours");
}

static void json_makes_every_command_print_one_document(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *const *commands[] = {
        LIST("--json", "init"),
        LIST("--json", "add", "a", testbed_dsn(bed, "a")),
        LIST("--json", "table", "add", "accounts", "entries", "--key", "account_id"),
        LIST("--json", "table", "remove", "entries"),
        LIST("--json", "table", "add", "entries", "--key", "account_id"),
        LIST("--json", "table", "list"),
        LIST("--json", "add", "b", testbed_dsn(bed, "b")),
        LIST("--json", "route", "1", "2"),
        LIST("--json", "check"),
        LIST("--json", "verify"),
        LIST("--json", "remove", "a"),
        LIST("--json", "resume"),
        LIST("--json", "abort"),
        LIST("--json", "history"),
    };

    database_define(testbed_shard(bed, "a"), workload_schema);
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        process_json(
            process_expect(shardctl_launch(bed, (struct launch){.arguments = commands[i]}), 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(empty_cluster_has_a_status),
        TEST(status_gives_the_epoch_and_each_share),
        TEST(shard_that_is_down_is_reported),
        TEST(table_list_follows_add_and_remove),
        TEST(json_makes_every_command_print_one_document),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
