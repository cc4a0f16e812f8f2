/* What a gateway answers, where its queries run, and how it refuses writes, in both its shapes. */
#include <string.h>

#include "tests/support/stages/gateway_stage.h"

static const char schema[] =
    "CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');"
    "CREATE TYPE pair AS (n int, at timestamptz);"
    "CREATE DOMAIN code AS text NOT NULL;"
    "CREATE DOMAIN word AS text COLLATE \"en-x-icu\";"
    "CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
    "CREATE SCHEMA shop;"
    "GRANT USAGE ON SCHEMA shop TO PUBLIC;"
    "CREATE TABLE seasons (id int PRIMARY KEY, since timestamptz, till timestamptz, code code);"
    "CREATE TABLE customers (k int PRIMARY KEY, name text);"
    "CREATE TABLE shop.customers (k bigint PRIMARY KEY, name text);"
    "GRANT SELECT ON shop.customers TO PUBLIC;"
    "CREATE TABLE orders (k int NOT NULL, id int, cents int, since timestamptz, till timestamptz,"
    "    day date, span interval, ratio float8, small float4, price money, padded char(4),"
    "    letter text COLLATE \"en-x-icu\", folded text COLLATE any_case, word word, code code,"
    "    numbers int[], texts text[], mood mood, pair pair, source regclass, bytes bytea, doc json,"
    "    twice int GENERATED ALWAYS AS (2 * id) STORED);"
    "CREATE VIEW totals AS SELECT k, sum(cents) FROM orders GROUP BY k;"
    "CREATE VIEW cheap AS SELECT k, id, cents FROM orders WHERE cents < 500;"
    "CREATE VIEW lengths AS SELECT id, age(till, since) FROM seasons;"
    "CREATE VIEW successors AS SELECT a.id, b.code FROM seasons a"
    "    LEFT JOIN seasons b ON b.id = a.id + 1;"
    "CREATE FUNCTION name_of(bigint) RETURNS text LANGUAGE sql STABLE"
    "    AS 'SELECT name FROM customers WHERE k = $1';"
    "CREATE FUNCTION forget(int) RETURNS void LANGUAGE plpgsql"
    "    AS 'BEGIN DELETE FROM orders WHERE k = $1; END';"
    "CREATE FUNCTION enrol(int) RETURNS void LANGUAGE sql SECURITY DEFINER"
    "    BEGIN ATOMIC INSERT INTO customers VALUES ($1); END;"

    "INSERT INTO customers SELECT k, 'customer ' || k FROM generate_series(1, 42) AS k;"
    "INSERT INTO shop.customers SELECT k, 'buyer ' || k FROM generate_series(1, 9) AS k;"
    "INSERT INTO orders SELECT k, 100 * k + i, 37 * k * i % 1000,"
    "    timestamptz '2022-01-31 22:30+00' + i * interval '7 hours',"
    "    timestamptz '2022-03-31 23:30+00' + k * interval '25 hours', date '2022-01-01' + k,"
    "    make_interval(0, 1 - k, 0, i - 2, -k), k / 7::float8, k / 3.0, k * 1.5, letter, letter, "
    "letter,"
    "    letter, 'c' || k, format('[-1:1]={1,NULL,%s}', k)::int[], ARRAY['NULL', NULL, ''],"
    "    (enum_range(NULL::mood))[1 + k % 3],"
    "    (ARRAY[NULL, (NULL, NULL), (k, '2022-01-01 00:00+00')]::pair[])[1 + k % 3],"
    "    (ARRAY['customers', 'seasons'])[1 + k % 2], '\\x00ff5c', '{\"b\": 1,  \"a\": 2}'"
    "  FROM generate_series(1, 40) AS k, generate_series(1, 20) AS i,"
    "       chr(65 + k / 2 + 32 * (k % 2)) AS letter;"
    "INSERT INTO seasons SELECT k, since, till, code FROM orders WHERE id % 100 = 1;"
    "ANALYZE";

