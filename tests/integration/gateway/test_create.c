/* shardctl gateway create and drop: what they ask for, what they refuse, and what they leave. */
#include <string.h>

#include "tests/support/pooler.h"
#include "tests/support/stages/gateway_stage.h"
#include "tests/support/stages/refusals.h"

#define TOTAL "SELECT count(*), sum(owner) FROM notes"
#define ALL_NOTES "100|5050"

static struct testbed *notes_on_a(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (owner int PRIMARY KEY, word text);"
                       "INSERT INTO notes SELECT n, 'a' FROM generate_series(1, 100) AS n");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    return bed;
}

/* All that shardctl could make or set in a database. */
static const char *contents_of(struct database *database)
{
    return query_text(
        as_superuser(database),
        "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc),"
        "       ARRAY(SELECT nspname FROM pg_namespace ORDER BY 1),"
        "       (SELECT count(*) FROM pg_foreign_server), (SELECT count(*) FROM pg_user_mapping),"
        "       ARRAY(SELECT unnest(setconfig) FROM pg_db_role_setting, pg_database d"
        "              WHERE (d.oid, datname) = (setdatabase, current_database()) ORDER BY 1)");
}

/* What it said, which has no password. */
static const char *said(const struct process *process)
{
    const char *text = text_of("%s%s", process->out, process->err);

    assert_lacks(text, "s3cret");
    assert_lacks(text, "shard \"(gateway)\"");
    return text;
}

static const char *refusal(struct testbed *bed, struct database *database, const char *dsn)
{
    const char *before = contents_of(database);
    const char *text = said(shardctl_fails(bed, "gateway", "create", dsn));

    assert_string_equal(contents_of(database), before);
    return text;
}

#define assert_refused(bed, database, words) \
    assert_contains(refusal(bed, database, (database)->dsn), words)

static bool has_classes(struct database *gateway)
{
    return query_bool(as_operator(gateway),
                      "SELECT EXISTS (SELECT FROM pg_partitioned_table WHERE partstrat = 'h')");
}

static void assert_answers(struct database *gateway)
{
    PGconn *session = database_connect(gateway, AS_OPERATOR);

    assert_string_equal(query_text(session, TOTAL), ALL_NOTES);
    test_release(session);
}

static void await_no_shardctl(struct database *database)
{
    await_true(as_superuser(database),
               "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name ^@ 'shardctl'");
}

static void the_superusers_script_can_be_run_in_parts_and_again(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *gateway = database_new(NULL);
    PGconn *superuser = as_superuser(gateway);

    (void)state;
    run_sql(superuser, "ALTER DATABASE %s OWNER TO " SUPERUSER, gateway->name);

    const char *pasted = strstr(refusal(bed, gateway, gateway->dsn), "command again:\n") + 15;
    const char *script =
        json_text_at(process_json(shardctl_fails(bed, "--json", "gateway", "create", gateway->dsn)),
                     "superuser_sql");

    /* A provider that allows no operator class leaves their schema empty. */
    run_sql(superuser, "%.*s", (int)(strstr(script, "DO $$") - script), script);

    json_t *made = shardctl_json(bed, "gateway", "create", gateway->dsn);
    expect_finding(json_at(made, "findings"), "warning",
                   (struct cause){"no operator classes", NULL, "CREATE OPERATOR FAMILY"});
    assert_string_equal(json_text_at(made, "superuser_sql"), strstr(script, "CREATE SCHEMA"));
    assert_false(has_classes(gateway));
    assert_answers(gateway);

    database_restore(gateway, AS_SUPERUSER, pasted);
    made = shardctl_json(bed, "gateway", "refresh");
    assert_true(json_is_null(json_object_get(made, "superuser_sql")));
    assert_int_equal(json_array_size(json_at(made, "findings")), 0);
    database_restore(gateway, AS_SUPERUSER, script);
    assert_true(has_classes(gateway));
    assert_answers(gateway);
}

