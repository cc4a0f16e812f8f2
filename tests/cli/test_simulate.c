/* shardctl simulate, which needs no catalog and no server. */
#include <math.h>

#include "migrations/placement/simulation.h"
#include "tests/support/cluster/testbed.h"

static void assert_near(json_t *document, const char *path, double expected, double slack)
{
    assert_true(fabs(json_number_at(document, path) - expected) <= slack);
}

static void fifth_shard_moves_a_fifth_of_a_ring_and_most_of_a_modulo(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    json_t *result = shardctl_json(bed, "simulate", "--shards", "4", "--add", "1");

    assert_near(result, "least_fraction", 0.2, 1e-9);
    assert_string_equal(json_text_at(result, "placements.0.placement"), "modulo");
    assert_near(result, "placements.0.moved_fraction", 0.8, 1e-6);
    assert_true(json_number_at(result, "placements.1.skew_after") > 1.2);
    assert_int_equal(json_integer_at(result, "placements.4.vnodes"), 256);
    assert_near(result, "placements.4.moved_fraction", 0.2, 0.03);
    assert_string_equal(json_text_at(result, "placements.6.placement"), "balanced");
    assert_near(result, "placements.6.moved_fraction", 0.2, 1e-6);
    assert_near(result, "placements.6.skew_after", 1, 0.01);
    assert_contains(shardctl_ok(bed, "simulate", "--shards", "4")->out, "80.0%");

    result = shardctl_json(bed, "simulate", "--shards", "8", "--remove", "4");
    assert_near(result, "placements.0.moved_fraction", 0.5, 1e-6);
    assert_near(result, "placements.6.moved_fraction", 0.5, 1e-6);
}

static void modulo_agrees_with_counting_keys(void **state)
{
    (void)state;
    for (uint32_t before = 1; before <= 12; before++) {
        for (uint32_t after = 1; after <= 12; after++) {
            double moved = 0;

            for (uint32_t token = 0; token < before * after; token++)
                moved += token % before != token % after;
            assert_true(fabs(simulation_modulo(before, after).moved - moved / before / after) <
                        1e-6);
        }
    }
}

static void impossible_clusters_are_wrong_usage(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *const *const cases[] = {
        LIST("--shards N", "simulate"),
        LIST("from 1 to 4096", "simulate", "--shards", "0"),
        LIST("from 1 to 4096", "simulate", "--shards", "1000000000"),
        LIST("at most 4096", "simulate", "--shards", "4000", "--add", "97"),
        LIST("at least one", "simulate", "--shards", "4", "--remove", "4"),
        LIST("not both", "simulate", "--shards", "4", "--add", "1", "--remove", "1"),
    };

    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_contains(
            process_expect(shardctl_launch(bed, (struct launch){.arguments = cases[i] + 1}), 2)
                ->err,
            cases[i][0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(fifth_shard_moves_a_fifth_of_a_ring_and_most_of_a_modulo),
        TEST(modulo_agrees_with_counting_keys),
        TEST(impossible_clusters_are_wrong_usage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
