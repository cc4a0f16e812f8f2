/* sql --all and ddl give what one database gives, or refuse. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/testbed.h"

static const char schema[] =
    "CREATE TABLE products (sku text PRIMARY KEY, cents int NOT NULL);"
    "CREATE TABLE customers (k bigint PRIMARY KEY, name text, credit int NOT NULL DEFAULT 0);"
    "CREATE TABLE orders (n int, k int, sku text, cents int, PRIMARY KEY (k, n));"
    "CREATE TABLE events (k bigint NOT NULL, what text) PARTITION BY LIST (what);"
    "CREATE TABLE events_rest (what text, k bigint NOT NULL);"
    "ALTER TABLE events ATTACH PARTITION events_rest DEFAULT;"
    "CREATE TABLE users (login varchar(9) PRIMARY KEY, seen int);"
    "CREATE TABLE versions (version text);"
    "CREATE TABLE bills (k uuid NOT NULL, id serial, old_id bigint, label text);"
    "CREATE SEQUENCE s; CREATE SEQUENCE bounded MAXVALUE 999999;"
    "INSERT INTO products VALUES ('tea', 4), ('kettle', 39), ('spoon', 2);"
    "INSERT INTO customers SELECT i, 'c' || i % 7 FROM generate_series(1, 30) i;"
    "INSERT INTO orders SELECT n, k, CASE WHEN k = 9 THEN 'kettle' ELSE 'tea' END, k * 3 + n"
    "  FROM generate_series(5, 34) k, generate_series(1, 1 + k % 3) n;"
    "INSERT INTO events SELECT generate_series(1, 40, 3), 'made';"
    "INSERT INTO users SELECT generate_series(1, 20), 0;"
    "CREATE VIEW totals AS SELECT k, sum(cents) AS total FROM orders GROUP BY k;"
    "CREATE VIEW best AS SELECT k FROM totals WHERE total = (SELECT max(total) FROM totals);"
    "CREATE FUNCTION price(text) RETURNS int LANGUAGE sql"
    "    AS 'SELECT cents FROM products WHERE sku = $1';"
    "CREATE FUNCTION top() RETURNS int IMMUTABLE LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN (SELECT max(cents) FROM orders); END';"
    "CREATE FUNCTION below_top(int) RETURNS int RETURN top() - $1;"
    "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN"
    "    INSERT INTO events VALUES (NEW.k, ''changed''); RETURN NEW; END';"
    "CREATE TRIGGER tidy BEFORE UPDATE ON customers FOR EACH ROW EXECUTE FUNCTION tidy();"
    "CREATE FUNCTION keep_most() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN"
    "    ASSERT (SELECT count(*) FROM gone) < 19; RETURN NULL; END';"
    "CREATE TRIGGER most AFTER DELETE ON users REFERENCING OLD TABLE gone"
    "    EXECUTE FUNCTION keep_most();"
    "CREATE FUNCTION rank_user() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN"
    "    NEW.seen := (SELECT count(*) FROM users); RETURN NEW; END';"
    "CREATE TRIGGER ranks BEFORE UPDATE ON users FOR EACH ROW EXECUTE FUNCTION rank_user()";

/* A statement, and a part of its refusal; or NULL if it must pass. */
struct verdict {
    const char *sql, *why;
};

#define PASSES NULL
#define JOINS "joins rows"
#define KEEPS "keeps rows"
#define NEEDS "subquery needs"
#define CHANCE "decide for itself"
#define NEWEST \
    "DELETE FROM orders WHERE cents NOT IN (SELECT cents FROM orders ORDER BY 1 DESC LIMIT 50)"

