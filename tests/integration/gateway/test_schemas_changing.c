/* The gateway's schema follows the shards', beside what users and superusers have made. */
#include "tests/support/stages/gateway_stage.h"

#include "router/base/error.h"

static const char shop[] =
    "CREATE TYPE mood AS ENUM ('sad', 'glad');"
    "CREATE FUNCTION twice(int8) RETURNS int8 IMMUTABLE RETURN $1 * 2;"
    "CREATE TABLE orders (k int8 PRIMARY KEY, mood mood, price numeric(8, 2), note text);"
    "INSERT INTO orders SELECT k, 'glad', k / 3.0, 'n' FROM generate_series(1, 20) k;"
    "CREATE VIEW total AS SELECT sum(twice(k)) FROM orders";

static struct testbed *found_shop(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, shop);
    shardctl_ok(bed, "table", "add", "orders", "--key=k");
    return bed;
}

static void assert_total(PGconn *gateway)
{
    assert_int_equal(query_integer(gateway, "TABLE total"), 420);
}

static void assert_lacked(PGconn *gateway, const char *query, const char *reason)
{
    assert_contains(expect_sqlstate(gateway, "0A000", "%s", query), reason);
}

static void it_follows_from_one_bare_shard_through_changes(void **state)
{
    static const struct {
        const char *ddl, *query;
    } changes[] = {
        {"ALTER TYPE mood RENAME VALUE 'glad' TO 'fine'; ALTER TABLE orders RENAME note TO remark;"
         "ALTER TABLE orders ALTER price TYPE numeric(9, 1); ALTER FUNCTION twice RENAME TO "
         "doubled",
         "SELECT *, doubled(k) FROM orders"},
        {"ALTER TABLE orders ALTER mood TYPE text, DROP remark; DROP TYPE mood;"
         "CREATE SCHEMA old; ALTER FUNCTION doubled SET SCHEMA old",
         "SELECT *, old.doubled(k), to_regtype('mood') FROM orders"},
        {"ALTER SCHEMA old RENAME TO new", "SELECT new.doubled(1), to_regnamespace('old')"},
    };
    struct testbed *bed = testbed_new();
    PGconn *plain = as_operator(database_new(NULL));

    (void)state;
    run_sql(plain, "%s", shop);
    testbed_found(bed, shop);

    struct database *database = gateway_prepare(bed, NULL, WITH_OPERATOR_CLASSES);
    run_sql(as_operator(database), "ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC;"
                                   "ALTER DEFAULT PRIVILEGES REVOKE ALL ON TYPES FROM PUBLIC");
    process_expect(
        shardctl_launch(
            bed,
            (struct launch){LIST("gateway", "create", database->dsn, "--reader", APPLICATION_USER),
                            .environment = LIST("PGPASSWORD=" APPLICATION_PASSWORD)}),
        0);

    PGconn *gateway = as_application(database);
    assert_lacked(gateway, "TABLE total", "It is not registered");
    shardctl_ok(bed, "table", "add", "orders", "--key=k");
    assert_total(gateway);

    /* Its present rows stand for its stored ones only once the operator has accepted that. */
    shardctl_ok(bed, "ddl", "CREATE MATERIALIZED VIEW stored AS TABLE total");
    assert_lacked(gateway, "TABLE stored", "Make a plain view");
    shardctl_ok(bed, "ddl", "DROP MATERIALIZED VIEW stored");

    /* A dump has the exports of shard a. */
    database_restore(
        testbed_shard(bed, "b"), AS_OPERATOR,
        run_program(text_of("%s/pg_dump", postgres_bin()), "--schema-only", testbed_dsn(bed, "a"))
            ->out);
    testbed_add(bed, "b");
    assert_total(gateway);

    for (size_t i = 0; i < LENGTH(changes); i++) {
        run_sql(plain, "%s", changes[i].ddl);
        shardctl_ok(bed, "ddl", changes[i].ddl);
        assert_same_rows(plain, as_operator(database), changes[i].query);
        assert_total(gateway);
    }

    /* A former shard comes back under another name. */
    shardctl_ok(bed, "remove", "b", "--yes");
    shardctl_ok(bed, "add", "c", testbed_dsn(bed, "b"));
    assert_total(gateway);
    assert_string_equal(
        query_text(gateway, "SELECT DISTINCT _shard FROM by_shard.orders ORDER BY 1"), "a\nc");
    shardctl_ok(bed, "check");
    shardctl_ok(bed, "verify");
}

static void what_users_have_made_is_never_lost(void **state)
{
    static const struct {
        const char *made, *name, *undone;
    } obstacles[] = {
        {"CREATE VIEW report AS TABLE total", "view public.report", "DROP VIEW report"},
        {"ALTER TABLE notes ADD mood mood", "column mood of", "ALTER TABLE notes DROP mood"},
        {"CREATE TYPE pair AS (m mood)", "column m of", "DROP TYPE pair"},
        {"CREATE INDEX doubles ON notes (twice(k))", "index public.doubles", "DROP INDEX doubles"},
        {"CREATE POLICY few ON notes USING (twice(k) < 9)", "policy few",
         "DROP POLICY few ON notes"},
        {"CREATE VIEW fresh AS SELECT 0 AS n", "view public.fresh", "DROP VIEW fresh"},
        {"CREATE FUNCTION half(int) RETURNS int RETURN 0", "public.half", "DROP FUNCTION half"},
        {"CREATE TYPE size AS ENUM ('l', 's')", "type public.size", "DROP TYPE size"},
    };
    struct testbed *bed = found_shop();
    PGconn *gateway = as_operator(gateway_new(bed, NULL, WITHOUT_OPERATOR_CLASSES));

    (void)state;
    run_sql(gateway, "CREATE TABLE notes AS SELECT 7::int8 AS k");
    run_sql(as_operator(testbed_shard(bed, "a")),
            "CREATE VIEW fresh AS SELECT 1 AS n; CREATE TYPE size AS ENUM ('s', 'l');"
            "CREATE FUNCTION half(int) RETURNS int RETURN $1 / 2");
    for (size_t i = 0; i < LENGTH(obstacles); i++) {
        run_sql(gateway, "%s", obstacles[i].made);
        assert_contains(shardctl_fails(bed, "gateway", "refresh")->err, obstacles[i].name);
        run_sql(gateway, "%s", obstacles[i].undone);
    }
    shardctl_ok(bed, "gateway", "refresh");
    assert_string_equal(query_text(gateway, "SELECT k, n, half(8) FROM notes, fresh"), "7|1|4");
    shardctl_ok(bed, "gateway", "drop", "--yes");
    assert_int_equal(query_integer(gateway, "TABLE notes"), 7);
}

