/* A merge gives one plain database's answer or an error: the same at rest as in mid-move. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/pooler.h"
#include "tests/support/stages/router_stage.h"

#include "router/base/error.h"

enum { FIRST_USER_OID = 16384 };

static const char schema[] =
    "CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');"
    "CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);"
    "CREATE DOMAIN word AS varchar(9) COLLATE \"en-x-icu\";"
    "CREATE TYPE pair AS (mood mood, f float8, at timestamptz);"
    "CREATE TYPE shout AS ENUM ('a', 'A');"
    "CREATE FUNCTION shouted(varchar) RETURNS shout RETURN upper($1)::name::shout;"
    "CREATE CAST (varchar AS shout) WITH FUNCTION shouted;"
    "CREATE COLLATION \"any COLLATE case\""
    "    (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
    "CREATE TABLE products (sku int PRIMARY KEY, name text);"
    "CREATE TABLE orders (k int PRIMARY KEY, sku int, cents positive, mood mood,"
    "    price numeric(8, 2), code char(4), label text COLLATE \"en-x-icu\", word word,"
    "    at timestamptz(3));"
    "CREATE TABLE shards (k int PRIMARY KEY);"
    "CREATE FUNCTION tables() RETURNS int8 STABLE LANGUAGE sql"
    "    AS 'SELECT count(*) FROM information_schema.tables';"
    "CREATE FUNCTION views() RETURNS int8 STABLE LANGUAGE sql SET search_path = information_schema"
    "    AS 'SELECT count(*) FROM views';"
    "CREATE FUNCTION scope() RETURNS text STABLE LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN \"shardring\" . scope(); END';"
    "CREATE FUNCTION has_token(k int8) RETURNS bool STABLE LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN shardring.token(k) >= 0; END';"
    "CREATE VIEW large AS SELECT * FROM orders WHERE cents > 200;"
    "INSERT INTO products SELECT i, 'p' || i FROM generate_series(0, 6) i;"
    "INSERT INTO orders SELECT k, k % 7, k * 37 % 401, (enum_range(NULL::mood))[k % 4], k / 3.0,"
    "       k, w, w, '2024-02-03 04:05:06.789Z'::timestamptz + k * interval '25 hours'"
    "  FROM generate_series(1, 60) k, concat((ARRAY['a', 'B', 'A', 'b', 'é'])[k % 5 + 1], k % 3) w;"
    "INSERT INTO shards SELECT k FROM orders WHERE k < 20";

#define EVERY_TYPE                                                                                \
    "SELECT o.*, o, k / 7.0::float8 AS f8, (k / 7.0)::float4 AS f4, 'NaN'::float8, '-0'::float8," \
    " at::date, at::timetz, at::text, at - '2024-03-01 00:00Z', -k * interval '1 mon -1 day 1s'," \
    " price::money, sha224(code::bytea), ARRAY[mood, NULL], ARRAY[[k, 1], [2, NULL]],"            \
    " '[0:1]={\"NULL\",NULL}'::text[], ARRAY[price], ARRAY[code]::char(5)[], ARRAY[cents],"       \
    " (mood, k / 7.0, at)::pair, (NULL, NULL, NULL)::pair, ARRAY[(mood, 1, at)::pair],"           \
    " k::bit(7), B'101'::\"bit\", 'a  '::bpchar, k > 9, 'x'::\"char\", 'n'::name, ''::text,"      \
    " E'\"\\\\{,}\\n'' ', '{\"a\":  1, \"a\": 2}'::json, to_jsonb(o), '10.0.0.1'::inet,"          \
    " tstzrange(at, NULL), point(k / 7.0, 1), '1 day 2.345s'::interval day to second(1),"         \
    " 'orders'::regclass, 'a:1 b'::tsvector, 'app_user=r/app_owner'::aclitem, NULL FROM orders o"

struct trial {
    const char *first, *second;
    const char *const *values, *const *settings;
    int result_format;
};

static const struct trial answered[] = {
    {"SELECT sku, count(*) AS n, sum(cents) FROM large GROUP BY 1",
     .second = "SELECT name, sum(n), sum(sum) FROM shards JOIN products USING (sku) GROUP BY 1 "
               "ORDER BY 1"},
    {"SELECT k, cents FROM orders ORDER BY cents DESC LIMIT $1::int + $2 ; -- a page",
     .second = "SELECT *, $3 || 'x' FROM shards ORDER BY cents DESC LIMIT $1 OFFSET $2; /* ; */ ;",
     LIST("5", "10", "only here", "nowhere")},
    {"SELECT k FROM orders WHERE at::date > $1",
     .second = "SELECT count(*), $1 FROM shards -- one type", LIST("2024-03-01 12:00")},
    {"SELECT k FROM orders WHERE cents > $1::positive AND sku > $2",
     .second = "SELECT count(*), $1 + 1 FROM shards", LIST("200", "2")},

    /* Names, and no rows or no columns. */
    {"SELECT k, k + 1, k + 2, sku AS k, 1 AS \"a \"\"b\"\" %s'\", 2 AS n, 3 AS c1, 4 AS sample,"
     " 5 AS part, 6 AS \"é\" FROM orders",
     .second = "SELECT *, row_to_json(shards) FROM shards ORDER BY 1"},
    {"SELECT * FROM orders WHERE false", .second = "TABLE shards"},
    {"SELECT * FROM orders WHERE k < 0",
     .second = "SELECT count(*), max(mood), min(label) FROM shards"},
    {"SELECT FROM orders", .second = "SELECT count(*) FROM shards"},
    {"SELECT FROM orders", .second = "TABLE shards", .settings = LIST("DateStyle", "German")},
    {"TABLE shards", .second = "SELECT sum(k) FROM shards"},

    /* Types. */
    {EVERY_TYPE, .second = "SELECT * FROM shards ORDER BY 1"},
    {EVERY_TYPE, .second = "SELECT * FROM shards ORDER BY 1",
     .settings = LIST("IntervalStyle", "sql_standard", "bytea_output", "escape", "search_path",
                      "public, pg_catalog", "quote_all_identifiers", "on")},
    {"SELECT k, k / 7.0::float8, ARRAY[k / 7.0]::float4[] FROM orders",
     .second = "SELECT * FROM shards ORDER BY 1", .settings = LIST("extra_float_digits", "-3"), 1},
    {"SELECT k, at, at::text, price FROM orders", .second = "SELECT * FROM shards ORDER BY 1",
     .settings = LIST("DateStyle", "SQL, DMY", "TimeZone", "Asia/Kolkata"), 1},
    {"SELECT mood, cents FROM orders",
     .second = "SELECT *, pg_typeof(cents) FROM shards ORDER BY 1, 2"},
    {"SELECT b.cents FROM orders LEFT JOIN large b USING (k)",
     .second = "SELECT cents, pg_typeof(cents) FROM shards ORDER BY 1"},

    /* Collations: a column's, a domain's, an expression's, an array's. */
    {"SELECT label, word, label COLLATE \"C\" AS c, ARRAY[label] AS list FROM orders",
     .second = "SELECT min(label), max(label), min(word), min(c), min(list) FROM shards"},
    {"SELECT label FROM orders ORDER BY 1 LIMIT 20", .second = "TABLE shards ORDER BY 1 LIMIT 20"},
    {"SELECT label COLLATE \"any COLLATE case\", word COLLATE \"C\" FROM orders",
     .second = "SELECT count(DISTINCT label), min(word) FROM shards"},

    /* Forms of the second query. */
    {"WITH part AS (TABLE orders) SELECT k FROM part",
     .second = "WITH RECURSIVE r(n) AS (SELECT max(k) FROM shards UNION SELECT n / 2 FROM r)"
               " SELECT n, ';)$9', $$;($$ FROM r ORDER BY n"},
    {"(SELECT k FROM orders)", .second =
                                   "/* c */ (WITH shards AS (SELECT -k FROM shards) TABLE shards)"
                                   " UNION ALL TABLE shards ORDER BY 1 DESC"},
    {"SELECT k FROM orders WHERE sku = current_setting('app.sku')::int",
     .second = "SELECT sum(k), current_setting('app.sku') FROM shards",
     .settings = LIST("app.sku", "3")},
};

