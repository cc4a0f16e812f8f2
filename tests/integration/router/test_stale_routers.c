/* Routers whose catalogs nobody updates follow their keys, and their callers never notice. */
#include <stdlib.h>

#include "tests/support/cluster/workload.h"

struct isolation {
    unsigned flag;
    const char *name;
};

static void stale_writers_see_no_error(void **state)
{
    const struct isolation *isolation = *state;
    struct testbed *bed = testbed_new();

    if (isolation->flag == SHARDRING_REPEATABLE_READ && !getenv("SOAK"))
        test_skip("it is part of make soak"); /* serializable has the same snapshots */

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
    if (getenv("SOAK")) {
        testbed_add(bed, "c");
        workload_await(workload, 20);
    }
    shardctl_ok(bed, "remove", "a");
    workload_await(workload, 20);

    workload_check(workload);
}

static struct workload *fall_asleep(struct testbed *bed)
{
    struct workload *sleeper = workload_start(bed, (struct workload_options){.stale = true});

    workload_stop(sleeper);
    return sleeper;
}

static void wake_up(struct workload *sleeper)
{
    workload_continue(sleeper);
    workload_await(sleeper, 100);
    workload_check(sleeper);
}

static void routers_that_slept_through_changes_carry_on(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *server_of_b = server_new(NULL, NULL);

    testbed_use(bed, "b", database_new(server_of_b));
    workload_found(bed);
    struct workload *knows_only_a = fall_asleep(bed);
    testbed_add(bed, "b");
    struct workload *finds_b_off = fall_asleep(bed), *finds_b_back = fall_asleep(bed);

    shardctl_ok(bed, "remove", "b");
    server_stop(server_of_b);
    wake_up(finds_b_off);

    server_start(server_of_b);
    testbed_add(bed, "b");
    wake_up(finds_b_back);

    shardctl_ok(bed, "remove", "a");
    testbed_add(bed, "c"); /* after a's last ring */
    wake_up(knows_only_a);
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
        TEST(routers_that_slept_through_changes_carry_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