static void what_needs_a_superuser_waits_for_one(void **state)
{
    static const char cast[] = "CREATE CAST (varchar AS uuid) WITH INOUT AS IMPLICIT";
    static const char function[] =
        "CREATE FUNCTION size(text) RETURNS int LANGUAGE internal STRICT AS 'textlen'";
    struct testbed *bed = found_shop();
    struct database *shard = testbed_shard(bed, "a");

    (void)state;
    run_sql(as_superuser(shard),
            "CREATE SCHEMA provider; CREATE TABLE provider.jobs (id int);"
            "GRANT SELECT ON provider.jobs TO PUBLIC; CREATE VIEW provider.one AS SELECT 1;"
            "CREATE TABLE secrets (id int);"
            "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing;"
            "CREATE FOREIGN TABLE far (id int) SERVER far;"
            "CREATE OPERATOR CLASS for_indexes FOR TYPE int USING hash AS OPERATOR 1 =;"
            "CREATE SCHEMA ext AUTHORIZATION " OPERATOR_USER "; CREATE EXTENSION cube SCHEMA ext;"
            "CREATE EXTENSION earthdistance SCHEMA ext; %s",
            function);
    run_sql(as_operator(shard), "CREATE TABLE places (k int8 PRIMARY KEY, at ext.earth);"
                                "CREATE FUNCTION size(anycompatible) RETURNS int LANGUAGE sql"
                                "    AS 'SELECT 0';"
                                "CREATE VIEW radius AS SELECT ext.earth(), count(*) FROM orders;"
                                "CREATE VIEW sizes AS SELECT sum(size(note)) FROM orders");
    shardctl_ok(bed, "table", "add", "places", "--key=k");

    struct database *database = gateway_new(bed, NULL, WITH_OPERATOR_CLASSES);
    PGconn *gateway = as_operator(database);
    assert_total(gateway);
    assert_lacked(gateway, "TABLE far", "It is a foreign table");
    assert_lacked(gateway, "TABLE secrets", "It is not registered");
    assert_lacked(gateway, "TABLE places", "\"ext.earth\" does not exist");
    assert_lacked(gateway, "TABLE sizes", "permission denied for language internal");
    assert_contains(shardctl_ok(bed, "gateway", "refresh")->err,
                    "a superuser must run there: CREATE EXTENSION IF NOT EXISTS \"earthdistance\"");

    /* Without a cast, a query could get another. */
    run_sql(as_superuser(shard), "%s", cast);
    assert_contains(shardctl_fails(bed, "gateway", "refresh")->err, "WITH INOUT AS IMPLICIT");

    run_sql(as_superuser(database), "CREATE EXTENSION earthdistance SCHEMA ext; %s", cast);
    shardctl_ok(bed, "gateway", "refresh");
    assert_string_equal(query_text(gateway, "TABLE radius"), "6378168|20");
    assert_int_equal(query_integer(gateway, "SELECT count(at) FROM places"), 0);

    run_sql(as_superuser(database), "DROP FUNCTION size(text) CASCADE; %s", function);
    assert_lacks(shardctl_ok(bed, "gateway", "refresh")->err, "lacks");
    assert_int_equal(query_integer(gateway, "TABLE sizes"), 20);
}

static void a_full_table_of_locks_gets_the_value_to_set(void **state)
{
    struct testbed *bed = found_shop();
    struct server *server = server_new(NULL, "max_locks_per_transaction = 10");
    struct database *database = gateway_new(bed, server, WITH_OPERATOR_CLASSES);
    PGconn *other = server_connect(server);

    (void)state;
    run_sql(as_operator(testbed_shard(bed, "a")),
            "DO $$ BEGIN FOR i IN 1..60 LOOP EXECUTE format('CREATE TABLE t%%s ()', i); END LOOP;"
            "END $$");
    shardctl_ok(bed, "gateway", "refresh");

    /* Another session leaves room for fewer locks than a rebuild takes. */
    run_sql(other, "DO $$ BEGIN PERFORM pg_advisory_lock(i) FROM generate_series(1, 1000000) i;"
                   "EXCEPTION WHEN out_of_memory THEN"
                   "    PERFORM pg_advisory_unlock(i) FROM generate_series(1, 300) i; END $$");
    const char *said = shardctl_ok(bed, "ddl", "ALTER TABLE t1 ADD n int")->err;
    assert_contains(said, "takes up to 764 locks");
    assert_contains(said, "Raise max_locks_per_transaction to 20 on the gateway's server");
    assert_total(as_operator(database));
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(it_follows_from_one_bare_shard_through_changes),
                                       TEST(what_users_have_made_is_never_lost),
                                       TEST(what_needs_a_superuser_waits_for_one),
                                       TEST(a_full_table_of_locks_gets_the_value_to_set)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