static const struct refusal {
    const char *first, *second, *message;
} refused[] = {
    {"TABLE orders", NULL, "the second query of a merge must be a SELECT"},
    {"TABLE orders", " -- ", "must be a SELECT"},
    {"TABLE orders", "DELETE FROM products", "must be a SELECT"},
    {"EXPLAIN TABLE orders", "TABLE shards", "the first query of a merge must be a SELECT"},
    {NULL, "TABLE shards", "the statement is empty"},
    {"TABLE orders", "TABLE shards; TABLE shards", "must be a single statement"},
    {"TABLE orders", "SELECT 1) AS a, (SELECT 2", "a parenthesis without its pair"},
    {"TABLE orders", "SELECT $1", "uses $1, which has no value"},
    {"TABLE orders", "WITH d AS (DELETE FROM products RETURNING 1) TABLE d", "data-modifying"},
    {"TABLE orders", "SELECT FROM products FOR UPDATE", "read-only transaction"},
    {"TABLE orders", "SELECT nonesuch FROM shards", "in the second query: column \"nonesuch\""},
    {"TABLE orders", "TABLE large", "cannot read sharded table public.orders"},
    {"TABLE orders", "TABLE public.shards", "cannot read sharded table public.shards"},
    {"SELECT 1 / (k - 30) FROM orders", "TABLE shards", "division by zero"},
    {"TABLE products", "TABLE shards", "reads only reference tables"},
    {"SELECT (k, sku) AS r FROM orders", "TABLE shards", "column \"r\" of type record"},
    {"SELECT ARRAY[(k, sku)] AS r FROM orders", "TABLE shards", "column \"r\" of type record[]"},
    {"SELECT 'a'::shout AS s FROM orders", "TABLE shards", "column \"s\" of type public.shout"},
};