static void a_database_that_will_not_do_is_refused(void **state)
{
    struct testbed *bed = notes_on_a(), *other = notes_on_a();
    struct database *a = testbed_shard(bed, "a"), *used = database_new(NULL);
    struct database *theirs = gateway_new(other, NULL, WITHOUT_OPERATOR_CLASSES);
    struct database *ready = gateway_prepare(bed, NULL, WITH_OPERATOR_CLASSES);
    const char *before = testbed_state(bed), *empty = contents_of(ready);

    (void)state;
    assert_contains(shardctl_fails(bed, "gateway", "refresh")->err, "the cluster has no gateway");
    assert_contains(shardctl_fails(bed, "gateway", "drop")->err, "the cluster has no gateway");

    process_expect(shardctl_start(bed, "gateway", "create", ""), 2);
    run_sql(as_operator(used), "CREATE TABLE mine ()");
    assert_refused(bed, used, "It has public.mine.");
    assert_contains(refusal(bed, a, database_dsn(a, AS_SUPERUSER)), "a shard's database cannot");
    assert_refused(bed, testbed_shard(other, "a"), "a shard's database cannot");
    assert_refused(bed, theirs, "the gateway of another cluster");
    assert_contains(refusal(bed, theirs, database_dsn(theirs, AS_SUPERUSER)),
                    "role \"" OPERATOR_USER "\" has made");
    assert_contains(refusal(bed, ready, server_dsn(ready->server, ready->name, OPERATOR_USER, "x")),
                    "password authentication failed");

    assert_contains(refusal(bed, ready, text_of("%s%%FF", ready->dsn)),
                    "cannot connect to the gateway");

    struct database *latin = database_new_with(NULL, "ENCODING 'LATIN1'");
    assert_refused(bed, latin, "encoding LATIN1");

    /* The shards would find no row for word < 'B', and this gateway all of them. */
    struct database *english = database_new_with(NULL, "LOCALE_PROVIDER icu ICU_LOCALE 'en'");
    assert_false(query_bool(as_operator(a), "SELECT 'a' < 'B'"));
    assert_true(query_bool(as_operator(english), "SELECT 'a' < 'B'"));
    assert_contains(refusal(bed, english, database_dsn(english, AS_SUPERUSER)),
                    "would compare text otherwise than shard \"a\"");

    assert_contains(said(shardctl_fails(bed, "gateway", "create", ready->dsn, "--reader", "x'y")),
                    "the gateway has no role \"x'y\"");
    assert_contains(said(shardctl_ok(bed, "gateway", "create", ready->dsn, "--dry-run")),
                    "nothing was changed");
    assert_string_equal(contents_of(ready), empty);

    /* A gateway is no shard. */
    assert_contains(shardctl_fails(bed, "add", "b", theirs->dsn)->err, "\"b\" is a gateway");
    assert_contains(shardctl_fails(other, "add", "b", theirs->dsn)->err, "\"b\" is a gateway");
    assert_contains(shardctl_fails(testbed_new(), "join", theirs->dsn)->err, "It is a gateway.");
    assert_string_equal(testbed_state(bed), before);

    assert_refused(other, ready, "has a gateway already");
    assert_refused(other, used, "is not empty");
    assert_answers(theirs);
    assert_contains(
        refusal(bed, ready, pooler_dsn(pooler_new(ready->server, NULL), ready, AS_OPERATOR)),
        "the gateway is reached through a pooler");
}

static void a_gateway_must_reach_the_shards(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a");
    struct database *gateway = gateway_prepare(bed, NULL, WITHOUT_OPERATOR_CLASSES);
    const char *direct = a->dsn, *ini = text_of("%s/own.ini", bed->directory);
    const char *before = contents_of(gateway);
    struct link *link = testbed_behind_link(bed, "a", 0);

    (void)state;
    shardctl_ok(bed, "shard", "set", "a", "--dsn", testbed_dsn(bed, "a"));
    file_write(ini, text_of("[router]\nconnect_timeout = 2s\n[shard a]\ndsn = %s\n", direct));
    await_no_shardctl(a);
    link_freeze(link);
    assert_contains(said(shardctl_fails(bed, "--config", ini, "gateway", "create", gateway->dsn)),
                    "must reach each shard at its address");
    assert_string_equal(contents_of(gateway), before);
    assert_int_equal(query_integer(as_operator(a), "SELECT count(*) FROM shardring.gateway"), 0);
}

