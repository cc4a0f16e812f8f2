/* What each format's release stored, as saved in tests/formats, opens whole and goes on working. */
#include <stdlib.h>

#include "router/catalog.h"
#include "router/map_rows.h"
#include "tests/support/mover.h"

static void forget_services(void *unused)
{
    (void)unused;
    unsetenv("PGSERVICEFILE");
}

static const char *directory_of(int format)
{
    return source_path(text_of("tests/formats/%d", format));
}

/* The saved addresses are service names. */
static struct testbed *restore(const char *saved)
{
    const char *services = "";
    struct testbed *bed = testbed_new();

    for (const char *const *name = LIST("a", "b"); *name; name++) {
        const struct database *shard = testbed_shard(bed, *name);

        database_restore(shard, AS_OPERATOR, file_read(text_of("%s/%s.sql", saved, *name), NULL));
        services = text_of("%s[%s]\nhost=127.0.0.1\nport=%d\ndbname=%s\n", services, *name,
                           shard->server->port, shard->name);
    }
    file_write(text_of("%s/services", bed->directory), services);
    setenv("PGSERVICEFILE", test_defer(forget_services, text_of("%s/services", bed->directory)), 1);
    file_copy(text_of("%s/shardring.db", saved), bed->catalog);
    file_copy(text_of("%s/shardring.db.passwords", saved), text_of("%s.passwords", bed->catalog));
    return bed;
}

static void check_saved(struct testbed *bed)
{
    assert_string_equal(json_text_at(shardctl_json(bed, "status"), "pins.0.key"), "1");
    assert_contains(shardctl_ok(bed, "history")->out, "pin 1 a");
    assert_contains(shardctl_ok(bed, "table", "list")->out, "public.products");
    assert_string_equal(
        shardctl_ok(bed, "sql", "--key", "1", "--csv",
                    "SELECT p.cents FROM orders JOIN products p USING (sku) WHERE customer_id = 1")
            ->out,
        "cents\n480\n");
}

static void check_goes_on(struct testbed *bed)
{
    assert_contains(shardctl_ok(bed, "resume")->out, "weight b 3");
    assert_true(json_number_at(shardctl_json(bed, "status"), "shards.1.weight") == 3);
    assert_int_equal(testbed_assert_placed(bed, "orders", "customer_id"), 20);

    testbed_add(bed, "c");
    shardctl_ok(bed, "sql", "--reference", "DELETE FROM products WHERE sku = 'kettle'");
    shardctl_ok(bed, "remove", "b");
    shardctl_ok(bed, "verify");
    assert_int_equal(testbed_assert_placed(bed, "orders", "customer_id"), 20);
    assert_at_rest(bed);
}

/* Raising either format without saving it fails here. */
static void every_format_opens_whole_and_goes_on(void **state)
{
    (void)state;
    int newest = 0;

    while (file_exists(directory_of(newest + 1))) {
        struct testbed *bed = restore(directory_of(++newest));

        shardctl_ok(bed, "upgrade");
        check_saved(bed);
        check_goes_on(bed);
    }
    assert_true(newest > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(every_format_opens_whole_and_goes_on)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
