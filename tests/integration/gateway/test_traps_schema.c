/* The gateway while the shards' schema changes without it, and what it assumes of PostgreSQL. */
#include "router/base/error.h"
#include "tests/support/stages/gateway_stage.h"

static const char schema[] =
    "CREATE TYPE mood AS ENUM ('sad', 'glad');"
    "CREATE DOMAIN small AS int;"
    "CREATE TABLE notes (owner int8 PRIMARY KEY, price numeric(8, 2), mood mood, spare int);"
    "CREATE TABLE events (owner int8 NOT NULL, day int) PARTITION BY RANGE (day);"
    "CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);"
    "CREATE TABLE rates AS SELECT 1 AS rate;"
    "CREATE TABLE next_rates (LIKE rates);"
    "INSERT INTO notes SELECT i, 1.23, 'sad', i FROM generate_series(1, 20) AS i;"
    "INSERT INTO events SELECT i, 1 FROM generate_series(1, 20) AS i;"
    "CREATE FUNCTION answer() RETURNS int LANGUAGE sql RETURN 1;"
    "CREATE SCHEMA one; CREATE FUNCTION one.f() RETURNS int LANGUAGE sql RETURN 1;"
    "CREATE SCHEMA two; CREATE FUNCTION two.f() RETURNS int LANGUAGE sql RETURN 2;"
    "CREATE VIEW counted AS SELECT count(*) FROM notes;"
    "CREATE VIEW doubled AS SELECT rate * 2 AS rate FROM rates;"
    "CREATE MATERIALIZED VIEW kept AS TABLE rates";

struct stage {
    struct testbed *bed;
    PGconn *shard, *reader;
};

/* One shard is enough here. */
static struct stage stage_new(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "notes", "events", "--key", "owner");
    shardctl_ok(bed, "table", "add", "rates", "next_rates", "--reference");

    PGconn *shard = as_superuser(testbed_shard(bed, "a"));
    run_sql(shard, "SET ROLE " OPERATOR_USER "; SET session_replication_role = replica");
    return (struct stage){bed, shard, as_operator(gateway_new(bed, NULL, WITH_OPERATOR_CLASSES))};
}

static void a_change_after_the_snapshot_is_an_error(void **state)
{
    static const struct {
        const char *change, *query, *sqlstate;
    } cases[] = {
        {"ALTER TABLE notes ALTER spare TYPE int USING spare + 1", "TABLE notes", "40001"},
        {"TRUNCATE early; INSERT INTO early VALUES (1, 1)", "TABLE events", "40001"},
        {"TRUNCATE rates; INSERT INTO rates VALUES (2)", "TABLE doubled", "40001"},
        {"REFRESH MATERIALIZED VIEW kept", "TABLE kept", "40001"},
        {"ALTER TABLE notes DROP spare, ADD spare int DEFAULT 7", "TABLE notes", "SR011"},
        {"INSERT INTO next_rates VALUES (3); ALTER TABLE rates RENAME TO old_rates;"
         "ALTER TABLE next_rates RENAME TO rates",
         "TABLE rates", "40001"},
    };
    const struct stage stage = stage_new();

    (void)state;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        /* This takes the snapshot on both connections, and locks no table of the application. */
        run_sql(stage.reader, "BEGIN; CREATE FOREIGN TABLE shardring.other (ring jsonb)"
                              "    SERVER shardring_a OPTIONS (table_name 'gateway_ring');"
                              "TABLE shardring.other; TABLE shardring.gateway_ring");
        run_sql(stage.shard, "%s", cases[i].change);
        expect_sqlstate(stage.reader, cases[i].sqlstate, "%s", cases[i].query);
        run_sql(stage.reader, "ROLLBACK");
        assert_string_not_equal(assert_same_rows(stage.shard, stage.reader, cases[i].query), "");
    }
}

