/* Whatever the gateway shows of a schema answers as one database does, or gives the reason. */
#include "tests/support/stages/gateway_stage.h"

#include "router/base/error.h"

#define ACCEPT "--accept=unregistered,materialized-view,hidden-query"
#define ODD_TABLE "\"odd \"\"%s\"\" schema\".\"it's \"\"%I\"\" \\ $$\""
#define LONG_NAME "ééééééééééééééééééééééééééééééé"

static const char *const answered[] = {
    /* Tables and names */
    "TABLE customers",
    "TABLE sales.orders",
    "SELECT * FROM sales.orders WHERE k = 7",
    "TABLE events",
    ("TABLE " ODD_TABLE),
    ("SELECT \"select\", \"a\nb\" FROM " ODD_TABLE " WHERE \"%s\" = '%' AND \"system_user\" > 5"),
    "TABLE \"two lines\"",
    ("TABLE sales." LONG_NAME "2"),
    "TABLE \"x; Type: VIEW; Schema: y\"",
    "TABLE by_shard",
    "TABLE by_shard.probe",
    "SELECT probe(1), * FROM by_shard()",
    /* Types */
    "TABLE typed",
    "SELECT k, pair IS NULL, (product).name, span @> 3::float8 FROM typed",
    "SELECT max(mood), count(*) FROM customers WHERE mood > 'sad'",
    "SELECT pg_typeof(code), pg_typeof(cheer), pg_typeof(source) FROM typed",
    "SELECT c.k, t.code FROM customers c LEFT JOIN typed t USING (k)",
    "SELECT k FROM typed WHERE source = 'customers'::regclass",
    "SELECT k FROM typed WHERE word < 'B'",
    "SELECT k FROM typed WHERE loose = 'a'",
    "SELECT count(*) FROM typed GROUP BY loose",
    "SELECT count(*) FROM users GROUP BY k::ext.citext",
    "SELECT k FROM typed WHERE mail OPERATOR(ext.=) 'b' AND tags ? 'B' AND word % 'b'",
    "SELECT k FROM typed WHERE path OPERATOR(ext.~) '*.a'::ext.lquery",
    /* Functions */
    "SELECT c.k, c.spent FROM customers_in('glad') c",
    "SELECT * FROM buyers()",
    "SELECT shown(k) FROM probe WHERE k < 4",
    "SELECT product(price ** 2) FROM sales.orders WHERE k < 3",
    "SELECT sum(mood::int) FROM customers",
    "SELECT to_tsvector('words', name || ' Kindern') FROM customers",
    "SELECT ticket(1::int8)",
    "SELECT harmless('x')",
    /* Views */
    "SELECT ARRAY(SELECT k FROM ranking), ARRAY(TABLE catalogue)",
    "TABLE labels",
    "TABLE system_names",
    "TABLE no_columns",
    "TABLE tagged",
    "TABLE local_rows",
    "TABLE old_events",
    "TABLE only_customers",
    "TABLE same_mail",
    "TABLE glad",
    "SELECT * FROM barrier WHERE 1 / (k - 1) >= 0",
    "TABLE chain",
    "TABLE looped",
    "TABLE grouped",
    "TABLE grouped_twice",
    "TABLE stored",
    "TABLE totals",
    "TABLE over_totals",
    /* Comments */
    "SELECT obj_description('customers'::regclass), obj_description('stored'::regclass)",
    "SELECT col_description(attrelid, attnum) FROM pg_attribute"
    " WHERE attrelid = 'customers'::regclass AND attname = 'name'",
    "SELECT obj_description('spent'::regproc)",
};

static const struct refusal {
    const char *query, *sqlstate, *reason;
} refused[] = {
    {"TABLE journal", "0A000", "It is a local table"},
    {"TABLE over_journal", "0A000", "It is a local table"},
    {"TABLE empty", "0A000", "shardctl table add"},
    {"TABLE clash", "0A000", "its column shardring_tokens"},
    {"TABLE \"two\nlines\"", "0A000", "Its name has a line break"},
    {"TABLE unfilled", "55000", "has not been populated"},
    {"TABLE sizes", "0A000", "It uses pg_relation_size()"},
    {"TABLE kinds", "0A000", "It uses pg_class"},
    {"TABLE last_ticket", "0A000", "\"public.tickets\" does not exist"},
    {"SELECT ticket(1)", "0A000", "It uses nextval()"},
    {"SELECT kind()", "0A000", "It uses pg_class"},
    {"SELECT keys()", "0A000", "It uses information_schema.key_column_usage"},
    {"SELECT is_monitor()", "0A000", "It uses pg_has_role()"},
    {"SELECT kind_or_none()", "0A000", "It catches the errors"},
    {"CALL measure(NULL)", "0A000", "It uses pg_table_size()"},
    {"TABLE no_events", "0A000", "ONLY before the partitioned table public.events"},
    {"SELECT none_counted()", "0A000", "ONLY before"},
    {"CREATE MATERIALIZED VIEW own AS TABLE customers", "0A000", "CREATE TABLE ... AS"},
    {"TABLE grouped_json", "0A000", "put that column in the view's GROUP BY"},
    {"TABLE events_new", "42P01", "does not exist"},
    {"TABLE by_shard.\"sales." LONG_NAME "2\"", "42P01", "does not exist"},
    {"DELETE FROM glad", "25006", "read-only"},
};

