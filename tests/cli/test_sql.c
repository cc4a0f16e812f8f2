/* shardctl sql: by key, on all shards, and on reference tables. */
#include <string.h>

#include "tests/support/cluster/testbed.h"

enum { ITEMS = 40 };

#define SQL_OK(...) shardctl_ok(bed, "sql", __VA_ARGS__)
#define SQL_FAILS(...) shardctl_fails(bed, "sql", __VA_ARGS__)
#define ACCEPT_TALLY "--accept", "materialized-view"

static struct testbed *one_shard(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE colours (name text PRIMARY KEY);"
                       "CREATE TABLE items (id int PRIMARY KEY, note text);"
                       "CREATE MATERIALIZED VIEW tally AS SELECT count(*) FROM items;"
                       "CREATE FUNCTION stamp() RETURNS void LANGUAGE sql"
                       "    AS $$ UPDATE items SET note = 'stamped' $$;"
                       "INSERT INTO items SELECT generate_series(1, 40)");
    shardctl_ok(bed, "table", "add", "items", "--key", "id");
    shardctl_ok(bed, "table", "add", "colours", "--reference");
    return bed;
}

static struct testbed *two_shards(void)
{
    struct testbed *bed = one_shard();

    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), ACCEPT_TALLY);
    return bed;
}

/* The sum of a query's values on both shards. */
static int64_t total(struct testbed *bed, const char *sql)
{
    return query_integer(as_operator(testbed_shard(bed, "a")), "%s", sql) +
           query_integer(as_operator(testbed_shard(bed, "b")), "%s", sql);
}

static const char *key_on(struct testbed *bed, const char *shard)
{
    return query_text(as_operator(testbed_shard(bed, shard)), "SELECT min(id) FROM items");
}

static void wrong_usage_is_explained_before_any_catalog_is_read(void **state)
{
    (void)state;
    const struct {
        const char *const *arguments, *message;
    } cases[] = {
        {LIST("sql", "SELECT 1"), "give one of"},
        {LIST("sql", "--all", "--reference", "SELECT 1"), "only one of"},
        {LIST("sql", "--key", "1", "--key", "2", "SELECT 1"), "only one --key"},
        {LIST("sql", "--all", "--type", "int", "SELECT 1"), "go with --key"},
        {LIST("sql", "--all", "--csv", "--json", "SELECT 1"), "not both"},
        {LIST("sql", "--reference", "--per-shard", "SELECT 1"), "goes with --all"},
        {LIST("sql", "--all", ""), "empty"},
        {LIST("sql", "--all", "-- a /* remark\n ; /* a /* nested */ one */"), "empty"},
        {LIST("sql", "--all", "SELECT 'a\\'; SELECT $1, a$b$"), "one statement"},
        {LIST("sql", "--key", "1", "begin"), "a transaction of its own"},
        {LIST("sql", "--reference", "COMMIT"), "a transaction of its own"},
        {LIST("sql", "--all", "COPY items TO STDOUT"), "shardctl load"},
        {LIST("sql", "--key", "1", "VACUUM"), "with --all"},
    };
    struct testbed *bed = testbed_new();

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct process *run =
            shardctl_launch(bed, (struct launch){.arguments = cases[i].arguments});

        assert_contains(process_expect(run, 2)->err, cases[i].message);
    }
}

static void values_survive_each_format(struct testbed *bed)
{
    const char *sql = "-- odd values\nSELECT NULL AS a, '' AS a, E'x\\033\\n\\';' AS \"b;\","
                      " $q$;\"$q$ AS c, 9007199254740993 AS d, 0.1234567890123 AS e, true AS f;;";

    assert_string_equal(
        SQL_OK("--key", "1", "--csv", sql)->out,
        "a,a,b;,c,d,e,f\n,\"\",\"x\033\n';\",\";\"\"\",9007199254740993,0.1234567890123,t\n");
    assert_string_equal(SQL_OK("--all", "--csv", "SELECT id FROM items WHERE false")->out, "id\n");

    const char *table = SQL_OK("--all", sql)->out;
    assert_lacks(table, "\033");
    assert_contains(table, "(1 row)");

    struct process *run = SQL_OK("--reference", "--json", sql);
    json_t *document = process_json(run);
    assert_string_equal(json_text_at(document, "columns.1"), "a");
    assert_true(json_is_null(json_at(document, "rows.0.0")));
    assert_string_equal(json_text_at(document, "rows.0.1"), "");
    assert_string_equal(json_text_at(document, "rows.0.4"), "9007199254740993");
    assert_contains(run->out, "0.1234567890123");
    assert_true(json_is_true(json_at(document, "rows.0.6")));
}