/* None may depend on the order in which rows are stored. */
static const char *const queries[] = {
    "SELECT * FROM orders WHERE id % 100 = 1",
    "SELECT to_jsonb(o) FROM orders o WHERE k = 5",
    "SELECT c, o FROM customers c LEFT JOIN orders o ON o.k = c.k AND o.id % 100 = 2",
    "SELECT k, name, name_of(k) FROM customers WHERE k < 4",
    "SELECT k, name, sum FROM customers FULL JOIN totals USING (k)",

    /* Time. PostgreSQL marks age() and jsonb_object_agg() as immutable, so the shards run them. */
    "SELECT k, max(age(till, since)) FROM orders GROUP BY k",
    "SELECT count(*) FROM orders WHERE date_part('hour', age(till, since)) = 12",
    "TABLE lengths",
    "SELECT k, jsonb_object_agg(id, since), jsonb_object_agg(id, span), jsonb_object_agg(id, "
    "bytes),"
    " jsonb_object_agg(id, ratio), jsonb_object_agg(id, daterange(day, NULL)) FROM orders WHERE id "
    "% 100 < 3 GROUP BY k",
    "SELECT k, max(since AT TIME ZONE 'EST'), max(since::date), avg(span) FROM orders GROUP BY k",
    "SELECT count(*) FROM orders WHERE since < '2022-02-03' OR day = '01/02/2022'",
    "SELECT count(*) FROM orders WHERE span = '1 day -1 hour'"
    " OR span = (SELECT make_interval(0, -1, 0, -1, -2))",

    /* Numbers. */
    "SELECT k, min(ratio), max(small), sum(price) FROM orders"
    " WHERE ratio = 1 / 7::float8 OR small = (2 / 3.0)::float4 OR price > '58.50' GROUP BY k",
    "SELECT k, count(*) FROM orders WHERE k = 3.0 OR k = 4::int8 OR k = 5000000000 GROUP BY k",
    "SELECT k, count(*) FROM orders WHERE k = 99 GROUP BY ROLLUP (k)",

    /* Text, and its collations. */
    "SELECT count(*) FROM orders WHERE padded = 'a  ' OR padded::text = 'B' OR padded LIKE 'c'",
    "SELECT count(*) FROM orders WHERE letter < 'c'",
    "SELECT count(*) FROM orders WHERE letter < 'c' COLLATE \"C\"",
    "SELECT count(*) FROM orders WHERE padded COLLATE \"en-x-icu\" < 'c'",
    "SELECT count(*) FROM orders WHERE word < 'c'",
    "SELECT lower(folded), count(*) FROM orders WHERE folded <> 'B' GROUP BY folded",
    "SELECT ARRAY(SELECT letter FROM orders WHERE id % 100 = 1 ORDER BY letter)",

    /* Other types. */
    "SELECT ARRAY(SELECT id FROM orders WHERE mood > 'sad' ORDER BY mood DESC, id LIMIT 300)",
    "SELECT pair, pair IS NULL, pair IS DISTINCT FROM NULL, count(pair) FROM orders GROUP BY 1",
    "SELECT k, max(numbers), max(texts) FROM orders"
    " WHERE numbers[-1] = 1 AND numbers <> '[-1:1]={1,NULL,9}' GROUP BY k",
    "SELECT source, count(*) FROM orders WHERE source = 'seasons'::regclass GROUP BY 1",
    "SELECT k, code, pg_typeof(code) FROM public.customers LEFT JOIN orders USING (k) WHERE k = 41",
    "TABLE successors",
    NULL,
};

/* The shards are given the first session's styles. The second's could be misread on the way back.
 */
static const char other_styles[] =
    "SET TimeZone = 'America/New_York'; SET timezone_abbreviations = 'Australia';"
    "SET IntervalStyle = iso_8601; SET bytea_output = escape; SET search_path = shop, public";
static const char ambiguous_styles[] =
    "SET TimeZone = -5.5; SET DateStyle = 'SQL, DMY';"
    "SET IntervalStyle = sql_standard; SET extra_float_digits = -3";

struct stage {
    struct testbed *bed;
    shardring *router;
    PGconn *plain, *gateway;
};

static void assert_same_answers(const struct stage *stage, const char *settings)
{
    run_sql(stage->plain, "%s", settings);
    run_sql(stage->gateway, "%s", settings);
    for (const char *const *query = queries; *query; query++)
        assert_string_not_equal(assert_same_rows(stage->plain, stage->gateway, *query), "");
    run_sql(stage->plain, "RESET ALL");
    run_sql(stage->gateway, "RESET ALL");
}

