/* The gateway follows the cluster's changes, and never stops one for long. */
#include <string.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/stages/gateway_stage.h"

#define TOTAL "SELECT count(*), sum(owner) FROM notes JOIN kinds USING (kind)"
#define ALL_NOTES "100|5050"
#define BEHIND "the gateway may give errors until `shardctl gateway refresh`"
#define STALE "SR011"
#define C_WORDS "CREATE COLLATION pg_catalog.words (locale = 'C')"

/* The command must succeed, with no word on the gateway. */
#define followed(bed, ...) assert_lacks(shardctl_ok(bed, __VA_ARGS__)->err, "gateway")

static void found(struct testbed *bed)
{
    testbed_found(bed, "CREATE TABLE kinds (kind int PRIMARY KEY); INSERT INTO kinds VALUES (1);"
                       "CREATE TABLE notes (owner int PRIMARY KEY, kind int);"
                       "INSERT INTO notes SELECT n, 1 FROM generate_series(1, 100) AS n");
    followed(bed, "table", "add", "kinds", "--reference");
    followed(bed, "table", "add", "notes", "--key", "owner");
}

static void assert_answers(struct database *gateway)
{
    assert_string_equal(query_text(as_application(gateway), TOTAL), ALL_NOTES);
}

static const char *servers_of(struct database *gateway)
{
    return query_text(as_operator(gateway),
                      "SELECT string_agg(shard, ' ' ORDER BY server) FROM shardring.servers()");
}

/* As if its server were switched off. */
static void close_database(const struct database *database)
{
    run_sql(server_shared_session(), "ALTER DATABASE %s ALLOW_CONNECTIONS false", database->name);
    run_sql(server_shared_session(),
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '%s'",
            database->name);
}

static bool is_alive(struct database *gateway, const PGconn *session)
{
    return query_bool(as_superuser(gateway),
                      "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = %d)",
                      PQbackendPID(session));
}

static PGconn *open_transaction(const struct database *gateway, enum login login, const char *sql)
{
    PGconn *session = database_connect(gateway, login);

    run_sql(session, "SET idle_in_transaction_session_timeout = 0; BEGIN; %s", sql);
    return session;
}

static void it_follows_the_shards(void **state)
{
    struct testbed *bed = testbed_new(), *elsewhere = testbed_new();

    (void)state;
    found(bed);

    struct database *gateway = gateway_new(bed, NULL, WITH_OPERATOR_CLASSES);
    struct mover *mover = mover_add(bed, "b", "mark");

    /* The first name is the home shard's. */
    assert_string_equal(servers_of(gateway), "a a b");
    assert_answers(gateway);
    mover_kill(mover);
    followed(bed, "abort");
    assert_string_equal(servers_of(gateway), "a a");

    mover = mover_add(bed, "b", "close");
    assert_answers(gateway);
    assert_lacks(mover_finish(mover), "gateway");

    /* A refresh beside the change does not go back to the home shard that leaves. */
    mover = mover_start(bed, LIST("remove", "a"), "mark");
    assert_string_equal(servers_of(gateway), "b a b");
    shardctl_ok(bed, "gateway", "refresh");
    assert_string_equal(servers_of(gateway), "b a b");
    mover_run_to(mover, "close");
    assert_answers(gateway);
    mover_kill(mover);

    shardctl_ok(elsewhere, "join", testbed_dsn(bed, "b"));
    followed(elsewhere, "resume");
    close_database(testbed_shard(bed, "a"));
    assert_string_equal(servers_of(gateway), "b b");
    assert_answers(gateway);
}

