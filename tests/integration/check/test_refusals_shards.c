/* Databases that cannot become shards are refused before anything changes. */
#include "tests/support/pooler.h"
#include "tests/support/stages/refusals.h"

#define NOTES "CREATE TABLE notes (k int PRIMARY KEY, body text);"

static struct database *found_with_notes(struct testbed *bed, const char *more)
{
    testbed_found(bed, text_of(NOTES "INSERT INTO notes SELECT generate_series(1, 100); %s", more));
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    return testbed_shard(bed, "a");
}

static void other_encodings_are_refused_first_or_later(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new(), *empty = testbed_new();

    found_with_notes(bed, "");
    shardctl_ok(empty, "init");
    for (const char *const *encoding = LIST("LATIN1", "SQL_ASCII"); *encoding; encoding++) {
        const char *dsn = database_new_with(NULL, text_of("ENCODING '%s'", *encoding))->dsn;

        expect_problems(refused_add(empty, "a", dsn), CAUSES({*encoding, NULL, "UTF8"}));
        expect_problems(findings_of(1, bed, "add", "b", dsn), CAUSES({*encoding, NULL, "UTF8"}));
    }
}

static void shard_in_disguise_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new(), *other = testbed_new();
    const struct database *a = found_with_notes(bed, "");
    const char *alias = text_of("hostaddr=127.0.0.1 host=localhost port=%d dbname=%s "
                                "user=" OPERATOR_USER " password=" OPERATOR_PASSWORD,
                                a->server->port, a->name);

    expect_problems(refused_add(bed, "b", alias),
                    CAUSES({"same database as shard \"a\"", "would empty", NULL}));

    struct database *copy = database_new(NULL);
    database_restore(copy, AS_OPERATOR, database_dump(a));
    expect_problems(findings_of(1, bed, "add", "b", copy->dsn),
                    CAUSES({"already serves keys as shard \"a\"", NULL, NULL}));

    testbed_found(other, "SELECT");
    expect_problems(findings_of(1, bed, "add", "b", testbed_dsn(other, "a")),
                    CAUSES({"another cluster", "shard \"a\"", "join"}));
}

static void standby_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *primary = server_new(NULL, NULL);
    struct database *a = testbed_use(bed, "a", database_new(primary)), *b = database_new(primary);

    found_with_notes(bed, "");
    struct server *standby = server_standby(primary);
    json_t *findings = refused_add(bed, "b", database_on(b, standby)->dsn);
    const struct cause blind = {"how far the standbys are", NULL, "pg_read_all_stats"};

    expect_problems(findings, CAUSES({"is a standby", NULL, "primary"}, blind));
    follow_hint(as_superuser(a), expect_finding(findings, "problem", blind));
    expect_problems(findings_of(1, bed, "add", "b", database_on(a, standby)->dsn),
                    CAUSES({"is a standby", NULL, NULL}, {"already serves keys", NULL, NULL}));
    shardctl_ok(bed, "add", "b", b->dsn, "--dry-run");
}

static void operator_behind_a_pooler_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    found_with_notes(bed, "");
    struct database *b = testbed_shard(bed, "b");
    const char *pooled = pooler_dsn(pooler_new(b->server, NULL), b, AS_OPERATOR);
    const char *before = testbed_state(bed);

    assert_int_equal(query_integer(connect_to(pooled), "SELECT 1"), 1);
    const char *refusal = shardctl_fails(bed, "add", "b", pooled)->err;
    assert_contains(refusal, "\"b\" is reached through a pooler");
    assert_contains(refusal, "the server's own address");
    assert_string_equal(testbed_state(bed), before);
}

