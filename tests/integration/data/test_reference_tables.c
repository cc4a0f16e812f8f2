/* A reference read or write keeps to the tables that all shards have alike, or is refused. */
#include <string.h>

#include "tests/support/stages/router_stage.h"

static const char schema[] =
    "CREATE TABLE products (id serial PRIMARY KEY, cents int8 DEFAULT 0, orders int);"
    "CREATE TABLE orders (k int, product int REFERENCES products, cents int,"
    "    PRIMARY KEY (k, product));"
    "CREATE TABLE likes (k int NOT NULL, product int REFERENCES products ON DELETE SET NULL"
    "    ON UPDATE SET DEFAULT) PARTITION BY HASH (k);"
    "CREATE TABLE likes_a PARTITION OF likes FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
    "    PARTITION BY HASH (k);"
    "CREATE TABLE likes_b PARTITION OF likes_a FOR VALUES WITH (MODULUS 1, REMAINDER 0);"
    "CREATE INDEX ON likes (product);"
    "CREATE TABLE wishes (k int NOT NULL, product int REFERENCES products INITIALLY DEFERRED);"
    "CREATE TABLE unborn (k int NOT NULL) PARTITION BY RANGE (k);"
    "CREATE TABLE log (id serial PRIMARY KEY, "
    "    product int REFERENCES products ON DELETE CASCADE ON UPDATE CASCADE);"
    "CREATE FUNCTION total() RETURNS int8 LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN (SELECT sum(cents) FROM public.orders); END';"
    "CREATE FUNCTION hidden(query text) RETURNS int8 LANGUAGE plpgsql AS 'DECLARE n int8; BEGIN"
    "    EXECUTE query INTO n; RAISE division_by_zero; EXCEPTION WHEN others THEN RETURN n; END';"
    "CREATE FUNCTION rewind() RETURNS int8 LANGUAGE sql RETURN setval('products_id_seq', 1);"
    "CREATE FUNCTION peek() RETURNS trigger LANGUAGE plpgsql"
    "    AS 'BEGIN PERFORM total(); RETURN NULL; END';"
    "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql"
    "    AS 'BEGIN INSERT INTO log (product) VALUES (NEW.id); RETURN NULL; END';"
    "CREATE TRIGGER audit AFTER INSERT ON products FOR EACH ROW EXECUTE FUNCTION audit();"
    "CREATE TABLE tags (id int PRIMARY KEY);"
    "CREATE TRIGGER now AFTER INSERT ON tags FOR EACH ROW WHEN (NEW.id = -1)"
    "    EXECUTE FUNCTION peek();"
    "CREATE CONSTRAINT TRIGGER later AFTER INSERT ON tags INITIALLY DEFERRED"
    "    FOR EACH ROW WHEN (NEW.id = -2) EXECUTE FUNCTION peek();"
    "CREATE TABLE sums (n int8 PRIMARY KEY DEFAULT total());"
    "CREATE TABLE offers (id int PRIMARY KEY); INSERT INTO offers VALUES (1);"
    "CREATE POLICY sold ON offers TO " APPLICATION_USER
    " USING (id IN (SELECT product FROM orders));"
    "ALTER TABLE offers ENABLE ROW LEVEL SECURITY;"
    "INSERT INTO products (cents) SELECT 0 FROM generate_series(1, 60);"
    "INSERT INTO orders SELECT k, 1, k FROM generate_series(1, 100) k;"
    "INSERT INTO wishes SELECT i % 3, 1 FROM generate_series(1, 1200) i;"
    "SET CONSTRAINTS ALL IMMEDIATE; ANALYZE wishes;"
    /* From 18 on, one foreign-key check searches this index once for each k. */
    "CREATE INDEX ON wishes (k, product) WITH (fillfactor = 10, deduplicate_items = off);"
    "CREATE VIEW sales AS TABLE orders;"
    "CREATE MATERIALIZED VIEW revenue AS SELECT sum(cents) FROM sales;"
    "CREATE MATERIALIZED VIEW prices AS SELECT id, cents FROM products;"
    "CREATE MATERIALIZED VIEW computed AS SELECT hidden('SELECT sum(cents) FROM public.orders');"
    "CREATE FUNCTION fixed() RETURNS int8 IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN "
    "public.total(); "
    "END';"
    "CREATE MATERIALIZED VIEW frozen AS SELECT fixed();"
    "CREATE FUNCTION gross(int8) RETURNS int8 LANGUAGE sql AS 'SELECT $1 * 2';"
    "CREATE MATERIALIZED VIEW grossed AS SELECT gross(id), orders FROM products;"
    "CREATE VIEW size AS SELECT pg_relation_size('orders');"
    "CREATE FUNCTION again() RETURNS int8 LANGUAGE plpgsql AS 'BEGIN RETURN rewind(); END';"
    "CREATE FUNCTION renumber() RETURNS trigger LANGUAGE plpgsql"
    "    AS $$ BEGIN EXECUTE 'SELECT again()'; RETURN NULL; END $$;"
    "CREATE TABLE codes (id int8 PRIMARY KEY DEFAULT again(),"
    "    tag int REFERENCES tags ON DELETE CASCADE);"
    "CREATE TRIGGER renumber AFTER DELETE ON codes EXECUTE FUNCTION renumber();"
    "CREATE VIEW all_codes AS TABLE codes;"
    "CREATE TABLE coupons (id int PRIMARY KEY); INSERT INTO coupons VALUES (1);"
    "CREATE TABLE uses (k int, coupon int REFERENCES coupons, PRIMARY KEY (k, coupon));"
    "CREATE FUNCTION sweep() RETURNS trigger LANGUAGE plpgsql"
    "    AS 'BEGIN DELETE FROM uses WHERE coupon = OLD.id; RETURN OLD; END';"
    "CREATE TRIGGER sweep BEFORE DELETE ON coupons FOR EACH ROW EXECUTE FUNCTION sweep();"
    "GRANT SELECT, UPDATE ON products_id_seq TO PUBLIC;"
    "CREATE EXTENSION citext; CREATE TABLE units (n int); ALTER EXTENSION citext ADD TABLE units";

