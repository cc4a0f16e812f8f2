/* The gateway at each step of a move, and with a ring or an address that is out of date. */
#include <stdlib.h>

#include "router/base/error.h"
#include "tests/support/cluster/mover.h"
#include "tests/support/stages/gateway_stage.h"

static const char schema[] =
    "CREATE TABLE customers (id int8 PRIMARY KEY, country int);"
    "CREATE TABLE orders (id int8, number int, cents int, PRIMARY KEY (id, number));"
    "CREATE TABLE countries AS SELECT generate_series(0, 2) AS country;"
    "INSERT INTO customers SELECT i, i % 3 FROM generate_series(1, 90) AS i;"
    "INSERT INTO orders SELECT i, n, i * n FROM generate_series(11, 100) AS i,"
    "                                           generate_series(1, 20) AS n;"
    "CREATE VIEW total AS SELECT sum(cents) FROM orders;"
    "CREATE FUNCTION in_sql(key int8) RETURNS int8 LANGUAGE sql"
    "    AS 'SELECT count(*) FROM orders WHERE id = key';"
    "CREATE FUNCTION in_plpgsql(key int8) RETURNS int8 LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN (SELECT count(*) FROM orders WHERE id = key); END'";

/* Each partition is chosen while it runs. */
#define KEY_BY_KEY                                                                               \
    "SELECT key, (SELECT cents FROM orders WHERE id = key AND number = 1) FROM generate_series(" \
    "11, 16) AS key"

/* moving() is a key that leaves shard a. */
static const char *const queries[] = {
    "SELECT count(*), sum(cents) FROM orders",
    "TABLE total",
    "SELECT id, sum(cents) FROM orders GROUP BY id",
    "SELECT id, cents FROM orders ORDER BY cents, id LIMIT 5",
    "SELECT number FROM orders WHERE id = moving()",
    "SELECT number FROM orders WHERE id = (SELECT moving())",
    "SELECT number FROM orders WHERE id = moving() AND cents < 0",
    "SELECT id, count(*) FROM orders WHERE id = moving() GROUP BY id",
    "SELECT id, cents FROM customers JOIN orders USING (id) WHERE id = moving()",
    "SELECT id, count(cents) FROM customers LEFT JOIN orders USING (id) GROUP BY id",
    "SELECT c.id, o.id FROM customers c FULL JOIN (SELECT * FROM orders WHERE number = 1) o"
    "    USING (id)",
    "SELECT country, id FROM countries LEFT JOIN customers USING (country)",
    "SELECT id FROM customers c WHERE EXISTS (SELECT FROM orders WHERE id = c.id)",
    "SELECT id FROM customers c WHERE NOT EXISTS (SELECT FROM orders WHERE id = c.id)",
    "SELECT 1 WHERE NOT EXISTS (SELECT FROM orders WHERE id = moving())",
    "SELECT 1 WHERE moving() NOT IN (SELECT id FROM orders)",
    (KEY_BY_KEY),
};

static const char *const paths[] = {"public", "by_shard, public"};

struct stage {
    struct testbed *bed;
    struct database *gateway;
    PGconn *plain;
};

/* One shard, a. */
static struct stage stage_new(void)
{
    struct testbed *bed = testbed_new();
    struct database *plain = database_new(NULL);

    database_define(plain, schema);
    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "customers", "orders", "--key", "id");
    shardctl_ok(bed, "table", "add", "countries", "--reference");
    return (struct stage){bed, gateway_new(bed, NULL, WITH_OPERATOR_CLASSES), as_operator(plain)};
}

static PGconn *reader_of(const struct stage *stage, enum login login)
{
    PGconn *reader = database_connect(stage->gateway, login);

    run_sql(reader, "SET idle_in_transaction_session_timeout = 0");
    return reader;
}

/* A key of both tables that the ring of shard `asked` gives to `shard`. */
static int64_t key_of(const struct stage *stage, const char *asked, const char *shard)
{
    return query_integer(as_operator(testbed_shard(stage->bed, asked)),
                         "SELECT min(key) FROM generate_series(11, 90) AS key, shardring.ranges"
                         " WHERE shard = '%s' AND shardring.token(key::int8) <@ tokens",
                         shard);
}

/* Query number `index`, with that key. */
static const char *query_with(const struct stage *stage, size_t index, int64_t key)
{
    return query_text(stage->plain, "SELECT replace($$%s$$, 'moving()', '%jd')", queries[index],
                      (intmax_t)key);
}

/* The transaction goes on afterwards. */
static void expect_refusal(PGconn *reader, const char *query)
{
    run_sql(reader, "SAVEPOINT before");
    expect_sqlstate(reader, "40001", "%s", query);
    run_sql(reader, "ROLLBACK TO before");
}

/* Every way to keep a plan, each of which counts the orders of a key. */
static void prepare_statements(PGconn *reader)
{
    static const char count[] = "SELECT count(*) FROM orders WHERE id = $1";

    run_sql(reader,
            "SET plan_cache_mode = force_generic_plan; PREPARE by_key AS %s;"
            "PREPARE of_view AS TABLE total",
            count);
    PGresult *result = PQprepare(reader, "protocol", count, 0, NULL);
    assert_int_equal(PQresultStatus(result), PGRES_COMMAND_OK);
    PQclear(result);
}

