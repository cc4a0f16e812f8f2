/* Reads on replicas and on any shard, transactions on a named one, and what the router tells. */
#include <stdio.h>
#include <string.h>

#include "tests/support/stages/router_stage.h"

static const char place[] = "SELECT CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE 'primary' END"
                            " || ' ' || count(*) FROM items";

typedef PGresult *runner(shardring *, const shardring_statement *, shardring_error **);

/* The statement's first value, or its error's message. */
static const char *answer(runner *run, shardring *router, const char *sql, unsigned flags)
{
    shardring_error *error = NULL;
    PGresult *result =
        run(router, &(shardring_statement){.key = LOW, .sql = sql, .flags = flags}, &error);
    const char *text =
        text_of("%s", result ? PQgetvalue(result, 0, 0) : shardring_error_message(error));

    PQclear(result);
    shardring_error_free(error);
    return text;
}

static const char *read_replica(shardring *router)
{
    return answer(shardring_run, router, place, SHARDRING_REPLICA);
}

static void await_read(shardring *router, const char *expected)
{
    for (int64_t deadline = test_deadline(); strcmp(read_replica(router), expected) != 0;)
        test_wait(deadline, expected);
}

/* Routers hear of it from the shard, as they would after `shard set`. */
static struct database *add_replica(struct stage *stage)
{
    struct database *replica = database_on(stage->a, server_standby(stage->a->server));

    assert_true(
        map_add_replica(map_shard(stage->map, "a"), text_of("host=127.0.0.1 port=%d dbname=%s",
                                                            replica->server->port, replica->name)));
    stage->map->revision++;
    stage_tell(stage, stage->a);
    server_await_replay(replica->server, stage->a->server);
    return replica;
}

/* A move waits for its target's transactions, but cannot see those of a standby. */
static void check_late_key(struct stage *stage, struct database *replica)
{
    static const char begin[] = "BEGIN ISOLATION LEVEL REPEATABLE READ;"
                                "SELECT shardring.enter(shardring.token(2::int8), 1)",
                      enter[] = "SELECT shardring.enter(shardring.token(1::int8), 9)";
    PGconn *client = database_connect(replica, AS_APPLICATION);

    run_sql(client, "%s", begin);
    stage_assign(stage, HIGH, "a");
    stage_tell(stage, stage->a);
    server_await_replay(replica->server, stage->a->server);
    run_sql(client, "TABLE items");
    expect_sqlstate(client, "SR001", "%s", enter);
    run_sql(client, "ROLLBACK; %s; %s; COMMIT", begin, enter);
}

static void replica_serves_only_while_it_keeps_up(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    shardring *router = stage_router(stage, LIST("max_lag", "300ms"));

    assert_string_equal(read_replica(router), "primary 0");
    struct database *replica = add_replica(stage);
    await_read(router, "standby 0");
    assert_string_equal(exec_ok(router, LOW, place), "primary 0");
    assert_contains(answer(shardring_run, router, "DELETE FROM items", SHARDRING_REPLICA),
                    "read-only");

    run_sql(as_superuser(replica), "SELECT pg_wal_replay_pause()");
    await_true(as_superuser(replica), "SELECT pg_get_wal_replay_pause_state() = 'paused'");
    exec_ok(router, LOW, "INSERT INTO items VALUES (2, 0)");
    await_read(router, "primary 1");
    run_sql(as_superuser(replica), "SELECT pg_wal_replay_resume()");
    await_read(router, "standby 1");

    check_late_key(stage, replica);

    server_crash(replica->server);
    assert_string_equal(read_replica(router), "primary 1");
    assert_int_equal(shardring_count(router, "a", SHARDRING_ERRORS), 1);
}

static void keep_last_warning(void *kept, shardring_log_level level, const char *shard,
                              const char *message)
{
    (void)shard;
    if (level == SHARDRING_LOG_WARNING)
        snprintf(kept, BUFSIZ, "%s", message);
}

static void await_warning(shardring *router, const char *warning, const char *expected)
{
    for (int64_t deadline = test_deadline(); !strstr(warning, expected); read_replica(router))
        test_wait(deadline, expected);
}

/* As on Aurora, where the functions that tell a position in the WAL raise an error. */
static void replica_serves_without_wal_positions_or_says_why_not(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    shardring *router = stage_router(stage, LIST("max_lag", "1s"));
    PGconn *open = database_connect(stage->a, AS_OPERATOR);
    char warning[BUFSIZ] = "";

    shardring_set_log(router, keep_last_warning, warning);
    run_sql(as_superuser(stage->a), "REVOKE ALL ON FUNCTION pg_current_wal_flush_lsn, "
                                    "pg_last_wal_replay_lsn FROM PUBLIC");
    struct database *replica = add_replica(stage);
    await_read(router, "standby 0");

    /* A transaction that stays open does not keep it from serving. */
    run_sql(open, "BEGIN; INSERT INTO items VALUES (2, 1)");
    run_sql(as_superuser(replica), "SELECT pg_wal_replay_pause()");
    await_true(as_superuser(replica), "SELECT pg_get_wal_replay_pause_state() = 'paused'");
    exec_ok(router, LOW, "INSERT INTO items VALUES (2, 0)");
    await_read(router, "primary 1");
    await_warning(router, warning, "is not used: it is more than 1000 ms behind");
    run_sql(as_superuser(replica), "SELECT pg_wal_replay_resume()");
    await_read(router, "standby 1");

    run_sql(as_superuser(stage->a), "REVOKE ALL ON FUNCTION pg_current_snapshot FROM PUBLIC");
    await_warning(router, warning, "pg_current_snapshot");
}