static void a_key_leads_to_its_shard_as_the_operator(struct testbed *bed)
{
    const char *key = key_on(bed, "b"), *config = text_of("%s/host.ini", bed->directory);

    assert_string_equal(
        SQL_OK("--key", key, text_of("UPDATE items SET note = 'x' WHERE id = %s", key))->out,
        "UPDATE 1\n");
    assert_int_equal(total(bed, "SELECT count(note) FROM items"), 1);
    assert_contains(
        SQL_FAILS("--key", key,
                  text_of("UPDATE items SET id = %s WHERE id = %s", key_on(bed, "a"), key))
            ->err,
        "belongs to shard \"a\"");
    assert_contains(SQL_FAILS("--key", "seven", "SELECT 1")->err, "seven");
    assert_contains(SQL_OK("--key", key, "DO $$ BEGIN RAISE NOTICE 'hello'; END $$")->err, "hello");

    file_write(config, "[router]\nuser = nobody_at_all\n");
    assert_string_equal(
        SQL_OK("--config", config, "--key", key, "--csv", "SELECT user AS u")->out,
        text_of("u\n%s\n", query_text(as_operator(testbed_shard(bed, "b")), "SELECT user")));
}

static void a_backfill_commits_everywhere_or_nowhere(struct testbed *bed)
{
    const char *key = key_on(bed, "b");

    const char *out =
        SQL_FAILS("--all", text_of("UPDATE items SET note = 1 / (id - %s) RETURNING note", key))
            ->out;
    assert_contains(out, "rolled back\nb: failed\n");
    assert_lacks(out, "note");
    assert_int_equal(total(bed, "SELECT count(note) FROM items"), 0);

    json_t *document =
        shardctl_json(bed, "sql", "--all", "UPDATE items SET note = id RETURNING id");
    assert_int_equal(json_array_size(json_at(document, "rows")), ITEMS);
    assert_int_equal(json_integer_at(document, "shards.0.rows") +
                         json_integer_at(document, "shards.1.rows"),
                     ITEMS);
    assert_string_equal(json_text_at(document, "shards.1.outcome"), "committed");

    assert_contains(SQL_OK("--all", "--per-shard", "SELECT stamp()")->out, "b: 1 row, committed");
    assert_int_equal(total(bed, "SELECT count(*) FROM items WHERE note = 'stamped'"), ITEMS);
    assert_contains(SQL_FAILS("--all", "INSERT INTO items VALUES (99)")->err, "--key");
    assert_contains(SQL_FAILS("--all", "INSERT INTO colours VALUES ('red')")->err, "--reference");

    run_sql(as_operator(testbed_shard(bed, "b")),
            "ALTER TABLE items ADD EXCLUDE ((note = 'same' OR NULL) WITH =) INITIALLY DEFERRED");
    SQL_FAILS("--all", "UPDATE items SET note = 'same'");
    assert_int_equal(total(bed, "SELECT count(*) FROM items WHERE note = 'same'"), 0);
}

static void a_commit_that_fails_midway_keeps_the_change_open(struct testbed *bed)
{
    /* A held cursor's query runs at COMMIT, after every check. */
    struct process *run =
        SQL_FAILS("--all", "--per-shard",
                  text_of("DO $$ BEGIN UPDATE items SET note = 'x'; EXECUTE 'DECLARE late CURSOR"
                          " WITH HOLD FOR SELECT 1 / (id - %s) FROM items'; END $$",
                          key_on(bed, "b")));
    assert_string_equal(run->out, "a: committed\nb: failed\n");
    assert_contains(run->err, "only some shards have the write");
    assert_contains(SQL_FAILS("--all", "DELETE FROM items")->err, "a change is open");
}

