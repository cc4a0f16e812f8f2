/* Rows move although they break a constraint, which goes on checking the application's writes. */
#include "tests/support/cluster/mover.h"
#include "tests/support/stages/refusals.h"

/* Each table has rows that break one constraint. Only "plain" and "sound" are never broken. */
static const char schema[] =
    "CREATE DOMAIN small AS int;"
    "CREATE FUNCTION sound(n int) RETURNS bool LANGUAGE sql AS 'SELECT n IS NOT NULL';"
    "CREATE TABLE kinds (id int PRIMARY KEY, n int);"
    "CREATE TABLE \"Old %s\" (k int PRIMARY KEY, n int, kind int, sizes small[],"
    "    CONSTRAINT plain CHECK (k > 0), CONSTRAINT sound CHECK (sound(k)));"
    "CREATE TABLE parts (k int PRIMARY KEY, n int) PARTITION BY RANGE (k);"
    "CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (1000);"
    "CREATE TABLE high PARTITION OF parts DEFAULT;"
    "INSERT INTO kinds VALUES (1, -1);"
    "INSERT INTO \"Old %s\" SELECT i, -i, 7, ARRAY[i] FROM generate_series(1, 40) i;"
    "INSERT INTO parts SELECT i, -i FROM generate_series(1, 40) i;"
    "ALTER TABLE kinds ADD CHECK (n > 0) NOT VALID;"
    "ALTER TABLE \"Old %s\" ADD CONSTRAINT \"it's\" CHECK (n > 0 OR n < -99) NO INHERIT NOT VALID,"
    "    ADD FOREIGN KEY (kind) REFERENCES kinds NOT VALID;"
    "ALTER TABLE parts ADD CONSTRAINT positive CHECK (n > 0) NOT VALID;"
    "ALTER TABLE high VALIDATE CONSTRAINT positive;"
    "ALTER DOMAIN small ADD CONSTRAINT tiny CHECK (VALUE < 1) NOT VALID;"
    "COMMENT ON CONSTRAINT positive ON parts IS 'it''s new';"
    "COMMENT ON CONSTRAINT tiny ON DOMAIN small IS 'so is this'";

static const char *constraints_of(struct testbed *bed, const char *shard)
{
    return query_text(as_operator(testbed_shard(bed, shard)),
                      "SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid),"
                      "       obj_description(oid, 'pg_constraint') FROM pg_constraint"
                      " WHERE connamespace = 'public'::regnamespace ORDER BY 1, 2");
}

static void expect_checked_writes(PGconn *connection)
{
    expect_sqlstate(connection, "23514", "INSERT INTO \"Old %%s\" VALUES (100, -1)");
    expect_sqlstate(connection, "23514", "INSERT INTO parts VALUES (100, -1)");
    expect_sqlstate(connection, "23514", "SELECT 5::small");
    expect_sqlstate(connection, "23514", "SET LOCAL shardring.mover = on; SELECT 5::small");
}

static void rows_that_break_a_not_valid_constraint_move(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "kinds", "--reference");
    shardctl_ok(bed, "table", "add", "\"Old %s\"", "parts", "--key", "k");
    const char *rows = testbed_checksum(bed, "\"Old %s\""), *on_a = constraints_of(bed, "a");

    testbed_add(bed, "b");
    const char *on_b = constraints_of(bed, "b");
    assert_lacks(on_b, "exempt");
    assert_contains(on_b, "parts|positive|CHECK ((n > 0)) NOT VALID|it's new");
    expect_checked_writes(as_application(testbed_shard(bed, "b")));
    shardctl_ok(bed, "verify");

    /* Into a shard that is serving, and whose sessions have planned the constraints already. */
    PGconn *application = as_application(testbed_shard(bed, "a"));
    expect_checked_writes(application);
    struct mover *mover = mover_start(bed, LIST("remove", "b"), "verify");
    assert_contains(constraints_of(bed, "a"), "exempt");
    assert_contains(constraints_of(bed, "a"), "sound|CHECK (sound(k))|");
    expect_checked_writes(application);
    expect_sqlstate(as_superuser(testbed_shard(bed, "a")), "23514",
                    "SET LOCAL session_replication_role = replica; SET LOCAL shardring.mover = on;"
                    "SET LOCAL ROLE " APPLICATION_USER "; SELECT 5::small");
    run_sql(application, "CREATE TEMP TABLE alike (LIKE low INCLUDING CONSTRAINTS)");
    mover_kill(mover);
    expect_checked_writes(application);
    shardctl_ok(bed, "verify");
    shardctl_ok(bed, "abort");
    assert_string_equal(constraints_of(bed, "a"), on_a);

    shardctl_ok(bed, "remove", "b");
    assert_string_equal(constraints_of(bed, "a"), on_a);
    assert_string_equal(testbed_checksum(bed, "\"Old %s\""), rows);
    assert_int_equal(testbed_assert_placed(bed, "parts", "k"), 40);
}

