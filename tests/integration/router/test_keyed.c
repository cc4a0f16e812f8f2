/* A keyed call writes only its own key's rows, and a write that does not route is refused. */
#include "tests/support/cluster/mover.h"
#include "tests/support/pooler.h"
#include "tests/support/stages/router_stage.h"

/* Enough for a statement to be inspected, prepared and run from the cache. */
enum { RUNS = 4 };

static const char schema[] =
    "CREATE TABLE accounts (k int PRIMARY KEY, credit int, friend int);"
    "INSERT INTO accounts SELECT generate_series(1, 40), 100;"
    "CREATE TABLE events (k int NOT NULL, day int) PARTITION BY LIST (day);"
    "CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);"
    "INSERT INTO events SELECT k, 1 FROM accounts;"
    "CREATE TABLE names (name text PRIMARY KEY);"
    "CREATE TABLE gifts (k int NOT NULL, friend int);"
    "CREATE FUNCTION give() RETURNS trigger LANGUAGE plpgsql"
    "    AS 'BEGIN UPDATE accounts SET credit = credit WHERE k = NEW.friend; RETURN NULL; END';"
    "CREATE CONSTRAINT TRIGGER give AFTER INSERT ON gifts INITIALLY DEFERRED"
    "    FOR EACH ROW EXECUTE FUNCTION give();"
    "CREATE FUNCTION spend(who int) RETURNS void LANGUAGE sql"
    "    AS 'UPDATE accounts SET credit = credit WHERE k = who';"
    "CREATE VIEW spending AS SELECT spend(2)::text;"
    "GRANT TRUNCATE ON accounts, events, events_1 TO " APPLICATION_USER;

static struct testbed *found(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "accounts", "events", "gifts", "--key", "k", "--accept",
                "hidden-query");
    shardctl_ok(bed, "table", "add", "names", "--key", "name");
    return bed;
}

/* A session with the server's defaults, which the kit's own do not have. */
static PGconn *unrouted(struct database *shard, enum login login)
{
    return connect_to(
        text_of("%s?application_name=psql&options=-cjit%%3Doff", database_dsn(shard, login)));
}

static void check_statements(shardring *router)
{
    const shardring_key own = shardring_key_int(1);

    for (const char *const *sql =
             LIST("UPDATE accounts SET credit = 0 WHERE k = 2", "UPDATE accounts SET credit = 0",
                  "DELETE FROM accounts WHERE k = 2", "INSERT INTO accounts VALUES (99)",
                  "UPDATE accounts SET k = 99 WHERE k = 1", "UPDATE events SET k = 1 WHERE k = 2",
                  "INSERT INTO accounts VALUES (2) ON CONFLICT (k) DO UPDATE SET credit = 0",
                  "MERGE INTO accounts USING (SELECT 2) s(n) ON k = n WHEN MATCHED THEN DELETE",
                  "WITH gone AS (DELETE FROM events_1 WHERE k = 2) SELECT", "TABLE spending",
                  "INSERT INTO names VALUES ('1')", "INSERT INTO gifts VALUES (1, 2)",
                  "TRUNCATE accounts", "TRUNCATE events_1",
                  "DO 'BEGIN SET shardring.per_shard = on; DELETE FROM events; END'");
         *sql; sql++)
        for (int run = 0; run < RUNS; run++)
            exec_fails(router, own, *sql, SHARDRING_WRONG_SHARD);

    static const char touch[] = "UPDATE accounts SET credit = credit WHERE k = 1";
    const shardring_statement batch[] = {{.key = own, .sql = touch},
                                         {.key = shardring_key_int(2), .sql = touch},
                                         {.key = own, .sql = "INSERT INTO gifts VALUES (1, 1)"}};
    PGresult *results[LENGTH(batch)];
    for (int run = 0; run < RUNS; run++) {
        shardring_batch(router, batch, LENGTH(batch), results, NULL);
        assert_true(results[0] && !results[1] && results[2]);
        PQclear(results[0]);
        PQclear(results[2]);
    }
}

static void check_loans(shardring *router)
{
    const shardring_key own = shardring_key_int(1);
    PGconn *loan = begin_ok(router, own, 0);

    run_sql(loan, "UPDATE accounts SET credit = credit WHERE k = 1; SAVEPOINT s");
    expect_sqlstate(loan, "SR002", "UPDATE accounts SET credit = 0 WHERE k = 2");
    run_sql(loan, "ROLLBACK TO s");
    PQclear(PQexec(loan, "COPY accounts (k) FROM STDIN"));
    PQputCopyData(loan, "99\n", 3);
    PQputCopyEnd(loan, NULL);
    PGresult *copied = PQgetResult(loan);
    assert_string_equal(PQresultErrorField(copied, PG_DIAG_SQLSTATE), "SR002");
    PQclear(copied);
    run_sql(loan, "ROLLBACK TO s; RESET TimeZone");
    assert_true(shardring_commit(router, loan, NULL));

    for (const char *const *sql = LIST("RESET ALL", "ROLLBACK AND CHAIN"); *sql; sql++) {
        loan = begin_ok(router, own, 0);
        run_sql(loan, "%s; UPDATE accounts SET credit = 0 WHERE k = 2", *sql);
        assert_string_equal(shardring_error_sqlstate(commit_fails(router, loan, SHARDRING_SQL)),
                            "SR006");
    }

    loan = shardring_begin_on(router, "a", 0, NULL);
    run_sql(loan, "UPDATE accounts SET credit = credit; TRUNCATE events");
    shardring_rollback(router, loan);
}