static void clear_result(void *result)
{
    PQclear(result);
}

static shardring_statement statement_of(const struct trial *trial)
{
    shardring_statement statement = {.sql = trial->first,
                                     .values = trial->values,
                                     .settings = trial->settings,
                                     .result_format = trial->result_format};

    while (trial->values && trial->values[statement.count])
        statement.count++;
    return statement;
}

static PGresult *merged(shardring *router, const shardring_statement *statement, const char *second)
{
    shardring_error *error = NULL;
    PGresult *result = shardring_merge(router, statement, second, &error);

    if (!result)
        test_fail("%s\n%s\n%s", statement->sql, second, shardring_error_message(error));
    return test_defer(clear_result, result);
}

/* The text before its first "; ". */
static const char *without_end(const char *sql)
{
    const char *end = strstr(sql, "; ");

    return end ? text_of("%.*s", (int)(end - sql), sql) : sql;
}

static PGresult *on_one_database(PGconn *plain, const struct trial *trial)
{
    const shardring_statement statement = statement_of(trial);
    const Oid types[] = {0, 0, 0, 25}; /* no query uses a fourth parameter */

    for (const char *const *setting = trial->settings; setting && *setting; setting += 2)
        run_sql(plain, "SELECT set_config('%s', '%s', false)", setting[0], setting[1]);

    PGresult *result =
        PQexecParams(plain,
                     text_of("WITH shards AS (%s) SELECT * FROM (%s\n) AS m",
                             without_end(trial->first), without_end(trial->second)),
                     statement.count, types, statement.values, NULL, NULL, statement.result_format);
    if (PQresultStatus(result) != PGRES_TUPLES_OK)
        test_fail("%s: %s", trial->first, PQresultErrorMessage(result));
    run_sql(plain, "RESET ALL");
    return test_defer(clear_result, result);
}

