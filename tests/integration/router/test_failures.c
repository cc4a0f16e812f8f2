/* Servers that stop, freeze or hang up; full pools; threads and forks. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/stages/router_stage.h"

static const char insert[] = "INSERT INTO items VALUES (2, NULL)";
static const char count[] = "SELECT count(*) FROM items";
static const char backend[] = "SELECT pg_backend_pid()";

static void stopped_shard_is_unavailable_and_then_recovers(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    shardring *router = stage_router(stage, NULL);

    exec_ok(router, LOW, insert);
    server_crash(stage->a->server); /* which leaves an idle connection that is dead */
    assert_string_equal(
        shardring_error_shard(exec_fails(router, LOW, insert, SHARDRING_UNAVAILABLE)), "a");
    exec_ok(router, HIGH, count);
    server_start(stage->a->server);
    exec_ok(router, LOW, insert);
}

static void transaction_cut_off_before_its_commit_is_not_in_doubt(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    PGconn *connection = begin_ok(router, LOW, 0);

    run_sql(connection, insert);
    run_sql(as_superuser(stage->a), "SELECT pg_terminate_backend(%d, 60000)",
            PQbackendPID(connection));
    commit_fails(router, connection, SHARDRING_UNAVAILABLE);
    exec_fails(router, LOW, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)",
               SHARDRING_UNAVAILABLE);
    assert_string_equal(exec_ok(router, LOW, count), "0");
}

static void connection_cut_during_commit_is_in_doubt_and_not_retried(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);

    run_sql(as_operator(stage->a),
            "CREATE SEQUENCE commits; GRANT USAGE ON commits TO PUBLIC;"
            "CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            "  PERFORM nextval('commits'), pg_terminate_backend(pg_backend_pid()), pg_sleep(60);"
            "END $$;"
            "CREATE CONSTRAINT TRIGGER hang_up AFTER INSERT ON items INITIALLY DEFERRED"
            "  FOR EACH ROW EXECUTE FUNCTION hang_up()");
    exec_ok(router, LOW, count);
    exec_fails(router, LOW, insert, SHARDRING_IN_DOUBT);
    exec_fails(router, LOW, text_of("DO $$ BEGIN %s; END $$", insert), SHARDRING_IN_DOUBT);

    PGconn *connection = begin_ok(router, LOW, 0);
    run_sql(connection, insert);
    commit_fails(router, connection, SHARDRING_IN_DOUBT);
    assert_int_equal(query_integer(as_operator(stage->a), "SELECT last_value FROM commits"), 3);
}

static void late_statement_is_cancelled_by_the_server(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);

    for (const char *const *prepare = LIST("on", "off"); *prepare; prepare++) {
        shardring *router =
            stage_router(stage, LIST("statement_timeout", "500ms", "prepare", *prepare));
        const shardring_error *error = exec_fails(
            router, LOW, "INSERT INTO items SELECT 2 FROM pg_sleep(60)", SHARDRING_TIMEOUT);

        assert_string_equal(shardring_error_sqlstate(error), "57014");
        assert_string_equal(exec_ok(router, LOW, count), "0");
    }
}

static void count_failures(void *failures, shardring_log_level level, const char *shard,
                           const char *message)
{
    (void)shard, (void)message;
    *(int *)failures += level == SHARDRING_LOG_WARNING;
}

static void frozen_shard_fails_in_bounded_time_and_then_fast(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    shardring *router =
        stage_router(stage, LIST("statement_timeout", "500ms", "connect_timeout", "1s"));
    PGconn *first = begin_ok(router, LOW, 0), *second = begin_ok(router, LOW, 0);
    shardring_error *error = NULL;

    shardring_rollback(router, first);
    shardring_rollback(router, second);
    server_freeze(stage->a->server);

    exec_fails(router, LOW, insert, SHARDRING_IN_DOUBT);
    assert_null(shardring_begin(router, LOW, 0, &error));
    assert_int_equal(shardring_error_code(error), SHARDRING_TIMEOUT);
    shardring_error_free(error);
    exec_fails(router, LOW, insert, SHARDRING_UNAVAILABLE);

    int logins = 0;
    shardring_set_log(router, count_failures, &logins);
    for (int i = 0; i < 20; i++)
        exec_fails(router, LOW, insert, SHARDRING_UNAVAILABLE);
    assert_in_range(logins, 0, 10);
    exec_ok(router, HIGH, count);

    server_thaw(stage->a->server);
    PGresult *result = NULL;
    for (int64_t deadline = test_deadline();
         !(result = shardring_exec(router, LOW, count, 0, NULL, NULL));)
        test_wait(deadline, "the router to recover");
    PQclear(result);
}

static bool take_row(void *context, const char *shard, const PGresult *row)
{
    (void)context, (void)shard, (void)row;
    return true;
}

