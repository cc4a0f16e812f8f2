/* A fan-out's rows are one database's, or it is refused: the same at rest as in mid-move. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/mover.h"

#include "router/api/fanout.h"

static const char tables[] =
    "CREATE DOMAIN tenant AS int;"
    "CREATE TABLE products (id int PRIMARY KEY, name text);"
    "CREATE TABLE customers (k tenant PRIMARY KEY, info json);"
    "CREATE TABLE orders (k bigint, id int, cents int, PRIMARY KEY (k, id));"
    "CREATE TABLE \"Log %s\" (\"The key\" varchar, n int, PRIMARY KEY (\"The key\", n))"
    "    PARTITION BY RANGE (n);"
    "CREATE TABLE early PARTITION OF \"Log %s\" FOR VALUES FROM (0) TO (20);"
    "CREATE TABLE late PARTITION OF \"Log %s\" DEFAULT;"
    "CREATE TABLE secrets (k int PRIMARY KEY, n int);"
    "CREATE TABLE notes (k int PRIMARY KEY);"
    "CREATE SCHEMA archive;"
    "CREATE TABLE archive.orders (id int PRIMARY KEY, k int);"
    "INSERT INTO products SELECT i, 'p' || i FROM generate_series(1, 40) i;"
    "INSERT INTO customers SELECT id, '{}' FROM products;"
    "INSERT INTO orders SELECT id, 41 - id, id FROM products;"
    "INSERT INTO \"Log %s\" SELECT name, id FROM products;"
    "INSERT INTO secrets SELECT id, 41 - id FROM products;"
    "INSERT INTO notes SELECT id FROM products;"
    "INSERT INTO archive.orders SELECT id, 7 FROM products";

static const char users_code[] =
    "CREATE VIEW big AS SELECT k AS buyer, cents FROM orders WHERE cents > 10;"
    "CREATE VIEW nested AS SELECT buyer, name FROM big JOIN products ON id = cents;"
    "CREATE VIEW totals AS SELECT c.*, sum(cents) FROM customers c JOIN orders USING (k)"
    "    GROUP BY c.k;"
    "CREATE VIEW fenced WITH (security_barrier) AS"
    "    SELECT k, cents FROM orders WHERE md5(cents::text) || k <> md5('5') || 5;"
    "CREATE VIEW my_notes WITH (security_invoker) AS TABLE notes;"
    "CREATE VIEW all_notes AS TABLE notes;"
    "CREATE VIEW loose AS SELECT k FROM orders WHERE shardring.owns(k) AND cents < 9 OR cents > 20;"
    "CREATE VIEW astray AS SELECT k FROM orders WHERE shardring.owns(id);"
    "CREATE VIEW shown AS SELECT k FROM secrets WHERE n > 3 AND shardring.owns(k);"
    "CREATE VIEW shown_bare AS SELECT k FROM secrets;"
    "CREATE VIEW shown_loose AS SELECT k FROM secrets"
    "    WHERE n > 3 AND shardring.owns(k) AND n < 9 OR n > 20;"
    "CREATE VIEW shown_astray AS SELECT k FROM secrets WHERE shardring.owns(n);"

    "CREATE FUNCTION name_of(n int) RETURNS text LANGUAGE plpgsql AS $$"
    "    DECLARE unused orders.cents%TYPE; /* not FROM orders */"
    "    BEGIN RETURN (SELECT name FROM products WHERE id = n); END $$;"
    "CREATE FUNCTION doubled(o orders) RETURNS int RETURN o.cents * 2;"
    "CREATE FUNCTION counted(int) RETURNS int8 IMMUTABLE LANGUAGE sql"
    "    AS 'SELECT count(*) FROM big';"
    "CREATE FUNCTION outer_call(products) RETURNS int8 RETURN counted(1);"
    "CREATE FUNCTION dynamic() RETURNS SETOF int LANGUAGE plpgsql IMMUTABLE"
    "    AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT n FROM late'; END $$;"
    "CREATE FUNCTION mine(n int) RETURNS bool LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN shardring.owns(n); END';"
    "CREATE FUNCTION step(int8, int) RETURNS int8 RETURN (SELECT count(*) FROM late);"
    "CREATE AGGREGATE stepped(int) (SFUNC = step, STYPE = int8);"
    "CREATE OPERATOR ### (FUNCTION = counted, RIGHTARG = int);"
    "CREATE TYPE tally AS (n int8);"
    "CREATE FUNCTION to_tally(int) RETURNS tally RETURN ROW(counted(1))::tally;"
    "CREATE CAST (int AS tally) WITH FUNCTION to_tally;"
    "CREATE VIEW calling AS SELECT counted(1)";