static void keyed_call_writes_only_its_own_rows_with_one_shard(void **state)
{
    (void)state;
    struct testbed *bed = found();
    struct database *a = testbed_shard(bed, "a");
    const char *before = testbed_checksum(bed, "accounts");
    const char *pooled = pooler_config(1, LIST("a"), &a);

    check_statements(testbed_router(bed, NULL));
    check_loans(testbed_router(bed, NULL));
    check_statements(open_router(bed->catalog, LIST("config", pooled)));
    check_loans(open_router(bed->catalog, LIST("config", pooled)));
    assert_contains(
        shardctl_fails(bed, "sql", "--key", "1", "--table", "events", "DELETE FROM events")->err,
        "not the key of the call");
    assert_string_equal(testbed_checksum(bed, "accounts"), before);

    /* The routing contract, with several keys and a cascade between them. */
    PGconn *client = unrouted(a, AS_OPERATOR);
    static const char enter[] = "SELECT shardring.enter(shardring.token(%d::int8), 1);";
    static const char cascade[] = "DELETE FROM accounts WHERE k = 1";
    run_sql(client, "ALTER TABLE accounts ADD FOREIGN KEY (friend) REFERENCES accounts"
                    "    ON DELETE CASCADE;"
                    "UPDATE accounts SET friend = 1 WHERE k = 2");
    run_sql(client, "BEGIN; %s SAVEPOINT s; %s ROLLBACK TO s", text_of(enter, 1),
            text_of(enter, 2));
    expect_sqlstate(client, "SR002", "%s", cascade);
    run_sql(client, "ROLLBACK TO s; %s %s %s", text_of(enter, 2), text_of(enter, 1), cascade);
    expect_sqlstate(client, "SR002", "DELETE FROM accounts WHERE k = 3");
    run_sql(client, "ROLLBACK; DELETE FROM accounts WHERE k = 3; TRUNCATE events");
}

static void check_unrouted(struct database *shard)
{
    PGconn *psql = unrouted(shard, AS_APPLICATION);

    for (const char *const *sql =
             LIST("UPDATE accounts SET credit = 0 WHERE false", "DELETE FROM accounts",
                  "TRUNCATE accounts", "TRUNCATE events", "TRUNCATE events_1",
                  "DELETE FROM events WHERE day = 7", "UPDATE events_1 SET day = 1 WHERE false",
                  "MERGE INTO accounts USING (SELECT 0) s(n) ON k = n WHEN MATCHED THEN DELETE",
                  "WITH gone AS (DELETE FROM accounts) SELECT", "TABLE spending");
         *sql; sql++) {
        assert_contains(expect_sqlstate(psql, "SR005", "%s", *sql), "shardring.per_shard");
        run_sql(psql, "BEGIN; SET LOCAL shardring.per_shard = on; %s; ROLLBACK", *sql);
        run_sql(psql, "BEGIN; SELECT shardring.enter(4294967296, 1); %s; ROLLBACK", *sql);
    }
}

/* The second key arrives after the snapshot, which therefore need not have its rows. */
static void check_late_key(struct testbed *bed, struct mover *mover)
{
    PGconn *client = unrouted(testbed_shard(bed, "b"), AS_APPLICATION);
    static const char enter[] = "SELECT shardring.enter(lower(shardring.arriving()), 99)";

    run_sql(client, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT shardring.enter(4294967296, 1)");
    mover_run_to(mover, "settle");
    expect_sqlstate(client, "SR001", "%s", enter);
    run_sql(client, "ROLLBACK; BEGIN; %s; %s; COMMIT", enter, enter);
}

static void check_later_partition(struct testbed *bed)
{
    PGconn *tool = unrouted(testbed_shard(bed, "a"), AS_OPERATOR);
    static const char attach[] = "CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2)";

    run_sql(as_operator(testbed_shard(bed, "b")), "%s", attach);
    run_sql(tool, "%s; INSERT INTO events_2 SELECT k, 2 FROM accounts", attach);
    expect_sqlstate(tool, "SR005", "DELETE FROM events_2");
    expect_sqlstate(tool, "SR005", "UPDATE events_2 SET day = 2");
    for (size_t i = 0; i < bed->count; i++)
        run_sql(as_operator(bed->databases[i]), "ALTER TABLE events DETACH PARTITION events_1");
    run_sql(tool, "TRUNCATE events_1");
    for (size_t i = 0; i < bed->count; i++)
        run_sql(as_operator(bed->databases[i]), "DROP TABLE events_1");
    shardctl_ok(bed, "verify");
    shardctl_ok(bed, "ddl", "ALTER TABLE events ADD note text");
    expect_sqlstate(tool, "SR005", "TRUNCATE events_2");
}

static void write_that_does_not_route_is_refused_while_the_cluster_is_split(void **state)
{
    (void)state;
    struct testbed *bed = found();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");
    struct mover *mover = mover_add(bed, "b", "arm");

    check_unrouted(a);
    check_late_key(bed, mover);
    mover_finish(mover);
    check_unrouted(b);
    check_later_partition(bed);

    shardring *router = testbed_router(bed, NULL);
    for (int run = 0; run < RUNS; run++)
        exec_ok(router, shardring_key_int(1), "UPDATE events SET note = 'x' WHERE k = 1");
    shardctl_ok(bed, "sql", "--all", "UPDATE accounts SET credit = 7");

    shardctl_ok(bed, "remove", "a");
    expect_sqlstate(unrouted(a, AS_APPLICATION), "SR005", "DELETE FROM accounts");
    run_sql(unrouted(b, AS_APPLICATION), "DELETE FROM accounts");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(keyed_call_writes_only_its_own_rows_with_one_shard),
        TEST(write_that_does_not_route_is_refused_while_the_cluster_is_split),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