static void connection_that_a_firewall_has_forgotten_is_given_up(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct link *link = link_new(stage->a->server, 0);
    const char *path = text_of("%s/host.ini", scratch_directory());
    shardring_error *error = NULL;

    file_write(path, text_of("[shard a]\ndsn = %s\n", link_dsn(link, stage->a->dsn)));
    shardring *router = stage_router(stage, LIST("config", path, "connect_timeout", "500ms"));
    PGconn *lent = begin_ok(router, LOW, 0);

    exec_ok(router, LOW, count);
    link_freeze_open(link);
    assert_false(
        shardring_fanout(router, &(shardring_statement){.sql = count}, take_row, NULL, &error));
    assert_int_equal(shardring_error_code(error), SHARDRING_TIMEOUT);
    shardring_error_free(error);

    run_sql(as_superuser(stage->a), "SELECT pg_terminate_backend(%d)", PQbackendPID(lent));
    commit_fails(router, lent, SHARDRING_IN_DOUBT);
}

static void full_pool_times_out_and_holds_up_no_other_shard(void **state)
{
    (void)state;
    shardring *router =
        stage_router(stage_new(NULL, NULL), LIST("pool_size", "1", "wait_timeout", "50ms"));
    PGconn *connection = begin_ok(router, LOW, 0);

    assert_contains(shardring_error_hint(exec_fails(router, LOW, count, SHARDRING_TIMEOUT)),
                    "pool_size");
    exec_ok(router, HIGH, count);
    shardring_rollback(router, connection);
    exec_ok(router, LOW, count);
}

struct crowd {
    shardring *router;
    atomic_bool stop;
    atomic_int written, failed;
    pthread_t threads[8];
};

static void *keep_writing(void *argument)
{
    struct crowd *crowd = argument;

    while (!crowd->stop) {
        PGresult *result = shardring_exec(crowd->router, LOW, insert, 0, NULL, NULL);

        atomic_fetch_add(result ? &crowd->written : &crowd->failed, 1);
        PQclear(result);
    }
    return NULL;
}

static void disperse(void *argument)
{
    struct crowd *crowd = argument;

    crowd->stop = true;
    for (size_t i = 0; i < LENGTH(crowd->threads); i++)
        pthread_join(crowd->threads[i], NULL);
}

static void await_writes(struct crowd *crowd, int more)
{
    const int goal = crowd->written + more;

    for (int64_t deadline = test_deadline(); crowd->written < goal;)
        test_wait(deadline, "more writes");
}

static void threads_share_a_small_pool_while_their_key_changes_hands(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct crowd *crowd = test_memory(sizeof *crowd);

    crowd->router = stage_router(stage, LIST("pool_size", "2"));
    for (size_t i = 0; i < LENGTH(crowd->threads); i++)
        assert_int_equal(pthread_create(&crowd->threads[i], NULL, keep_writing, crowd), 0);
    test_defer(disperse, crowd);

    for (int round = 0; round < 6; round++) {
        await_writes(crowd, 50);
        stage_assign(stage, LOW, round % 2 ? "a" : "b");
        stage_tell(stage, round % 2 ? stage->a : stage->b);
        stage_tell(stage, round % 2 ? stage->b : stage->a);
    }
    test_release(crowd);

    assert_int_equal(crowd->failed, 0);
    assert_int_equal(query_integer(as_operator(stage->a), count) +
                         query_integer(as_operator(stage->b), count),
                     crowd->written);
    await_connections(stage->a, 2);
}

static bool child_keeps_to_itself(shardring *router, PGconn *lent, const char *parents_backend)
{
    PGresult *result = shardring_exec(router, LOW, backend, 0, NULL, NULL);
    const bool ok = result && strcmp(PQgetvalue(result, 0, 0), parents_backend) != 0 &&
                    !shardring_commit(router, lent, NULL);

    PQclear(result);
    shardring_close(router);
    return ok;
}

static void forked_child_leaves_its_parents_connections_alone(void **state)
{
    (void)state;
    shardring *router = stage_router(stage_new(NULL, NULL), NULL);
    PGconn *lent = begin_ok(router, LOW, 0);
    const char *idle = exec_ok(router, LOW, backend);
    int status = -1;

    run_sql(lent, insert);
    const pid_t child = fork();
    if (child == 0)
        _exit(!child_keeps_to_itself(router, lent, idle));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);

    assert_string_equal(exec_ok(router, LOW, backend), idle);
    assert_string_equal(exec_ok(router, LOW, count), "0");
    assert_true(shardring_commit(router, lent, NULL));
    assert_string_equal(exec_ok(router, LOW, count), "1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(stopped_shard_is_unavailable_and_then_recovers),
        TEST(transaction_cut_off_before_its_commit_is_not_in_doubt),
        TEST(connection_cut_during_commit_is_in_doubt_and_not_retried),
        TEST(late_statement_is_cancelled_by_the_server),
        TEST(frozen_shard_fails_in_bounded_time_and_then_fast),
        TEST(connection_that_a_firewall_has_forgotten_is_given_up),
        TEST(full_pool_times_out_and_holds_up_no_other_shard),
        TEST(threads_share_a_small_pool_while_their_key_changes_hands),
        TEST(forked_child_leaves_its_parents_connections_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