static const char rights[] =
    "GRANT USAGE ON SCHEMA archive TO app_user;"
    "GRANT SELECT ON archive.orders TO app_user;"
    "REVOKE ALL ON secrets FROM app_user;"
    "ALTER TABLE notes ENABLE ROW LEVEL SECURITY;"
    "CREATE POLICY paid ON notes USING (k IN (SELECT k FROM orders WHERE cents > 10))";

static const char *const answered[] = {
    /* Names, and what only looks like one. */
    "SELECT * FROM public.orders", "TABLE \"public\" . /* */ ORDERS",
    "SELECT public.orders.k FROM ONLY public.orders", "SELECT a FROM orders * AS o(a, b)",
    "SELECT o.k FROM orders o JOIN archive.orders USING (id)",
    "SELECT k orders, E'a'\n'\\' FROM orders' FROM orders ORDER BY k, orders",
    "WITH orders AS (SELECT id AS k FROM orders) SELECT * FROM orders",
    "WITH orders AS (SELECT 1 AS k) SELECT * FROM orders, public.orders o",
    "SELECT * FROM customers c FULL JOIN orders o ON o.k = c.k AND cents > 20",
    "SELECT k FROM customers c WHERE EXISTS (SELECT FROM orders WHERE k = c.k AND cents > 9)",
    /* Partitions. */
    "TABLE early UNION ALL TABLE public.late", "SELECT * FROM ONLY \"Log %s\"",
    /* What needs a real table. */
    "SELECT c.k, info, sum(cents) FROM customers c JOIN orders USING (k) GROUP BY c.k",
    "SELECT o, o.doubled, pg_typeof(o), o.tableoid::regclass, o.ctid IS NULL FROM orders o",
    /* Views. */
    "TABLE big", "WITH products AS (SELECT), big AS (SELECT) SELECT v FROM public.nested v(a), big",
    "TABLE totals", "SELECT * FROM fenced WHERE 1 / (cents - 5) = 0", "TABLE my_notes",
    /* Policies, and functions that read no sharded table. */
    "SELECT * FROM notes JOIN orders USING (k)", "SELECT name_of(id) FROM orders",
    /* With owns(). */
    "SELECT * FROM public.orders WHERE shardring.owns(k) AND cents < 9 OR cents > 20",
    "SELECT k FROM public.orders WHERE shardring.owns(k) UNION ALL SELECT k FROM public.customers",
    "SELECT n, shardring.owns(\"The key\") FROM \"Log %s\"",
    "SELECT k, ctid IS NULL FROM orders WHERE cents > 3 AND shardring.owns(k)",
    "SELECT k FROM customers TABLESAMPLE system (100) WHERE shardring.owns(k)",
    "SELECT * FROM products WHERE shardring.owns(id)", "TABLE loose",
    "SELECT * FROM shown JOIN orders USING (k)", NULL};

#define UNFILTERED(table) "It reads " table " in a way that cannot be filtered."
#define NOT_THE_KEY "other than the key column"

