/* `verify` finds what makes two shards answer otherwise than one database, and nothing else. */
#include <stdlib.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/stages/refusals.h"

static const char schema[] =
    "CREATE EXTENSION citext;"
    "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);"
    "CREATE TABLE products (id int PRIMARY KEY, name text); INSERT INTO products VALUES (1, 'tea');"
    "CREATE TABLE users (id serial PRIMARY KEY, k int NOT NULL);"
    "INSERT INTO users (k) SELECT generate_series(1, 40);"
    "CREATE TABLE wide (k int NOT NULL, part int, t text, c citext, n numeric, ns numeric[],"
    "                   r numrange, f float8, j jsonb) PARTITION BY LIST (part);"
    "CREATE TABLE wide_1 PARTITION OF wide FOR VALUES IN (1);"
    "CREATE TABLE wide_2 PARTITION OF wide FOR VALUES IN (2);"
    "CREATE MATERIALIZED VIEW names AS SELECT concat(name, '!') FROM products;"
    "CREATE MATERIALIZED VIEW stamped AS SELECT now(), name FROM products;"
    "CREATE MATERIALIZED VIEW shuffled AS SELECT random(), * FROM names;"
    "CREATE DOMAIN size AS int DEFAULT 1;"
    "CREATE EXTENSION ltree; CREATE FUNCTION fee(n int = 1) RETURNS int RETURN n + 1;"
    "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';"
    "CREATE TRIGGER stamp BEFORE UPDATE OF t ON wide FOR EACH ROW"
    "    WHEN (NEW.c IS DISTINCT FROM OLD.c OR NEW.t::varchar IN ('a', 'b'))"
    "    EXECUTE FUNCTION stamp('x');"
    "CREATE TRIGGER stamp BEFORE UPDATE ON users FOR EACH ROW EXECUTE FUNCTION stamp();"
    "INSERT INTO products VALUES (2, 'coffee')";

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

static void on_both(struct testbed *bed, const char *sql)
{
    run_sql(on(bed, "a"), "%s", sql);
    run_sql(on(bed, "b"), "%s", sql);
}

static void rows_that_two_shards_hold_in_mid_move_are_no_duplicates(struct testbed *bed)
{
    struct mover *mover = mover_add(bed, "b", "cut-over");

    assert_lacks(shardctl_run(bed, "verify")->out, "unique index");
    mover_run_to(mover, "settle");
    assert_lacks(shardctl_run(bed, "verify")->out, "unique index");

    /* The ring still names the source, whose copy is out of date. */
    shardctl_ok(bed, "sql", "--key", "2", "UPDATE users SET id = -2 WHERE k = 2");
    run_sql(on(bed, "a"), "INSERT INTO users VALUES (-2, 1)");
    assert_contains(shardctl_run(bed, "verify")->out, "(id)=(-2) with k 2 on shard \"b\"");
    run_sql(on(bed, "a"), "DELETE FROM users WHERE id = -2");
    mover_finish(mover);
    shardctl_ok(bed, "verify");
}

static void duplicates_are_found_as_each_index_would_find_them(struct testbed *bed)
{
    static const struct {
        const char *index, *column, *on_a, *on_b;
        bool clash;
    } cases[] = {
        {"wide_1 (lower(t)) WHERE t ~ '@'", "t", "'A@x'", "'a@X'", true},
        {"wide_1 (t) WHERE t <> 'same'", "t", "'same'", "'same'", false},
        {"wide_1 (t) NULLS NOT DISTINCT WHERE f = 7", "f", "7", "7", true},
        {"wide_1 (f, t)", "f", "8", "8", false},
        {"wide_1 (c)", "c", "'Ann'", "'aNN'", true},
        {"wide_1 (k, c)", "c", "'Bob'", "'Bob'", false},
        {"wide_1 (c) INCLUDE (k)", "c", "'Eve'", "'Eve'", true},
        {"wide (n, part)", "n", "1.0", "1.00", true},
        {"wide_1 (n) WHERE abs(n) = 5", "n", "5", "-5", false}, /* their hashes are equal */
        {"wide_1 (ns)", "ns", "'{1.0}'", "'{1.00}'", true},
        {"wide_1 (r)", "r", "'[1.0,2)'", "'[1,2.0)'", true},
        {"wide_1 (f) WHERE f < 1", "f", "'0'", "'-0'", true},
        {"wide_1 (j)", "j", "'{\"a\": 1.0}'", "'{\"a\": 1}'", true},
        {"wide_2 (n)", "n", "3", "3", false}, /* the rows are in the other partition */
        {"wide_1 (t COLLATE blind) WHERE length(t) > 5", "t", "'Straße'", "'STRÄSSE'", true},
    };
    enum { COUNT = sizeof cases / sizeof *cases };
    struct cause causes[COUNT + 3] = {{"users_pkey", "(id)=(1)", NULL},
                                      {"index excluded", "(c)=(Ann)", NULL}};
    size_t clashes = 2;

    on_both(bed, "ALTER TABLE wide_1 ADD CONSTRAINT excluded EXCLUDE USING hash (c WITH =)");
    run_sql(on(bed, "b"), "INSERT INTO users VALUES (1, 2)");
    for (size_t i = 0; i < COUNT; i++) {
        on_both(bed, text_of("CREATE UNIQUE INDEX case_%zu ON %s", i, cases[i].index));
        run_sql(on(bed, "a"), "INSERT INTO wide (k, part, %s) VALUES (1, 1, %s)", cases[i].column,
                cases[i].on_a);
        run_sql(on(bed, "b"), "INSERT INTO wide (k, part, %s) VALUES (2, 1, %s)", cases[i].column,
                cases[i].on_b);
        if (cases[i].clash)
            causes[clashes++].message = text_of("unique index case_%zu on", i);
    }
    expect_problems(findings_of(1, bed, "verify"), causes);

    run_sql(on(bed, "b"), "DELETE FROM users WHERE id = 1; DELETE FROM wide");
    run_sql(on(bed, "a"), "DELETE FROM wide");
}