struct refusal {
    const char *sql, *sqlstate, *words;
};

typedef PGresult *reference_call(shardring *, const shardring_statement *, shardring_error **);

static void assert_refused(reference_call *call, shardring *router, struct refusal refusal)
{
    shardring_error *error = NULL;

    if (call(router, &(shardring_statement){.sql = refusal.sql}, &error) ||
        strcmp(shardring_error_sqlstate(error), refusal.sqlstate) != 0 ||
        !strstr(shardring_error_message(error), refusal.words))
        test_fail("%s: %s", refusal.sql, error ? shardring_error_message(error) : "it ran");
    shardring_error_free(error);
}

/* Returns the first value, or "". */
static const char *answer(reference_call *call, shardring *router, const char *sql)
{
    shardring_error *error = NULL;
    PGresult *result = call(router, &(shardring_statement){.sql = sql}, &error);

    if (!result)
        test_fail("%s: %s", sql, shardring_error_message(error));

    const char *value = text_of("%s", PQntuples(result) > 0 ? PQgetvalue(result, 0, 0) : "");
    PQclear(result);
    return value;
}

/* Each query gives one number. It is refused as a read, and as the value in a write. */
static void assert_unreadable(shardring *router, const char *words, const char *const *queries)
{
    for (; *queries; queries++) {
        assert_refused(shardring_read_reference, router,
                       (struct refusal){*queries, "SR007", words});
        assert_refused(
            shardring_write_reference, router,
            (struct refusal){text_of("UPDATE products SET cents = (%s) WHERE id = 1", *queries),
                             "SR007", words});
    }
}

