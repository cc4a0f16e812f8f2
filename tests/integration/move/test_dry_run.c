/* A dry run touches nothing, and foretells what the real run does. */
#include <inttypes.h>

#include "tests/support/cluster/workload.h"

/*
 * Without autovacuum, only shardctl could use up a transaction id. It does on a new shard's server,
 * where it tries the schema.
 */
static struct testbed *quiet_testbed(void)
{
    struct server *server = server_new(NULL, "autovacuum = off");
    struct testbed *bed = testbed_new();

    testbed_use(bed, "a", database_new(server));
    testbed_shard(bed, "b");
    testbed_shard(bed, "c");
    return bed;
}

static const char *everything(struct testbed *bed)
{
    const char *state = testbed_state(bed);

    return text_of("%snext transaction: %s", state,
                   query_text(as_superuser(testbed_shard(bed, "a")),
                              "SELECT pg_snapshot_xmax(pg_current_snapshot())"));
}

static void fill(struct testbed *bed)
{
    run_sql(as_operator(testbed_shard(bed, "a")),
            "INSERT INTO accounts SELECT generate_series(1, 1000);"
            "INSERT INTO entries (account_id, number)"
            " SELECT account_id, generate_series(1, account_id %% 17) FROM accounts");
}

/* Makes a change, after showing that its dry run leaves no trace. Updates `*now`, of everything().
 */
#define rehearse(bed, now, ...) \
    rehearse_runs(bed, now, LIST(__VA_ARGS__, "--dry-run"), LIST(__VA_ARGS__))

static void rehearse_runs(struct testbed *bed, const char **now, const char *const *dry,
                          const char *const *real)
{
    const char *before = *now;

    process_expect(shardctl_launch(bed, (struct launch){.arguments = dry}), 0);
    assert_string_equal(everything(bed), before);
    process_expect(shardctl_launch(bed, (struct launch){.arguments = real}), 0);
    *now = everything(bed);
    assert_string_not_equal(*now, before);
}

static void dry_runs_change_nothing_anywhere(void **state)
{
    (void)state;
    struct testbed *bed = quiet_testbed();

    shardctl_ok(bed, "init");
    database_define(testbed_shard(bed, "a"),
                    text_of("%s CREATE TABLE colours (name text PRIMARY KEY)", workload_schema));
    fill(bed);

    const char *now = everything(bed);
    rehearse(bed, &now, "add", "a", testbed_dsn(bed, "a"));
    rehearse(bed, &now, "table", "add", "accounts", "entries", "--key", "account_id");
    rehearse(bed, &now, "table", "add", "colours", "--reference");
    rehearse(bed, &now, "table", "remove", "colours");
    rehearse(bed, &now, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered");
    rehearse(bed, &now, "add", "c", testbed_dsn(bed, "c"), "--exact");
    rehearse(bed, &now, "remove", "a");
    rehearse(bed, &now, "remove", "b", "--exact");
}

static int64_t rows_on(struct testbed *bed, const char *shard, const char *condition)
{
    return query_integer(
        as_superuser(testbed_shard(bed, shard)),
        "SELECT count(*) FROM (SELECT account_id FROM accounts UNION ALL"
        "                      SELECT account_id FROM entries) AS both_tables,"
        "       LATERAL (SELECT hashint8(account_id)::int8 & 4294967295) AS hash(token)"
        " WHERE %s",
        condition);
}

static const char *within_ranges(json_t *move)
{
    const char *condition = "false";

    for (size_t i = 0; i < json_array_size(json_at(move, "ranges")); i++)
        condition = text_of("%s OR token BETWEEN %" PRId64 " AND %" PRId64, condition,
                            json_integer_at(move, text_of("ranges.%zu.0", i)),
                            json_integer_at(move, text_of("ranges.%zu.1", i)));
    return condition;
}

/* Returns the rows of all the moves. */
static int64_t assert_foretold(struct testbed *bed, json_t *foretold, json_t *done, size_t moves)
{
    int64_t total = 0;

    assert_int_equal(json_array_size(json_at(foretold, "moves")), moves);
    assert_int_equal(json_array_size(json_at(done, "moves")), moves);
    assert_true(json_equal(json_at(foretold, "moved_fraction"), json_at(done, "moved_fraction")));
    for (size_t i = 0; i < moves; i++) {
        json_t *plan = json_at(foretold, text_of("moves.%zu", i));
        json_t *move = json_at(done, text_of("moves.%zu", i));
        int64_t rows = json_integer_at(plan, "rows");

        assert_string_equal(json_text_at(move, "source"), json_text_at(plan, "source"));
        assert_string_equal(json_text_at(move, "target"), json_text_at(plan, "target"));
        assert_true(json_equal(json_at(move, "ranges"), json_at(plan, "ranges")));
        assert_int_equal(json_integer_at(move, "rows"), rows);
        assert_true(json_integer_at(plan, "bytes") > rows);
        assert_int_equal(rows_on(bed, json_text_at(plan, "target"), within_ranges(plan)), rows);
        assert_int_equal(rows_on(bed, json_text_at(plan, "source"), within_ranges(plan)), 0);
        total += rows;
    }
    return total;
}

static void assert_plan_gives_shares_by_weight(struct testbed *bed)
{
    json_t *plan =
        shardctl_json(bed, "add", "b", testbed_dsn(bed, "b"), "--weight", "3", "--dry-run");

    assert_float_equal(json_number_at(plan, "moved_fraction"), 0.75, 0.01);
    assert_string_equal(json_text_at(plan, "shards.0.name"), "a");
    assert_float_equal(json_number_at(plan, "shards.0.share_before"), 1, 1e-6);
    assert_float_equal(json_number_at(plan, "shards.0.share_after"), 0.25, 0.01);
    assert_string_equal(json_text_at(plan, "shards.1.name"), "b");
    assert_float_equal(json_number_at(plan, "shards.1.share_before"), 0, 1e-6);
    assert_float_equal(json_number_at(plan, "shards.1.share_after"), 0.75, 0.01);
}

static void exact_counts_are_what_the_real_run_moves(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    fill(bed);
    assert_plan_gives_shares_by_weight(bed);
    for (size_t sources = 1; sources <= 2; sources++) {
        const char *name = sources == 1 ? "b" : "c", *dsn = testbed_dsn(bed, name);
        json_t *foretold = shardctl_json(bed, "add", name, dsn, "--dry-run", "--exact");
        json_t *done = shardctl_json(bed, "add", name, dsn);

        assert_int_equal(assert_foretold(bed, foretold, done, sources), rows_on(bed, name, "true"));
    }

    int64_t on_a = rows_on(bed, "a", "true");
    json_t *foretold = shardctl_json(bed, "remove", "a", "--dry-run", "--exact");
    assert_int_equal(assert_foretold(bed, foretold, shardctl_json(bed, "remove", "a"), 2), on_a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(dry_runs_change_nothing_anywhere),
        TEST(exact_counts_are_what_the_real_run_moves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