/* More hashes collide than the first batch holds. */
static void duplicate_is_found_among_collisions_unless_accepted(struct testbed *bed)
{
    run_sql(on(bed, "a"), "INSERT INTO wide (k, part, n) SELECT 1, 2, generate_series(1, 2000)");
    run_sql(on(bed, "b"),
            "INSERT INTO wide (k, part, n) SELECT 2, 2, -generate_series(1, 2000);"
            "INSERT INTO wide (k, part, n) SELECT 2, 2, i FROM generate_series(1, 2000) i"
            " ORDER BY hash_record_extended(ROW(i::numeric), 0) DESC LIMIT 1");
    expect_problems(findings_of(1, bed, "verify"),
                    CAUSES({"case_7 on", NULL, NULL}, {"case_13 on", NULL, NULL}));
    shardctl_ok(bed, "index", "add", "case_7", "case_13", "--per-shard");
    shardctl_ok(bed, "verify");
}

static void code_is_compared(struct testbed *bed)
{
    static const char change[] =
        "CREATE OR REPLACE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql"
        "    AS 'BEGIN RETURN OLD; END';"
        "CREATE OR REPLACE TRIGGER stamp AFTER UPDATE ON users EXECUTE FUNCTION stamp();"
        "ALTER TABLE wide_2 DISABLE TRIGGER stamp;"
        "ALTER DOMAIN size SET DEFAULT 4; ALTER SEQUENCE users_id_seq INCREMENT 5;"
        "CREATE RULE keep AS ON DELETE TO users DO ALSO NOTIFY gone";

    run_sql(on(bed, "a"), "%s; CREATE EXTENSION hstore VERSION '1.4'", change);
    run_sql(on(bed, "b"), "CREATE EXTENSION hstore");

    json_t *findings = findings_of(1, bed, "verify");
    expect_problems(findings, CAUSES({"schemas of shards", "stamp AFTER UPDATE", NULL},
                                     {"in their code", "public.stamp()", "RETURN OLD"},
                                     {"extensions", "hstore: 1.4, or", "--accept extension"}));
    for (const char *const *line = LIST("wide_2 is disabled", "rule keep", "domain public.size: 4",
                                        "users_id_seq, step 5");
         *line; line++)
        expect_finding(findings, "problem", (struct cause){"schemas", *line, NULL});
    assert_contains(shardctl_fails(bed, "add", "c", testbed_dsn(bed, "c"))->err, "extension");

    run_sql(on(bed, "a"), "ALTER EXTENSION hstore UPDATE");
    run_sql(on(bed, "b"), "%s", change);
}

static void materialized_views_and_policies_are_compared(struct testbed *bed)
{
    on_both(bed, "CREATE MATERIALIZED VIEW few AS SELECT k FROM users WHERE k < 5;"
                 "CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM users, products");
    shardctl_ok(bed, "sql", "--reference", "UPDATE products SET name = 'cocoa' WHERE id = 2");
    run_sql(on(bed, "b"),
            "REFRESH MATERIALIZED VIEW names;"
            "REFRESH MATERIALIZED VIEW total WITH NO DATA; DROP MATERIALIZED VIEW few;"
            "CREATE MATERIALIZED VIEW few AS SELECT k FROM users WHERE k < 6 %s;"
            "CREATE MATERIALIZED VIEW extra AS SELECT 1;"
            "CREATE POLICY own ON users USING (k = 1); GRANT SELECT ON names TO PUBLIC",
            getenv("PG_BIN_NEWER") ? "AND EXISTS (TABLE products)" : "");
    expect_problems(findings_of(1, bed, "verify"),
                    CAUSES({"view public.names differs", "other rows", "REFRESH"},
                           {"view public.total differs", "not populated on \"b\"", "REFRESH"},
                           {"view public.few differs", "another query", NULL},
                           {"lacks some objects", "view public.extra", "\"a\" lacks"},
                           {"who may do what", "policy own", "REVOKE SELECT"}));
}

static void verify_proves_that_shards_answer_as_one_database(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    if (getenv("PG_BIN_NEWER"))
        testbed_use(bed, "b", database_new(server_new(getenv("PG_BIN_NEWER"), NULL)));
    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "products", "--reference");
    shardctl_ok(bed, "table", "add", "users", "wide", "--key", "k");
    for (const char *const *shard = LIST("a", "b"); *shard; shard++)
        run_sql(on(bed, *shard), "SET shardring.per_shard = on");

    rows_that_two_shards_hold_in_mid_move_are_no_duplicates(bed);
    /* The view was out of date on a when b got its own. */
    assert_int_equal(query_integer(on(bed, "a"), "SELECT count(*) FROM names"), 2);
    duplicates_are_found_as_each_index_would_find_them(bed);
    duplicate_is_found_among_collisions_unless_accepted(bed);
    code_is_compared(bed);
    materialized_views_and_policies_are_compared(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(verify_proves_that_shards_answer_as_one_database)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