/* The rows were written an hour ago, by a session with a setting, and beside a row of "plans". */
static const char fleeting_schema[] =
    "CREATE TABLE clock AS SELECT interval '1 hour' AS ago; CREATE TABLE plans AS SELECT 1 AS id;"
    "CREATE FUNCTION back_then() RETURNS timestamptz LANGUAGE sql"
    "    AS 'SELECT now() - coalesce(min(ago), ''0'') FROM clock';"
    "CREATE FUNCTION known(n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql"
    "    AS 'BEGIN SELECT id INTO STRICT n FROM plans; RETURN true; END';"
    "CREATE FUNCTION sound(n int) RETURNS bool LANGUAGE sql AS 'SELECT n IS NOT NULL';"
    "CREATE DOMAIN plan AS int CHECK (known(VALUE));"
    "CREATE TABLE tasks (k int PRIMARY KEY CONSTRAINT sound CHECK (sound(k)), plan plan,"
    "    due timestamptz CONSTRAINT future CHECK (due > back_then()),"
    "    tenant text CHECK (tenant = current_setting('app.tenant')));"
    "SET app.tenant = 'x';"
    "INSERT INTO tasks SELECT i, 1, now() - interval '1 min', 'x' FROM generate_series(1, 40) i";

static void rows_that_met_a_constraint_only_when_written_move(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, fleeting_schema);
    shardctl_ok(bed, "table", "add", "tasks", "--key", "k");
    const char *rows = testbed_checksum(bed, "tasks");

    assert_contains(
        shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered")->err,
        "public.tasks VALIDATE CONSTRAINT future");
    assert_string_equal(testbed_checksum(bed, "tasks"), rows);
    assert_contains(constraints_of(bed, "b"), "future|CHECK ((due > back_then())) NOT VALID|");
    assert_contains(constraints_of(bed, "b"), "sound|CHECK (sound(k))|");
    shardctl_ok(bed, "verify");
}

static const char reference_schema[] =
    "CREATE DOMAIN code AS text; CREATE TABLE t (k int PRIMARY KEY, kind text);"
    "CREATE TABLE kinds (note text, gone int, id code PRIMARY KEY, alias code UNIQUE, more code[],"
    "                    n int CONSTRAINT sound CHECK (n > 0));"
    "ALTER TABLE kinds DROP gone;"
    "INSERT INTO kinds VALUES ('a \"b\", (c)', 'x \"\\,)', 'y', '{z}'), (NULL, '', NULL, NULL),"
    "                         ('', 'used', 'w', NULL), ('', 'mend', NULL, NULL);"
    "ALTER DOMAIN code ADD CHECK (VALUE ~ '^[A-Z]') NOT VALID";

static void reference_rows_that_break_a_domain_are_copied_and_written(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    PGconn *a = as_operator(testbed_shard(bed, "a")), *b = as_operator(testbed_shard(bed, "b"));
    const char *rows = "SELECT kinds FROM kinds ORDER BY id";

    testbed_found(bed, reference_schema);
    shardctl_ok(bed, "table", "add", "t", "--key", "k");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered");
    shardctl_ok(bed, "table", "add", "kinds", "--reference");
    assert_string_equal(constraints_of(bed, "b"), constraints_of(bed, "a"));

    /* As a kill in that copy would leave it. */
    run_sql(b, "CALL shardring.set_exempt(%s, true)",
            query_text(b, "SELECT oid FROM pg_constraint WHERE conname = 'sound'"));
    shardctl_ok(bed, "resume");
    assert_string_equal(constraints_of(bed, "b"), constraints_of(bed, "a"));

    run_sql(b,
            "ALTER TABLE t ADD FOREIGN KEY (kind) REFERENCES kinds;"
            "INSERT INTO t VALUES (%d, 'used')",
            key_on(bed, "b", 1));
    assert_contains(shardctl_fails(bed, "sql", "--reference", "DELETE FROM kinds")->err, "(used)");
    shardctl_ok(bed, "sql", "--reference", "UPDATE kinds SET n = 1");
    shardctl_ok(bed, "sql", "--reference", "UPDATE kinds SET id = 'Mend' WHERE id = 'mend'");
    assert_string_equal(query_text(b, "%s", rows), query_text(a, "%s", rows));
    shardctl_ok(bed, "sql", "--reference", "DELETE FROM kinds WHERE id <> 'used'");
    assert_string_equal(query_text(b, "%s", rows), "(\"\",used,w,,1)");
}