static void assert_unwritable(shardring *router, const char *sqlstate, const char *words,
                              const char *const *writes)
{
    for (; *writes; writes++)
        assert_refused(shardring_write_reference, router,
                       (struct refusal){*writes, sqlstate, words});
}

static void sharded_tables_are_refused_however_they_are_reached(shardring *router)
{
    assert_unreadable(
        router, "sharded table public.orders",
        LIST("SELECT sum(cents) FROM orders", "SELECT count(*) FROM sales", "SELECT total()",
             "SELECT count(*) FROM offers", "SELECT k FROM orders WHERE false",
             "SELECT hidden('SELECT sum(cents) FROM orders')",
             "SELECT hidden('SET enable_seqscan = off; SELECT k FROM orders WHERE k = -1')",
             "SELECT hidden('SELECT count(*) FROM orders TABLESAMPLE BERNOULLI (100)')"));
    assert_unreadable(router, "sharded table public.likes", LIST("SELECT count(*) FROM likes_b"));
    assert_unreadable(router, "sharded table public.unborn", LIST("SELECT count(*) FROM unborn"));
    assert_unreadable(router, "materialized view public.revenue", LIST("TABLE revenue"));
    assert_unreadable(router, "materialized view public.frozen", LIST("TABLE frozen"));
    assert_unwritable(router, "SR007", "sharded table public.orders",
                      LIST("INSERT INTO tags VALUES (-1)", "INSERT INTO tags VALUES (-2)",
                           "INSERT INTO sums DEFAULT VALUES", "DELETE FROM orders WHERE k = -1",
                           "SELECT FROM orders WHERE false FOR UPDATE",
                           "DELETE FROM products WHERE id NOT IN (SELECT product FROM orders)"));
    assert_unwritable(router, "SR003", "sharded table public.orders",
                      LIST("UPDATE orders SET cents = 0"));
    assert_unwritable(router, "25000", "RESET ALL", LIST("DO 'BEGIN RESET ALL; END'"));
}

static void the_schema_is_left_alone(shardring *router)
{
    static const char temporary[] = "CREATE TEMP TABLE t (id serial PRIMARY KEY); ANALYZE t";

    for (const char *const *change =
             LIST("CREATE TABLE extra ()", "DROP VIEW sales CASCADE", "CREATE DOMAIN d AS int",
                  "GRANT SELECT ON products TO PUBLIC", "COMMENT ON TABLE products IS 'x'",
                  "ALTER TABLE products ALTER cents SET DEFAULT 1", "TRUNCATE log",
                  "REFRESH MATERIALIZED VIEW prices");
         *change; change++)
        assert_unwritable(router, "SR003", "schema",
                          LIST(*change, text_of("DO $$ BEGIN %s; %s; END $$", temporary, *change)));
    answer(shardring_write_reference, router,
           text_of("DO $$ BEGIN %s; UPDATE products SET cents = 0; END $$", temporary));
}

/* `id` and the next four are products that nothing refers to. */
static void ordinary_calls_pass(shardring *router, int id)
{
    for (int i = 0; i < 3; i++) /* a statement that is run often would be prepared */
        assert_string_equal(
            answer(shardring_read_reference, router, "SELECT count(orders) FROM products"), "0");
    assert_string_equal(answer(shardring_read_reference, router, "SELECT min(abs(id)) FROM prices"),
                        "1");
    assert_string_equal(answer(shardring_read_reference, router, "SELECT count(*) FROM units"),
                        "0");
    assert_string_equal(answer(shardring_read_reference, router,
                               "SELECT min(abs(gross)) AS sales, 'reltuples' FROM grossed"),
                        "2");
    answer(shardring_write_reference, router, "INSERT INTO products DEFAULT VALUES");
    answer(shardring_write_reference, router, "UPDATE codes SET tag = 1 RETURNING 'setval(' sales");
    answer(shardring_write_reference, router,
           text_of("DELETE FROM products WHERE id BETWEEN %d AND %d", id, id + 3));
    answer(shardring_write_reference, router,
           text_of("DO $$ BEGIN SET LOCAL enable_seqscan = off; DISCARD PLANS;"
                   " UPDATE products SET id = -id WHERE id = %d; END $$",
                   id + 4));
}

