/* What the means of being quick must not cost. The speeds themselves are for `make bench`. */
#include "router/map/map_rows.h"
#include "tests/support/cluster/workload.h"
#include "tests/support/stages/timing_stage.h"

static void reading_the_map_never_starts_the_jit_compiler(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    PGconn *a = as_application(testbed_shard(bed, "a"));
    for (const char *const *query = LIST(map_query, "TABLE shardring.ring"); *query; query++) {
        json_t *plan = json_loads(query_text(a, "EXPLAIN (FORMAT json) %s", *query), 0, NULL);
        const double cost = json_number_at(plan, "0.Plan.Total Cost");

        json_decref(plan);
        assert_true(query_bool(a, "SELECT %f < current_setting('jit_above_cost')::float8", cost));
    }
}

static void prepared_statement_does_not_keep_the_movers_exemption(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "copy");
    PGconn *b = as_superuser(split.b);
    const int key = staying_key(&split, 0);

    run_sql(b, "SET plan_cache_mode = force_generic_plan;"
               "PREPARE add AS INSERT INTO notes (id, owner) VALUES ($1, $1)");
    run_sql(b, "BEGIN;" PAST_THE_GUARD "EXECUTE add(%d); ROLLBACK", key);
    expect_sqlstate(b, "SR002", "EXECUTE add(%d)", key);
    expect_sqlstate(b, "SR002", "SET session_replication_role = replica; EXECUTE add(%d)", key);
}

static void checksum_tells_apart_values_of_every_kind(void **state)
{
    (void)state;
    static const char rows[] = "INSERT INTO kinds VALUES (1, 0, 7, '', 'a', 'a', 1.0, NULL),"
                               "                         (2, 5, 7, 'b', 'b', 'b', 2.0, NULL)";
    struct testbed *bed = testbed_new();

    testbed_found(bed, text_of("CREATE TABLE kinds (id int PRIMARY KEY, small int2, big int8,"
                               "    words text, fixed char(3), loose bpchar, exact numeric,"
                               "    day date); %s",
                               rows));
    shardctl_ok(bed, "table", "add", "kinds", "--reference");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered");

    PGconn *b = as_superuser(testbed_shard(bed, "b"));
    for (const char *const *change =
             LIST("small = nullif(small, 0)", "small = 5 - small", "small = big, big = small",
                  "big = 7::int8 << 32", "words = nullif(words, '')", "fixed = upper(fixed)",
                  "loose = 'a ' WHERE id = 1", "exact = exact * 1.0", "day = 'epoch'");
         *change; change++) {
        run_sql(b, PAST_THE_GUARD "UPDATE kinds SET %s", *change);
        shardctl_fails(bed, "verify");
        run_sql(b, PAST_THE_GUARD "DELETE FROM kinds; %s", rows);
    }
    shardctl_ok(bed, "verify");
}

static void move_that_cannot_overtake_the_writes_says_so_and_holds_nobody_up(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    struct workload *workload = workload_start(bed, (struct workload_options){.flat_out = true});
    struct mover *mover =
        mover_start(bed, LIST("add", "b", testbed_dsn(bed, "b"), "max_pause", "300ms"), "catch-up");

    /* Every round takes longer than half of the pause. */
    run_sql(as_superuser(testbed_shard(bed, "b")),
            "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql"
            "    AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END';"
            "CREATE CONSTRAINT TRIGGER dawdle AFTER UPDATE ON shardring.arrivals"
            "    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle();"
            "ALTER TABLE shardring.arrivals ENABLE ALWAYS TRIGGER dawdle");
    mover_release(mover, "settle");
    mover_await_notice(mover, "cannot overtake the writes");
    workload_await(workload, 50);

    workload_stop(workload);
    run_sql(as_superuser(testbed_shard(bed, "b")),
            "CREATE OR REPLACE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql"
            "    AS 'BEGIN RETURN NULL; END'");
    mover_finish(mover);
    workload_check(workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reading_the_map_never_starts_the_jit_compiler),
        TEST(prepared_statement_does_not_keep_the_movers_exemption),
        TEST(checksum_tells_apart_values_of_every_kind),
        TEST(move_that_cannot_overtake_the_writes_says_so_and_holds_nobody_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
