/* The report of a plan: for a terminal, as JSON, and as an HTML page. */
#include <string.h>
#include <unistd.h>

#include "tests/support/cluster/testbed.h"

static struct testbed *found_with_rows(int rows, int width)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, text_of("CREATE TABLE notes (key int PRIMARY KEY, body text);"
                               "CREATE TABLE tags (key int PRIMARY KEY);"
                               "INSERT INTO notes SELECT generate_series(1, %d), repeat('x', %d);"
                               "INSERT INTO tags SELECT generate_series(1, 100)",
                               rows, width));
    shardctl_ok(bed, "table", "add", "notes", "tags", "--key", "key");
    return bed;
}

static const char *page_in(const struct testbed *bed)
{
    return file_read(text_of("%s/plan.html", bed->directory), NULL);
}

static void plan_is_told_by_table_and_beside_its_yardsticks(void **state)
{
    (void)state;
    struct testbed *bed = found_with_rows(1000, 10);

    testbed_add(bed, "b");
    json_t *plan = shardctl_json(bed, "add", "c", testbed_dsn(bed, "c"), "--dry-run");
    assert_float_equal(json_number_at(plan, "least_fraction"), 0.333, 0.01);
    assert_float_equal(json_number_at(plan, "modulo_fraction"), 0.6667, 1e-4);
    assert_int_equal(json_integer_at(plan, "shards.0.disk_needed"), 0);
    assert_true(json_integer_at(plan, "shards.2.disk_needed") > json_integer_at(plan, "bytes"));
    assert_int_equal(json_integer_at(plan, "moves.1.tables.0.rows") +
                         json_integer_at(plan, "moves.1.tables.1.rows"),
                     json_integer_at(plan, "moves.1.rows"));

    json_t *doubled = shardctl_json(bed, "add", "c", testbed_dsn(bed, "c"), "d",
                                    testbed_dsn(bed, "d"), "--dry-run");
    assert_float_equal(json_number_at(doubled, "modulo_fraction"), 0.5, 1e-6);
    assert_true(json_is_null(
        json_at(shardctl_json(bed, "weight", "b", "2", "--dry-run"), "modulo_fraction")));

    shardctl_ok(bed, "add", "c", testbed_dsn(bed, "c"), "--report", "plan.html");
    assert_contains(page_in(bed), "Time taken");
    assert_string_equal(json_text_at(plan, "tables.0.name"), "public.notes");
    assert_int_equal(
        json_integer_at(plan, "tables.0.rows"),
        query_integer(as_superuser(testbed_shard(bed, "c")), "SELECT count(*) FROM notes"));
}

static void new_shard_needs_disk_for_reference_tables(struct testbed *bed)
{
    database_define(testbed_shard(bed, "a"),
                    "CREATE TABLE colours AS SELECT generate_series(1, 1000) AS id");
    shardctl_ok(bed, "table", "add", "colours", "--reference");
    json_t *plan = shardctl_json(bed, "add", "b", testbed_dsn(bed, "b"), "--dry-run");

    assert_true(json_integer_at(plan, "shards.1.disk_needed") > 32000);
}

static void time_follows_past_changes_jobs_and_max_rate(void **state)
{
    (void)state;
    struct testbed *bed = found_with_rows(10500, 1800);
    const char *dsn = testbed_dsn(bed, "c");

    assert_string_equal(
        json_text_at(shardctl_json(bed, "add", "b", testbed_dsn(bed, "b")), "time.basis"),
        "default");
    assert_string_equal(
        json_text_at(shardctl_json(bed, "add", "c", dsn, "--dry-run"), "time.basis"), "measured");

    json_t *plan =
        shardctl_json(bed, "add", "c", dsn, "--dry-run", "--max-rate", "1kB", "--jobs", "8");
    assert_string_equal(json_text_at(plan, "time.basis"), "max-rate");
    assert_int_equal(json_integer_at(plan, "time.jobs"), 2);
    const double sent = json_number_at(plan, "time.seconds") * json_number_at(plan, "time.rate");
    assert_in_range((int64_t)(100 * sent / json_number_at(plan, "bytes")), 99, 110);
}