static void tables_that_differ_by_shard_are_refused(shardring *router)
{
    assert_unreadable(router, "local table public.log", LIST("SELECT count(*) FROM log"));
    assert_unreadable(router, "unregistered table public.notes",
                      LIST("SELECT count(*) FROM notes"));
    assert_unreadable(router, "materialized view public.computed", LIST("TABLE computed"));
    assert_unreadable(router, "sequence", LIST("SELECT last_value FROM products_id_seq"));
    assert_unreadable(router, "large objects", LIST("SELECT hidden('SELECT lo_get(1)')"));
    assert_unwritable(router, "SR003", "local table public.log", LIST("DELETE FROM log"));
    assert_unwritable(router, "SR003", "unregistered", LIST("INSERT INTO notes VALUES (1)"));
    assert_unwritable(router, "SR003", "extension", LIST("INSERT INTO units VALUES (1)"));
    assert_unwritable(router, "SR003", "large objects", LIST("SELECT lo_from_bytea(0, 'x')"));
    assert_unwritable(router, "SR003", "setval",
                      LIST("SELECT setval('products_id_seq', 1)", "SELECT rewind()",
                           "SELECT again()", "INSERT INTO codes (tag) VALUES (NULL)",
                           "DELETE FROM codes", "DELETE FROM all_codes", "DELETE FROM tags"));
    assert_unreadable(router, "sizes or statistics",
                      LIST("SELECT pg_total_relation_size('orders')", "TABLE size",
                           "SELECT reltuples FROM pg_class WHERE relname = 'orders'",
                           "SELECT sum(n_live_tup) FROM pg_stat_user_tables"));
    assert_unreadable(router, "foreign table public.remote",
                      LIST("SELECT count(*) FROM remote WHERE false"));
}

static void foreign_key_checks_hide_no_other_read(shardring *router)
{
    assert_unwritable(
        router, "SR007", "sharded table public.orders",
        LIST("DELETE FROM products WHERE id = 50 AND hidden('SELECT count(*) FROM orders') > 0",
             "DELETE FROM products WHERE id = 50 AND EXISTS (SELECT FROM orders FOR UPDATE)",
             "WITH u AS (UPDATE orders SET cents = 0 WHERE cents < 0)"
             " DELETE FROM products WHERE id = 50"));
    /* A foreign-key check may search these tables' indexes any number of times. */
    assert_unwritable(
        router, "SR007", "sharded table public.",
        LIST("DELETE FROM products WHERE id = 49 AND hidden('SET enable_seqscan = off;"
             " SELECT k FROM ord' || 'ers WHERE k = -1') IS NULL",
             "DO 'BEGIN SET LOCAL enable_seqscan = off; DELETE FROM coupons; END'"));
}

static void referring_row_stops_a_cascade_on_every_shard(struct testbed *bed, shardring *router)
{
    for (int key = 1; key <= 2; key++) {
        PGconn *shard = as_operator(testbed_shard(bed, key == 1 ? "a" : "b"));

        run_sql(shard, "INSERT INTO likes VALUES (%d, 5%d)", key, key);
        assert_unwritable(router, key == 1 ? "SR003" : "23503", "likes",
                          LIST(text_of("DELETE FROM products WHERE id = 5%d", key),
                               text_of("UPDATE products SET id = 0 WHERE id = 5%d", key)));
        assert_int_equal(query_integer(shard, "SELECT count(product) FROM likes"), 1);
    }
}

/* Any other shard may lack a write that is in doubt. */
static void reads_ask_the_shard_that_commits_first(shardring *router)
{
    for (int i = 0; i < 20; i++)
        assert_string_equal(
            answer(shardring_read_reference, router, "SELECT shard FROM shardring.cluster"), "a");
}