static void assert_same_column(const PGresult *got, const PGresult *expected, int column)
{
    assert_string_equal(PQfname(got, column), PQfname(expected, column));
    assert_int_equal(PQfmod(got, column), PQfmod(expected, column));
    assert_int_equal(PQfformat(got, column), PQfformat(expected, column));
    if (PQftype(got, column) < FIRST_USER_OID || PQftype(expected, column) < FIRST_USER_OID)
        assert_int_equal(PQftype(got, column), PQftype(expected, column));
    for (int row = 0; row < PQntuples(expected); row++) {
        const char *value = PQgetvalue(got, row, column),
                   *right = PQgetvalue(expected, row, column);
        const int length = PQgetlength(expected, row, column);

        if (PQgetisnull(got, row, column) != PQgetisnull(expected, row, column) ||
            PQgetlength(got, row, column) != length || memcmp(value, right, (size_t)length) != 0)
            test_fail("row %d of %s is \"%s\", not \"%s\"", row, PQfname(got, column), value,
                      right);
    }
}

static void compare_all(shardring *router, PGconn *plain)
{
    for (const struct trial *trial = answered; trial < answered + LENGTH(answered); trial++) {
        const shardring_statement statement = statement_of(trial);
        const PGresult *expected = on_one_database(plain, trial);
        const PGresult *got = merged(router, &statement, trial->second);

        assert_int_equal(PQnfields(got), PQnfields(expected));
        assert_int_equal(PQntuples(got), PQntuples(expected));
        for (int column = 0; column < PQnfields(expected); column++)
            assert_same_column(got, expected, column);
    }
}

static void expect_refusal(shardring *router, const shardring_statement *statement,
                           const char *second, const char *message)
{
    shardring_error *error = NULL;

    if (shardring_merge(router, statement, second, &error))
        test_fail("not refused: %s", message);
    assert_contains(shardring_error_message(error), message);
    shardring_error_free(error);
}

static void check_refusals(shardring *router)
{
    for (const struct refusal *row = refused; row < refused + LENGTH(refused); row++)
        expect_refusal(router, &(shardring_statement){.sql = row->first}, row->second,
                       row->message);
    expect_refusal(router, NULL, "TABLE shards", "the statement is empty");
    expect_refusal(NULL, &(shardring_statement){.sql = "TABLE orders"}, "TABLE shards", "is NULL");
    expect_refusal(
        router,
        &(shardring_statement){.sql = "TABLE orders", .settings = LIST("array_nulls", "off")},
        "TABLE shards", "array_nulls is off");
    assert_null(shardring_merge(router, &(shardring_statement){.sql = "TABLE orders"}, "", NULL));
}

/* The query would give 60 GB. */
static void check_limit(shardring *router)
{
    expect_refusal(router,
                   &(shardring_statement){.sql = "SELECT repeat('x', 100000) FROM orders,"
                                                 " generate_series(1, 10000)"},
                   "SELECT count(*) FROM shards", "the rows to merge take more than 64 MB");
}

static void check_flags_and_binary_parameters(shardring *router)
{
    const shardring_statement statement = {
        .sql = "SELECT current_setting('transaction_isolation') AS level FROM orders WHERE k <= $1",
        .count = 2,
        .types = (const Oid[]){23, 21},
        .values = LIST("\0\0\0\x29", "\0\2"),
        .lengths = (const int[]){4, 2},
        .formats = (const int[]){1, 1},
        .flags = SHARDRING_SERIALIZABLE};
    const PGresult *result = merged(router, &statement,
                                    "SELECT concat_ws(' ', count(*) * $2, $1, min(level),"
                                    " current_setting('transaction_isolation')) FROM shards");

    assert_string_equal(PQgetvalue(result, 0, 0), "82 41 serializable serializable");
}

static void check_other_columns(struct testbed *bed, shardring *router)
{
    for (const char *const *shard = LIST("a", "b"); *shard; shard++)
        run_sql(as_operator(testbed_shard(bed, *shard)),
                "CREATE FUNCTION differs() RETURNS %s RETURN 1.5", **shard == 'a' ? "real" : "int");
    expect_refusal(router, &(shardring_statement){.sql = "SELECT differs() FROM orders"},
                   "TABLE shards", "has other columns on shard \"b\"");
}

