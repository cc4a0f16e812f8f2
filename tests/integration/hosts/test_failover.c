/* Promoting a standby, and `shard set`: what running routers and open changes make of them. */
#include "migrations/shard/session.h"
#include "tests/support/stages/router_stage.h"
#include "tests/support/stages/timing_stage.h"

static const char port_query[] = "SELECT inet_server_port()";

/* Shard a is on `server`. */
static struct testbed *bed_on(struct server *server)
{
    struct testbed *bed = testbed_new();

    testbed_use(bed, "a", database_new(server));
    return bed;
}

static struct testbed *cluster_on(struct server *server)
{
    struct testbed *bed = bed_on(server);

    testbed_found(bed, plain_notes);
    return bed;
}

static const char *dsn_on(struct testbed *bed, const char *shard, struct server *standby)
{
    return database_on(testbed_shard(bed, shard), standby)->dsn;
}

static shardring_key key_of(shardring *router, const char *shard)
{
    int key = 1;

    while (*shardring_locate(router, shardring_key_int(key)) != *shard)
        key++;
    return shardring_key_int(key);
}

static void await_served_by(shardring *router, shardring_key key, const struct server *server)
{
    for (int64_t deadline = test_deadline();;
         test_wait(deadline, "the router to find the server")) {
        shardring_error *error = NULL;
        PGresult *result = shardring_exec(router, key, port_query, 0, NULL, &error);
        const bool found = result && result_integer(result, 0, 0) == server->port;

        assert_true(result || shardring_error_code(error) == SHARDRING_UNAVAILABLE);
        PQclear(result);
        shardring_error_free(error);
        if (found)
            return;
    }
}

static void routers_find_a_promoted_standby(void **state)
{
    (void)state;
    struct server *primary = server_new(NULL, NULL);
    struct testbed *listed = cluster_on(primary), *single = cluster_on(primary),
                   *pair = cluster_on(primary);

    shardctl_ok(pair, "table", "add", "notes", "--key", "owner", "--accept", "unique");
    testbed_add(pair, "b");
    struct server *standby = server_standby(primary);
    shardctl_ok(listed, "shard", "set", "a", "--dsn",
                text_of("host=127.0.0.1,127.0.0.1 port=%d,%d dbname=%s", primary->port,
                        standby->port, testbed_shard(listed, "a")->name));
    shardctl_ok(pair, "shard", "set", "a", "--replica", dsn_on(pair, "a", standby));
    shardctl_ok(single, "table", "add", "notes", "--key", "owner");
    server_await_replay(standby, primary);

    /* Only the router of the one-shard cluster shares a catalog with shardctl. */
    shardring *routers[] = {testbed_router(listed, testbed_copy_catalog(listed)),
                            testbed_router(single, NULL),
                            testbed_router(pair, testbed_copy_catalog(pair))};
    const shardring_key key = key_of(routers[2], "a");
    for (size_t i = 0; i < LENGTH(routers); i++)
        await_served_by(routers[i], key, primary);
    server_stop(primary);
    for (size_t i = 0; i < LENGTH(routers); i++)
        exec_fails(routers[i], key, port_query, SHARDRING_UNAVAILABLE);

    assert_contains(shardctl_fails(pair, "shard", "set", "b", "--no-replicas")->err,
                    "may hold a newer map");
    assert_contains(shardctl_ok(testbed_new(), "join", testbed_dsn(pair, "b"))->err,
                    "shard \"a\" cannot be reached");

    server_promote(standby);
    await_served_by(routers[0], key, standby);
    exec_fails(routers[1], key, port_query, SHARDRING_UNAVAILABLE);
    assert_string_equal(
        shardctl_ok(single, "shard", "set", "a", "--dsn", dsn_on(single, "a", standby))->err, "");
    await_served_by(routers[1], key, standby);
    exec_fails(routers[2], key, port_query, SHARDRING_UNAVAILABLE);
    json_t *set = shardctl_json(pair, "shard", "set", "a", "--dsn", dsn_on(pair, "a", standby));
    assert_int_equal(json_array_size(json_at(set, "replicas")), 0);
    await_served_by(routers[2], key, standby);
}