static void it_follows_a_new_address_and_a_loss(void **state)
{
    struct testbed *bed = testbed_new();

    (void)state;
    found(bed);
    testbed_use(bed, "b", database_new(server_new(NULL, NULL)));
    testbed_add(bed, "b");

    struct database *gateway = gateway_new(bed, NULL, WITH_OPERATOR_CLASSES);
    const int64_t on_a =
        query_integer(as_operator(testbed_shard(bed, "a")), "SELECT count(*) FROM notes");

    PGconn *reader = open_transaction(gateway, AS_OPERATOR, "TABLE notes");
    server_stop(testbed_shard(bed, "b")->server);

    /* Another host has asked for more TLS than this one does. */
    const char *sslmode =
        "SELECT option_value FROM pg_foreign_server, pg_options_to_table(srvoptions)"
        " WHERE (srvname, option_name) = ('shardring_a', 'sslmode')";
    run_sql(as_operator(gateway), "ALTER SERVER shardring_a OPTIONS (ADD sslmode 'prefer')");

    struct link *link = testbed_behind_link(bed, "a", 0);
    followed(bed, "shard", "set", "a", "--dsn", text_of("%s?sslmode=allow", testbed_dsn(bed, "a")));
    assert_string_equal(query_text(as_operator(gateway), "%s", sslmode), "prefer");

    const int64_t round_trips = link_round_trips(link);
    assert_int_equal(query_integer(as_application(gateway), "TABLE kinds"), 1);
    assert_true(link_round_trips(link) > round_trips);
    assert_contains(shardctl_fails(bed, "gateway", "refresh")->err, "when that one is back");
    assert_string_equal(query_text(as_operator(gateway), "%s", sslmode), "allow");

    /* The open transaction has been in the way of nothing so far, but is in that of a detach. */
    assert_true(is_alive(gateway, reader));
    assert_lacks(shardctl_ok(bed, "remove", "b", "--lost", "--yes")->err, BEHIND);
    assert_false(is_alive(gateway, reader));
    assert_int_equal(query_integer(as_application(gateway), "SELECT count(*) FROM notes"), on_a);
}

/* Whichever table shardctl locks first, one of the two rounds has a reader that wants it second. */
static void a_detach_gives_way_to_a_reader_of_two_tables(void **state)
{
    static const char *const tables[] = {"notes", "by_shard.notes"};
    struct testbed *bed = testbed_new();

    (void)state;
    found(bed);
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "c", testbed_dsn(bed, "c"));

    struct database *gateway = gateway_new(bed, NULL, WITH_OPERATOR_CLASSES);
    for (size_t i = 0; i < 2; i++) {
        PGconn *reader = open_transaction(gateway, AS_APPLICATION, "SELECT");

        /* PREPARE takes the locks, and asks no shard. */
        run_sql(reader, "PREPARE one AS TABLE %s", tables[i]);

        struct process *remove = shardctl_start(bed, "remove", i == 0 ? "b" : "c");
        process_await(remove, "waiting for pid");
        run_sql(reader, "SET LOCAL lock_timeout = '500ms'; PREPARE other AS TABLE %s; COMMIT",
                tables[1 - i]);
        assert_lacks(process_expect(remove, 0)->err, BEHIND);
    }
    assert_string_equal(servers_of(gateway), "a a");
    assert_answers(gateway);
}

static void it_follows_the_schema(void **state)
{
    struct testbed *bed = testbed_new();

    (void)state;
    found(bed);

    struct database *gateway = gateway_new(bed, NULL, WITHOUT_OPERATOR_CLASSES);
    PGconn *owner = as_operator(gateway), *shard = as_operator(testbed_shard(bed, "a"));

    /* The search for custom settings reads this view, which each new schema has locked. */
    followed(bed, "ddl", "CREATE VIEW region AS SELECT current_setting('app.region', true)");
    followed(bed, "ddl", "CREATE TABLE tags (owner int PRIMARY KEY)");
    expect_sqlstate(owner, "0A000", "TABLE tags");
    followed(bed, "table", "add", "tags", "--key", "owner");
    assert_int_equal(query_integer(owner, "SELECT count(*) FROM tags"), 0);
    followed(bed, "table", "remove", "tags");
    expect_sqlstate(owner, "0A000", "TABLE tags");

    /* What was changed beside shardctl is followed too, and after a failure too. */
    run_sql(shard, "CREATE VIEW one AS SELECT 1");
    followed(bed, "ddl", "--dry-run", "ALTER TABLE notes ADD n int");
    expect_sqlstate(owner, STALE, TOTAL);
    followed(bed, "upgrade");
    assert_int_equal(query_integer(owner, "TABLE one"), 1);
    run_sql(shard, "DROP VIEW one");
    assert_lacks(shardctl_fails(bed, "ddl", "ALTER TABLE nothing ADD n int")->err, "gateway");
    assert_answers(gateway);

    /* Both servers have a collation of this name, but it sorts otherwise. */
    run_sql(as_superuser(gateway),
            "CREATE COLLATION pg_catalog.words (provider = icu, locale = 'en')");
    run_sql(as_superuser(testbed_shard(bed, "a")), C_WORDS);
    assert_contains(
        shardctl_ok(bed, "ddl", "ALTER TABLE notes ADD word text COLLATE words DEFAULT 'a'")->err,
        "Define words everywhere as on \"a\".");
    expect_sqlstate(owner, STALE, TOTAL);
    run_sql(as_superuser(gateway), "DROP COLLATION words; " C_WORDS);

    struct process *one = shardctl_start(bed, "gateway", "refresh");
    shardctl_ok(bed, "gateway", "refresh");
    process_expect(one, 0);
    assert_int_equal(query_integer(owner, "SELECT count(*) FROM notes WHERE word > 'B'"), 100);

    /* A shard that comes later sorts otherwise by default. */
    testbed_use(bed, "b", database_new_with(NULL, "LOCALE_PROVIDER icu ICU_LOCALE 'en'"));
    run_sql(as_superuser(testbed_shard(bed, "b")), C_WORDS);
    assert_contains(
        shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "collation,unregistered")
            ->err,
        "would compare text otherwise than shard \"b\"");
    expect_sqlstate(owner, STALE, TOTAL);
}

