/* `sql --all` takes to the gateway what the shards cannot answer, and only what it can. */
#include <string.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/stages/gateway_stage.h"

#include "migrations/shard/locks.h"
#include "router/base/error.h"

static const char schema[] =
    "CREATE SCHEMA shop; GRANT USAGE ON SCHEMA shop TO PUBLIC;"
    "CREATE TABLE shop.products (sku int PRIMARY KEY, name text);"
    "CREATE TABLE orders (k int PRIMARY KEY, sku int, cents int, at timestamptz);"
    "CREATE TABLE notes (k int PRIMARY KEY, reader text);"
    "CREATE TABLE rivals (k int PRIMARY KEY);"
    "CREATE TABLE events (k int PRIMARY KEY) PARTITION BY RANGE (k);"
    "CREATE TABLE all_events PARTITION OF events DEFAULT; INSERT INTO events VALUES (1);"
    "CREATE TABLE visits (n int);"
    "CREATE SEQUENCE tickets;"
    "CREATE VIEW sizes AS SELECT pg_database_size(current_database()) AS size;"
    "CREATE FUNCTION total() RETURNS int8 LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN (SELECT sum(cents) FROM orders); END';"
    "CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE orders SET cents = 0 RETURNING 1';"
    "CREATE FUNCTION tables() RETURNS int8 LANGUAGE sql"
    "    AS 'SELECT count(*) + total() FROM information_schema.tables';"
    "CREATE FUNCTION hidden() RETURNS int8 LANGUAGE plpgsql"
    "    AS 'DECLARE n int8; BEGIN EXECUTE ''SELECT 1'' INTO n; RETURN n; END';"
    "CREATE FUNCTION careless() RETURNS int8 LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN total(); EXCEPTION WHEN OTHERS THEN RETURN 0; END';"
    "CREATE FUNCTION fails(n int) RETURNS int LANGUAGE plpgsql"
    "    AS 'BEGIN IF n = 1500 THEN RAISE serialization_failure; END IF; RETURN n; END';"
    "INSERT INTO shop.products SELECT i, 'p' || i FROM generate_series(0, 2) i;"
    "INSERT INTO orders SELECT k, k % 3, k, '2024-02-03 20:00Z' FROM generate_series(1, 60) k;"
    "INSERT INTO notes SELECT k, CASE WHEN k <= 7 THEN 'app_user' END FROM orders;"
    "ALTER TABLE notes ENABLE ROW LEVEL SECURITY;"
    "CREATE POLICY own ON notes USING (reader = current_user);"
    "ALTER TABLE rivals ENABLE ROW LEVEL SECURITY;"
    "CREATE POLICY most ON rivals USING (k > (SELECT avg(k) FROM orders));"
    "DO $$ BEGIN EXECUTE format('ALTER DATABASE %1$I SET search_path = shop, public;"
    "    ALTER DATABASE %1$I SET TimeZone = ''Asia/Tokyo''', current_database()); END $$";

static const char count[] = "SELECT count(*) FROM orders";

static struct testbed *shop(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "orders", "notes", "rivals", "events", "--key", "k");
    shardctl_ok(bed, "table", "add", "shop.products", "--reference");
    shardctl_ok(bed, "table", "add", "visits", "--local");
    return bed;
}

static const char *answer(const struct testbed *bed, const char *query)
{
    return shardctl_ok(bed, "sql", "--all", "--csv", query)->out;
}

static const char *refusal(const struct testbed *bed, const char *query)
{
    const struct process *process = shardctl_fails(bed, "sql", "--all", query);

    assert_string_equal(process->out, "");
    return process->err;
}

static void change_behind_gateway(struct testbed *bed, const char *sql)
{
    for (size_t i = 0; i < bed->count; i++)
        run_sql(as_operator(bed->databases[i]), "%s", sql);
}

static void check_answers(struct testbed *bed)
{
    const char *top = "SELECT k, k > 59 AS last FROM orders ORDER BY cents DESC LIMIT 2";

    assert_string_equal(answer(bed, top), "k,last\n60,t\n59,f\n");
    assert_contains(shardctl_ok(bed, "sql", "--all", top)->out, "60  t\n59  f\n(2 rows)");
    assert_int_equal(json_integer_at(shardctl_json(bed, "sql", "--all", top), "rows.1.0"), 59);
    assert_string_equal(answer(bed, "SELECT k FROM orders WHERE k < 0 ORDER BY 1"), "k\n");
    assert_string_equal(answer(bed, "SELECT min(name), max(at), total() "
                                    "FROM orders JOIN products USING (sku);"),
                        "min,max,total\np0,2024-02-04 05:00:00+09,1830\n");
    assert_string_equal(answer(bed, "SELECT count(*) FROM ONLY orders, events"), "count\n60\n");
    assert_contains(refusal(bed, "SELECT p.sku, name, count(*) FROM orders JOIN products p "
                                 "ON p.sku = orders.sku GROUP BY p.sku"),
                    "Add that column to GROUP BY");
}