static void addresses_must_lead_to_the_shard_in_the_right_role(void **state)
{
    (void)state;
    struct server *primary = server_new(NULL, NULL), *elsewhere = server_new(NULL, NULL);
    struct testbed *bed = cluster_on(primary);

    testbed_use(bed, "b", database_new(elsewhere));
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner", "--accept", "unique");
    testbed_add(bed, "b");
    struct server *standby = server_standby(primary);
    const char *replica = dsn_on(bed, "a", standby), *before = testbed_state(bed);
    const char *const *cases[] = {
        LIST("a", "--dsn", replica, "must lead to a primary"),
        LIST("a", "--dsn", testbed_dsn(bed, "b"), "is shard \"b\""),
        LIST("a", "--dsn", database_new(primary)->dsn, "no part of this cluster"),
        LIST("a", "--replica", testbed_dsn(bed, "a"), "must be a standby"),
        LIST("b", "--replica", replica, "is shard \"a\""),
        LIST("z", "--dsn", replica, "no shard \"z\""),
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_contains(
            shardctl_fails(bed, "shard", "set", cases[i][0], cases[i][1], cases[i][2])->err,
            cases[i][3]);
    shardctl_ok(bed, "shard", "set", "a", "--replica", replica, "--dry-run");
    assert_string_equal(testbed_state(bed), before);

    server_stop(elsewhere);
    assert_contains(
        shardctl_ok(bed, "shard", "set", "a", "--replica", replica, "--replica", replica)->err,
        "keeps the old map");
    server_start(elsewhere);
    shardctl_ok(bed, "shard", "set", "a", "--replica", replica);

    const char *stored =
        query_text(as_operator(testbed_shard(bed, "b")), "SELECT map FROM shardring.cluster");
    const char *port = text_of("%d", standby->port);
    assert_contains(stored, port);
    assert_lacks(stored, OPERATOR_USER);
    assert_lacks(stored, OPERATOR_PASSWORD);
    assert_contains(shardctl_ok(bed, "status")->out, port);
    assert_int_equal(json_array_size(json_at(shardctl_json(bed, "status"), "shards.0.replicas")),
                     1);
    shardctl_ok(bed, "shard", "set", "a", "--no-replicas");
    assert_int_equal(json_array_size(json_at(shardctl_json(bed, "status"), "shards.0.replicas")),
                     0);

    /* A router that is served by the old primary is led away from it. */
    shardring *router = testbed_router(bed, testbed_copy_catalog(bed));
    await_served_by(router, key_of(router, "a"), primary);
    server_await_replay(standby, primary);
    server_promote(standby);
    assert_contains(shardctl_ok(bed, "shard", "set", "a", "--dsn", replica)->err,
                    "serves no keys now");
    await_served_by(router, key_of(router, "a"), standby);
}

static bool serves_keys(struct database *database)
{
    return *query_text(as_operator(database), "SELECT NOT isempty(shardring.settled())") == 't';
}

static void older_copy_takes_over_without_lost_writes_or_repeated_ids(void **state)
{
    (void)state;
    static const char next[] = "SELECT nextval('users_id_seq')";
    struct server *primary = server_new(NULL, NULL);
    struct testbed *bed = bed_on(primary);

    testbed_found(bed, "CREATE TABLE users (id serial PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "users", "--key", "id");
    testbed_add(bed, "b");

    struct server *standby = server_standby(primary);
    struct database *old = testbed_shard(bed, "a"), *copy = database_on(old, standby);
    PGconn *b = as_operator(testbed_shard(bed, "b"));

    server_promote(standby);
    run_sql(as_operator(old), "%s FROM generate_series(1, 500)", next);
    run_sql(b, "INSERT INTO users SELECT i FROM generate_series(1, 500) i WHERE shardring.owns(i)");

    shardctl_ok(bed, "shard", "set", "a", "--dsn", copy->dsn, "--dry-run");
    assert_true(serves_keys(old));
    shardctl_ok(bed, "shard", "set", "a", "--dsn", copy->dsn);
    assert_true(query_integer(as_operator(copy), next) >
                query_integer(b, "SELECT max(id) FROM users"));
    assert_false(serves_keys(old));

    /* The way back stays open, and a table that cannot be read does not close it. */
    run_sql(b, "BEGIN; LOCK users");
    assert_contains(shardctl_ok(bed, "shard", "set", "a", "--dsn", old->dsn)->err, "ids");
    run_sql(b, "ROLLBACK");
    assert_true(serves_keys(old));
    assert_false(serves_keys(copy));
    shardctl_ok(bed, "verify");
}

static void change_goes_on_after_its_source_fails_over(void **state)
{
    (void)state;
    struct testbed *bed = bed_on(server_new(NULL, NULL));

    testbed_use(bed, "b", database_new(server_new(NULL, NULL)));
    const struct split split = split_begin(bed, plain_notes, "cut-over");
    struct server *standby = server_standby(split.a->server);
    struct database *promoted = database_on(split.a, standby);

    mover_kill(split.mover);
    server_stop(split.a->server);
    server_promote(standby);
    server_stop(split.b->server);
    assert_contains(shardctl_fails(bed, "shard", "set", "a", "--dsn", promoted->dsn)->err,
                    "may hold a newer map");
    server_start(split.b->server);

    shardctl_ok(bed, "shard", "set", "a", "--dsn", testbed_use(bed, "a", promoted)->dsn);
    shardctl_ok(bed, "resume");
    assert_at_rest(bed);
    assert_int_equal(testbed_assert_placed(bed, "notes", "owner"), NOTES);
}

static void failover_that_lost_a_cutover_is_reported_and_deletes_nothing(void **state)
{
    (void)state;
    const struct split split = split_begin(bed_on(server_new(NULL, NULL)), plain_notes, "cut-over");
    struct server *standby = server_standby(split.a->server);
    const int key = moving_key(&split, 0);

    server_promote(standby);
    mover_run_to(split.mover, "purge");
    mover_kill(split.mover);
    run_sql(as_operator(split.b), "UPDATE notes SET body = 'new' WHERE owner = %d", key);
    server_stop(split.a->server);

    const char *warning =
        shardctl_ok(split.bed, "shard", "set", "a", "--dsn", dsn_on(split.bed, "a", standby))->err;
    assert_contains(warning, "claims tokens");
    assert_contains(warning, "shardctl verify");
    assert_contains(shardctl_fails(split.bed, "resume")->err, "forgotten its cutover");
    assert_contains(shardctl_ok(split.bed, "abort")->out,
                    "finished, as it had been cut over\nToo late to abort");
    assert_string_equal(body_on(split.b, key), "new");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(routers_find_a_promoted_standby),
        TEST(addresses_must_lead_to_the_shard_in_the_right_role),
        TEST(older_copy_takes_over_without_lost_writes_or_repeated_ids),
        TEST(change_goes_on_after_its_source_fails_over),
        TEST(failover_that_lost_a_cutover_is_reported_and_deletes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