static const struct verdict reads[] = {
    {"SELECT upper(sku), price(sku), now() > '2000-01-01', random() < 2 FROM orders WHERE cents > "
     "50;",
     PASSES},
    {"SELECT k, name, n, p.cents FROM customers JOIN orders USING (k) JOIN products p USING (sku)",
     PASSES},
    {"SELECT c.k, n, what FROM customers c, orders o, events_rest e WHERE e.k = o.k AND o.k = c.k",
     PASSES},
    {"SELECT c.*, count(n) FROM customers c LEFT JOIN orders o ON o.k = c.k GROUP BY c.k", PASSES},
    {"SELECT k, count(n), max(name) FROM customers FULL JOIN orders USING (k) GROUP BY k", PASSES},
    {"SELECT k, what FROM events RIGHT JOIN orders USING (k) LEFT JOIN products USING (sku)",
     PASSES},
    {"SELECT sku, sum(cents) FROM orders JOIN customers USING (k) WHERE k = 8 GROUP BY 1 ORDER BY "
     "1 LIMIT 1",
     PASSES},
    {"SELECT k, (SELECT count(*) FROM orders o WHERE o.k = c.k) FROM customers c"
     " WHERE NOT EXISTS (SELECT FROM events e WHERE e.k = c.k) AND k NOT IN (SELECT k FROM orders "
     "WHERE n = 3)",
     PASSES},
    {"SELECT c.k, l.cents FROM customers c LEFT JOIN LATERAL"
     " (SELECT * FROM orders WHERE k = c.k ORDER BY n DESC LIMIT 1) l ON true",
     PASSES},
    {"SELECT DISTINCT k, sum(cents) OVER (PARTITION BY k ORDER BY n) FROM orders", PASSES},
    {"SELECT * FROM (SELECT DISTINCT ON (k) k, n FROM orders ORDER BY k, n DESC) x", PASSES},
    {"WITH big AS MATERIALIZED (SELECT * FROM totals WHERE total > 90) SELECT name, total FROM big "
     "JOIN customers USING (k)",
     PASSES},
    {"SELECT k FROM orders UNION ALL (SELECT k FROM customers EXCEPT SELECT k FROM events)",
     PASSES},
    {"SELECT login, count(*) FROM users a JOIN users b USING (login) GROUP BY login", PASSES},
    {"SELECT k FROM orders WHERE sku = (SELECT sku FROM products ORDER BY cents DESC, sku LIMIT "
     "1)",
     PASSES},
    {"SELECT k, r, t FROM orders JOIN (SELECT sku, rank() OVER w AS r, sum(cents) OVER w AS t FROM "
     "products WINDOW w AS (ORDER BY cents)) p USING (sku)",
     PASSES},
    {"SELECT k, (SELECT string_agg(sku, '+' ORDER BY cents, sku) FROM products) FROM customers",
     PASSES},
    {"SELECT k, ARRAY(SELECT n FROM orders WHERE k = c.k AND n = 2) FROM customers c", PASSES},
    {"SELECT count(*), max(cents) FROM products", PASSES},
    {"WITH RECURSIVE r(i) AS (VALUES (1) UNION SELECT i + 1 FROM r WHERE i < 3) TABLE r", PASSES},

    {"SELECT count(*) FROM orders WHERE k = 8", "--key 8."},
    {"SELECT sku, count(*) FROM orders GROUP BY sku", "groups rows"},
    {"SELECT o.k, count(*) FROM customers c LEFT JOIN orders o ON o.k = c.k GROUP BY o.k",
     "groups rows"},
    {"SELECT k, count(*) FROM orders GROUP BY ROLLUP (k)", "grouping sets"},
    {"SELECT k FROM customers ORDER BY k", "ORDER BY"},
    {"SELECT k FROM customers WHERE k = 1 OR credit = 0 LIMIT 3", "LIMIT"},
    {"SELECT DISTINCT sku FROM orders", "DISTINCT"},
    {"SELECT rank() OVER (ORDER BY k) FROM orders", "a window"},
    {"SELECT * FROM best", "view public.best"},
    {"SELECT FROM orders o JOIN customers c ON c.k = o.n", JOINS},
    {"SELECT FROM orders o JOIN users u ON u.login = o.k::text", JOINS},
    {"SELECT FROM orders o, customers c WHERE c.k = o.k OR n = 1", JOINS},
    {"SELECT FROM orders a, orders b LEFT JOIN products ON true, LATERAL (SELECT a.k) l WHERE l.k "
     "= a.k",
     JOINS},
    {"SELECT FROM products LEFT JOIN orders USING (sku)", KEEPS},
    {"SELECT FROM orders FULL JOIN products USING (sku)", KEEPS},
    {"SELECT FROM products p WHERE EXISTS (SELECT FROM orders WHERE sku = p.sku)", NEEDS},
    {"SELECT FROM customers c WHERE k IN (SELECT n FROM orders)", NEEDS},
    {"SELECT (SELECT count(*) FROM orders o LEFT JOIN events e ON e.k = c.k AND o.k = c.k) FROM "
     "customers c",
     "an aggregate"},
    {"SELECT sku FROM orders UNION SELECT name FROM customers", "compares rows"},
    {"SELECT sku FROM orders UNION ALL SELECT sku FROM products", "One side"},
    {"WITH RECURSIVE r AS (SELECT k FROM orders UNION SELECT o.n FROM orders o, r WHERE o.k = r.k) "
     "TABLE r",
     "rows of several keys"},
    {"SELECT below_top(cents) FROM orders", "may use table public.orders"},
    {"SELECT pg_relation_size('orders')", "its own server"},
    {"SELECT relname FROM pg_class", "its own pg_class"},
    {"TABLE versions", "its own public.versions"},
    {"SELECT ctid FROM orders", "system column"},
    {"SELECT k FROM orders WHERE cents > (SELECT random())", CHANCE},
    {"SELECT k, r FROM orders, random() r", CHANCE},
    {"SELECT k FROM orders WHERE sku = (SELECT sku FROM products LIMIT 1)", CHANCE},
    {"SELECT FROM orders, (SELECT sku, row_number() OVER () FROM products ORDER BY 1, 2) p",
     CHANCE},
    {"SELECT FROM orders, (SELECT sum(cents) OVER (ROWS 1 PRECEDING) FROM products ORDER BY 1) p",
     CHANCE},
    {"SELECT (SELECT array_agg(sku ORDER BY cents) FROM products) FROM orders", CHANCE},
    {"SELECT ARRAY(SELECT sku FROM products ORDER BY cents) FROM orders", CHANCE},
    {"SELECT FROM customers c WHERE EXISTS (SELECT FROM orders o WHERE o.k = c.k GROUP BY ROLLUP "
     "(o.k) HAVING o.k IN (SELECT k FROM events WHERE k = 1) IS NULL)",
     NEEDS},
};