static void only_a_change_that_matters_makes_it_out_of_date(void **state)
{
    static const char *const harmless[] = {
        "CREATE TABLE late PARTITION OF events DEFAULT; INSERT INTO events VALUES (1, 11)",
        "ALTER TABLE events DETACH PARTITION early",
        "CREATE INDEX ON notes (price)",
        "ALTER TABLE notes ALTER spare SET DEFAULT 1, ADD CHECK (spare > 0), SET (fillfactor = 90)",
        "GRANT SELECT ON notes, counted, kept TO PUBLIC",
        "ANALYZE",
        "RESET ROLE",
        "ALTER ROLE CURRENT_USER SET shardring.per_shard = on",
        "ALTER ROLE CURRENT_USER RESET shardring.per_shard",
        "VACUUM (FULL, FREEZE) notes, pg_proc, pg_rewrite, pg_enum",
        "SET ROLE " OPERATOR_USER,
        "REFRESH MATERIALIZED VIEW kept",
        "CREATE TEMP TABLE t (n int); CREATE TEMP VIEW v AS TABLE t",
        "CREATE FUNCTION pg_temp.f(int) RETURNS int LANGUAGE sql RETURN 1",
        "CREATE DOMAIN pg_temp.n AS int CHECK (VALUE > 0)",
        "CREATE TYPE pg_temp.e AS ENUM ('x')",
        "CREATE TYPE pg_temp.r AS RANGE (subtype = int)",
        "CREATE OPERATOR pg_temp.! (rightarg = int, function = pg_temp.f)",
        "CREATE COLLATION pg_temp.c FROM \"C\"",
        "CREATE TEXT SEARCH DICTIONARY pg_temp.d (template = simple)",
        "CREATE TEXT SEARCH CONFIGURATION pg_temp.s (copy = simple)",
    };
    static const struct {
        const char *change, *query;
    } cases[] = {
        {"ALTER TABLE notes ALTER price TYPE numeric(10, 4) USING 1.2345", "TABLE notes"},
        {"ALTER TABLE notes ADD extra int DEFAULT 1", "TABLE notes"},
        {"ALTER TABLE notes RENAME extra TO more", "SELECT owner FROM notes"},
        {"ALTER TABLE notes DROP more, DROP spare, ADD spare uuid", "TABLE notes"},
        {"CREATE OR REPLACE VIEW counted AS SELECT count(*) + 1 AS count FROM notes",
         "TABLE counted"},
        {"CREATE OR REPLACE FUNCTION answer() RETURNS int LANGUAGE sql RETURN 2",
         "SELECT answer() FROM rates"},
        {"ALTER TYPE mood RENAME VALUE 'sad' TO 'x'; ALTER TYPE mood RENAME VALUE 'glad' TO 'sad';"
         "ALTER TYPE mood RENAME VALUE 'x' TO 'glad'",
         "SELECT mood < 'sad' FROM notes"},
        {"ALTER DOMAIN small ADD CHECK (VALUE < 5)", "SELECT rate::small FROM rates"},
        {"ALTER DOMAIN small SET NOT NULL", "SELECT rate::small FROM rates"},
        {"ALTER SCHEMA one RENAME TO x; ALTER SCHEMA two RENAME TO one; ALTER SCHEMA x RENAME TO "
         "two",
         "SELECT one.f() FROM rates"},
        {"DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET TimeZone = 3', current_database()); "
         "END $$",
         "TABLE rates"},
    };
    const struct stage stage = stage_new();

    (void)state;
    for (size_t i = 0; i < LENGTH(harmless); i++) {
        run_sql(stage.shard, "%s", harmless[i]);
        assert_same_rows(stage.shard, stage.reader,
                         text_of("SELECT * FROM counted, kept, events -- after %s\n", harmless[i]));
    }
    run_sql(stage.shard, "DISCARD TEMP; DROP TABLE early");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        run_sql(stage.shard, "%s", cases[i].change);
        assert_contains(expect_sqlstate(stage.reader, "SR011", "%s", cases[i].query),
                        "shardctl gateway refresh");
        shardctl_ok(stage.bed, "gateway", "refresh");
        assert_same_rows(stage.shard, stage.reader, cases[i].query);
    }
    run_sql(stage.shard, "DROP TABLE events");
    expect_sqlstate(stage.reader, "SR011", "TABLE events");
}

/* As if the extension had made the table, here and on the shard. */
static void an_extensions_table_has_the_shards_rows(void **state)
{
    const struct stage stage = stage_new();
    static const char adopt[] = "CREATE EXTENSION hstore; CREATE TABLE IF NOT EXISTS rates ();"
                                "CREATE TABLE units AS SELECT 1 AS n;"
                                "GRANT SELECT ON units TO PUBLIC;"
                                "ALTER EXTENSION hstore ADD TABLE rates;"
                                "ALTER EXTENSION hstore ADD TABLE units";

    (void)state;
    shardctl_ok(stage.bed, "gateway", "drop", "--yes");

    struct database *gateway = gateway_prepare(stage.bed, NULL, WITH_OPERATOR_CLASSES);
    PGconn *superuser = as_superuser(gateway);
    run_sql(superuser, "%s", adopt);
    run_sql(stage.shard,
            "RESET ROLE; %s; UPDATE pg_extension SET extconfig = ARRAY['units'::regclass],"
            "    extcondition = '{WHERE n > 1}' WHERE extname = 'hstore'",
            adopt);
    assert_contains(shardctl_fails(stage.bed, "gateway", "create", gateway->dsn)->err,
                    "ALTER EXTENSION hstore DROP TABLE public.rates; DROP TABLE public.rates;");
    run_sql(superuser, "ALTER EXTENSION hstore DROP TABLE rates; DROP TABLE rates");
    shardctl_ok(stage.bed, "gateway", "create", gateway->dsn);
    assert_string_equal(query_text(as_operator(gateway), "SELECT * FROM rates, units"), "1|1");

    run_sql(stage.shard, "INSERT INTO units VALUES (2)");
    assert_contains(shardctl_fails(stage.bed, "gateway", "refresh")->err,
                    "has its own table public.units");
}

