/* Routers whose catalogs nobody updates follow their keys, and their callers never notice. */
#include "tests/support/cluster/workload.h"

struct isolation {
    unsigned flag;
    const char *name;
};

static void stale_writers_see_no_error(void **state)
{
    const struct isolation *isolation = *state;
    struct testbed *bed = testbed_new();

    /* The flag covers explicit transactions, and the default covers single statements. */
    for (const char *const *name = LIST("a", "b", "c"); *name; name++) {
        struct database *shard = testbed_shard(bed, *name);
        run_sql(as_operator(shard), "ALTER DATABASE %s SET default_transaction_isolation = '%s'",
                shard->name, isolation->name);
    }
    workload_found(bed);
    struct workload *workload = workload_start(
        bed, (struct workload_options){
                 .writers = 4, .entries = 50, .isolation = isolation->flag, .stale = true});

    testbed_add(bed, "b");
    workload_await(workload, 20);
    testbed_add(bed, "c");
    workload_await(workload, 20);
    shardctl_ok(bed, "remove", "a");
    workload_await(workload, 20);

    workload_check(workload);
}

static void router_that_knows_only_a_removed_shard_finds_the_owners(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    struct workload *sleeper = workload_start(bed, (struct workload_options){.stale = true});
    workload_stop(sleeper);

    testbed_add(bed, "b");
    shardctl_ok(bed, "remove", "a");
    testbed_add(bed, "c"); /* after a's last ring */

    workload_continue(sleeper);
    workload_await(sleeper, 100);
    workload_check(sleeper);
}

static void router_that_slept_through_a_move_there_and_back_carries_on(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    testbed_add(bed, "b");
    struct workload *sleeper = workload_start(bed, (struct workload_options){.stale = true});
    workload_stop(sleeper);

    shardctl_ok(bed, "remove", "b");
    testbed_add(bed, "b");

    workload_continue(sleeper);
    workload_await(sleeper, 100);
    workload_check(sleeper);
}

static void router_whose_shard_was_switched_off_asks_another(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *doomed = server_new(NULL, NULL);

    testbed_use(bed, "b", database_new(doomed));
    workload_found(bed);
    testbed_add(bed, "b");
    struct workload *sleeper = workload_start(bed, (struct workload_options){.stale = true});
    workload_stop(sleeper);

    shardctl_ok(bed, "remove", "b");
    server_stop(doomed);

    workload_continue(sleeper);
    workload_await(sleeper, 100);
    workload_check(sleeper);
}

int main(void)
{
    static const struct isolation read_committed = {SHARDRING_READ_COMMITTED, "read committed"},
                                  repeatable_read = {SHARDRING_REPEATABLE_READ, "repeatable read"},
                                  serializable = {SHARDRING_SERIALIZABLE, "serializable"};
    const struct CMUnitTest tests[] = {
        TEST_CASE("stale_writers_see_no_error_at_read_committed", stale_writers_see_no_error,
                  &read_committed),
        TEST_CASE("stale_writers_see_no_error_at_repeatable_read", stale_writers_see_no_error,
                  &repeatable_read),
        TEST_CASE("stale_writers_see_no_error_at_serializable", stale_writers_see_no_error,
                  &serializable),
        TEST(router_that_knows_only_a_removed_shard_finds_the_owners),
        TEST(router_that_slept_through_a_move_there_and_back_carries_on),
        TEST(router_whose_shard_was_switched_off_asks_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