static const struct verdict backfills[] = {
    {"UPDATE orders o SET cents = cents + length(name) FROM customers c WHERE c.k = o.k RETURNING "
     "o.k, cents",
     PASSES},
    {"INSERT INTO customers SELECT k, 'new', total FROM totals"
     " ON CONFLICT (k) DO UPDATE SET credit = excluded.credit",
     PASSES},
    {"MERGE INTO orders o USING customers c ON o.k = c.k WHEN MATCHED AND n = 3 THEN DELETE"
     " WHEN NOT MATCHED THEN INSERT VALUES (1, c.k, 'tea', 1)",
     PASSES},
    {"WITH gone AS (DELETE FROM orders WHERE n = 2 RETURNING k),"
     " noted AS (INSERT INTO events SELECT k, 'gone' FROM gone) SELECT 'once'",
     PASSES},

    {NEWEST, "LIMIT"},
    {"DO $$ BEGIN " NEWEST "; END $$", "cannot be checked"},
    {"EXPLAIN ANALYZE " NEWEST, "cannot be checked"},
    {"UPDATE customers SET credit = (SELECT sum(cents) FROM orders)", "an aggregate"},
    {"INSERT INTO events VALUES (1, 'x')", "--key"},
    {"MERGE INTO orders o USING products p ON o.sku = p.sku WHEN NOT MATCHED THEN INSERT VALUES "
     "(9, 1)",
     KEEPS},
    {"UPDATE products SET cents = 1", "--reference"},
    {"UPDATE users SET seen = 1", "trigger ranks"},
    {"DELETE FROM users", "trigger most"},
    {"DELETE FROM versions", "its own public.versions"},
};

