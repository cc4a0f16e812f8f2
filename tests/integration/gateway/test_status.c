/* What `status` and `verify` say of the gateway. */
#include <stdlib.h>

#include "tests/support/stages/gateway_stage.h"

static const char schema[] = "CREATE TABLE orders (k int PRIMARY KEY, cents int);"
                             "CREATE TABLE \"Tags\" (\"the key\" int2 PRIMARY KEY);"
                             "CREATE VIEW total AS SELECT sum(cents) FROM orders;"
                             "INSERT INTO orders SELECT k, k FROM generate_series(1, 20) k";

static struct testbed *shop(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "orders", "--key", "k");
    shardctl_ok(bed, "table", "add", "\"Tags\"", "--key", "\"the key\"");
    testbed_add(bed, "b");
    return bed;
}

static const char *status(const struct testbed *bed)
{
    return shardctl_ok(bed, "status")->out;
}

static const char *metrics(const struct testbed *bed)
{
    return shardctl_ok(bed, "status", "--prometheus")->out;
}

static const char *reasons(const struct testbed *bed)
{
    json_t *document = shardctl_json(bed, "status");

    assert_true(json_is_false(json_at(document, "gateway.up_to_date")));
    return test_defer(free, json_dumps(json_at(document, "gateway.reasons"), 0));
}

static void check_healthy(struct testbed *bed, struct database *gateway)
{
    const char *before = database_dump(gateway);
    const char *all = metrics(bed);

    assert_contains(status(bed), "is up to date; with operator classes; readers: app_user.\n");
    assert_contains(all, "shardring_gateway_up_to_date 1\n");
    assert_contains(all, "shardring_gateway_reader_has_password{reader=\"app_user\"} 1\n");
    assert_contains(all, text_of("shardring_gateway_info{address=\"dbname=%s ", gateway->name));
    assert_lacks(shardctl_ok(bed, "verify")->out, "gateway");
    assert_string_equal(database_dump(gateway), before);
}

static void check_out_of_date(struct testbed *bed, struct database *gateway,
                              const char *superuser_sql)
{
    PGconn *a = as_operator(testbed_shard(bed, "a")), *b = as_operator(testbed_shard(bed, "b"));

    run_sql(a, "ALTER TABLE orders ADD extra int");
    run_sql(b, "ALTER TABLE orders ADD extra int");
    assert_contains(status(bed), "is out of date (a table or a comment has changed), so run "
                                 "`shardctl gateway refresh`; without operator classes; "
                                 "readers: app_user (no password).\n");

    const char *found = shardctl_ok(bed, "verify")->out;
    assert_contains(found, "the gateway is out of date");
    assert_contains(found, "the gateway lacks the password of reader \"app_user\"");

    run_sql(a, "CREATE FUNCTION one() RETURNS int RETURN 1");
    run_sql(b,
            "CREATE FUNCTION one() RETURNS int RETURN 1; CALL shardring.drop_other_exports('[]')");
    run_sql(as_operator(gateway), "DROP VIEW total; ALTER SERVER shardring_b OPTIONS "
                                  "(SET dbname 'other')");
    run_sql(as_superuser(gateway), "%s", superuser_sql);

    const char *all = reasons(bed);
    assert_contains(all, "its operator classes have changed");
    assert_contains(all, "a view, function, type, policy or setting has changed");
    assert_contains(all, "lacks some exports");
    assert_contains(all, "it lacks view public.total");
    assert_contains(all, "it lacks the address of shard");
}

static void check_wrong_answers(struct testbed *bed, struct database *gateway)
{
    PGconn *owner = as_operator(gateway);

    run_sql(as_superuser(gateway),
            "UPDATE pg_database SET datlocprovider = 'i', %s = 'sv' WHERE datname = '%s'",
            PQserverVersion(owner) < 170000 ? "daticulocale" : "datlocale", gateway->name);
    run_sql(owner, "ALTER DATABASE %s SET TimeZone = 'Asia/Tokyo'", gateway->name);
    run_sql(owner, "CALL shardring.define('slots', jsonb_build_object("
                   "    'a', shardring.slots() -> 'b', 'b', shardring.slots() -> 'a'))");

    const char *found = shardctl_fails(bed, "verify")->out;
    assert_contains(found, "the gateway has other settings than the shards");
    assert_contains(found, "the gateway looks for a key on the wrong shard");
    assert_contains(found, "the gateway compares text otherwise than the shards");
}

static void check_unreadable(struct testbed *bed, struct database *gateway)
{
    run_sql(as_operator(testbed_shard(bed, "b")), "ALTER TABLE orders RENAME extra TO other");
    run_sql(as_operator(gateway),
            "ALTER USER MAPPING FOR CURRENT_USER SERVER shardring_a OPTIONS (SET password 'old')");

    const char *found = shardctl_fails(bed, "verify")->out;
    assert_contains(found, "warning: the gateway cannot reach shard \"a\"");
    assert_contains(found, "warning: the gateway cannot read public.orders (on b)");
}

static void check_lesser_role(struct testbed *bed, struct database *gateway)
{
    struct testbed *host = testbed_new();

    shardctl_ok(host, "join", database_dsn(testbed_shard(bed, "a"), AS_APPLICATION));
    assert_contains(status(host), "is not fully checked; with operator classes.\n");

    run_sql(as_operator(gateway), "REVOKE CONNECT ON DATABASE %s FROM PUBLIC", gateway->name);
    const char *all = metrics(host);
    assert_contains(all, "\nshardring_gateway_up 1\n");
    assert_lacks(all, "\nshardring_gateway_up_to_date ");
}

static void reports_each_state(void **state)
{
    (void)state;
    struct testbed *bed = shop();

    assert_lacks(status(bed), "gateway");
    assert_lacks(metrics(bed), "gateway");
    assert_null(json_object_get(shardctl_json(bed, "status"), "gateway"));

    struct database *gateway = gateway_prepare(bed, NULL, WITHOUT_OPERATOR_CLASSES);
    json_t *created =
        shardctl_json(bed, "gateway", "create", gateway->dsn, "--reader", APPLICATION_USER);
    const struct launch refresh = {LIST("gateway", "refresh"),
                                   .environment = LIST("PGPASSWORD=" APPLICATION_PASSWORD)};

    check_out_of_date(bed, gateway, json_text_at(created, "superuser_sql"));
    process_expect(shardctl_launch(bed, refresh), 0);
    check_healthy(bed, gateway);
    check_wrong_answers(bed, gateway);
    check_unreadable(bed, gateway);
    check_lesser_role(bed, gateway);

    /* It is busy, and then it is down. */
    run_sql(as_operator(gateway), "BEGIN; LOCK shardring.built");
    assert_contains(status(bed), "is not checked (the gateway: canceling statement");
    run_sql(as_operator(testbed_shard(bed, "b")), "ALTER TABLE orders RENAME other TO extra");
    run_sql(server_shared_session(), "ALTER DATABASE %s ALLOW_CONNECTIONS false", gateway->name);
    assert_contains(status(bed), "is unreachable (cannot connect to the gateway");
    assert_contains(metrics(bed), "\nshardring_gateway_up 0\n");
    assert_contains(shardctl_ok(bed, "verify")->out, "cannot connect to the gateway");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(reports_each_state)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