static void every_difference_of_a_ready_made_schema_is_listed(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    found_with_notes(bed, "CREATE INDEX ON notes (body); CREATE TABLE tags (k int NOT NULL);"
                          "CREATE TABLE units (name text); INSERT INTO units VALUES ('m')");
    shardctl_ok(bed, "table", "add", "tags", "--key", "k");
    shardctl_ok(bed, "table", "add", "units", "--reference");
    struct database *b = testbed_shard(bed, "b");
    database_define(b, "CREATE TABLE notes (body varchar(9), k int PRIMARY KEY, extra int);"
                       "CREATE TABLE units (name text); INSERT INTO units VALUES ('ft');"
                       "INSERT INTO notes VALUES ('mine', 1000)");

    json_t *findings = refused_add(bed, "b", b->dsn);
    expect_problems(findings, CAUSES({"schemas of shards", NULL, NULL},
                                     {"lacks some objects", "public.tags", NULL},
                                     {"notes already has rows", NULL, NULL}));
    for (const char *const *line =
             LIST("\"a\": table public.tags", "\"a\": index on public.notes",
                  "\"b\": column public.notes.extra", "\"b\": column public.notes.body character");
         *line; line++)
        expect_finding(findings, "problem", (struct cause){"schemas of shards", *line, NULL});

    database_define(b, "ALTER TABLE notes DROP extra, ALTER body TYPE text;"
                       "CREATE INDEX ON notes (body); CREATE TABLE tags (k int NOT NULL)");
    expect_problems(findings_of(1, bed, "add", "b", b->dsn),
                    CAUSES({"notes already has rows", NULL, NULL},
                           {"units has other rows", NULL, "save those rows"}));

    /* Its columns are still in another order. */
    run_sql(as_operator(b), "TRUNCATE notes, units");
    testbed_add(bed, "b");
    assert_int_equal(testbed_assert_placed(bed, "notes", "k"), 100);
    assert_string_equal(query_text(as_operator(b), "TABLE units"), "m");
}

static void hints_equip_a_bare_server(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a =
        found_with_notes(bed, "CREATE SCHEMA \"Add-ons\"; CREATE VIEW theirs AS SELECT");
    struct database *b = testbed_use(
        bed, "b", database_new_with(server_new(NULL, NULL), "LOCALE_PROVIDER icu ICU_LOCALE 'sv'"));

    run_sql(as_superuser(a),
            "CREATE ROLE \"Analyst\"; GRANT SELECT ON notes TO \"Analyst\";"
            "CREATE ROLE keeper; GRANT keeper TO " OPERATOR_USER ";"
            "GRANT CREATE ON SCHEMA public TO keeper; ALTER TABLE theirs OWNER TO keeper;"
            "CREATE EXTENSION pg_buffercache SCHEMA \"Add-ons\";"
            "ALTER DATABASE %s SET search_path = \"Add-ons\", public;"
            "ALTER DATABASE %s SET DateStyle = 'SQL, DMY'",
            a->name, a->name);
    run_sql(as_superuser(b),
            "REVOKE SET ON PARAMETER session_replication_role FROM " OPERATOR_USER ";"
            "REVOKE CREATE ON DATABASE %s FROM " OPERATOR_USER ";"
            "ALTER DATABASE %s SET work_mem = '5MB'",
            b->name, b->name);

    json_t *findings = findings_of(1, bed, "add", "b", b->dsn);
    expect_problems(findings, CAUSES({"role \"Analyst\" is missing", NULL, NULL},
                                     {"role keeper is missing", NULL, "GRANT keeper"},
                                     {"extension pg_buffercache is missing", NULL, "superuser"},
                                     {"may not set session_replication_role", NULL, NULL},
                                     {"may not create a schema", NULL, NULL},
                                     {"collations differ", "sv", NULL}));
    follow_hints(as_superuser(b), findings);

    shardctl_ok(bed, "add", "b", b->dsn, "--accept", "collation");
    assert_int_equal(testbed_assert_placed(bed, "notes", "k"), 100);
}

