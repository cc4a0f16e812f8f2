/* Users' functions that name objects with no schema work in every command, as they did before. */
#include "tests/support/cluster/mover.h"
#include "tests/support/stages/refusals.h"

/*
 * "fold" is planned with every query on the tables. It gets its last body after the indexes, which
 * version 17 would otherwise refuse to make.
 */
static const char tables[] =
    "CREATE EXTENSION unaccent;"
    "CREATE FUNCTION fold(v text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT v';"
    "CREATE FUNCTION least_price() RETURNS int LANGUAGE sql AS 'SELECT 1';"
    "CREATE FUNCTION fair(n int) RETURNS bool LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN n >= least_price(); END';"
    "CREATE DOMAIN price AS int CHECK (fair(VALUE));"
    "CREATE TABLE plans (id price PRIMARY KEY, name text, cents int CHECK (fair(cents)));"
    "CREATE TABLE users (k int PRIMARY KEY, name text, plan int REFERENCES plans);"
    "CREATE TABLE notes (name text); CREATE INDEX ON notes (fold(name));"
    "CREATE INDEX ON plans (fold(name)); CREATE UNIQUE INDEX ON users (fold(name));"
    "CREATE OR REPLACE FUNCTION fold(v text) RETURNS text IMMUTABLE LANGUAGE sql"
    "    AS 'SELECT unaccent(v)'";

static struct testbed *found_with_rows(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, tables);
    run_sql(as_operator(testbed_shard(bed, "a")),
            "INSERT INTO plans VALUES (1, 'one', 1), (2, 'two', 2); INSERT INTO notes VALUES ('x');"
            "INSERT INTO users SELECT i, i, 1 FROM generate_series(1, 40) i");
    shardctl_ok(bed, "table", "add", "plans", "--reference");
    shardctl_ok(bed, "table", "add", "notes", "--local");
    shardctl_ok(bed, "table", "add", "users", "--key", "k", "--accept", "unique");
    return bed;
}

static void functions_that_need_the_search_path_work_in_every_command(void **state)
{
    (void)state;
    struct testbed *bed = found_with_rows();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");
    const char *csv = text_of("%s/rows.csv", bed->directory);

    database_define(b, tables);
    struct mover *mover = mover_add(bed, "b", "catch-up");
    run_sql(as_application(a), "UPDATE users SET name = name || 'é'");
    mover_run_to(mover, "cut-over");
    run_sql(as_application(a), "UPDATE users SET name = name || 'è'");
    shardctl_ok(bed, "sql", "--all", "SELECT k FROM users");
    mover_finish(mover);
    assert_int_equal(testbed_assert_placed(bed, "users", "k"), 40);
    assert_true(query_bool(as_operator(b), "SELECT count(*) > 0 FROM pg_stats"
                                           " WHERE tablename = 'users'"));

    shardctl_ok(bed, "sql", "--reference", "UPDATE plans SET cents = cents + 1, name = 'é'");
    shardctl_ok(bed, "sql", "--reference", "UPDATE plans SET id = 3 WHERE id = 2");
    file_write(csv, "id,name,cents\n4,four,4\n");
    shardctl_ok(bed, "load", "plans", csv);
    file_write(csv,
               text_of("k,name\n%d,zoé\n%d,zoe\n", key_on(bed, "a", 50), key_on(bed, "b", 50)));
    shardctl_ok(bed, "load", "users", csv);
    shardctl_ok(bed, "ddl", "ALTER TABLE plans ADD note text");
    shardctl_ok(bed, "rebalance", "--by", "rows", "--dry-run");
    shardctl_ok(bed, "verify");

    assert_contains(shardctl_fails(bed, "remove", "b")->err, "=(zoe) with k");
    shardctl_ok(bed, "sql", "--all", "DELETE FROM users WHERE name = 'zoe'");
    shardctl_ok(bed, "remove", "b");
    assert_int_equal(query_integer(as_operator(a), "SELECT count(*) FROM users"), 41);
}

static void schema_that_other_roles_may_fill_stays_off_our_path(void **state)
{
    (void)state;
    struct testbed *bed = found_with_rows();
    PGconn *a = as_operator(testbed_shard(bed, "a"));

    run_sql(a, "GRANT CREATE ON SCHEMA public TO " APPLICATION_USER);
    expect_finding(findings_of(1, bed, "check"), "problem",
                   (struct cause){"cannot query table public.users", "fold", "SET search_path"});
    run_sql(a, "ALTER FUNCTION fold SET search_path = public");
    shardctl_ok(bed, "check");
}

static void reference_write_ignores_the_path_of_its_caller(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = testbed_shard(bed, "a");

    testbed_found(bed, "CREATE SCHEMA own");
    const char *ask = "SET ROLE " OPERATOR_USER "; SELECT shardring.users_path()";
    PGconn *caller = connect_to(
        text_of("%s?options=-csearch_path%%3Dpg_temp,own", database_dsn(a, AS_SUPERUSER)));

    assert_string_equal(query_text(caller, "%s", ask), "pg_catalog, \"$user\", public, pg_temp");
    run_sql(as_operator(a), "ALTER DATABASE %s SET search_path = app, public", a->name);
    assert_string_equal(query_text(caller, "%s", ask), "pg_catalog, app, public, pg_temp");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(functions_that_need_the_search_path_work_in_every_command),
        TEST(schema_that_other_roles_may_fill_stays_off_our_path),
        TEST(reference_write_ignores_the_path_of_its_caller),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