static void assert_statements_exact(const struct stage *stage, PGconn *reader)
{
    assert_int_equal(query_integer(reader, "EXECUTE of_view"),
                     query_integer(stage->plain, "TABLE total"));
    for (int key = 11; key <= 14; key++) {
        PGresult *result =
            PQexecPrepared(reader, "protocol", 1, LIST(text_of("%d", key)), NULL, NULL, 0);

        assert_string_equal(PQresultErrorMessage(result), "");
        assert_string_equal(PQgetvalue(result, 0, 0), "20");
        PQclear(result);
        assert_int_equal(query_integer(reader, "EXECUTE by_key(%d)", key), 20);
        assert_int_equal(query_integer(reader, "SELECT in_sql(%d)", key), 20);
        assert_int_equal(query_integer(reader, "SELECT in_plpgsql(%d)", key), 20);
    }
}

static void a_stale_ring_is_an_error_for_every_shape_of_query(void **state)
{
    const struct stage stage = stage_new();
    struct mover *mover = mover_add(stage.bed, "b", "mark");
    PGconn *stale = reader_of(&stage, AS_APPLICATION), *fresh = reader_of(&stage, AS_APPLICATION);

    (void)state;
    run_sql(stale, "BEGIN; TABLE countries");
    prepare_statements(fresh);
    assert_statements_exact(&stage, fresh);
    mover_finish(mover);

    /* Nothing in the gateway has changed since those were planned. */
    const int64_t key = key_of(&stage, "a", "b");
    assert_in_range(key, 11, 14);
    assert_statements_exact(&stage, fresh);
    for (size_t path = 0; path < LENGTH(paths); path++) {
        run_sql(stale, "SET search_path = %s", paths[path]);
        run_sql(fresh, "SET search_path = %s", paths[path]);
        for (size_t i = 0; i < LENGTH(queries); i++) {
            expect_refusal(stale, query_with(&stage, i, key));
            if (getenv("SOAK"))
                assert_same_rows(stage.plain, fresh, query_with(&stage, i, key));
        }
    }
    assert_contains(query_text(fresh, "EXPLAIN TABLE orders"), "Async Foreign Scan");
    expect_refusal(stale, "TABLE orders");
}

static void assert_exact(const struct stage *stage, PGconn *reader)
{
    assert_same_rows(stage->plain, reader, "SELECT count(*), sum(cents) FROM orders");
    assert_same_rows(stage->plain, reader, "SELECT count(*) FROM by_shard.orders");
    assert_same_rows(stage->plain, reader, KEY_BY_KEY);
}

/* The planner's estimate for all that a shard exports of the orders. */
static int64_t estimate_on(PGconn *reader, const char *shard)
{
    json_auto_t *plan = json_loads(
        query_text(reader, "EXPLAIN (FORMAT JSON) SELECT FROM by_shard.orders WHERE _shard = '%s'",
                   shard),
        0, NULL);

    return json_integer_at(plan, "0.Plan.Plan Rows");
}

/* One session reads throughout, so its sessions on the shards last too. */
static void only_the_time_from_cutover_to_publishing_has_errors(void **state)
{
    static const char *const steps[] = {"mark", "copy", "catch-up", "verify", "arm", "cut-over"};
    const struct stage stage = stage_new();
    struct database *a = testbed_shard(stage.bed, "a");
    PGconn *reader = reader_of(&stage, AS_APPLICATION);

    /* Some rows break this, so the mover needs an exemption. */
    (void)state;
    run_sql(as_operator(a), "ALTER TABLE orders ADD CHECK (cents > 1000) NOT VALID");

    struct mover *mover = mover_add(stage.bed, "b", "reference");
    run_sql(stage.plain, "CREATE SCHEMA by_shard; CREATE VIEW by_shard.orders AS TABLE orders");
    prepare_statements(reader);
    assert_statements_exact(&stage, reader);
    for (size_t i = 0; i < LENGTH(steps); i++) {
        mover_run_to(mover, steps[i]);
        assert_exact(&stage, reader);
    }

    mover_run_to(mover, "settle");
    expect_sqlstate(reader, "40001", "TABLE orders");
    mover_kill(mover);
    expect_sqlstate(reader, "40001", "EXECUTE by_key(%jd)", (intmax_t)key_of(&stage, "a", "b"));
    assert_same_rows(
        stage.plain, reader,
        text_of("SELECT * FROM orders WHERE id = %jd", (intmax_t)key_of(&stage, "a", "a")));

    mover = mover_start(stage.bed, LIST("resume"), "purge");
    assert_exact(&stage, reader);
    run_sql(as_operator(a), "ANALYZE orders");
    assert_in_range(estimate_on(reader, "a"), 600, 1800);
    mover_finish(mover);
    assert_exact(&stage, reader);

    const int64_t before = query_integer(as_operator(a), "SELECT count(*) FROM orders");
    shardctl_ok(stage.bed, "weight", "b", "9", "--keep-source");
    assert_int_equal(query_integer(as_operator(a), "SELECT count(*) FROM orders"), before);
    assert_exact(&stage, reader);
    assert_statements_exact(&stage, reader);
}