static void a_gateway_that_is_down_or_frozen_stops_nothing(void **state)
{
    struct testbed *bed = testbed_new();
    struct server *server = server_new(NULL, NULL);
    const char *ini = text_of("%s/quick.ini", bed->directory);

    (void)state;
    found(bed);
    file_write(ini, "[router]\nconnect_timeout = 2s\n");

    struct database *gateway = gateway_new(bed, server, WITH_OPERATOR_CLASSES);

    server_freeze(server);
    assert_contains(shardctl_ok(bed, "--config", ini, "ddl", "ALTER TABLE notes ADD n int")->err,
                    BEHIND);
    server_thaw(server);
    expect_sqlstate(as_application(gateway), STALE, TOTAL);

    /* No shard is left that was there when the gateway was made. */
    server_stop(server);
    assert_contains(testbed_add(bed, "b")->err, BEHIND ": cannot connect to the gateway");
    assert_lacks(shardctl_ok(bed, "weight", "b", "1")->err, "gateway");
    assert_contains(shardctl_ok(bed, "remove", "a")->err, BEHIND);
    assert_contains(shardctl_fails(bed, "gateway", "refresh")->err,
                    "cannot connect to the gateway");
    server_start(server);
    expect_sqlstate(as_application(gateway), STALE, TOTAL);
    shardctl_ok(bed, "gateway", "refresh");
    assert_answers(gateway);

    server_freeze(server);
    assert_contains(shardctl_ok(bed, "--config", ini, "gateway", "drop")->err, "is left as it is");
    server_thaw(server);
    expect_sqlstate(as_application(gateway), "42P01", TOTAL);
}

static void sessions_in_the_way_are_ended_or_named(void **state)
{
    struct testbed *bed = testbed_new();
    const char *ini = text_of("%s/quick.ini", bed->directory);

    (void)state;
    found(bed);
    file_write(ini, "[move]\nretry_time = 1s\n");

    struct database *gateway = gateway_new(bed, NULL, WITH_OPERATOR_CLASSES);
    PGconn *idle = open_transaction(gateway, AS_OPERATOR, "TABLE notes");
    PGconn *working = open_transaction(gateway, AS_OPERATOR, "TABLE notes");
    PGconn *aside = open_transaction(gateway, AS_OPERATOR, "SELECT");

    /* The owner's own sessions can always be ended, though no dry run does that. */
    assert_true(PQsendQuery(working, "SELECT pg_sleep(600)"));
    assert_contains(shardctl_fails(bed, "gateway", "drop", "--dry-run")->err, "gateway is busy");
    assert_true(is_alive(gateway, idle));

    const char *said = shardctl_ok(bed, "ddl", "ALTER TABLE kinds ADD n int")->err;
    assert_contains(strstr(said, "ending "), text_of("pid %d (", PQbackendPID(idle)));
    assert_lacks(said, BEHIND);
    assert_false(is_alive(gateway, idle) || is_alive(gateway, working));
    assert_true(is_alive(gateway, aside));
    assert_answers(gateway);

    /* Another role's transaction does not keep a shard from being attached. */
    PGconn *other = open_transaction(gateway, AS_APPLICATION, "TABLE notes");
    followed(bed, "add", "b", testbed_dsn(bed, "b"));
    assert_answers(gateway);

    said = strstr(shardctl_ok(bed, "ddl", "ALTER TABLE kinds ADD m int")->err, BEHIND);
    assert_non_null(said);
    assert_contains(said, text_of("pid %d (" APPLICATION_USER, PQbackendPID(other)));
    assert_contains(said, "GRANT pg_signal_backend TO " OPERATOR_USER ";");
    expect_sqlstate(as_application(gateway), STALE, "TABLE kinds");

    /* Nor from getting a new address, even while the schema is behind. */
    struct link *link = testbed_behind_link(bed, "b", 0);
    assert_contains(shardctl_ok(bed, "shard", "set", "b", "--dsn", testbed_dsn(bed, "b"))->err,
                    BEHIND);

    const int64_t round_trips = link_round_trips(link);
    assert_int_equal(query_integer(as_application(gateway), "SELECT count(*) FROM notes"), 100);
    assert_true(link_round_trips(link) > round_trips);

    assert_contains(shardctl_fails(bed, "--config", ini, "gateway", "drop")->err,
                    "gateway is busy");

    /* A refresh waits for longer. Its first try gives way, so a reader that has queued goes on. */
    struct process *refresh = shardctl_start(bed, "gateway", "refresh");
    process_await(refresh, "waiting for pid");
    assert_int_equal(query_integer(as_application(gateway), "SELECT count(*) FROM notes"), 100);
    run_sql(other, "COMMIT");
    process_expect(refresh, 0);
    assert_answers(gateway);
}