static void assert_no_value_is_misread(const struct stage *stage)
{
    /* Printed in the first style and read in the second, the hours would change their sign. */
    assert_string_equal(query_text(stage->gateway,
                                   "SET LOCAL IntervalStyle = sql_standard;"
                                   "DECLARE c CURSOR FOR SELECT span FROM orders WHERE id = 101;"
                                   "SET LOCAL IntervalStyle = postgres; FETCH c"),
                        "-1 days -01:00:00");

    /* A NULL in an array would arrive as the string "NULL". */
    assert_contains(expect_sqlstate(stage->gateway, "0A000",
                                    "SET LOCAL array_nulls = off; SELECT texts FROM orders"),
                    "SET array_nulls = on");

    /* Under es_AR, the shards' $1.23 would be 123. Few servers have it, so the ring pretends. */
    static const char other_money[] = "SELECT set_config('shardring.ring', jsonb_set("
                                      "    shardring.pinned_ring(), '{money}', '1')::text, true);";
    run_sql(stage->gateway, "%s TABLE customers", other_money);
    assert_contains(
        expect_sqlstate(stage->gateway, "0A000", "%s SELECT price FROM orders", other_money),
        "lc_monetary");
}

static const char *owner_of(const struct stage *stage, int key)
{
    return shardring_locate(stage->router, shardring_key_int(key));
}

/* The first key of that shard after `after`. */
static int key_on(const struct stage *stage, const char *shard, int after)
{
    while (strcmp(owner_of(stage, ++after), shard) != 0)
        assert_true(after < 40);
    return after;
}

/* The query must be right, and so many shards must send so many rows for it. */
static void assert_sent(const struct stage *stage, const char *query, int shards, int rows)
{
    const char *plan =
        query_text(stage->gateway, "EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) %s", query);
    const char *sent = query_text(
        stage->plain,
        "SELECT count(*), sum((scan -> 'Actual Rows')::numeric * (scan -> 'Actual "
        "Loops')::int)::int"
        "  FROM jsonb_path_query($plan$%s$plan$, 'strict $.** ? (exists(@.\"Remote SQL\"))') scan",
        plan);

    if (strcmp(sent, text_of("%d|%d", shards, rows)) != 0)
        test_fail("%s\nshards and rows: %s\n%s", query, sent,
                  query_text(stage->gateway, "EXPLAIN (VERBOSE) %s", query));
    assert_same_rows(stage->plain, stage->gateway, query);
}

static void assert_work_by_key_runs_on_the_shards(const struct stage *stage)
{
    assert_sent(stage, "SELECT id FROM orders WHERE k = 7", 1, 20);
    assert_sent(stage, "SELECT k, count(*), avg(cents) FROM orders GROUP BY k", 3, 40);
    assert_sent(stage, "TABLE totals", 3, 40);
    assert_sent(stage,
                "SELECT name, id FROM customers JOIN orders USING (k)"
                " WHERE since < '2022-02-01 06:00+00'",
                3, 40);
    assert_sent(stage,
                "SELECT c.k, name, sum(cents) FROM customers c LEFT JOIN orders o ON o.k = c.k"
                " GROUP BY 1, 2",
                3, 42);
}

static void assert_by_shard_gives_totals(const struct stage *stage)
{
    assert_sent(stage,
                "SELECT sum(n), sum(cents) FROM (SELECT count(*) AS n, sum(cents) AS cents"
                " FROM by_shard.orders GROUP BY _shard) AS each_shard",
                3, 3);
    assert_string_equal(
        query_text(stage->gateway, "SELECT _shard FROM by_shard.\"shop.customers\" WHERE k = 7"),
        owner_of(stage, 7));
}