static void in_mid_move_rows_come_once_and_backfills_are_refused(struct testbed *bed)
{
    const char *const *writes = LIST("UPDATE items SET note = 'x'",
                                     "WITH d AS (DELETE FROM items RETURNING id) SELECT * FROM d");

    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--keep-source", ACCEPT_TALLY);
    assert_true(total(bed, "SELECT count(*) FROM items") > ITEMS);
    for (; *writes; writes++)
        assert_contains(SQL_FAILS("--all", *writes)->err, "while a change is open");

    struct process *run =
        SQL_OK("--all", "--per-shard", "--json", "SELECT count(*) FROM items WHERE note IS NULL");
    json_t *counts = process_json(run);
    assert_int_equal(json_integer_at(counts, "rows.0.1") + json_integer_at(counts, "rows.1.1"),
                     ITEMS);

    assert_contains(SQL_FAILS("--all", "--per-shard", "TABLE tally")->err,
                    "while a change is open");

    const char *csv =
        SQL_OK("--all", "--csv", "SELECT 7 AS n FROM items, generate_series(1, 99)")->out;
    assert_int_equal(strlen(csv), strlen("n\n") + strlen("7\n") * 99 * ITEMS);
}

static void the_schema_is_left_to_ddl_but_maintenance_runs(struct testbed *bed)
{
    const char *const *changes = LIST("CREATE TABLE extra ()", "SELECT 1 AS n INTO extra",
                                      "DO $$ BEGIN CREATE TABLE extra (); END $$");

    for (; *changes; changes++) {
        assert_contains(SQL_FAILS("--all", "--per-shard", *changes)->err, "shardctl ddl");
        assert_contains(SQL_FAILS("--key", "1", *changes)->err, "shardctl ddl");
        assert_contains(SQL_FAILS("--reference", *changes)->err, "shardctl ddl");
    }
    assert_int_equal(total(bed, "SELECT count(to_regclass('extra'))"), 0);

    assert_string_equal(SQL_OK("--all", "VACUUM ANALYZE items;")->out,
                        "a: committed\nb: committed\n");
    assert_int_equal(total(bed, "SELECT reltuples::int FROM pg_class WHERE relname = 'items'"),
                     ITEMS);
    SQL_OK("--all", "REINDEX TABLE items");
    SQL_OK("--all", "REFRESH MATERIALIZED VIEW tally");
    assert_int_equal(total(bed, "SELECT * FROM tally"), ITEMS);
    assert_contains(SQL_OK("--all", "EXPLAIN SELECT * FROM items")->out, "(2 rows)");
    assert_contains(SQL_FAILS("--all", "SELEC 1")->err, "syntax error");

    assert_contains(SQL_FAILS("--all", "TRUNCATE items")->err, "shardctl ddl");
    shardctl_ok(bed, "ddl", "TRUNCATE items");
    assert_int_equal(total(bed, "SELECT count(*) FROM items"), 0);
}

static void reference_writes_reach_all_shards_and_reads_need_one(void **state)
{
    (void)state;
    struct testbed *bed = one_shard();
    struct server *server = server_new(NULL, NULL);

    testbed_use(bed, "b", database_new(server));
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), ACCEPT_TALLY);
    assert_string_equal(
        SQL_OK("--reference", "--csv", "INSERT INTO colours VALUES ('red') RETURNING name")->out,
        "name\nred\n");
    assert_int_equal(total(bed, "SELECT count(*) FROM colours"), 2);
    assert_contains(SQL_FAILS("--reference", "DELETE FROM items")->err, "sharded table");

    server_stop(server);
    assert_string_equal(SQL_OK("--reference", "--csv", "TABLE colours")->out, "name\nred\n");
    assert_contains(SQL_FAILS("--reference", "DELETE FROM colours")->err, "shard \"b\"");
    assert_string_equal(SQL_FAILS("--all", "TABLE items")->out, "");
}

static void formats_and_a_move(void **state)
{
    (void)state;
    struct testbed *bed = one_shard();

    values_survive_each_format(bed);
    in_mid_move_rows_come_once_and_backfills_are_refused(bed);
}

static void keys_and_the_schema(void **state)
{
    (void)state;
    struct testbed *bed = two_shards();

    a_key_leads_to_its_shard_as_the_operator(bed);
    the_schema_is_left_to_ddl_but_maintenance_runs(bed);
}

static void backfills(void **state)
{
    (void)state;
    struct testbed *bed = two_shards();

    a_backfill_commits_everywhere_or_nowhere(bed);
    a_commit_that_fails_midway_keeps_the_change_open(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(wrong_usage_is_explained_before_any_catalog_is_read),
        TEST(formats_and_a_move),
        TEST(keys_and_the_schema),
        TEST(backfills),
        TEST(reference_writes_reach_all_shards_and_reads_need_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