static void assert_refused(PGconn *gateway, struct refusal refusal)
{
    assert_contains(expect_sqlstate(gateway, refusal.sqlstate, "%s", refusal.query),
                    refusal.reason);
}

static void assert_all_answered(PGconn *plain, PGconn *gateway)
{
    for (size_t i = 0; i < LENGTH(answered); i++)
        assert_string_not_equal(assert_same_rows(plain, gateway, answered[i]), "");
}

/* The gateway is on that server, or with NULL on the shards' own. */
static void check_odd_schema(struct server *server)
{
    const char *schema = file_read(source_path("tests/integration/gateway/odd_schema.sql"), NULL);
    const char *change = "INSERT INTO products VALUES (9, 'not stored yet', 'p9')";
    struct testbed *bed = testbed_new();
    PGconn *plain = as_operator(database_new(NULL));

    run_sql(plain, "%s", schema);
    run_sql(plain, "%s", change);
    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "--key=k", "customers", "sales.orders", "typed", "events",
                ODD_TABLE, "\"two\nlines\"", "\"two lines\"", ("sales." LONG_NAME "1"),
                ("sales." LONG_NAME "2"), "\"x; Type: VIEW; Schema: y\"", "public.by_shard",
                "public.probe", "by_shard.probe", "clash", "users", ACCEPT);
    shardctl_ok(bed, "table", "add", "--reference", "products", ACCEPT);
    shardctl_ok(bed, "table", "add", "--local", "journal", ACCEPT);
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), ACCEPT);
    shardctl_ok(bed, "sql", "--reference", change);

    PGconn *gateway = as_operator(gateway_new(bed, server, WITH_OPERATOR_CLASSES));
    run_sql(plain, "SET TimeZone = 'America/New_York'; SET app.tag = 'x'");
    run_sql(gateway, "SET TimeZone = 'America/New_York'; SET app.tag = 'x'");
    assert_all_answered(plain, gateway);
    for (size_t i = 0; i < LENGTH(refused); i++)
        assert_refused(gateway, refused[i]);
    assert_string_equal(query_text(gateway, "SELECT object FROM shardring.omitted ORDER BY 1"),
                        "function public.ticket(integer)\n"
                        "public.grouped_json\n"
                        "public.last_ticket\n"
                        "the view in by_shard of public.by_shard\n"
                        "the view in by_shard of public.probe\n"
                        "the view in by_shard of sales.\"" LONG_NAME "1\"\n"
                        "the view in by_shard of sales.\"" LONG_NAME "2\"");
    assert_int_equal(
        query_integer(gateway, "SELECT count(DISTINCT _shard) FROM by_shard.\"sales.orders\""), 2);

    /* Every kind of object is dropped and made again. */
    const char *view = "CREATE VIEW mine AS SELECT k FROM customers WHERE shardring.owns(k)";
    shardctl_ok(bed, "ddl", view, ACCEPT);
    assert_int_equal(query_integer(gateway, "SELECT count(*) FROM mine"), 24);
    assert_all_answered(plain, gateway);

    shardctl_ok(bed, "gateway", "drop", "--yes");
    assert_int_equal(query_integer(gateway, "SELECT count(*) FROM pg_type WHERE oid >= 16384"), 0);
}

static void an_odd_schema_answers_as_one_database(void **state)
{
    (void)state;
    check_odd_schema(NULL);
}

static void an_odd_schema_answers_from_a_newer_server(void **state)
{
    (void)state;
    check_odd_schema(server_new(postgres_bin_newer(), NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(an_odd_schema_answers_as_one_database),
                                       TEST(an_odd_schema_answers_from_a_newer_server)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