static const struct verdict scripts[] = {
    {"ALTER TABLE customers ADD tier int DEFAULT price('tea'); CREATE TEMP TABLE tiers (tier int, "
     "low int);"
     "INSERT INTO tiers VALUES (1, 0); INSERT INTO tiers VALUES (2, 50);"
     "CREATE TEMP TABLE sums AS SELECT sum(cents), k FROM orders GROUP BY k WITH DATA;"
     "SELECT k INTO TEMP quiet FROM customers EXCEPT SELECT k FROM events;"
     "UPDATE customers c SET tier = (SELECT max(tier) FROM tiers WHERE low < sum) FROM sums s "
     "WHERE s.k = c.k;"
     "DELETE FROM orders WHERE k IN (TABLE quiet);"
     "INSERT INTO versions VALUES ('1');"
     "CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END;"
     "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_constraint WHERE conname = 'buyer') THEN"
     " ALTER TABLE orders ADD CONSTRAINT buyer FOREIGN KEY (k) REFERENCES customers;"
     " CREATE INDEX ON orders (sku); END IF; END $$;"
     "SELECT set_config('search_path', '', false)",
     PASSES},

    {"ALTER TABLE orders ADD x int;\n" NEWEST, "on line 2"},
    {"DO $$ BEGIN EXECUTE 'DELETE FR' || 'OM ord' || 'ers WHERE cents < 0'; END $$",
     "reads rows of public.orders"},
    {"DO $$ BEGIN CREATE INDEX ON orders (n); " NEWEST "; END $$", "reads rows of public.orders"},
    {"CREATE PROCEDURE p() LANGUAGE sql AS $$ " NEWEST " $$; CALL p()", "reads rows"},
    {"CREATE TABLE t AS SELECT cents FROM orders; DELETE FROM orders WHERE cents = (SELECT "
     "max(cents) FROM t)",
     "an aggregate"},
    {"CREATE TABLE t AS SELECT k FROM orders; UPDATE t SET k = k + 1; DELETE FROM orders USING t "
     "WHERE t.k = orders.k",
     JOINS},
    {"CREATE TABLE t (sku text UNIQUE); INSERT INTO t SELECT sku FROM orders ON CONFLICT DO "
     "NOTHING",
     "ON CONFLICT"},
    {"CREATE TABLE t (id uuid DEFAULT gen_random_uuid()); INSERT INTO t DEFAULT VALUES; UPDATE "
     "orders SET sku = (TABLE t)",
     CHANCE},
    {"SELECT k INTO t FROM events; ALTER TABLE t ALTER k TYPE int USING k + 1; DELETE FROM orders "
     "WHERE k IN (TABLE t)",
     NEEDS},
    {"CREATE TABLE t (k int); CREATE FUNCTION next_key() RETURNS trigger LANGUAGE plpgsql"
     " AS 'BEGIN NEW.k := NEW.k + 1; RETURN NEW; END';"
     "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION next_key();"
     "INSERT INTO t SELECT k FROM events; DROP TRIGGER g ON t;"
     "DELETE FROM orders WHERE k IN (TABLE t)",
     NEEDS},
    {"CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
     "SELECT login INTO t FROM users; ALTER TABLE t ALTER login TYPE text COLLATE folded;"
     "CREATE TABLE u AS SELECT DISTINCT login FROM t",
     "DISTINCT"},
    {"SELECT count(*) INTO t FROM orders", "an aggregate"},
    {"CREATE MATERIALIZED VIEW m AS SELECT DISTINCT sku FROM orders", "DISTINCT"},
    {"CREATE MATERIALIZED VIEW m AS TABLE orders; DELETE FROM orders o USING m WHERE m.k = o.k",
     "last refresh"},
    {"ALTER TABLE customers ALTER credit TYPE int8 USING top()", "calls public.top"},
    {"CREATE RULE r AS ON DELETE TO events DO ALSO NOTHING; DELETE FROM events", "rule r"},
    {"CREATE POLICY p ON events USING (k < (SELECT max(k) FROM orders));"
     "ALTER TABLE events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
     "SET row_security = on; DELETE FROM events",
     "policy on public.events"},
};

#define MISSES "would miss"
#define BILL "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"