static void an_older_libpq_or_shardctl_is_named(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *gateway = gateway_new(bed, NULL, WITHOUT_OPERATOR_CLASSES);

    (void)state;
    assert_contains(query_text(as_operator(gateway), "SELECT srvoptions FROM pg_foreign_server"),
                    "tcp_user_timeout=10000");

    /* As postgres_fdw does with an option that its libpq lacks. */
    run_sql(as_superuser(gateway),
            "CREATE FUNCTION pg_catalog.older(options text[], oid) RETURNS void LANGUAGE plpgsql AS"
            " $$BEGIN IF 'sslsni=0' = ANY (options) THEN RAISE fdw_invalid_option_name"
            "   USING MESSAGE = 'invalid option \"sslsni\"'; END IF; END$$;"
            "ALTER FOREIGN DATA WRAPPER postgres_fdw VALIDATOR older");
    assert_contains(shardctl_ok(bed, "shard", "set", "a", "--dsn",
                                text_of("%s?sslsni=0", testbed_dsn(bed, "a")))
                        ->err,
                    "Upgrade libpq on the gateway's server");

    /* It would put its own functions in place of the gateway's newer ones. */
    run_sql(as_operator(testbed_shard(bed, "a")),
            "CALL shardring.define('functions_fingerprint', text 'other');"
            "CALL shardring.define('functions_release', '{99}'::int[])");
    assert_contains(shardctl_fails(bed, "gateway", "refresh")->err,
                    "Upgrade shardctl on this host");
}

static void an_older_server_is_refused(void **state)
{
    struct server *newer = server_new(postgres_bin_newer(), NULL);
    struct testbed *bed = testbed_new();
    struct database *gateway = database_new(NULL);

    (void)state;
    testbed_use(bed, "a", database_new(newer));
    testbed_found(bed, "CREATE TABLE notes (owner int PRIMARY KEY)");
    assert_refused(bed, gateway, "older than that of shard \"a\"");
}

static void a_superuser_needs_no_script_and_the_address_can_change(void **state)
{
    struct testbed *bed = notes_on_a();
    struct server *primary = server_new(NULL, NULL);
    struct database *gateway = database_new(primary);
    const char *before = contents_of(gateway), *dsn = database_dsn(gateway, AS_SUPERUSER);

    (void)state;
    shardctl_ok(bed, "gateway", "create", dsn, "--dry-run");
    assert_string_equal(contents_of(gateway), before);
    assert_contains(said(shardctl_ok(bed, "gateway", "create", dsn)), "is ready");
    assert_true(has_classes(gateway));
    assert_string_equal(query_text(as_superuser(gateway), TOTAL), ALL_NOTES);

    run_sql(as_superuser(gateway), "ALTER ROLE " SUPERUSER " PASSWORD 'new-s3cret'");
    assert_contains(said(shardctl_fails(bed, "gateway", "refresh")), "shardctl gateway create DSN");

    run_sql(as_superuser(gateway), "ALTER ROLE " SUPERUSER " PASSWORD '" SUPERUSER_PASSWORD "'");
    struct server *standby = server_standby(primary);
    PGconn *moved = as_superuser(database_on(gateway, standby));

    dsn = server_dsn(standby, gateway->name, SUPERUSER, SUPERUSER_PASSWORD);
    assert_contains(said(shardctl_fails(bed, "gateway", "create", dsn)), "is on a standby");
    server_stop(primary);
    server_promote(standby);
    run_sql(moved, "ALTER ROLE " SUPERUSER " PASSWORD 'new-s3cret'");
    dsn = server_dsn(standby, gateway->name, SUPERUSER, "new-s3cret");
    assert_contains(said(shardctl_ok(bed, "--json", "gateway", "create", dsn)), "gateway was at");
    assert_lacks(shardctl_ok(bed, "ddl", "ALTER TABLE notes ADD n int DEFAULT 2")->err, "gateway");
    assert_int_equal(query_integer(moved, "SELECT sum(n) FROM notes"), 200);
}