static const struct refusal {
    const char *sql, *detail;
} refused[] = {
    {"SELECT ctid FROM orders", UNFILTERED("public.orders")},
    {"SELECT ctid FROM orders WHERE shardring.owns(k) AND cents < 9 OR cents > 20",
     UNFILTERED("public.orders")},
    {"SELECT k FROM orders TABLESAMPLE system (100)", UNFILTERED("public.orders")},
    {"SELECT * FROM notes, ONLY (orders)", UNFILTERED("public.orders")},
    {"SELECT a, b FROM customers c(a, b) GROUP BY a", UNFILTERED("public.customers")},
    {"TABLE shown_bare", UNFILTERED("public.secrets")},
    {"TABLE shown_loose", UNFILTERED("public.secrets")},
    {"TABLE shown_astray", UNFILTERED("public.secrets")},
    {"TABLE all_notes", UNFILTERED("public.notes")},
    {"SELECT * FROM orders WHERE shardring.owns(id)", NOT_THE_KEY},
    {"SELECT * FROM orders WHERE shardring.owns(k::text)", NOT_THE_KEY},
    {"SELECT * FROM orders o JOIN archive.orders a USING (id) WHERE shardring.owns(a.k)",
     NOT_THE_KEY},
    {"TABLE astray", NOT_THE_KEY},
    {"SELECT * FROM orders WHERE mine(id)", "mine(integer), which calls shardring.owns"},
    {"SELECT counted(1)", "counted(integer), which may read public.orders"},
    {"SELECT (1).counted", "counted(integer)"},
    {"SELECT p.outer_call FROM products p", "outer_call(public.products)"},
    {"TABLE calling", "counted(integer)"},
    {"SELECT ### 1", "counted(integer)"},
    {"SELECT 1::tally", "to_tally(integer)"},
    {"SELECT stepped(1)", "stepped(integer), which may read public.late"},
    {"SELECT dynamic()", "dynamic(), which may read any table"},
    {"SELECT query_to_xml('TABLE orders', true, true, '')", "which may read any table"},
    {"SELECT U&\"c\\006funted\"(1)", "Unicode escapes"},
};

struct rows {
    size_t count;
    const char *lines[128];
};