static void schema_that_the_operator_cannot_clone_is_refused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = found_with_notes(
        bed, "CREATE FUNCTION watch() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';"
             "CREATE SCHEMA extras; CREATE EXTENSION citext SCHEMA extras");

    run_sql(as_superuser(a), "CREATE TABLE private ();"
                             "CREATE EVENT TRIGGER audit ON sql_drop EXECUTE FUNCTION watch()");
    run_sql(as_operator(testbed_shard(bed, "b")), "CREATE EXTENSION citext");
    expect_problems(refused_add(bed, "b", testbed_dsn(bed, "b")),
                    CAUSES({"may not read table public.private", NULL, "GRANT SELECT"},
                           {"their owner " SUPERUSER, "public.private", "a plain owner"},
                           {"citext is in another schema", NULL, "SET SCHEMA extras"},
                           {"would not be registered", "public.private", NULL}));
}

static void each_right_that_the_watchdog_lacks_is_named(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = found_with_notes(bed, "CREATE TABLE tags (k int PRIMARY KEY)");

    shardctl_ok(bed, "table", "add", "tags", "--key", "k");

    const struct cause *causes =
        CAUSES({"EXECUTE on pg_cancel_backend", NULL, NULL},
               {"EXECUTE on pg_terminate_backend", NULL, NULL},
               {"SELECT on pg_stat_activity", NULL, NULL}, {"SELECT on pg_locks", NULL, NULL});

    run_sql(as_superuser(a),
            "REVOKE EXECUTE ON FUNCTION pg_terminate_backend, pg_cancel_backend FROM PUBLIC;"
            "REVOKE SELECT ON pg_stat_activity, pg_locks FROM PUBLIC");
    expect_problems(findings_of(1, bed, "check"), causes);
    expect_problems(findings_of(1, bed, "table", "add", "tags", "--key", "k"), causes);

    json_t *findings = findings_of(1, bed, "add", "b", testbed_dsn(bed, "b"));
    expect_problems(findings, causes);
    follow_hints(as_superuser(a), findings);
    testbed_add(bed, "b");
}

static void too_few_connections_are_refused_with_a_number_that_works(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *server = server_new(NULL, "max_connections = 11");
    struct database *a = testbed_use(bed, "a", database_new(server));
    struct database *b = testbed_use(bed, "b", database_new(server));

    found_with_notes(bed, "");
    PGconn *admin = as_superuser(a), *spare = database_connect(a, AS_SUPERUSER);

    /* This test has three sessions on a, one of them as the operator. */
    await_true(admin, "SELECT count(*) = 3 FROM pg_stat_activity WHERE usename IS NOT NULL"
                      " AND backend_type = 'client backend'");
    run_sql(admin, "ALTER DATABASE %s CONNECTION LIMIT 6", a->name);
    run_sql(admin, "ALTER ROLE " OPERATOR_USER " CONNECTION LIMIT 7");
    json_t *findings = findings_of(1, bed, "add", "b", b->dsn, "--dry-run");
    expect_problems(findings, CAUSES({"database", "needs 4, and 3 are left", "LIMIT 7"},
                                     {"role", "needs 7, and 6 are left", "LIMIT 8"},
                                     {"server", "needs 7, and 5 are left", "max_connections"}));

    run_sql(admin, "ALTER DATABASE %s CONNECTION LIMIT 5", a->name);
    run_sql(admin, "ALTER ROLE " OPERATOR_USER " CONNECTION LIMIT 7");
    test_release(spare);
    test_release(as_operator(a));
    await_true(admin, "SELECT count(*) = 1 FROM pg_stat_activity"
                      " WHERE backend_type = 'client backend'");
    testbed_add(bed, "b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(other_encodings_are_refused_first_or_later),
        TEST(shard_in_disguise_is_refused),
        TEST(standby_is_refused),
        TEST(operator_behind_a_pooler_is_refused),
        TEST(every_difference_of_a_ready_made_schema_is_listed),
        TEST(hints_equip_a_bare_server),
        TEST(schema_that_the_operator_cannot_clone_is_refused),
        TEST(each_right_that_the_watchdog_lacks_is_named),
        TEST(too_few_connections_are_refused_with_a_number_that_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