static void generated_column_that_computes_another_value_stops_the_move(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    PGconn *a = as_operator(testbed_shard(bed, "a"));

    /* The table is empty, so the preflight cannot see what the function reads. */
    testbed_found(bed,
                  "CREATE TABLE rates AS SELECT 2 AS n;"
                  "CREATE FUNCTION rate(k int) RETURNS int IMMUTABLE RETURN k * (TABLE rates);"
                  "CREATE TABLE t (k int PRIMARY KEY, v int GENERATED ALWAYS AS (rate(k)) STORED)");
    shardctl_ok(bed, "table", "add", "t", "--key", "k");
    struct mover *mover =
        mover_start(bed, LIST("add", "b", testbed_dsn(bed, "b"), "accept", "unregistered"), "mark");
    run_sql(a, "INSERT INTO t SELECT generate_series(1, 40)");
    assert_contains(mover_fails(mover), "differs from its source");

    /* The same for rows that come after the checksum. */
    run_sql(a, "DELETE FROM t");
    mover = mover_start(bed, LIST("resume"), "cut-over");
    run_sql(a, "INSERT INTO t SELECT generate_series(1, 40)");
    assert_contains(mover_fails(mover), "computes another value");

    run_sql(as_operator(testbed_shard(bed, "b")), "INSERT INTO rates VALUES (2)");
    mover = mover_start(bed, LIST("resume"), "cut-over");
    run_sql(a, "UPDATE t SET k = k");
    mover_finish(mover);
    assert_int_equal(testbed_assert_placed(bed, "t", "k"), 40);
}

static void constraint_that_only_the_target_has_stops_the_move(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE t (k int PRIMARY KEY);"
                       "INSERT INTO t SELECT generate_series(1, 40)");
    shardctl_ok(bed, "table", "add", "t", "--key", "k");
    struct mover *mover = mover_add(bed, "b", "copy");
    run_sql(as_operator(testbed_shard(bed, "b")),
            "ALTER TABLE t ADD CONSTRAINT own CHECK (k < 0) NOT VALID");
    assert_contains(mover_fails(mover), "\"own\"");
}

static void domain_of_another_owner_is_refused_first(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    PGconn *superuser = as_superuser(testbed_shard(bed, "a"));

    testbed_found(bed, "CREATE DOMAIN small AS int; CREATE TABLE t (k int PRIMARY KEY, n small[]);"
                       "INSERT INTO t VALUES (1, '{5}');"
                       "ALTER DOMAIN small ADD CONSTRAINT tiny CHECK (VALUE < 1) NOT VALID");
    shardctl_ok(bed, "table", "add", "t", "--key", "k");
    run_sql(superuser, "ALTER DOMAIN small OWNER TO " SUPERUSER);

    json_t *findings = findings_of(1, bed, "check");
    expect_problems(findings, CAUSES({"column public.t.n break a constraint", "tiny", NULL}));
    follow_hints(superuser, findings);
    shardctl_ok(bed, "check");
}

static void nulls_under_a_not_valid_not_null_move(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    if (PQserverVersion(as_operator(testbed_shard(bed, "a"))) < 180000)
        skip();
    testbed_found(bed, "CREATE TABLE t (k int PRIMARY KEY, \"N\" int) PARTITION BY HASH (k);"
                       "CREATE TABLE p PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0);"
                       "INSERT INTO t SELECT generate_series(1, 40);"
                       "ALTER TABLE t ADD CONSTRAINT present NOT NULL \"N\" NOT VALID");
    shardctl_ok(bed, "table", "add", "t", "--key", "k");
    const char *before = constraints_of(bed, "a");

    testbed_add(bed, "b");
    struct mover *mover = mover_start(bed, LIST("remove", "b"), "verify");
    expect_sqlstate(as_application(testbed_shard(bed, "a")), "23514", "INSERT INTO t VALUES (99)");
    mover_finish(mover);
    assert_string_equal(constraints_of(bed, "a"), before);
    assert_int_equal(testbed_assert_placed(bed, "t", "k"), 40);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(rows_that_break_a_not_valid_constraint_move),
        TEST(rows_that_met_a_constraint_only_when_written_move),
        TEST(reference_rows_that_break_a_domain_are_copied_and_written),
        TEST(generated_column_that_computes_another_value_stops_the_move),
        TEST(constraint_that_only_the_target_has_stops_the_move),
        TEST(domain_of_another_owner_is_refused_first),
        TEST(nulls_under_a_not_valid_not_null_move),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