/* Sends the query again as soon as it has ended, however that was. */
static void keep_busy(PGconn *session, const char *query)
{
    while (PQconsumeInput(session) && PQtransactionStatus(session) == PQTRANS_ACTIVE &&
           !PQisBusy(session))
        PQclear(PQgetResult(session));
    if (PQstatus(session) == CONNECTION_BAD)
        PQreset(session);
    if (PQtransactionStatus(session) == PQTRANS_IDLE)
        PQsendQuery(session, query);
}

static void short_queries_and_deadlocks_do_not_keep_a_new_schema_out(void **state)
{
    struct testbed *bed = testbed_new();

    (void)state;
    found(bed);

    struct database *gateway = gateway_new(bed, NULL, WITHOUT_OPERATOR_CLASSES);
    PGconn *owner = database_connect(gateway, AS_OPERATOR);
    PGconn *one = database_connect(gateway, AS_APPLICATION);
    PGconn *other = database_connect(gateway, AS_APPLICATION);
    struct process *ddl = shardctl_start(bed, "ddl", "ALTER TABLE notes ADD n int DEFAULT 2");

    /* The other role's overlap for good. The owner's take their locks in the order that deadlocks.
     */
    for (int64_t deadline = test_deadline(); process_running(ddl); test_wait(deadline, "ddl")) {
        keep_busy(one, "SELECT FROM kinds; SELECT pg_sleep(0.11)");
        keep_busy(other, "SELECT FROM kinds; SELECT pg_sleep(0.17)");
        keep_busy(owner, "SELECT FROM kinds; SELECT pg_sleep(0.3); SELECT FROM notes");
    }
    assert_lacks(process_expect(ddl, 0)->err, BEHIND);
    assert_int_equal(query_integer(as_application(gateway), "SELECT sum(n) FROM notes"), 200);

    /* The server ends whichever side of a deadlock has waited for longer, which is shardctl. */
    PGconn *reader = open_transaction(gateway, AS_APPLICATION, "TABLE kinds");
    ddl = shardctl_start(bed, "ddl", "ALTER TABLE notes ADD m int DEFAULT 3");
    await_true(as_superuser(gateway),
               "SELECT bool_or(%d = ANY (pg_blocking_pids(pid))) FROM pg_stat_activity",
               PQbackendPID(reader));
    PQclear(PQexec(reader, "TABLE notes"));
    run_sql(reader, "ROLLBACK");
    assert_lacks(process_expect(ddl, 0)->err, BEHIND);
    assert_int_equal(query_integer(reader, "SELECT sum(m) FROM notes"), 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(it_follows_the_shards),
        TEST(it_follows_a_new_address_and_a_loss),
        TEST(a_detach_gives_way_to_a_reader_of_two_tables),
        TEST(it_follows_the_schema),
        TEST(a_gateway_that_is_down_or_frozen_stops_nothing),
        TEST(sessions_in_the_way_are_ended_or_named),
        TEST(short_queries_and_deadlocks_do_not_keep_a_new_schema_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
