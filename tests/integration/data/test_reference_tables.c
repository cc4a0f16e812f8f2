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
    "    AS 'BEGIN RETURN (SELECT sum(cents) FROM orders); END';"
    "CREATE FUNCTION hidden(query text) RETURNS int8 LANGUAGE plpgsql AS 'DECLARE n int8; BEGIN"
    "    EXECUTE query INTO n; RAISE division_by_zero; EXCEPTION WHEN others THEN RETURN n; END';"
    "CREATE FUNCTION rewind() RETURNS int8 LANGUAGE sql RETURN setval('products_id_seq', 1);"
    "CREATE FUNCTION peek() RETURNS trigger LANGUAGE plpgsql"
    "    AS 'BEGIN PERFORM total(); RETURN NULL; END';"
    "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql"
    "    AS 'BEGIN INSERT INTO log (product) VALUES (NEW.id); RETURN NULL; END';"
    "CREATE TRIGGER audit AFTER INSERT ON products FOR EACH ROW EXECUTE FUNCTION audit();"
    "CREATE TRIGGER now AFTER UPDATE ON products FOR EACH ROW WHEN (NEW.cents = -1)"
    "    EXECUTE FUNCTION peek();"
    "CREATE CONSTRAINT TRIGGER later AFTER UPDATE ON products INITIALLY DEFERRED"
    "    FOR EACH ROW WHEN (NEW.cents = -2) EXECUTE FUNCTION peek();"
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
    assert_unwritable(router, "SR007", "sharded table public.orders",
                      LIST("UPDATE products SET cents = -1", "UPDATE products SET cents = -2",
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
    answer(shardring_write_reference, router, "INSERT INTO products DEFAULT VALUES");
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
                      LIST("SELECT setval('products_id_seq', 1)", "SELECT rewind()"));
}

static void foreign_key_checks_hide_no_other_read(shardring *router)
{
    assert_unwritable(
        router, "SR007", "sharded table public.orders",
        LIST("DELETE FROM products WHERE id = 50 AND hidden('SELECT count(*) FROM orders') > 0",
             "DELETE FROM products WHERE id = 50 AND EXISTS (SELECT FROM orders FOR UPDATE)",
             "WITH u AS (UPDATE orders SET cents = 0 WHERE cents < 0)"
             " DELETE FROM products WHERE id = 50"));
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

static void calls_keep_to_reference_tables(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = testbed_shard(bed, "a");

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "products", "sums", "offers", "--reference");
    shardctl_ok(bed, "table", "add", "orders", "likes", "wishes", "unborn", "--key", "k");
    shardctl_ok(bed, "table", "add", "log", "--local");

    shardring *router = testbed_router(bed, NULL);
    sharded_tables_are_refused_however_they_are_reached(router);
    ordinary_calls_pass(router, 10);
    assert_string_equal(answer(shardring_read_reference, router, "SELECT count(*) FROM log"), "57");

    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept",
                "cascade,hidden-query,materialized-view");
    database_define(a, "CREATE TABLE notes (n int)");
    run_sql(as_operator(testbed_shard(bed, "b")),
            "DELETE FROM log"); /* its copy would stop deletes */
    sharded_tables_are_refused_however_they_are_reached(router);
    tables_that_differ_by_shard_are_refused(router);
    foreign_key_checks_hide_no_other_read(router);
    referring_row_stops_a_cascade_on_every_shard(bed, router);
    reads_ask_the_shard_that_commits_first(router);
    shardctl_refuses_the_same(bed);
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