/* Shard a is the home shard. */
static void assert_keys_need_no_other_shard(const struct stage *stage)
{
    const int key = key_on(stage, "b", 0), other = key_on(stage, "b", key);
    const char *down = testbed_shard(stage->bed, "c")->name;

    run_sql(server_shared_session(), "ALTER DATABASE %s ALLOW_CONNECTIONS false", down);
    await_true(server_shared_session(),
               "SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity"
               " WHERE datname = '%s'",
               down);
    assert_sent(stage, text_of("SELECT id FROM orders WHERE k = %d", key), 1, 20);
    assert_sent(stage, text_of("SELECT id FROM orders WHERE k IN (%d, %d)", key, other), 1, 40);
    assert_sent(stage, text_of("SELECT * FROM totals WHERE k = %d", key), 1, 1);

    /* After five runs, PostgreSQL considers a plan for any value. That would need every shard. */
    run_sql(stage->gateway, "PREPARE one(int8) AS SELECT name FROM customers WHERE k = $1");
    for (int run = 0; run < 8; run++)
        assert_string_equal(query_text(stage->gateway, "EXECUTE one(%d)", key),
                            text_of("customer %d", key));
    assert_contains(expect_sqlstate(stage->gateway, "08001", "SELECT count(*) FROM orders"),
                    "shardring_c");
    run_sql(server_shared_session(), "ALTER DATABASE %s ALLOW_CONNECTIONS true", down);
}

static void assert_writes_are_refused(const struct stage *stage)
{
    const char *const *writes =
        LIST("INSERT INTO customers VALUES (50, 'new')",
             "INSERT INTO customers SELECT 50 WHERE false", "UPDATE orders SET cents = 0",
             "UPDATE orders SET cents = 0 WHERE k = 99", "DELETE FROM orders WHERE k = 1",
             "DELETE FROM orders WHERE false", "DELETE FROM seasons", "DELETE FROM by_shard.orders",
             "UPDATE cheap SET cents = 0", "SELECT forget(1)", "SELECT enrol(50)",
             "WITH gone AS (DELETE FROM orders RETURNING k) SELECT count(*) FROM gone");
    const char *before = testbed_checksum(stage->bed, "orders");

    for (; *writes; writes++)
        assert_contains(expect_sqlstate(stage->gateway, "25006", "%s", *writes),
                        "the gateway is read-only");

    /* Before 17, PostgreSQL itself refuses MERGE on a view. */
    expect_sqlstate(stage->gateway, PQserverVersion(stage->gateway) < 170000 ? "0A000" : "25006",
                    "MERGE INTO customers USING seasons ON k = id WHEN MATCHED THEN DELETE");
    expect_sqlstate(stage->gateway, "42809", "TRUNCATE orders");

    PGresult *result = PQexec(stage->gateway, "COPY customers FROM STDIN");
    if (PQresultStatus(result) == PGRES_COPY_IN) {
        PQputCopyEnd(stage->gateway, NULL);
        PQclear(result);
        result = PQgetResult(stage->gateway);
    }
    PQclear(result);
    assert_contains(PQerrorMessage(stage->gateway), "the gateway is read-only");

    assert_string_equal(testbed_checksum(stage->bed, "orders"), before);
    assert_same_rows(stage->plain, stage->gateway, "TABLE customers");
}

/* One cluster serves both shapes, one after the other. */
static void both_shapes_answer_as_one_database(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *plain = database_new(NULL);

    database_define(plain, schema);
    run_sql(as_operator(plain),
            "CREATE SCHEMA by_shard;"
            "CREATE VIEW by_shard.orders AS SELECT *, 'a' AS _shard FROM orders");
    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "seasons", "--reference");
    shardctl_ok(bed, "table", "add", "customers", "shop.customers", "orders", "--key", "k");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "c", testbed_dsn(bed, "c"));

    struct stage stage = {bed, testbed_router(bed, NULL), as_operator(plain),
                          as_application(gateway_new(bed, NULL, WITHOUT_OPERATOR_CLASSES))};
    assert_same_answers(&stage, other_styles);
    assert_sent(&stage, "SELECT id FROM orders WHERE k = 7", 3, 20);
    assert_by_shard_gives_totals(&stage);
    assert_writes_are_refused(&stage);

    shardctl_ok(bed, "gateway", "drop");
    stage.gateway = as_application(gateway_new(bed, NULL, WITH_OPERATOR_CLASSES));
    assert_same_answers(&stage, other_styles);
    assert_same_answers(&stage, ambiguous_styles);
    assert_no_value_is_misread(&stage);
    assert_work_by_key_runs_on_the_shards(&stage);
    assert_by_shard_gives_totals(&stage);
    assert_writes_are_refused(&stage);
    assert_keys_need_no_other_shard(&stage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(both_shapes_answer_as_one_database)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