/* For key 8. */
static const struct verdict keyed[] = {
    {"SELECT count(*), max(o.ctid) IS NULL FROM customers JOIN orders o USING (k)"
     " LEFT JOIN events USING (k) JOIN products USING (sku) WHERE k = 8 ORDER BY 1 LIMIT 1",
     PASSES},
    {"SELECT total, top() > 0, (SELECT count(*) > 0 FROM pg_class) FROM totals WHERE '8' = k",
     PASSES},
    {"WITH c AS (SELECT * FROM customers WHERE k = 8) SELECT n FROM c JOIN orders USING (k)",
     PASSES},
    {"SELECT n FROM orders WHERE k IN (SELECT k FROM customers WHERE k = 8)", PASSES},
    {"SELECT n FROM orders WHERE k = (SELECT k FROM customers WHERE k = 8)", PASSES},
    {"SELECT * FROM (SELECT k FROM orders WHERE k = 8 UNION ALL SELECT k FROM customers ORDER BY "
     "1) x"
     " WHERE k = 8",
     PASSES},
    {"WITH RECURSIVE r AS (SELECT k, n FROM orders WHERE k = 8 AND n = 1 UNION"
     " SELECT o.k, o.n FROM orders o, r WHERE o.k = r.k AND o.n = r.n + 1) TABLE r",
     PASSES},
    {"INSERT INTO customers VALUES (8) ON CONFLICT (k) DO UPDATE SET credit = 1 RETURNING name",
     PASSES},
    {"WITH v(k) AS (VALUES (8), (8)) UPDATE orders o SET cents = 1 FROM v WHERE o.k = v.k "
     "RETURNING n",
     PASSES},

    {"SELECT count(*) FROM orders", "an aggregate"},
    {"TABLE totals", MISSES},
    {"DELETE FROM orders WHERE k = 9", MISSES},
    {"SELECT FROM users WHERE login = '8'", MISSES},
    {"SELECT FROM orders WHERE k = 8 OR n = 1", MISSES},
    {"SELECT FROM orders WHERE k NOT IN (SELECT k FROM customers WHERE k = 8)", MISSES},
    {"SELECT FROM orders o, (VALUES (8), (9)) v(k) WHERE o.k = v.k", MISSES},
    {"SELECT FROM customers c JOIN orders o ON o.n = c.k WHERE c.k = 8", MISSES},
    {"SELECT FROM customers c LEFT JOIN orders o ON o.k = c.k AND c.k = 8", MISSES},
    {"SELECT FROM orders a, LATERAL (SELECT a.k) l WHERE l.k = a.k", MISSES},
    {"WITH gone AS (DELETE FROM orders) SELECT 1", MISSES},
    {"UPDATE orders SET cents = (SELECT count(*) FROM orders) WHERE k = 8", "an aggregate"},
    {"WITH RECURSIVE r(k) AS (SELECT 8 UNION SELECT n FROM orders JOIN r USING (k)) TABLE r",
     "UNION"},
};

struct stage {
    struct testbed *bed;
    PGconn *plain, *shards[2];
};