static void check_refusals(struct testbed *bed)
{
    static const struct {
        const char *query, *reason;
    } refused[] = {
        {"SELECT count(*) FROM orders, pg_class", "each shard has its own pg_class"},
        {"SELECT count(*) FROM visits", "each shard has its own public.visits"},
        {"SELECT last_value FROM tickets", "each shard has its own public.tickets"},
        {"SELECT count(*), size FROM orders, sizes GROUP BY 2", "the gateway's own server"},
        {"SELECT count(*), current_setting('port') FROM orders", "current_setting would use"},
        {"SELECT count(*), tables() FROM orders", "function public.tables may use"},
        {"SELECT count(*), 'orders'::regclass::oid FROM orders", "other oids"},
        {"SELECT count(*) FROM ONLY events", "it would ignore ONLY"},
        {"SELECT max(ctid) FROM orders", "no system columns"},
        {"SELECT k FROM orders ORDER BY 1 FOR UPDATE", "locks rows"},
        {"SELECT bump()", "function public.bump may write"},
        {"SELECT hidden()", "what function public.hidden runs"},
        {"SELECT careless()", "catches every error"},
    };

    for (size_t i = 0; i < LENGTH(refused); i++)
        assert_contains(refusal(bed, refused[i].query), refused[i].reason);
    assert_lacks(refusal(bed, "WITH d AS (DELETE FROM orders RETURNING k) SELECT count(*) FROM d"),
                 "gateway");
}

/* This host has the owner's password too, and must not use it. */
static void check_lesser_role(struct testbed *bed, struct database *gateway)
{
    struct testbed *host = testbed_new();
    const char *passwords = text_of("%s/pgpass", host->directory);
    const struct launch notes = {
        LIST("sql", "--all", "--csv", "SELECT count(*), user AS role FROM notes"),
        .environment = LIST(text_of("PGPASSFILE=%s", passwords))};

    file_write(passwords, "*:*:*:" SUPERUSER ":" SUPERUSER_PASSWORD "\n");
    run_program("chmod", "600", passwords);
    shardctl_ok(host, "join", database_dsn(testbed_shard(bed, "a"), AS_APPLICATION));
    assert_string_equal(process_expect(shardctl_launch(host, notes), 0)->out,
                        "count,role\n7,app_user\n");
    assert_contains(refusal(host, "SELECT count(*) FROM rivals"), "policies on public.rivals");

    change_behind_gateway(bed, "REVOKE ALL ON shop.products FROM app_user");
    assert_contains(refusal(host, "SELECT count(*) FROM products, orders"), "permission denied");

    run_sql(as_superuser(gateway), "DROP USER MAPPING FOR app_user SERVER shardring");
    assert_contains(process_expect(shardctl_launch(host, notes), 1)->err, "--reader");
}

static void await_query(struct database *gateway, bool is_running)
{
    await_true(as_superuser(gateway),
               "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()"
               "                  AND wait_event = 'PgSleep') = %s",
               is_running ? "true" : "false");
}

static void check_failing_gateway(struct testbed *bed, struct database *gateway, struct link *link)
{
    const char *slow = "SELECT count(*), pg_sleep(600) FROM orders";
    const char *config = text_of("%s/short.ini", bed->directory);
    struct process *process = shardctl_start(bed, "sql", "--all", slow);

    await_query(gateway, true);
    process_signal(process, SIGINT);
    assert_int_equal(process_wait(process)->status, 128 + SIGINT);
    await_query(gateway, false);

    file_write(config, "[router]\nconnect_timeout = 1s\n");
    process = shardctl_start(bed, "--config", config, "sql", "--all", slow);
    await_query(gateway, true);
    link_freeze(link);
    assert_contains(process_expect(process, 1)->err, "shardctl: the gateway");
    assert_lacks(process->err, "(gateway)");

    const char *down = shardctl_fails(bed, "--config", config, "sql", "--all", count)->err;
    assert_contains(down, "cannot connect to the gateway");
    assert_contains(down, "It has an aggregate over the rows of all shards.");
    assert_string_equal(answer(bed, "SELECT k FROM orders WHERE cents = 5"), "k\n5\n");
    link_cut(link);
    link_thaw(link);
}

/* Waits until an attempt of the query has failed with those words. */
static struct process *start_failing(struct testbed *bed, const char *query, const char *words)
{
    const size_t before = strlen(server_log(server_shared()));
    struct process *process = shardctl_start(bed, "sql", "--all", "--csv", query);

    for (int64_t deadline = test_deadline(); !strstr(server_log(server_shared()) + before, words);)
        test_wait(deadline, words);
    return process;
}