/* The functions, other than exports, that call one of those whose names match. */
static const char *callers_of(PGconn *database, const char *pattern, const char *condition)
{
    return query_text(
        database,
        "WITH own AS (SELECT * FROM pg_proc WHERE pronamespace = 'shardring'::regnamespace"
        "                AND prokind <> 'a'),"
        "     folded AS (SELECT proname FROM own WHERE provolatile = 'i' AND proname ~ '%s')"
        "SELECT (SELECT count(*) > 1 FROM folded), string_agg(own.proname, ' ') FROM own, folded"
        " WHERE %s AND own.oid::regproc::text <> 'shardring.' || folded.proname"
        "   AND regexp_replace(pg_get_functiondef(own.oid), $$--[^\\n]*|'[^']*'$$, '', 'g')"
        "       ~ ('\\m' || folded.proname || '\\(')",
        pattern, condition);
}

static void each_type_of_key_leads_to_its_shard(void **state)
{
    static const struct {
        const char *type, *value, *compared_as;
    } keys[] = {
        {"int2", "i - 6", "int8"},
        {"int4", "(i - 6) * 100", "int2"},
        {"int8", "(i - 6) * 100000000", "int4"},
        {"number", "(i - 6) * 10000000000", "int8"},
        {"text", "chr(220 + i)", "varchar"},
        {"varchar(9)", "i", "text"},
        {"uuid", "md5(i::text)", "uuid"},
    };
    struct testbed *bed = testbed_new();
    const char *tables = "CREATE DOMAIN number AS int8;";

    (void)state;
    for (size_t i = 0; i < LENGTH(keys); i++)
        tables = text_of("%s CREATE TABLE t%zu (key %s PRIMARY KEY);"
                         "INSERT INTO t%zu SELECT (%s)::%s FROM generate_series(1, 12) AS i;",
                         tables, i, keys[i].type, i, keys[i].value, keys[i].type);
    testbed_found(bed, tables);
    shardctl_ok(bed, "table", "add", "t0", "t1", "t2", "t3", "t4", "t5", "t6", "--key", "key");
    testbed_add(bed, "b");

    PGconn *reader = as_application(gateway_new(bed, NULL, WITH_OPERATOR_CLASSES));
    for (size_t i = 0; i < LENGTH(keys); i++) {
        const PGresult *ends = query_rows(
            reader, "SELECT DISTINCT ON (_shard) key, _shard FROM by_shard.t%zu ORDER BY 2", i);

        assert_int_equal(PQntuples(ends), 2);
        for (int row = 0; row < 2; row++) {
            const char *plan = query_text(reader, "EXPLAIN SELECT FROM t%zu WHERE key = '%s'::%s",
                                          i, PQgetvalue(ends, row, 0), keys[i].compared_as);

            assert_contains(plan, text_of("_%s t%zu", PQgetvalue(ends, row, 1), i));
            assert_lacks(plan, "Append");
        }
        assert_int_equal(query_integer(reader,
                                       "SELECT sum((SELECT count(*) FROM t%zu WHERE key = k::%s))"
                                       "  FROM (SELECT key::%s FROM t%zu OFFSET 0) AS keys(k)",
                                       i, keys[i].compared_as, keys[i].compared_as, i),
                         12);
    }
}

static void assert_no_plan_keeps_a_folded_value(const struct stage *stage)
{
    assert_string_equal(
        callers_of(stage->shard, "^export_", "own.proname !~ '^export_[0-9a-f]{12}_'"), "t|NULL");

    /* In the gateway they discard all plans, so one may call another. */
    assert_string_equal(
        callers_of(stage->reader, "^(expected_|may_read)", "own.provolatile <> 'i'"), "t|NULL");
}

static void assert_locking_is_refused(const struct stage *stage)
{
    static const char *const tables[] = {"notes", "by_shard.notes", "rates", "doubled"};

    run_sql(stage->reader, "CREATE TEMP TABLE own AS SELECT 1 AS n");
    for (size_t i = 0; i < LENGTH(tables); i++) {
        assert_contains(
            expect_sqlstate(stage->reader, "25006", "SELECT FROM %s FOR UPDATE", tables[i]),
            "cannot change or lock rows");
        expect_sqlstate(stage->reader, "25006", "UPDATE own SET n = 2 FROM %s", tables[i]);
        run_sql(stage->reader, "WITH t AS MATERIALIZED (TABLE %s) UPDATE own SET n = 2 FROM t",
                tables[i]);
    }
}

static void only_exports_fold_values_and_no_row_is_locked(void **state)
{
    const struct stage stage = stage_new();

    (void)state;
    assert_no_plan_keeps_a_folded_value(&stage);
    assert_locking_is_refused(&stage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_change_after_the_snapshot_is_an_error),
        TEST(only_a_change_that_matters_makes_it_out_of_date),
        TEST(an_extensions_table_has_the_shards_rows),
        TEST(each_type_of_key_leads_to_its_shard),
        TEST(only_exports_fold_values_and_no_row_is_locked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