static void replica_leaves_a_leaving_key_to_the_primary(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    struct database *replica = add_replica(stage);
    shardring *router = stage_router(stage, LIST("max_lag", "0"));

    await_read(router, "standby 0");
    PGconn *connection = begin_ok(router, LOW, SHARDRING_REPLICA);
    assert_string_equal(query_text(connection, "SELECT pg_is_in_recovery(), "
                                               "current_setting('transaction_isolation')"),
                        "t|repeatable read");
    assert_true(shardring_commit(router, connection, NULL));
    assert_int_equal(shardring_count(router, "a", SHARDRING_REPLICA_READS), 2);

    run_sql(as_operator(stage->a), "CALL shardring.assign(shardring.settled(), 'leaving')");
    server_await_replay(replica->server, stage->a->server);
    assert_string_equal(read_replica(router), "primary 0");

    run_sql(as_operator(stage->a), "CALL shardring.assign(shardring.leaving(), 'settled')");
    server_await_replay(replica->server, stage->a->server);
    server_stop(stage->a->server);
    assert_string_equal(read_replica(router), "standby 0");
}

static void reference_read_goes_to_any_member_that_answers(void **state)
{
    (void)state;
    static const char name[] = "SELECT shard FROM shardring.cluster";
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    shardring *router = stage_router(stage, NULL), *stale[16]; /* each picks a shard by chance */

    for (size_t i = 0; i < LENGTH(stale); i++)
        stale[i] = stage_router(stage, NULL);
    assert_contains(answer(shardring_read_reference, router, "DELETE FROM items", 0), "read-only");
    server_crash(stage->a->server);
    for (int i = 0; i < 20; i++)
        assert_string_equal(answer(shardring_read_reference, router, name, 0), "b");

    /* A shard that has been drained no longer gets reference writes. */
    server_start(stage->a->server);
    map_set_ring(stage->map, ring_build((struct vnode[]){{UINT32_MAX, 0}}, 1));
    stage->map->revision++;
    stage_tell(stage, stage->a);
    stage_tell(stage, stage->b);
    for (size_t i = 0; i < LENGTH(stale); i++)
        assert_string_equal(answer(shardring_read_reference, stale[i], name, 0), "a");
}

static void transaction_runs_on_the_shard_named_even_a_new_one(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    shardring_error *error = NULL;

    assert_null(shardring_begin_on(router, "c", 0, &error));
    assert_int_equal(shardring_error_code(error), SHARDRING_MISUSE);
    shardring_error_free(error);

    struct database *c = stage_add(stage, "c", NULL);
    stage_tell(stage, stage->a);
    stage_tell(stage, c);
    PGconn *connection = shardring_begin_on(router, "c", SHARDRING_SERIALIZABLE, NULL);
    assert_string_equal(PQdb(connection), c->name);
    assert_string_equal(query_text(connection, "SHOW transaction_isolation"), "serializable");
    assert_true(shardring_commit(router, connection, NULL));
    assert_string_equal(shardring_shard(router, 2), "c");
    assert_null(shardring_shard(router, 3));
}

static void remember(void *context, shardring_log_level level, const char *shard,
                     const char *message)
{
    const char **log = context;

    *log = text_of("%s%d %s: %s\n", *log, level, shard ? shard : "-", message);
}

static void counters_and_log_tell_what_happened(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("pool_size", "1", "wait_timeout", "50ms"));
    const char *log = "";

    shardring_set_log(router, remember, &log);
    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->a);
    stage_tell(stage, stage->b);
    exec_ok(router, LOW, "SELECT 1");
    exec_fails(router, LOW, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)",
               SHARDRING_UNAVAILABLE);
    begin_ok(router, LOW, 0);
    exec_fails(router, LOW, "SELECT 1", SHARDRING_TIMEOUT);

    assert_int_equal(shardring_count(router, "a", SHARDRING_STATEMENTS), 1);
    assert_int_equal(shardring_count(router, NULL, SHARDRING_STATEMENTS), 4);
    assert_int_equal(shardring_count(router, "a", SHARDRING_REDIRECTS), 1);
    assert_int_equal(shardring_count(router, "b", SHARDRING_REDIRECTS), 0);
    assert_int_equal(shardring_count(router, "b", SHARDRING_WAITS), 1);
    assert_int_equal(shardring_count(router, "b", SHARDRING_ERRORS), 2);
    assert_contains(log, "0 a: redirected");
    assert_contains(log, "0 -: routing by revision");
    assert_contains(log, "1 b: lost a connection");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(replica_serves_only_while_it_keeps_up),
        TEST(replica_serves_without_wal_positions_or_says_why_not),
        TEST(replica_leaves_a_leaving_key_to_the_primary),
        TEST(reference_read_goes_to_any_member_that_answers),
        TEST(transaction_runs_on_the_shard_named_even_a_new_one),
        TEST(counters_and_log_tell_what_happened),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