static int compare_lines(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static const char *sorted(const char *text)
{
    const char **lines = (const char **)test_memory((strlen(text) + 1) * sizeof *lines), *all = "";
    size_t count = 0;

    for (char *rest = text_of("%s", text), *line; (line = strtok_r(rest, "\n", &rest));)
        lines[count++] = line;
    qsort((void *)lines, count, sizeof *lines, compare_lines);
    for (size_t i = 0; i < count; i++)
        all = text_of("%s%s\n", all, lines[i]);
    return all;
}

/* As query_text gives them. No value here has a comma. */
static const char *rows_of_csv(const char *csv)
{
    const char *rows = "", *at = strchr(csv, '\n');

    for (size_t length; at && *++at; at += length) {
        length = strcspn(at, ",\n");
        rows = text_of("%s%.*s%c", rows, length ? (int)length : 4, length ? at : "NULL",
                       at[length] == ',' ? '|' : '\n');
    }
    return rows;
}

static void assert_same_tables(const struct stage *stage)
{
    const char *all =
        "SELECT c::text FROM customers c UNION ALL SELECT o::text FROM orders o"
        " UNION ALL SELECT e::text FROM events e UNION ALL SELECT u::text FROM users u";

    assert_string_equal(sorted(text_of("%s\n%s", query_text(stage->shards[0], "%s", all),
                                       query_text(stage->shards[1], "%s", all))),
                        sorted(query_text(stage->plain, "%s", all)));
}

static void try_all(const struct stage *stage, const struct verdict *cases, size_t count,
                    bool is_ddl)
{
    for (const struct verdict *each = cases; each < cases + count; each++) {
        const char *const *arguments =
            is_ddl ? LIST("ddl", each->sql) : LIST("sql", "--all", "--csv", each->sql);
        const struct process *run =
            process_expect(shardctl_launch(stage->bed, (struct launch){.arguments = arguments}),
                           each->why != NULL);

        if (each->why) {
            assert_contains(run->err, each->why);
            assert_contains(run->err, "--per-shard");
            assert_string_equal(run->out, "");
        } else if (is_ddl) {
            run_sql(stage->plain, "%s; RESET search_path", each->sql);
        } else if (strstr(each->sql, "INSERT INTO customers") || *each->sql == 'M') {
            run_sql(stage->plain, "%s", each->sql);
        } else {
            assert_string_equal(sorted(rows_of_csv(run->out)),
                                sorted(query_text(stage->plain, "%s", each->sql)));
        }
    }
    assert_same_tables(stage);
}

static void each_shard_answers_for_itself_on_request(const struct stage *stage)
{
    struct testbed *bed = stage->bed;
    const char *count = "SELECT count(*) FROM orders";

    assert_string_equal(
        sorted(shardctl_ok(bed, "sql", "--all", "--per-shard", "--csv", count)->out),
        text_of("a,%s\nb,%s\nshard,count\n", query_text(stage->shards[0], "%s", count),
                query_text(stage->shards[1], "%s", count)));
    assert_contains(shardctl_ok(bed, "sql", "--all", "--csv", "SHOW work_mem")->out,
                    "shard,work_mem\na,");

    assert_contains(shardctl_ok(bed, "sql", "--all", "--per-shard", "--csv", "SELECT top()")->out,
                    text_of("b,%s\n", query_text(stage->shards[1], "SELECT top()")));

    json_t *gone = shardctl_json(
        bed, "sql", "--all", "--per-shard",
        "DELETE FROM orders WHERE cents = (SELECT max(cents) FROM orders) RETURNING k");
    assert_string_equal(json_text_at(gone, "columns.0"), "shard");
    assert_string_equal(json_text_at(gone, "rows.0.0"), "a");
    assert_contains(
        shardctl_fails(bed, "sql", "--all", "--per-shard", "SELECT setval('s', 1)")->err,
        "cannot call setval");

    shardctl_ok(bed, "ddl", "--per-shard", "CREATE TABLE counts AS SELECT count(*) FROM orders");
    assert_string_equal(query_text(stage->shards[1], "TABLE counts"),
                        query_text(stage->shards[1], "%s", count));
    assert_contains(shardctl_fails(bed, "sql", "--all", "TABLE counts")->err, "not registered");
}

static void a_keyed_statement_keeps_to_its_key(const struct stage *stage)
{
    struct testbed *bed = stage->bed;

    for (const struct verdict *each = keyed; each < keyed + sizeof keyed / sizeof *keyed; each++) {
        const struct process *run = process_expect(
            shardctl_start(bed, "sql", "--csv", "--type", "int", "--key", "8", each->sql),
            each->why != NULL);

        if (each->why)
            assert_contains(run->err, each->why);
        else
            assert_string_equal(sorted(rows_of_csv(run->out)),
                                sorted(query_text(stage->plain, "%s", each->sql)));
    }
    assert_same_tables(stage);
    shardctl_ok(bed, "sql", "--type", "int", "--key=-8", "DELETE FROM orders WHERE k = -8");
    shardctl_ok(bed, "sql", "--type", "text", "--key", "é]",
                "DELETE FROM users WHERE login = 'é]'");
    shardctl_ok(bed, "sql", "--type", "uuid", "--key", BILL,
                "DELETE FROM bills WHERE k = '" BILL "'");
    assert_contains(shardctl_ok(bed, "sql", "--type", "int", "--key", "8", "--per-shard", "--csv",
                                "SELECT count(*) FROM orders")
                        ->out,
                    "shard,count\n");
}

static void an_application_is_checked_if_its_role_can_get_the_tree(struct testbed *bed)
{
    struct testbed *host = testbed_new();
    const char *all = "SELECT count(*) FROM orders";

    shardctl_ok(host, "join", database_dsn(testbed_shard(bed, "a"), AS_APPLICATION));
    shardctl_ok(host, "sql", "--type", "int", "--key", "8", "SELECT FROM orders WHERE k = 8");
    assert_contains(shardctl_fails(host, "sql", "--type", "int", "--key", "8", all)->err,
                    "--per-shard");
    for (const char *const *name = LIST("a", "b"); *name; name++)
        run_sql(as_superuser(testbed_shard(bed, *name)), "REVOKE TEMP ON DATABASE %s FROM PUBLIC",
                testbed_shard(bed, *name)->name);
    shardctl_ok(host, "sql", "--type", "int", "--key", "8", all);
}

static void no_statement_cuts_ids_of_unknown_width(struct testbed *bed)
{
    const char *cut = "UPDATE bills SET label = lpad(id::text, 6, '0')";
    const char *const *cutting =
        LIST(cut, "UPDATE bills SET label = 'INV-' || lpad(nextval('s')::text, 6, '0')",
             "INSERT INTO bills (k, label) SELECT k, id::varchar(6) FROM (TABLE bills) b");

    for (const char *const *sql = cutting; *sql; sql++)
        assert_contains(shardctl_fails(bed, "sql", "--all", *sql)->err, "needs a MAXVALUE");
    shardctl_ok(bed, "sql", "--all",
                "UPDATE bills SET id = nextval('s'), old_id = id, label = left(label, 2)"
                " || lpad(nextval('bounded')::text, 6, '0') WHERE id % 2 = 0");
    assert_contains(shardctl_fails(bed, "ddl", cutting[1])->err, "public.s needs a MAXVALUE");

    const char *hint = strstr(shardctl_fails(bed, "ddl", cut)->err, "ALTER SEQUENCE");
    run_sql(as_operator(testbed_shard(bed, "b")), "%.*s", (int)strcspn(hint, ";"), hint);
    shardctl_ok(bed, "ddl", cut);
}

static void answer_is_one_databases_or_a_refusal(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct stage stage = {bed, .plain = as_operator(testbed_shard(testbed_new(), "plain"))};

    run_sql(stage.plain, "%s", schema);
    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "customers", "orders", "events", "bills", "--key", "k",
                "--accept", "hidden-query");
    shardctl_ok(bed, "table", "add", "users", "--key", "login", "--accept", "hidden-query");
    shardctl_ok(bed, "table", "add", "products", "--reference");
    shardctl_ok(bed, "table", "add", "versions", "--local");
    assert_string_equal(
        shardctl_ok(bed, "sql", "--all", "--csv", "SELECT count(*) FROM users")->out,
        "count\n20\n");

    testbed_add(bed, "b");
    stage.shards[0] = as_operator(testbed_shard(bed, "a"));
    stage.shards[1] = as_operator(testbed_shard(bed, "b"));
    try_all(&stage, reads, sizeof reads / sizeof *reads, false);
    a_keyed_statement_keeps_to_its_key(&stage);
    no_statement_cuts_ids_of_unknown_width(bed);
    try_all(&stage, backfills, sizeof backfills / sizeof *backfills, false);
    try_all(&stage, scripts, sizeof scripts / sizeof *scripts, true);
    assert_string_equal(shardctl_fails(bed, "sql", "--all", "SELECT nope FROM orders")->err,
                        "shardctl: shard \"a\": column \"nope\" does not exist\n");
    assert_lacks(shardctl_fails(bed, "ddl", "UPDATE orders SET nope = 1")->err, "Where");
    each_shard_answers_for_itself_on_request(&stage);
    an_application_is_checked_if_its_role_can_get_the_tree(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(answer_is_one_databases_or_a_refusal)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