static void markup_and_control_characters_stay_text(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *table = "\"<b>&'\033[2J\"", *key = "</title><script>\033[2J";

    testbed_found(bed, text_of("CREATE TABLE %s (key text PRIMARY KEY)", table));
    shardctl_ok(bed, "table", "add", table, "--key", "key");
    json_t *plan = shardctl_json(bed, "add", "b", testbed_dsn(bed, "b"));
    assert_string_equal(json_text_at(plan, "tables.0.name"), text_of("public.%s", table));

    const char *other = strstr(shardctl_ok(bed, "route", key)->out, "\ta\n") ? "b" : "a";
    const char *text = shardctl_ok(bed, "pin", key, other, "--dry-run", "--report=plan.html")->out;
    assert_contains(text, "<b>&'\\x1b[2J");
    assert_contains(text, "<script>");
    assert_lacks(text, "\033");
    assert_contains(page_in(bed), "&#60;b&#62;&#38;&#39;\\x1b[2J");
    assert_contains(page_in(bed), "&#60;script&#62;");
    for (const char *const *part = LIST("\033", "<script", "<b>&'", "http", "src="); *part; part++)
        assert_lacks(page_in(bed), *part);

    /* libpq indents its later lines in the same way. */
    assert_contains(
        shardctl_fails(bed, "ddl", "DO $$BEGIN RAISE USING detail = E'a\\n\\tb'; END$$")->err,
        "a\n         b");
}

static void refused_plan_has_a_page_with_its_problems(struct testbed *bed)
{
    database_define(testbed_shard(bed, "b"), "CREATE TABLE notes AS SELECT 1 AS \"<u>\"");
    shardctl_fails(bed, "add", "b", testbed_dsn(bed, "b"), "--report", "plan.html");
    assert_contains(page_in(bed), "Refused");
    assert_contains(page_in(bed), "class=\"finding problem\"");
    assert_lacks(page_in(bed), "<u>");
}

static void bad_path_is_refused_before_anything_changes(struct testbed *bed)
{
    const char *dsn = testbed_dsn(bed, "b"), *alias = text_of("%s/a.html", scratch_directory());

    assert_int_equal(symlink(bed->catalog, alias), 0);
    const char *before = testbed_state(bed);
    for (const char *const *path =
             LIST("missing/plan.html", ".", "/dev/full", bed->catalog, alias,
                  text_of("%s.passwords", bed->catalog), text_of("%s-journal", bed->catalog));
         *path; path++)
        assert_contains(shardctl_fails(bed, "add", "b", dsn, "--report", *path)->err,
                        "cannot write the report");
    assert_string_equal(testbed_state(bed), before);
}

static void big_plan_fits_a_screen_and_a_small_page(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *arguments[32] = {"add", "--dry-run", "--report=plan.html"};
    size_t count = 3, lines = 0, size;

    shardctl_ok(bed, "init", "--placement", "hashed", "--vnodes", "3000");
    database_define(testbed_shard(bed, "a"), "CREATE TABLE notes (k int PRIMARY KEY)");
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    for (const char *const *name = LIST("b", "c", "d", "e", "f", "g", "h", "i", "j", "k"); *name;
         name++) {
        arguments[count++] = *name;
        arguments[count++] = testbed_dsn(bed, *name);
    }

    const char *text =
        process_expect(shardctl_launch(bed, (struct launch){.arguments = arguments}), 0)->out;
    for (const char *line = text; *line; line = strchr(line, '\n') + 1, lines++)
        assert_in_range(strcspn(line, "\n"), 0, 80);
    assert_in_range(lines, 1, 24);
    assert_contains(text, "more shards");
    assert_contains(text, "\na ");
    file_read(text_of("%s/plan.html", bed->directory), &size);
    assert_in_range(size, 1000, 200000);
}

static void plans_that_change_nothing_are_reported(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (key int PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "key");
    new_shard_needs_disk_for_reference_tables(bed);
    bad_path_is_refused_before_anything_changes(bed);
    refused_plan_has_a_page_with_its_problems(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(plans_that_change_nothing_are_reported),
        TEST(plan_is_told_by_table_and_beside_its_yardsticks),
        TEST(time_follows_past_changes_jobs_and_max_rate),
        TEST(markup_and_control_characters_stay_text),
        TEST(big_plan_fits_a_screen_and_a_small_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
