/* `shardctl rebalance`, judged by what the servers hold afterwards. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/cluster/testbed.h"
#include "tests/support/query.h"

static const char schema[] = "CREATE TABLE events (tenant text NOT NULL, n int, body text,"
                             "                     PRIMARY KEY (tenant, n))";
static const char rows[] = "count(*)", bytes[] = "sum(pg_column_size(events.*))";

static double held(struct testbed *bed, const char *shard, const char *measure)
{
    return (double)query_integer(as_superuser(testbed_shard(bed, shard)),
                                 "SELECT coalesce(%s, 0) FROM events", measure);
}

/* The first of `shards` has `weight`, and the others 1. */
static void assert_even(struct testbed *bed, const char *const *shards, const char *measure,
                        double weight)
{
    double total = 0, weights = weight - 1;

    for (size_t i = 0; shards[i]; i++) {
        total += held(bed, shards[i], measure);
        weights++;
    }
    for (size_t i = 0; shards[i]; i++) {
        const double ratio = held(bed, shards[i], measure) * weights / total / (i ? 1 : weight);

        if (fabs(ratio - 1) > 0.05)
            test_fail("shard %s has %.3f of its fair load", shards[i], ratio);
    }
}

static size_t planned_moves(struct testbed *bed, const char *by)
{
    return json_array_size(
        json_at(shardctl_json(bed, "rebalance", "--by", by, "--dry-run"), "moves"));
}

static json_t *rebalance(struct testbed *bed, const char *by)
{
    const char *checksum = testbed_checksum(bed, "events");
    json_t *plan = shardctl_json(bed, "rebalance", "--by", by);

    assert_true(json_array_size(json_at(plan, "moves")) > 0);
    assert_string_equal(testbed_checksum(bed, "events"), checksum);
    assert_int_equal(planned_moves(bed, by), 0);
    return plan;
}

/* On a, with 2,000 tenants of Zipf sizes. The rows of every seventh are wide. */
static struct testbed *zipf_testbed(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    run_sql(as_operator(testbed_shard(bed, "a")),
            "INSERT INTO events SELECT 't' || t, n, repeat('x', CASE t %% 7 WHEN 0 THEN 300 END)"
            "  FROM generate_series(1, 2000) t, generate_series(1, 4000 / t) n");
    shardctl_ok(bed, "table", "add", "events", "--key", "tenant");
    return bed;
}

static void zipf_tenants_end_even_by_rows_bytes_and_ring(void **state)
{
    (void)state;
    struct testbed *bed = zipf_testbed();
    const char *fourth = getenv("SOAK") ? "d" : NULL;
    const char *const *shards = LIST("a", "b", "c", fourth);
    const int count = fourth ? 4 : 3;

    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "c", testbed_dsn(bed, "c"), fourth,
                fourth ? testbed_dsn(bed, fourth) : NULL);
    assert_int_equal(planned_moves(bed, "ring"), 0);

    json_t *plan = rebalance(bed, "rows");
    assert_even(bed, shards, rows, 1);
    assert_string_equal(json_text_at(plan, "heaviest_keys.0.key"), "t1");
    assert_int_equal(json_integer_at(plan, "heaviest_keys.1.rows"), 2000);
    assert_true(held(bed, json_text_at(plan, "heaviest_keys.0.shard_after"),
                     "count(*) FILTER (WHERE tenant = 't1')") == 4000);

    assert_string_equal(json_text_at(rebalance(bed, "bytes"), "heaviest_keys.0.key"), "t7");
    assert_even(bed, shards, bytes, 1);

    plan = rebalance(bed, "ring");
    for (int i = 0; i < count; i++)
        assert_true(fabs(json_number_at(plan, text_of("shards.%d.share_after", i)) - 1.0 / count) <
                    0.005);
}

static void weights_count_and_a_whale_is_named_and_left_alone(void **state)
{
    (void)state;
    struct testbed *bed = zipf_testbed();
    const char whale[] = "<b>\033[2J\nwhale";

    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "c", testbed_dsn(bed, "c"), "--weight",
                "0.5");
    rebalance(bed, "rows");
    assert_even(bed, LIST("a", "b", "c"), rows, 2);

    shardctl_ok(bed, "pin", whale, "a");
    run_sql(as_operator(testbed_shard(bed, "a")),
            "INSERT INTO events SELECT '%s', generate_series(1, 50000)", whale);

    const char *said = shardctl_ok(bed, "rebalance", "--by", "rows", "--dry-run")->err;
    assert_contains(said, "key \"<b>\\x1b[2J\\x0awhale\" alone makes evenness impossible");
    assert_contains(said, "whale\": 50,000 rows");
    assert_lacks(said, "\033");
    assert_string_equal(json_text_at(rebalance(bed, "rows"), "heaviest_keys.0.key"), whale);
    assert_in_range(held(bed, "a", rows), 50000, 51500);
    assert_even(bed, LIST("b", "c"), rows, 1);
}

static void pinned_keys_stay_and_stray_rows_do_not_count(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    assert_contains(shardctl_ok(bed, "rebalance", "--by", "rows")->err, "nothing to move");
    shardctl_ok(bed, "table", "add", "events", "--key", "tenant");
    testbed_add(bed, "b");
    assert_contains(shardctl_ok(bed, "rebalance", "--by", "bytes")->err, "nothing to move");

    shardctl_ok(bed, "pin", "x", "a");
    shardctl_ok(bed, "pin", "y", "a");
    run_sql(as_operator(testbed_shard(bed, "a")),
            "INSERT INTO events SELECT unnest('{x,y}'::text[]), n FROM generate_series(1, 50) n");
    assert_int_equal(planned_moves(bed, "rows"), 0);
    assert_contains(shardctl_ok(bed, "rebalance", "--by", "rows")->err, "will not be even");

    run_sql(as_superuser(testbed_shard(bed, "b")),
            "ALTER TABLE events DISABLE TRIGGER ALL;"
            "INSERT INTO events SELECT 'x', generate_series(1, 500)");
    json_t *plan = process_json(shardctl_run(bed, "--json", "rebalance", "--by=rows", "--dry-run"));
    assert_int_equal(json_integer_at(plan, "heaviest_keys.0.rows"), 50);
}

static void what_cannot_be_rebalanced_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init", "--placement", "hashed");
    assert_contains(shardctl_fails(bed, "rebalance")->err, "no shard");
    testbed_add(bed, "a");
    assert_contains(shardctl_fails(bed, "rebalance", "--by", "rows")->err, "hashed placement");
    assert_int_equal(planned_moves(bed, "ring"), 0);
    assert_int_equal(shardctl_run(bed, "rebalance", "--by", "luck")->status, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(zipf_tenants_end_even_by_rows_bytes_and_ring),
        TEST(weights_count_and_a_whale_is_named_and_left_alone),
        TEST(pinned_keys_stay_and_stray_rows_do_not_count),
        TEST(what_cannot_be_rebalanced_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
