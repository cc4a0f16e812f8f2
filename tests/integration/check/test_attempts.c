/* What the preflight tries or measures, where the system catalog could only let it guess. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/link.h"
#include "tests/support/stages/refusals.h"

static void table_that_takes_no_delete_is_refused_on_either_end(void **state)
{
    (void)state;
    static const char tables[] =
        "CREATE TABLE filtered (k int PRIMARY KEY, v text);"
        "CREATE TABLE listed (k int PRIMARY KEY, v text);"
        "CREATE TABLE parts (k int NOT NULL) PARTITION BY HASH (k);"
        "CREATE TABLE part PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0);"
        "CREATE TABLE doubled (k int NOT NULL, twice int GENERATED ALWAYS AS (2 * k) STORED);"
        "ALTER TABLE doubled REPLICA IDENTITY FULL; CREATE TABLE plans (n int)";
    struct testbed *bed = testbed_new();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");

    testbed_found(bed, tables);
    database_define(b, tables);
    shardctl_ok(bed, "table", "add", "filtered", "listed", "parts", "doubled", "--key", "k");
    shardctl_ok(bed, "table", "add", "plans", "--local");
    run_sql(as_operator(a), "SET client_min_messages = error; CREATE PUBLICATION p FOR TABLE"
                            "    filtered WHERE (v <> 'x'), listed (v), doubled, plans");
    run_sql(as_operator(b), "SET client_min_messages = error;"
                            "CREATE PUBLICATION p FOR TABLE parts, plans");

    const bool newer = PQserverVersion(as_operator(a)) >= 180000;
    json_t *findings = refused_add(bed, "b", b->dsn);
    expect_problems(findings,
                    CAUSES({"deleted from table public.filtered", "WHERE", "IDENTITY FULL"},
                           {"deleted from table public.listed", "Column list", NULL},
                           {"deleted from table public.part", "replica identity", NULL},
                           {"deleted from table public.plans", NULL, NULL},
                           {"publications would cover one shard", NULL, "--accept publication"},
                           {newer ? "public.doubled" : NULL, "generated", "USING INDEX"}));

    run_sql(as_operator(a), "ALTER PUBLICATION p SET TABLE filtered WHERE (v <> 'x'), plans;"
                            "ALTER TABLE filtered REPLICA IDENTITY FULL");
    run_sql(as_operator(b), "DROP PUBLICATION p");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "publication");
}

static void what_a_move_cannot_compute_again_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE FUNCTION salted(k int) RETURNS text IMMUTABLE LANGUAGE plpgsql"
                       "    AS $$BEGIN RETURN current_setting('app.salt') || k; END$$;"
                       "CREATE TABLE t (k int PRIMARY KEY); CREATE INDEX salty ON t (salted(k));"
                       "CREATE TABLE u (k int PRIMARY KEY,"
                       "                v text GENERATED ALWAYS AS (salted(k)) STORED);"
                       "SET app.salt = x; INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)");
    database_define(
        testbed_shard(bed, "a"),
        "CREATE FUNCTION stamp() RETURNS text IMMUTABLE RETURN clock_timestamp();"
        "CREATE FUNCTION half(k int) RETURNS numeric IMMUTABLE RETURN k / 2.0;"
        "CREATE TABLE w (k int PRIMARY KEY, h numeric(5, 1) GENERATED ALWAYS AS (half(k))"
        "    STORED, v text GENERATED ALWAYS AS (stamp()) STORED);"
        "INSERT INTO w VALUES (1);"
        "CREATE TABLE own AS SELECT 1 AS n; CREATE TABLE common AS TABLE own;"
        "CREATE FUNCTION own() RETURNS int IMMUTABLE RETURN (TABLE own);"
        "CREATE FUNCTION common() RETURNS int IMMUTABLE RETURN (TABLE common);"
        "CREATE TABLE x (k int PRIMARY KEY, a int GENERATED ALWAYS AS (common()) STORED,"
        "                b int GENERATED ALWAYS AS (own()) STORED); INSERT INTO x VALUES (1)");
    shardctl_ok(bed, "table", "add", "common", "--reference");
    shardctl_ok(bed, "table", "add", "t", "u", "w", "x", "--key", "k");
    expect_problems(findings_of(1, bed, "check"),
                    CAUSES({"cannot compute index public.salty", "salted", NULL},
                           {"cannot compute column public.u.v", "app.salt", NULL},
                           {"would change column public.w.v", "no longer", "DROP EXPRESSION"},
                           {"would change column public.x.b", "reads table public.own", NULL},
                           {"would not be registered", "public.own", NULL}));
}

static void equal_hashes_are_no_conflict_and_equal_values_are(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE EXTENSION citext; CREATE TABLE t (k int PRIMARY KEY,"
                       "    n numeric UNIQUE, big int8 UNIQUE, name citext UNIQUE, exact citext);"
                       "CREATE UNIQUE INDEX ON t (exact text_pattern_ops)");
    shardctl_ok(bed, "table", "add", "t", "--key", "k", "--accept", "unique");
    testbed_add(bed, "b");

    PGconn *a = as_operator(testbed_shard(bed, "a")), *b = as_operator(testbed_shard(bed, "b"));
    run_sql(a, "INSERT INTO t VALUES (%d, 5, 0, 'Ann', 'Ann')", key_on(bed, "a", 1));
    run_sql(b, "INSERT INTO t VALUES (%d, -5, 4294967297, 'Bob', 'ANN')", key_on(bed, "b", 1));
    shardctl_ok(bed, "remove", "b", "--dry-run");

    run_sql(b, "INSERT INTO t VALUES (%d, 5.00, 1, 'ANN')", key_on(bed, "b", 100));
    json_t *findings = findings_of(1, bed, "remove", "b");
    expect_problems(findings, CAUSES({"t_n_key", "(5.00)", NULL}, {"t_name_key", "(ANN)", NULL}));
    assert_lacks(
        json_text_at(expect_finding(findings, "problem", (struct cause){.message = "t_n_key"}),
                     "detail"),
        "-5");
}

/* As on Supabase, a SET statement works although the privilege seems to be missing. */
static void role_that_may_only_use_a_set_statement_can_move(void **state)
{
    (void)state;
    static const char imitation[] =
        "ALTER FUNCTION pg_catalog.set_config RENAME TO real_set_config;"
        "CREATE FUNCTION pg_catalog.set_config(name text, value text, is_local bool) RETURNS text"
        " LANGUAGE plpgsql AS $$BEGIN"
        "    IF name = 'session_replication_role' THEN RAISE insufficient_privilege; END IF;"
        "    RETURN pg_catalog.real_set_config(name, value, is_local); END$$;"
        "ALTER FUNCTION pg_catalog.set_config OWNER TO " OPERATOR_USER ";"
        "CREATE OR REPLACE FUNCTION pg_catalog.has_parameter_privilege(text, text) RETURNS bool"
        " LANGUAGE sql RETURN false";
    struct testbed *bed = testbed_new();

    run_sql(as_superuser(testbed_shard(bed, "a")), "%s", imitation);
    run_sql(as_superuser(testbed_shard(bed, "b")), "%s", imitation);
    testbed_found(bed, "CREATE TABLE t (k int PRIMARY KEY); CREATE TABLE r (n int PRIMARY KEY);"
                       "INSERT INTO t SELECT generate_series(1, 40)");
    shardctl_ok(bed, "table", "add", "t", "--key", "k");
    shardctl_ok(bed, "table", "add", "r", "--reference");
    testbed_add(bed, "b");
    shardctl_ok(bed, "sql", "--reference", "INSERT INTO r VALUES (1)");
    assert_int_equal(query_integer(as_operator(testbed_shard(bed, "b")), "TABLE r"), 1);
}