/* Its pooler has one session for each shard, and wipes it after each transaction. */
static shardring *pooled_router(struct testbed *bed)
{
    struct database *const shards[] = {testbed_shard(bed, "a"), testbed_shard(bed, "b")};

    return open_router(testbed_copy_catalog(bed),
                       LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD, "config",
                            pooler_config(LENGTH(shards), LIST("a", "b"), shards)));
}

/* A shard of the first release has neither function. */
static void check_old_shard(struct testbed *bed)
{
    run_sql(as_operator(testbed_shard(bed, "b")),
            "DROP FUNCTION shardring.clean, shardring.merge_part");
    expect_refusal(testbed_router(bed, NULL), &(shardring_statement){.sql = "TABLE orders"},
                   "TABLE shards", "shard \"b\" was set up by an older version");
}

static struct testbed *found(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "orders", "shards", "--key", "k");
    shardctl_ok(bed, "table", "add", "products", "--reference");
    return bed;
}

static PGconn *plain_database(void)
{
    struct database *database = database_new(NULL);

    database_define(database, schema);
    return as_application(database);
}

static void the_library_merges_as_one_database_or_refuses(void **state)
{
    (void)state;
    struct testbed *bed = found();
    PGconn *plain = plain_database();
    shardring *stale = testbed_router(bed, testbed_copy_catalog(bed));

    /* Both shards have the moving rows. After the cutover the router's first attempt is refused. */
    struct mover *mover = mover_add(bed, "b", "verify");
    compare_all(stale, plain);
    mover_run_to(mover, "purge");
    compare_all(stale, plain);
    assert_non_null(shardring_shard(stale, 1));
    mover_finish(mover);

    shardring *router = testbed_router(bed, NULL);
    check_refusals(router);
    check_limit(router);
    compare_all(router, plain);
    check_flags_and_binary_parameters(router);
    check_other_columns(bed, router);

    shardring *pooled = pooled_router(bed);
    check_refusals(pooled);
    check_limit(pooled);
    compare_all(pooled, plain);
    check_flags_and_binary_parameters(pooled);
    check_old_shard(bed);
}

/* shardctl */

static const struct trial printed[] = {
    {"SELECT count(*) AS n FROM orders", .second = "SELECT sum(n) FROM shards"},
    {"SELECT DISTINCT sku FROM large", .second = "SELECT count(DISTINCT sku) FROM shards"},
    {"SELECT cents FROM orders JOIN shards USING (k) ORDER BY 1 LIMIT 5",
     .second = "SELECT max(cents) FROM (TABLE shards ORDER BY 1 LIMIT 5) AS top"},
    {"SELECT sku, sum(cents) FROM orders GROUP BY 1 ORDER BY 1 LIMIT 2",
     .second = "SELECT sum(sum) FROM shards GROUP BY sku ORDER BY sku LIMIT 1 OFFSET 1"},
    {"SELECT sum(cents) FROM orders GROUP BY k HAVING sum(cents) > 9 ORDER BY 1 LIMIT 1",
     .second = "SELECT min(sum) FROM shards"},
    {"SELECT DISTINCT date_trunc('month', at) AS m, count(DISTINCT k) AS n, max(cents),"
     " array_agg(DISTINCT sku) FROM orders GROUP BY 1",
     .second = "SELECT sum(n) FROM shards GROUP BY m ORDER BY m LIMIT 1"},
    {"SELECT avg(cents), count(DISTINCT sku) FROM orders GROUP BY k",
     .second = "SELECT max(avg) FROM shards"},
};