static void shardctl_refuses_the_same(struct testbed *bed)
{
    const struct process *read = shardctl_fails(bed, "sql", "--reference", "TABLE orders");

    assert_string_equal(read->out, "");
    assert_contains(read->err, "sql --all");
    assert_contains(
        shardctl_fails(bed, "sql", "--reference", "UPDATE products SET cents = total()")->err,
        "sharded table public.orders");
    assert_contains(shardctl_fails(bed, "sql", "--reference", "SELECT rewind()")->err, "setval");
}

static void do_block_hides_no_read_behind_a_schema_change(struct testbed *bed)
{
    assert_contains(shardctl_fails(bed, "ddl",
                                   "DO $$ BEGIN CREATE INDEX ON tags (id); EXECUTE"
                                   " concat('SELECT count(*) FR', 'OM ord', 'ers'); END $$")
                        ->err,
                    "orders");
    shardctl_ok(bed, "ddl",
                "DO $$ BEGIN CREATE INDEX ON orders (cents); ALTER TABLE likes ADD CHECK (k > 0);"
                " ALTER TABLE orders ALTER cents SET NOT NULL; REINDEX TABLE wishes; END $$");
}

/* Such a read is not counted, unless the schema has a function that runs without being named. */
static void read_that_names_no_function_is_checked_too(struct database *a, shardring *router)
{
    database_define(
        a, "CREATE DOMAIN modest AS int CHECK (VALUE < hidden('SELECT count(*) FROM orders'))");
    assert_unreadable(router, "sharded table public.orders", LIST("SELECT 1::modest"));
    run_sql(as_operator(a), "DROP DOMAIN modest");
    assert_unreadable(router, "large objects",
                      LIST("SELECT length(lo_get(lo)) FROM (SELECT 4242 AS lo) l"));
}

static void calls_keep_to_reference_tables(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = testbed_shard(bed, "a");

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "products", "sums", "offers", "tags", "codes", "coupons",
                "--reference");
    shardctl_ok(bed, "table", "add", "orders", "likes", "wishes", "unborn", "uses", "--key", "k");
    shardctl_ok(bed, "table", "add", "log", "--local");

    shardring *router = testbed_router(bed, NULL);
    sharded_tables_are_refused_however_they_are_reached(router);
    ordinary_calls_pass(router, 10);
    assert_string_equal(answer(shardring_read_reference, router, "SELECT count(*) FROM log"), "57");

    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept",
                "cascade,hidden-query,materialized-view");
    database_define(a, "CREATE TABLE notes (n int)");
    run_sql(as_superuser(a),
            "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;"
            "CREATE FOREIGN TABLE remote (n int) SERVER files OPTIONS (filename '/dev/null');"
            "GRANT SELECT ON remote TO PUBLIC");
    run_sql(as_operator(testbed_shard(bed, "b")),
            "DELETE FROM log"); /* its copy would stop deletes */
    sharded_tables_are_refused_however_they_are_reached(router);
    tables_that_differ_by_shard_are_refused(router);
    foreign_key_checks_hide_no_other_read(router);
    referring_row_stops_a_cascade_on_every_shard(bed, router);
    reads_ask_the_shard_that_commits_first(router);
    run_sql(as_application(a), "SELECT lo_create(4242)");
    read_that_names_no_function_is_checked_too(a, router);
    shardctl_refuses_the_same(bed);
    do_block_hides_no_read_behind_a_schema_change(bed);
    assert_string_equal(query_text(as_operator(a), "SELECT sum(cents), count(*),"
                                                   " (SELECT last_value FROM products_id_seq)"
                                                   " FROM products"),
                        "0|57|61");
    ordinary_calls_pass(router, 20);

    the_schema_is_left_alone(
        open_router(bed->catalog, LIST("user", OPERATOR_USER, "password", OPERATOR_PASSWORD)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(calls_keep_to_reference_tables)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
