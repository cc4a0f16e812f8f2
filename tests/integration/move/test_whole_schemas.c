/* Sequences, keys, names and functions of every awkward kind come through a change. */
#include "tests/support/cluster/mover.h"
#include "tests/support/stages/refusals.h"

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

/* Each shard's range of each sequence must lie within its bounds, and meet no earlier one. */
static void record_ranges(struct testbed *bed, PGconn *judge, const char *shard)
{
    run_sql(judge, "INSERT INTO ranges VALUES %s",
            query_text(on(bed, shard),
                       "SELECT string_agg(format('(%%L, %%L)', sequencename,"
                       "                         numrange(min_value, max_value, '[]')), ', ')"
                       "  FROM pg_sequences"));
}

static void sequences_get_ranges_that_fit_and_are_never_reused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    PGconn *judge = as_operator(database_new(NULL));

    testbed_found(
        bed,
        "CREATE SEQUENCE hibernate INCREMENT 50; CREATE SEQUENCE \"Loose One\";"
        "CREATE SEQUENCE falling INCREMENT -1; CREATE SEQUENCE digits;"
        "CREATE TABLE things (k int NOT NULL, wide bigserial, far bigserial, UNIQUE (k, far),"
        "    born int2 GENERATED ALWAYS AS IDENTITY, fed int2 DEFAULT nextval('\"Loose One\"'),"
        "    down int DEFAULT nextval('falling'), code numeric(4) DEFAULT nextval('digits'));"
        "CREATE TABLE parts (k int NOT NULL, far int2, FOREIGN KEY (k, far) REFERENCES things (k, "
        "far))");
    shardctl_ok(bed, "table", "add", "things", "parts", "--key", "k");
    run_sql(judge, "CREATE EXTENSION btree_gist;"
                   "CREATE TABLE ranges (name text, ids numrange, EXCLUDE USING gist (name WITH =, "
                   "ids WITH &&))");

    testbed_add(bed, "b");
    record_ranges(bed, judge, "b");
    shardctl_ok(bed, "remove", "b");
    testbed_add(bed, "b");
    record_ranges(bed, judge, "b");
    record_ranges(bed, judge, "a");

    assert_string_equal(
        query_text(judge, "SELECT name, greatest(max(upper(ids)), -min(lower(ids))) FROM ranges "
                          "GROUP BY 1 ORDER BY 1"),
        "Loose One|32767\ndigits|9999\nfalling|2147483647\nhibernate|2147483647\n"
        "things_born_seq|32767\nthings_far_seq|32767\nthings_wide_seq|9007199254740991");
    assert_int_equal(query_integer(on(bed, "b"), "SELECT nextval('hibernate') %% 50"), 1);
    assert_true(query_bool(on(bed, "b"), "INSERT INTO things VALUES (%d) RETURNING down < -1",
                           key_on(bed, "b", 1)));

    run_sql(on(bed, "a"),
            "SELECT setval('digits', max_value) FROM pg_sequences WHERE sequencename = 'digits'");
    run_sql(on(bed, "b"),
            "SELECT setval('digits', max_value) FROM pg_sequences WHERE sequencename = 'digits'");
    expect_problems(findings_of(1, bed, "add", "c", testbed_dsn(bed, "c")),
                    CAUSES({"public.digits has no ids to spare", NULL, "Widen"}));
}

static void keys_of_every_kind_move_under_writes(void **state)
{
    (void)state;
    static const struct {
        const char *table, *type, *value;
    } keys[] = {
        {"by_text", "text COLLATE \"und-x-icu\"", "E'é \"\\\\{' || i"},
        {"by_varchar", "varchar(9)", "repeat(' ', i % 3) || i"},
        {"by_uuid", "uuid", "md5(i::text)::uuid"},
        {"by_domain", "short_name", "i"},
    };
    const size_t count = sizeof keys / sizeof *keys;
    struct testbed *bed = testbed_new();
    const char *schema = "CREATE DOMAIN any_name AS text; CREATE DOMAIN short_name AS any_name";

    for (size_t i = 0; i < count; i++)
        schema = text_of("%s; CREATE TABLE %s (\"Owner's %%Key\" %s PRIMARY KEY, n int);"
                         "INSERT INTO %s SELECT %s, i FROM generate_series(1, 50) i",
                         schema, keys[i].table, keys[i].type, keys[i].table, keys[i].value);
    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "by_text", "by_varchar", "by_uuid", "by_domain", "--key",
                "\"Owner's %Key\"");
    struct mover *mover = mover_add(bed, "b", "cut-over");
    for (size_t i = 0; i < count; i++)
        run_sql(on(bed, "a"), "UPDATE %s SET n = 2", keys[i].table);
    mover_finish(mover);

    for (size_t i = 0; i < count; i++) {
        const char *sum = text_of("SELECT sum(n) FROM %s", keys[i].table);
        const int64_t moved = query_integer(on(bed, "b"), "%s", sum);

        assert_in_range(moved, 1, 99);
        assert_int_equal(query_integer(on(bed, "a"), "%s", sum), 100 - moved);
    }
    shardctl_ok(bed, "verify");
}

static void renamed_table_and_key_are_followed(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (k int PRIMARY KEY, other int);"
                       "INSERT INTO notes SELECT i, -i FROM generate_series(1, 50) i");
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    run_sql(on(bed, "a"),
            "ALTER TABLE notes RENAME k TO \"Owner\"; ALTER TABLE notes RENAME other TO k;"
            "ALTER TABLE notes RENAME TO \"Memos\"; CREATE SCHEMA attic;"
            "ALTER TABLE \"Memos\" SET SCHEMA attic");
    testbed_add(bed, "b");

    assert_int_equal(testbed_assert_placed(bed, "attic.\"Memos\"", "\"Owner\""), 50);
    assert_string_equal(json_text_at(shardctl_json(bed, "table", "list"), "tables.0.name"),
                        "attic.\"Memos\"");
    shardctl_ok(bed, "verify");
}

static void index_whose_function_needs_the_search_path_moves(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    if (PQserverVersion(on(bed, "a")) >= 170000)
        test_skip("from 17 on, PostgreSQL cannot maintain such an index itself");
    testbed_found(
        bed,
        "CREATE FUNCTION helper(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT -$1';"
        "CREATE FUNCTION tidy(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS"
        "    'BEGIN RETURN helper($1); END';"
        "CREATE TABLE notes (k int PRIMARY KEY, n int); CREATE UNIQUE INDEX ON notes (tidy(n));"
        "INSERT INTO notes SELECT i, i FROM generate_series(1, 50) i");
    shardctl_ok(bed, "table", "add", "notes", "--key", "k", "--accept", "unique");
    testbed_add(bed, "b");
    shardctl_ok(bed, "remove", "a");
    assert_int_equal(testbed_assert_placed(bed, "notes", "k"), 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(sequences_get_ranges_that_fit_and_are_never_reused),
        TEST(keys_of_every_kind_move_under_writes),
        TEST(renamed_table_and_key_are_followed),
        TEST(index_whose_function_needs_the_search_path_moves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
