/* Rounds: their cost follows the changes, and neither the tables nor the distance. */
#include "tests/support/cluster/workload.h"
#include "tests/support/link.h"
#include "tests/support/stages/timing_stage.h"

enum { MANY = 200 };

/* Each partition has the same twenty owners, and no index tells their rows apart. */
static const char *daily_notes(int days)
{
    return text_of(
        "CREATE TABLE notes (id int NOT NULL, owner int NOT NULL, day int NOT NULL,"
        "                    body text DEFAULT 'old') PARTITION BY LIST (day);"
        "DO $$ BEGIN FOR day IN 1..%d LOOP"
        "    EXECUTE format('CREATE TABLE day_%%s PARTITION OF notes FOR VALUES IN (%%1$s)',"
        "                   day);"
        "END LOOP; END $$;"
        "INSERT INTO notes SELECT 100 * day + owner, owner, day"
        "  FROM generate_series(1, 20) AS owner, generate_series(1, %d) AS day;"
        "CREATE TABLE replies (owner int NOT NULL);",
        days, days);
}

/* The mover's other sessions add a few, and more on a slow machine. */
static void assert_few_round_trips(struct mover *mover, const char *step, struct link *source,
                                   struct link *target)
{
    const int64_t to_source = link_round_trips(source), to_target = link_round_trips(target);

    mover_run_to(mover, step);
    assert_in_range(link_round_trips(source) - to_source, 1, MANY - 1);
    assert_in_range(link_round_trips(target) - to_target, 1, MANY - 1);
}

static void mark_and_round_do_not_wait_for_each_partition(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct link *source = testbed_behind_link(bed, "a", 0);
    struct link *target = testbed_behind_link(bed, "b", 0);
    const struct split split = split_begin(bed, daily_notes(MANY), "mark");

    assert_few_round_trips(split.mover, "copy", source, target);
    mover_run_to(split.mover, "catch-up");
    run_sql(as_application(split.a), "UPDATE notes SET body = 'new'");
    assert_few_round_trips(split.mover, "verify", source, target);
    assert_string_equal(moving_notes(&split, split.b), moving_notes(&split, split.a));
}

static void round_touches_only_the_partitions_that_were_written(void **state)
{
    (void)state;
    struct split split = split_begin(NULL, daily_notes(3), "copy");
    static const char lock[] = "BEGIN; LOCK day_2, replies";

    /* The copy must skip these rows, and not those with the same identity on other days. */
    run_sql(as_application(split.a),
            "UPDATE day_1 SET body = 'new'; DELETE FROM day_3 WHERE id = %d",
            300 + moving_key(&split, 0));

    /* A better index does not change the identity in the middle of a move. */
    run_sql(as_operator(split.a), "CREATE UNIQUE INDEX ON notes (id, day)");
    mover_kill(split.mover);
    split.mover = mover_start(split.bed, LIST("resume"), "catch-up");

    const char *notes = moving_notes(&split, split.a);
    PGconn *on_a = database_connect(split.a, AS_SUPERUSER);
    PGconn *on_b = database_connect(split.b, AS_SUPERUSER);
    run_sql(on_a, "%s", lock);
    run_sql(on_b, "%s", lock);
    mover_run_to(split.mover, "verify");
    test_release(on_a);
    test_release(on_b);

    const char *said = mover_finish(split.mover);
    assert_lacks(said, "step mark");
    assert_lacks(said, "again");
    assert_moved(&split, notes);
}

