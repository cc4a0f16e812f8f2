/* The libuv example goes on through an add, a frozen shard and a remove, and loses no write. */
#include "tests/support/install.h"
#include "tests/support/stages/shop_stage.h"

/* What the example has paid to a shard's customers. */
static int64_t paid_on(struct database *shard)
{
    return query_integer(as_superuser(shard), "SELECT sum(credit - 1000) FROM customers");
}

/* Only its timer starts calls, and a tick starts one for each customer at most. */
static void await_ticks(struct database *shard)
{
    static const char most[] = "SELECT max(credit) FROM customers";

    await_true(as_superuser(shard), "SELECT (%s) > %d", most,
               (int)query_integer(as_superuser(shard), most) + 5);
}

static struct process *start_example(const struct testbed *bed)
{
    const char *prefix = installed();

    run_in(prefix, text_of("cp '%s'/* . && make loop CC='" BUILD_COMPILER "'"
                           " CFLAGS='-Wall -Wextra -Werror'",
                           source_path("docs/example")));
    return process_start(
        (struct launch){.arguments = LIST(text_of("%s/loop", prefix)),
                        .environment = LIST(text_of("LD_LIBRARY_PATH=%s/lib", prefix),
                                            text_of("SHARDRING_CATALOG=%s", bed->catalog))});
}

static void example_goes_on_through_changes_and_a_frozen_shard(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");
    struct link *link = testbed_behind_link(bed, "b", 0);

    shop_found(bed);
    struct process *example = start_example(bed);
    await_ticks(a);
    testbed_add(bed, "b");
    await_ticks(b);

    link_freeze(link);
    await_ticks(a);
    const int64_t frozen = paid_on(b);
    await_ticks(a);
    assert_int_equal(paid_on(b), frozen);
    link_thaw(link);
    await_ticks(b);

    shardctl_ok(bed, "remove", "a");
    await_ticks(b);
    process_signal(example, SIGINT);
    process_expect(example, 0);
    assert_string_equal(example->out, text_of("%d paid, 0 failed\n", (int)paid_on(b)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(example_goes_on_through_changes_and_a_frozen_shard)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