/* A link is never quicker than its delay, so these bounds hold on any machine. */
static void plan_gives_the_pause_and_refuses_one_that_cannot_fit(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE t (k int PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "t", "--key", "k");
    testbed_behind_link(bed, "b", 5);
    const char *dsn = testbed_dsn(bed, "b");

    json_t *finding = expect_finding(
        findings_of(1, bed, "add", "b", dsn, "--max-pause", "5ms"), "problem",
        (struct cause){"from \"a\" to \"b\" does not fit", "round trip", "--max-pause "});
    assert_true(
        strtol(strstr(json_text_at(finding, "hint"), "pause ") + strlen("pause "), NULL, 10) >= 10);

    json_t *plan = shardctl_json(bed, "add", "b", dsn, "--dry-run", "--max-pause", "0");
    assert_true(json_number_at(plan, "shards.1.round_trip_seconds") >= 0.005);
    assert_true(json_number_at(plan, "moves.0.pause_seconds") >= 0.005);
    assert_true(json_number_at(plan, "time.seconds") >= 0.5);

    assert_contains(shardctl_ok(bed, "add", "b", dsn, "--dry-run", "--report", "plan.html")->out,
                    "Moving keys pause for about");
    assert_contains(file_read(text_of("%s/plan.html", bed->directory), NULL), "Expected pause");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(table_that_takes_no_delete_is_refused_on_either_end),
        TEST(what_a_move_cannot_compute_again_is_refused),
        TEST(equal_hashes_are_no_conflict_and_equal_values_are),
        TEST(role_that_may_only_use_a_set_statement_can_move),
        TEST(plan_gives_the_pause_and_refuses_one_that_cannot_fit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