/* Its first attempt has the ring, and waits for the table while the move ends. */
static void check_ring_change(struct testbed *bed, struct database *gateway)
{
    struct mover *mover = mover_start(
        bed, LIST("add", "b", testbed_dsn(bed, "b"), "accept", "hidden-query"), "cut-over");
    PGconn *holder = database_connect(gateway, AS_SUPERUSER);

    /* The judge passes it, and a fan-out cannot filter it. */
    assert_string_equal(answer(bed, "SELECT U&\"k\" FROM orders WHERE cents = 5"), "k\n5\n");

    run_sql(holder, "BEGIN; LOCK ONLY orders");
    struct process *process = shardctl_start(bed, "sql", "--all", "--csv", count);
    await_true(as_superuser(gateway), "SELECT bool_or(NOT granted) FROM pg_locks"
                                      " WHERE relation = 'orders'::regclass");
    mover_run_to(mover, "purge");
    run_sql(holder, "ROLLBACK");
    assert_string_equal(process_expect(process, 0)->out, "count\n60\n");
    assert_contains(server_log(server_shared()), "the ring has changed during this transaction");
    mover_finish(mover);
}

static void check_out_of_date(struct testbed *bed, struct link *link)
{
    PGconn *operator= database_connect(testbed_shard(bed, "a"), AS_OPERATOR);
    const char *config = text_of("%s/hasty.ini", bed->directory);

    change_behind_gateway(bed, "ALTER TABLE orders ADD extra int DEFAULT 2");
    assert_contains(refusal(bed, count), "Run `shardctl gateway refresh`.");

    run_sql(operator, "SELECT pg_advisory_lock(" LOCK_OPERATOR ")");
    file_write(config, "[router]\nwait_timeout = 200ms\n");
    assert_contains(shardctl_fails(bed, "--config", config, "sql", "--all", count)->err,
                    "An operator is changing the cluster.");

    struct process *process = start_failing(bed, "SELECT sum(extra) FROM orders", "\"extra\"");
    shardctl_ok(bed, "gateway", "refresh");
    assert_string_equal(process_expect(process, 0)->out, "sum\n120\n");
    test_release(operator);

    /* The gateway misses the new table, and would find the older one of that name. */
    link_freeze(link);
    file_write(config, "[router]\nconnect_timeout = 1s\n");
    change_behind_gateway(bed, "CREATE TABLE shop.notes (k int PRIMARY KEY)");
    shardctl_ok(bed, "--config", config, "table", "add", "shop.notes", "--key", "k");
    link_thaw(link);
    assert_contains(refusal(bed, "SELECT count(*) FROM notes"), "It lacks shop.notes.");
}

/* Its last row fails as a change of the ring would. */
static void check_printed_rows(struct testbed *bed)
{
    const struct process *process =
        shardctl_fails(bed, "sql", "--all", "--csv",
                       "SELECT fails(n) FROM generate_series(1, (SELECT 25 * count(*)::int FROM "
                       "orders)) AS n");
    const char *row = strstr(process->out, "\n999\n");

    assert_non_null(row);
    assert_null(strstr(row + 1, "\n999\n"));
}

/* Neither the owner's name, nor its settings, nor another role's login may show in an answer. */
static void check_other_owner(struct testbed *bed, struct database *gateway)
{
    const char *mapping = "ALTER USER MAPPING FOR CURRENT_USER SERVER shardring_b OPTIONS";
    PGconn *owner = as_superuser(gateway);

    assert_contains(refusal(bed, "SELECT count(*), current_user FROM orders"),
                    "CURRENT_USER would be \"" SUPERUSER "\"");
    run_sql(owner, "ALTER ROLE CURRENT_USER IN DATABASE %s SET TimeZone = UTC", gateway->name);
    assert_string_equal(answer(bed, "SELECT max(at)::date FROM orders"), "max\n2024-02-04\n");
    run_sql(owner, "%s (SET user '" APPLICATION_USER "')", mapping);
    assert_contains(refusal(bed, count), "as role \"" APPLICATION_USER "\", which is not");
    run_sql(owner, "%s (SET user '" OPERATOR_USER "')", mapping);
}

static void check_without_gateway(struct testbed *bed)
{
    const char *hint = refusal(bed, count);

    assert_contains(hint, "--merge");
    assert_contains(hint, "shardctl gateway create");
    assert_lacks(refusal(bed, "TABLE pg_class"), "gateway");
}

static void answers_as_one_database_or_refuses(void **state)
{
    (void)state;
    struct testbed *bed = shop();
    struct database *gateway = database_new(NULL);
    struct link *link = link_new(gateway->server, 0);
    const char *dsn = link_dsn(link, database_dsn(gateway, AS_SUPERUSER));
    const struct launch create = {LIST("gateway", "create", dsn, "--reader", APPLICATION_USER),
                                  .environment = LIST("PGPASSWORD=" APPLICATION_PASSWORD)};

    process_expect(shardctl_launch(bed, create), 0);
    check_ring_change(bed, gateway);
    check_answers(bed);
    check_refusals(bed);
    check_printed_rows(bed);
    check_other_owner(bed, gateway);
    check_lesser_role(bed, gateway);
    check_failing_gateway(bed, gateway, link);
    check_out_of_date(bed, link);
    shardctl_ok(bed, "gateway", "drop");
    check_without_gateway(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(answers_as_one_database_or_refuses)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