static bool take_rows(void *context, const char *shard, const PGresult *result)
{
    struct rows *rows = context;

    (void)shard;
    for (int i = 0; i < PQntuples(result); i++) {
        const char *line = "";

        for (int j = 0; j < PQnfields(result); j++)
            line = text_of("%s %s=%s", line, PQfname(result, j), PQgetvalue(result, i, j));
        assert_true(rows->count < LENGTH(rows->lines));
        rows->lines[rows->count++] = line;
    }
    return true;
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void assert_answered(shardring *router, PGconn *plain, const char *sql)
{
    struct rows got = {0}, wanted = {0};
    shardring_error *error = NULL;

    if (!shardring_fanout(router, &(shardring_statement){.sql = sql}, take_rows, &got, &error))
        test_fail("%s: %s. %s", sql, shardring_error_message(error), shardring_error_detail(error));
    take_rows(&wanted, NULL, query_rows(plain, "%s", sql));
    if (got.count != wanted.count)
        test_fail("%s: %zu rows, for %zu", sql, got.count, wanted.count);

    qsort(got.lines, got.count, sizeof *got.lines, compare_lines);
    qsort(wanted.lines, wanted.count, sizeof *wanted.lines, compare_lines);
    for (size_t i = 0; i < got.count; i++)
        if (strcmp(got.lines[i], wanted.lines[i]) != 0)
            test_fail("%s: %s, for %s", sql, got.lines[i], wanted.lines[i]);
}

static void assert_refused(shardring *router, shardring_statement statement, const char *detail)
{
    struct rows got = {0};
    shardring_error *error = NULL;

    if (shardring_fanout(router, &statement, take_rows, &got, &error))
        test_fail("%s: not refused", statement.sql);
    if (strcmp(shardring_error_sqlstate(error), SQLSTATE_UNFILTERED) != 0 || got.count > 0 ||
        !strstr(shardring_error_detail(error), detail))
        test_fail("%s: %s. %s", statement.sql, shardring_error_message(error),
                  shardring_error_detail(error));
    shardring_error_free(error);
}

static void assert_all(shardring *router, PGconn *plain, bool with_refusals)
{
    for (const char *const *sql = answered; *sql; sql++)
        assert_answered(router, plain, *sql);
    for (size_t i = 0; with_refusals && i < LENGTH(refused); i++)
        assert_refused(router, (shardring_statement){.sql = refused[i].sql}, refused[i].detail);
}

/* Cases that need more than their SQL. */
static void assert_special_refusals(shardring *router, PGconn *owner)
{
    assert_refused(router,
                   (shardring_statement){.sql = "SELECT ctid FROM \"Log %s\" WHERE n = $1",
                                         .count = 1,
                                         .values = LIST("1")},
                   UNFILTERED("public.\"Log %s\""));
    assert_refused(router,
                   (shardring_statement){.sql = "SELECT '\\'', counted(1) --'",
                                         .settings = LIST("standard_conforming_strings", "off")},
                   "backslash");

    run_sql(owner, "CREATE MATERIALIZED VIEW kept AS TABLE big;"
                   "CREATE TABLE offers (id int);"
                   "ALTER TABLE offers ENABLE ROW LEVEL SECURITY;"
                   "CREATE POLICY sold ON offers USING (id IN (SELECT id FROM orders))");
    assert_refused(router, (shardring_statement){.sql = "TABLE kept"}, "materialized view");
    assert_refused(router, (shardring_statement){.sql = "TABLE offers"}, "a policy of");
    run_sql(owner, "DROP MATERIALIZED VIEW kept; DROP TABLE offers");
}

static void assert_foreign_refusals(shardring *router, PGconn *superuser)
{
    run_sql(
        superuser,
        "BEGIN; CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;"
        "CREATE TABLE feeds (n int) PARTITION BY LIST (n);"
        "CREATE FOREIGN TABLE feed PARTITION OF feeds DEFAULT"
        "    SERVER files OPTIONS (filename '/dev/null');"
        "GRANT SELECT ON feeds, feed TO PUBLIC;"
        "CREATE FUNCTION fed() RETURNS int8 LANGUAGE plpgsql"
        "    AS 'BEGIN RETURN (SELECT count(*) FROM feed); END';"
        /* A language that is not known by its name stands for Perl or Python. */
        "CREATE LANGUAGE other HANDLER plpgsql_call_handler;"
        "CREATE FUNCTION opaque() RETURNS int IMMUTABLE LANGUAGE other AS 'BEGIN RETURN 1; END';"
        "COMMIT");
    for (const char *const *sql = LIST("TABLE feed", "TABLE feeds", "SELECT fed()"); *sql; sql++)
        assert_refused(router, (shardring_statement){.sql = *sql}, "feed");
    assert_refused(router, (shardring_statement){.sql = "SELECT opaque()"}, "any table");
    run_sql(superuser, "DROP TABLE feeds; DROP FUNCTION fed; DROP EXTENSION file_fdw CASCADE;"
                       "DROP LANGUAGE other CASCADE");
}

static void define_all(struct database *database)
{
    database_define(database, users_code);
    run_sql(as_operator(database), rights);
}

static PGconn *plain_database(void)
{
    struct database *plain = database_new(NULL);

    run_sql(as_operator(plain),
            "CREATE SCHEMA shardring; GRANT USAGE ON SCHEMA shardring TO PUBLIC;"
            "CREATE FUNCTION shardring.owns(int8) RETURNS bool RETURN true;"
            "CREATE FUNCTION shardring.owns(text) RETURNS bool RETURN true");
    database_define(plain, tables);
    define_all(plain);
    return as_application(plain);
}

static void each_query_fares_the_same_before_during_and_after_a_move(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    PGconn *plain = plain_database();

    testbed_found(bed, tables);
    define_all(testbed_shard(bed, "a"));
    shardctl_ok(bed, "table", "add", "products", "archive.orders", "--reference");
    shardctl_ok(bed, "table", "add", "customers", "orders", "secrets", "notes", "--key", "k",
                "--accept", "hidden-query");
    shardctl_ok(bed, "table", "add", "\"Log %s\"", "--key", "The key");

    shardring *router = testbed_router(bed, NULL);
    assert_all(router, plain, true);
    assert_special_refusals(router, as_operator(testbed_shard(bed, "a")));
    assert_foreign_refusals(router, as_superuser(testbed_shard(bed, "a")));
    test_release(router);

    /* After the cutover, the source still has the rows that it gave. */
    struct mover *mover = mover_add(bed, "b", "purge");
    router = testbed_router(bed, NULL);
    assert_all(router, plain, true);
    mover_finish(mover);
    assert_all(router, plain, false);

    /* Before the cutover, the target has copies beside its own rows. */
    mover_start(bed, LIST("remove", "b"), "cut-over");
    assert_all(router, plain, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_query_fares_the_same_before_during_and_after_a_move),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
