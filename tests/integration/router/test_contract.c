/* The manual's Python client, which has only the routing contract, keeps up with moves. */
#include <stdlib.h>

#include "tests/support/stages/shop_stage.h"

/* Gives each customer an order in every round, and must find all the earlier ones. */
static const char writer[] =
    "import client, signal, sys\n"
    "router, rounds, stopped = client.Router(sys.argv[1], user=sys.argv[2], password=sys.argv[3]), "
    "0, []\n"
    "signal.signal(signal.SIGTERM, lambda *_: stopped.append(rounds))\n"
    "while not stopped or rounds < stopped[0] + 2:\n"
    "    rounds += 1\n"
    "    for key in range(1, 101):\n"
    "        with router.transaction(key) as cursor:\n"
    "            cursor.execute('SELECT count(*) FROM orders WHERE customer_id = %s', [key])\n"
    "            assert cursor.fetchone()[0] == rounds\n"
    "            cursor.execute(\"INSERT INTO orders VALUES (%s, %s, 'tea', 1)\", [key, rounds])\n"
    "    print('writing', file=sys.stderr, flush=True)\n"
    "print(rounds)\n";

static void client_reads_and_writes_through_an_add_and_a_remove(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shop_found(bed);
    struct process *client = process_start((struct launch){
        .arguments = LIST("env", text_of("PATH=/usr/bin:%s", getenv("PATH")), "python3", "-B", "-c",
                          writer, testbed_dsn(bed, "a"), APPLICATION_USER, APPLICATION_PASSWORD),
        .directory = source_path("docs/example"),
    });
    process_await(client, "writing");

    testbed_add(bed, "b");
    shardctl_ok(bed, "remove", "a");

    process_signal(client, SIGTERM);
    const long rounds = strtol(process_expect(client, 0)->out, NULL, 10);
    assert_int_equal(testbed_assert_placed(bed, "orders", "customer_id"),
                     SHOP_CUSTOMERS * (1 + rounds));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(client_reads_and_writes_through_an_add_and_a_remove)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