static void a_transaction_keeps_one_ring(void **state)
{
    static const char *const undoings[] = {
        "RESET ALL",
        "ROLLBACK TO start",
        "SET ROLE " OPERATOR_USER,
        "RESET ALL; SET ROLE " OPERATOR_USER,
    };
    const struct stage stage = stage_new();
    struct mover *mover = mover_add(stage.bed, "b", "cut-over");
    const char *rows = query_text(stage.plain, KEY_BY_KEY);
    PGconn *readers[LENGTH(undoings)];

    (void)state;
    for (size_t i = 0; i < LENGTH(readers); i++) {
        readers[i] = reader_of(&stage, AS_SUPERUSER);
        run_sql(readers[i], "BEGIN; SET ROLE " APPLICATION_USER ";"
                            "DECLARE keys CURSOR FOR " KEY_BY_KEY "; SAVEPOINT start");
    }

    /* With the same ring, another role reads too. */
    run_sql(readers[1], "SET ROLE " OPERATOR_USER "; TABLE total");
    mover_finish(mover);
    for (size_t i = 0; i < LENGTH(readers); i++)
        run_sql(readers[i], "%s", undoings[i]);

    /* The same role has the same snapshots, in which nothing has moved. */
    for (size_t i = 0; i < 2; i++) {
        assert_same_rows(stage.plain, readers[i], "TABLE total");
        assert_string_equal(query_text(readers[i], "FETCH ALL keys"), rows);
    }

    /* Another role's ring would lead the cursor to a snapshot that lacks the key. */
    for (size_t i = 2; i < LENGTH(readers); i++) {
        expect_refusal(readers[i], "FETCH ALL keys");
        expect_refusal(readers[i], "TABLE countries");
        run_sql(readers[i], "COMMIT");
        assert_same_rows(stage.plain, readers[i], "TABLE total");
    }

    /* A cursor that outlasts its transaction is read when that ends. */
    run_sql(readers[3], "DECLARE held CURSOR WITH HOLD FOR " KEY_BY_KEY);
    assert_string_equal(query_text(readers[3], "FETCH ALL held"), rows);
}

static void point_at(const struct stage *stage, const char *server, const char *shard)
{
    run_sql(as_operator(stage->gateway), "ALTER SERVER %s OPTIONS (SET dbname '%s')", server,
            testbed_shard(stage->bed, shard)->name);
}

/* With 0, shardctl cannot tell the gateway of a change. */
static void limit_connections(const struct stage *stage, int limit)
{
    run_sql(server_shared_session(), "ALTER DATABASE %s CONNECTION LIMIT %d", stage->gateway->name,
            limit);
}

static void a_server_that_leads_elsewhere_gives_errors(void **state)
{
    const struct stage stage = stage_new();
    struct testbed *bed = stage.bed;
    PGconn *reader = reader_of(&stage, AS_APPLICATION), *open = reader_of(&stage, AS_APPLICATION);

    (void)state;
    limit_connections(&stage, 0);
    testbed_add(bed, "b");
    assert_contains(expect_sqlstate(reader, "SR011", "TABLE orders"), "lacks shard \"b\"");
    limit_connections(&stage, -1);
    shardctl_ok(bed, "gateway", "refresh");

    point_at(&stage, "shardring_b", "a");
    expect_sqlstate(reader, "42703", "TABLE orders");
    point_at(&stage, "shardring_b", "b");

    /* The old database keeps its map and its rows, and gets no more writes. */
    struct database *copy = database_new(NULL);
    database_restore(copy, AS_SUPERUSER, database_dump(testbed_shard(bed, "b")));
    limit_connections(&stage, 0);
    shardctl_ok(bed, "shard", "set", "b", "--dsn", copy->dsn, "--nothing-lost");
    expect_sqlstate(reader, "40001", "TABLE orders");
    limit_connections(&stage, -1);
    shardctl_ok(bed, "gateway", "refresh");
    assert_same_rows(stage.plain, reader, "TABLE orders");

    /* The home shard, whose reference tables get no more writes. */
    run_sql(open, "BEGIN; TABLE countries");
    limit_connections(&stage, 0);
    shardctl_ok(bed, "remove", "a");
    assert_contains(expect_sqlstate(reader, "SR011", "TABLE countries"), "has been removed");
    limit_connections(&stage, -1);
    shardctl_ok(bed, "gateway", "refresh");
    assert_same_rows(stage.plain, reader, "TABLE orders");

    /* Here the transaction is out of date, and not the gateway. */
    expect_refusal(open, "TABLE orders");
    expect_refusal(open, "SELECT FROM orders WHERE id = 11");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_stale_ring_is_an_error_for_every_shape_of_query),
        TEST(only_the_time_from_cutover_to_publishing_has_errors),
        TEST(a_transaction_keeps_one_ring),
        TEST(a_server_that_leads_elsewhere_gives_errors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