static const struct refusal doubted[] = {
    {"SELECT count(*) FROM orders a JOIN orders b USING (sku)", .message = "joins rows"},
    {"SELECT k FROM orders WHERE cents > (SELECT avg(cents) FROM orders)", .message = "aggregate"},
    {"SELECT count(*) FROM (SELECT DISTINCT sku FROM orders) AS s", .message = "DISTINCT"},
    {"SELECT 1", .message = "once for each shard"},
    {"SELECT k FROM orders ORDER BY k LIMIT 5 OFFSET 5", .message = "LIMIT 10 OFFSET 20"},
    {"SELECT round(avg(cents)) FROM orders", .message = "avg cannot be combined"},
    {"SELECT count(DISTINCT sku) FROM orders", .message = "a value once on each shard"},
    {"SELECT DISTINCT count(*) FROM orders GROUP BY sku", .message = "Move DISTINCT"},
    {"SELECT tables() FROM orders", .message = "the state of its own server"},
    {"SELECT views() FROM orders", .message = "the state of its own server"},
    {"SELECT scope() FROM orders", .message = "the state of its own server"},
    {"SELECT sku FROM orders GROUP BY 1 HAVING count(*) > 8", .message = "Move HAVING"},
    {"SELECT rank() OVER (ORDER BY cents) FROM orders", .message = "Move the window"},
    {"SELECT sku, sum(cents) FROM orders GROUP BY 1 ORDER BY 2, 1 LIMIT 3",
     .message = "Move LIMIT"},
};

static const char *misused(struct process *process)
{
    return process_expect(process, 2)->err;
}

static void check_usage(struct testbed *bed)
{
    assert_contains(misused(shardctl_start(bed, "sql", "--key", "1", "TABLE orders", "--merge",
                                           "TABLE shards")),
                    "--merge goes with --all");
    assert_contains(misused(shardctl_start(bed, "sql", "--all", "--per-shard", "TABLE orders",
                                           "--merge", "TABLE shards")),
                    "not with --per-shard");
    assert_contains(misused(shardctl_start(bed, "sql", "--all", "DELETE FROM orders RETURNING k",
                                           "--merge", "TABLE shards")),
                    "--merge goes with a query");
}

static void shardctl_merges_as_one_database_or_refuses(void **state)
{
    (void)state;
    static const char count[] = "SELECT count(*) AS n FROM orders";
    static const char sum[] = "SELECT sum(n) AS total FROM shards";
    struct testbed *bed = found();
    PGconn *plain = plain_database();

    assert_contains(shardctl_ok(bed, "sql", "--all", count, "--merge", sum)->out, "60\n(1 row)");
    mover_add(bed, "b", "purge");
    for (const struct trial *trial = printed; trial < printed + LENGTH(printed); trial++) {
        const PGresult *expected = on_one_database(plain, trial);

        assert_string_equal(
            shardctl_ok(bed, "sql", "--all", "--csv", trial->first, "--merge", trial->second)->out,
            text_of("%s\n%s\n", PQfname(expected, 0), PQgetvalue(expected, 0, 0)));
    }
    assert_int_equal(
        json_integer_at(shardctl_json(bed, "sql", "--all", count, "--merge", sum), "rows.0.0"), 60);
    for (const struct refusal *row = doubted; row < doubted + LENGTH(doubted); row++)
        assert_contains(
            shardctl_fails(bed, "sql", "--all", row->first, "--merge", "TABLE shards")->err,
            row->message);

    /* This error turns any other read into a backfill. */
    assert_contains(shardctl_fails(bed, "sql", "--all", "TABLE orders", "--merge",
                                   "SELECT FROM products FOR UPDATE")
                        ->err,
                    "read-only transaction");
    assert_contains(shardctl_fails(bed, "sql", "--all", count)->err, "--merge \"SELECT sum(n)");
    assert_contains(shardctl_fails(bed, "sql", "--all", "TABLE orders ORDER BY k OFFSET 1")->err,
                    "LIMIT 10 OFFSET 20");
    assert_contains(
        shardctl_ok(bed, "sql", "--all", "SELECT k FROM orders WHERE has_token(k)")->out,
        "(60 rows)");
    assert_lacks(shardctl_fails(bed, "sql", "--all", doubted[0].first)->err, "--merge");
    check_usage(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(the_library_merges_as_one_database_or_refuses),
                                       TEST(shardctl_merges_as_one_database_or_refuses)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