static void unique_values_change_rows_in_a_round_of_any_size(void **state)
{
    (void)state;
    const char *columns = "";

    for (int i = 0; i < 600; i++)
        columns = text_of("%s, c%d int DEFAULT %d", columns, i, i);
    const struct split split =
        split_begin(NULL,
                    text_of("CREATE TABLE notes (id int PRIMARY KEY, owner int NOT NULL,"
                            "                    rank int UNIQUE);"
                            "CREATE TABLE replies (owner int NOT NULL%s)",
                            columns),
                    "mark");
    PGconn *application = as_application(split.a);
    const int key = moving_key(&split, 0);

    run_sql(application, "INSERT INTO notes SELECT n, %d, n FROM generate_series(1, 12000) AS n",
            key);
    mover_run_to(split.mover, "catch-up");
    run_sql(application,
            "UPDATE notes SET rank = -rank; UPDATE notes SET rank = 12001 + rank;"
            "INSERT INTO replies VALUES (%d), (%d)",
            key, key);
    const char *notes = moving_notes(&split, split.a);

    assert_lacks(mover_finish(split.mover), "again");
    assert_moved(&split, notes);
    assert_int_equal(query_integer(as_superuser(split.b), "SELECT sum(c599) FROM replies"),
                     2 * 599);
}

static void row_whose_identity_changes_only_its_spelling_comes_once(void **state)
{
    (void)state;
    const struct split split = split_begin(
        NULL,
        "CREATE TABLE notes (id numeric NOT NULL, owner int NOT NULL); CREATE INDEX ON notes (id)",
        "arm");

    run_sql(as_application(split.a),
            "INSERT INTO notes SELECT n, %d FROM generate_series(1, 4000) AS n;"
            "UPDATE notes SET id = id + 0.0; UPDATE notes SET id = id + 0.00",
            moving_key(&split, 0));
    const char *notes = moving_notes(&split, split.a);

    mover_finish(split.mover);
    assert_moved(&split, notes);
}

/* The function puts "public" on the mover's path. The target's own path has another "notes". */
static void round_finds_its_table_whatever_the_search_path(void **state)
{
    (void)state;
    const struct split split = split_begin(
        NULL,
        text_of(
            "%s CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';"
            "CREATE INDEX ON notes (twice(id))",
            plain_notes),
        "arm");

    run_sql(as_operator(split.b), "CREATE SCHEMA AUTHORIZATION CURRENT_USER;"
                                  "CREATE TABLE notes (LIKE public.notes)");
    run_sql(as_application(split.a), "UPDATE notes SET body = 'new'");
    const char *notes = moving_notes(&split, split.a);

    mover_run_to(split.mover, "settle");
    assert_string_equal(moving_notes(&split, split.b), notes);
}

static void written_partition_that_the_target_lacks_is_named_until_it_is_dropped(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, daily_notes(1), "catch-up");
    const char *notes = moving_notes(&split, split.a);

    run_sql(as_operator(split.a), "CREATE TABLE day_2 PARTITION OF notes FOR VALUES IN (2)");
    run_sql(as_application(split.a), "INSERT INTO notes VALUES (0, %d, 2)", moving_key(&split, 0));
    assert_contains(mover_fails(split.mover), "Only on \"a\": partition public.day_2");

    run_sql(as_operator(split.a), "DROP TABLE day_2");
    shardctl_ok(split.bed, "resume");
    assert_moved(&split, notes);
}

static void catch_up_ends_although_a_round_trip_takes_over_half_of_the_pause(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct link *link = testbed_behind_link(bed, "b", 0);

    workload_found(bed);
    struct workload *workload = workload_start(bed, (struct workload_options){0});
    struct mover *mover =
        mover_start(bed, LIST("add", "b", testbed_dsn(bed, "b"), "max_pause", "280ms"), "catch-up");

    workload_await(workload, 20);
    link_delay(link, 150);
    mover_run_to(mover, "verify");
    link_delay(link, 0);
    mover_finish(mover);
    workload_stop(workload);
    workload_check(workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(mark_and_round_do_not_wait_for_each_partition),
        TEST(round_touches_only_the_partitions_that_were_written),
        TEST(unique_values_change_rows_in_a_round_of_any_size),
        TEST(row_whose_identity_changes_only_its_spelling_comes_once),
        TEST(round_finds_its_table_whatever_the_search_path),
        TEST(written_partition_that_the_target_lacks_is_named_until_it_is_dropped),
        TEST(catch_up_ends_although_a_round_trip_takes_over_half_of_the_pause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