static void settings_are_copied_or_refused_and_drop_takes_only_its_own(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a");
    struct database *gateway = gateway_prepare(bed, NULL, WITH_OPERATOR_CLASSES);
    PGconn *owner = as_operator(gateway);

    (void)state;
    run_sql(as_superuser(a),
            "ALTER DATABASE %s SET TimeZone = 'Asia/Tokyo';"
            "ALTER ROLE " APPLICATION_USER " IN DATABASE %s SET DateStyle = 'German'",
            a->name, a->name);

    const char *text = refusal(bed, gateway, gateway->dsn);
    assert_contains(text, "cannot get the shards' setting DateStyle of role " APPLICATION_USER);
    run_sql(as_superuser(gateway), "%s", strstr(text, "ALTER ROLE"));
    run_sql(owner, "ALTER DATABASE %s SET statement_timeout = '5min'", gateway->name);

    const char *before = contents_of(gateway), *shard_before = contents_of(a);
    shardctl_ok(bed, "gateway", "create", gateway->dsn);

    PGconn *later = database_connect(gateway, AS_OPERATOR);
    assert_string_equal(query_text(later, "SHOW TimeZone"), "Asia/Tokyo");
    assert_contains(contents_of(gateway), "statement_timeout=5min");
    assert_string_equal(query_text(later, "SHOW enable_partitionwise_join"), "on");

    /* What would go with the gateway's objects stops the drop. */
    run_sql(owner, "CREATE TABLE kept AS SELECT 7 AS n; CREATE VIEW on_notes AS TABLE notes;"
                   "CREATE VIEW on_omitted AS TABLE shardring.omitted");
    assert_contains(shardctl_fails(bed, "gateway", "drop")->err, "on_notes");
    run_sql(owner, "DROP VIEW on_notes");
    assert_contains(shardctl_fails(bed, "gateway", "drop")->err, "on_omitted");
    run_sql(owner, "DROP VIEW on_omitted");
    shardctl_ok(bed, "gateway", "drop", "--dry-run");
    assert_answers(gateway);

    assert_contains(said(shardctl_ok(bed, "gateway", "drop")), "is dropped");
    assert_int_equal(query_integer(owner, "TABLE kept"), 7);
    run_sql(owner, "DROP TABLE kept");
    assert_string_equal(contents_of(gateway), before);
    assert_string_equal(contents_of(a), shard_before);

    shardctl_ok(bed, "gateway", "create", gateway->dsn);
    assert_true(has_classes(gateway));
    assert_answers(gateway);
}

/* Kills a command once it waits for the lock that `sql` takes on that database. */
static void kill_at(struct testbed *bed, const char *const *command, struct database *database,
                    const char *sql)
{
    PGconn *holder = database_connect(database, AS_SUPERUSER);

    run_sql(holder, "BEGIN; %s", sql);

    struct process *process = shardctl_launch(bed, (struct launch){.arguments = command});
    await_true(as_superuser(database),
               "SELECT bool_or(%d = ANY (pg_blocking_pids(pid))) FROM pg_stat_activity",
               PQbackendPID(holder));
    process_signal(process, SIGKILL);
    process_wait(process);
    await_no_shardctl(database);
    test_release(holder);
}

static void a_killed_command_can_be_run_again(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a");
    struct database *gateway = gateway_prepare(bed, NULL, WITHOUT_OPERATOR_CLASSES);
    const char *const *create = LIST("gateway", "create", gateway->dsn);
    const char *record = "LOCK shardring.gateway IN SHARE MODE", *before = contents_of(gateway);

    (void)state;
    kill_at(bed, create, a, record);
    assert_string_equal(contents_of(gateway), before);
    kill_at(bed, create, a, "LOCK pg_rewrite IN SHARE MODE"); /* while it makes the exports */
    assert_string_equal(contents_of(gateway), before);
    assert_contains(shardctl_fails(bed, "gateway", "refresh")->err, "shardctl gateway create DSN");
    shardctl_ok(bed, "gateway", "create", gateway->dsn);
    assert_answers(gateway);

    kill_at(bed, LIST("gateway", "drop"), a, record);
    assert_string_equal(shardctl_ok(bed, "gateway", "drop")->err, "");
    assert_string_equal(contents_of(gateway), before);
}

static void a_gateway_that_is_left_gives_only_errors(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *gateway = gateway_new(bed, NULL, WITHOUT_OPERATOR_CLASSES);
    PGconn *reading = database_connect(gateway, AS_OPERATOR), *idle = as_application(gateway);

    (void)state;
    run_sql(reading, "BEGIN; " TOTAL);
    run_sql(server_shared_session(), "ALTER DATABASE %s ALLOW_CONNECTIONS false", gateway->name);
    assert_contains(said(shardctl_ok(bed, "gateway", "drop")), "is left as it is");
    expect_sqlstate(idle, "42P01", TOTAL);
    assert_contains(shardctl_fails(bed, "gateway", "drop")->err, "the cluster has no gateway");
    assert_lacks(shardctl_ok(bed, "ddl", "ALTER TABLE notes ADD n int")->err, "gateway");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_superusers_script_can_be_run_in_parts_and_again),
        TEST(a_database_that_will_not_do_is_refused),
        TEST(a_gateway_must_reach_the_shards),
        TEST(an_older_libpq_or_shardctl_is_named),
        TEST(an_older_server_is_refused),
        TEST(a_superuser_needs_no_script_and_the_address_can_change),
        TEST(settings_are_copied_or_refused_and_drop_takes_only_its_own),
        TEST(a_killed_command_can_be_run_again),
        TEST(a_gateway_that_is_left_gives_only_errors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
