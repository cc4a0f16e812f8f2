/* Batches that meet frozen and dead servers, full pools and moves. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "tests/support/stages/batch_stage.h"

static void key_that_no_shard_takes_fails_alone(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("wait_timeout", "50ms"));
    struct batch *batch = batch_new(4);

    run_sql(as_operator(stage->a), "CALL shardring.assign('{[%u,%u]}', NULL)", LOW.token,
            LOW.token);
    batch_add(batch, LOW, INSERT_ITEM, "1");
    batch_add(batch, (shardring_key){0, SHARDRING_KEY_INT}, "SELECT 1", NULL);
    batch_add(batch, LOW, INSERT_ITEM, "2");
    batch_expect(router, batch, "unavailable 1 unavailable");
}

static void servers_last_word_leaves_no_doubt(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct batch *batch = batch_new(4);

    batch_add(batch, LOW, INSERT_ITEM, "1");
    batch_add(batch, LOW, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)", NULL);
    batch_add(batch, LOW, APPEND_DIGIT, "2");
    batch_expect(stage_router(stage, NULL), batch, "ok unavailable 12");
}

static void frozen_or_dead_shard_fails_only_its_own_statements(void **state)
{
    (void)state;
    enum { COUNT = 200 };
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    shardring *router = stage_router(stage, LIST("connect_timeout", "500ms"));
    struct batch *batch = batch_new(COUNT + 1), *pair = batch_new(4);
    PGconn *first = begin_ok(router, LOW, 0), *second = begin_ok(router, LOW, 0);
    size_t doubts = 0;

    shardring_rollback(router, first);
    shardring_rollback(router, second);
    for (int i = 0; i < COUNT; i++)
        batch_add(batch, LOW, INSERT_ITEM, text_of("%d", i));
    batch_add(batch, HIGH, "SELECT 1", NULL);

    server_freeze(stage->a->server);
    assert_false(batch_run(router, batch));
    exec_fails(router, LOW, "SELECT 1", SHARDRING_IN_DOUBT);
    server_thaw(stage->a->server);

    while (strcmp(batch_outcome(batch, doubts), "doubt") == 0)
        doubts++;
    assert_in_range(doubts, 1, COUNT - 1);
    for (size_t i = doubts; i <= COUNT; i++)
        assert_string_equal(batch_outcome(batch, i), i < COUNT ? "unavailable" : "1");
    await_connections(stage->a, 0);
    assert_true(query_bool(as_operator(stage->a),
                           "SELECT NOT EXISTS (SELECT FROM items WHERE value >= %zu)", doubts));

    batch_add(pair, LOW, "SELECT 1", NULL);
    batch_add(pair, HIGH, "SELECT 2", NULL);
    batch_add(pair, LOW, "SELECT 3", NULL);
    server_crash(stage->a->server);
    batch_expect(router, pair, "unavailable 2 unavailable");
    server_start(stage->a->server);
    for (int64_t deadline = test_deadline(); !batch_run(router, pair);)
        test_wait(deadline, "the router to recover");
}

static void slow_statement_outlasts_the_connect_timeout(void **state)
{
    (void)state;
    shardring *router = stage_router(stage_new(NULL, NULL), LIST("connect_timeout", "500ms"));

    assert_string_equal(exec_ok(router, LOW, "SELECT 1 FROM pg_sleep(1.2)"), "1");
}

static void full_pool_fails_only_its_own_statements(void **state)
{
    (void)state;
    shardring *router =
        stage_router(stage_new(NULL, NULL), LIST("pool_size", "1", "wait_timeout", "50ms"));
    struct batch *batch = batch_new(2);

    batch_add(batch, LOW, "SELECT 1", NULL);
    batch_add(batch, HIGH, "SELECT 2", NULL);
    begin_ok(router, HIGH, 0);
    batch_expect(router, batch, "1 timeout");
}

struct worker {
    shardring *router;
    struct batch *batch;
    atomic_bool stop;
    atomic_int rounds, failures;
    pthread_t thread;
};

static void *work(void *argument)
{
    struct worker *worker = argument;

    while (!worker->stop) {
        worker->failures += !batch_run(worker->router, worker->batch);
        worker->rounds++;
    }
    return NULL;
}

static void stop_worker(void *argument)
{
    struct worker *worker = argument;

    worker->stop = true;
    pthread_join(worker->thread, NULL);
}

/* Runs the batch over and over, until released. */
static struct worker *start_worker(shardring *router, struct batch *batch)
{
    struct worker *worker = test_memory(sizeof *worker);

    worker->router = router;
    worker->batch = batch;
    assert_int_equal(pthread_create(&worker->thread, NULL, work, worker), 0);
    return test_defer(stop_worker, worker);
}

static void await_rounds(struct worker *worker, int count)
{
    const int goal = worker->rounds + count;

    for (int64_t deadline = test_deadline(); worker->rounds < goal;)
        test_wait(deadline, "the worker's batches");
    assert_int_equal(worker->failures, 0);
}

static void batch_holds_no_connection_while_it_waits_for_another(void **state)
{
    (void)state;
    shardring *router = stage_router(stage_new(NULL, NULL), LIST("pool_size", "1"));
    PGconn *loan = begin_ok(router, HIGH, 0);
    struct batch *one = batch_new(2), *other = batch_new(2);

    batch_add(one, LOW, "SELECT 1", NULL);
    batch_add(one, HIGH, "SELECT 1", NULL);
    batch_add(other, HIGH, "SELECT 1", NULL);
    batch_add(other, LOW, "SELECT 1", NULL);

    struct worker *first = start_worker(router, one);
    for (int64_t deadline = test_deadline(); !shardring_count(router, "b", SHARDRING_WAITS);)
        test_wait(deadline, "the batch to wait");
    exec_ok(router, LOW, "SELECT 1");
    shardring_rollback(router, loan);

    await_rounds(start_worker(router, other), 50);
    await_rounds(first, 50);
}

static void *run_once(void *argument)
{
    struct worker *worker = argument;

    worker->failures = !batch_run(worker->router, worker->batch);
    return NULL;
}

static void crash_leaves_unanswered_commits_in_doubt_and_repeats_none(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    struct worker worker = {.router = stage_router(stage, NULL), .batch = batch_new(3)};

    batch_add(worker.batch, LOW, "SELECT pg_sleep(60)", NULL);
    batch_add(worker.batch, LOW, INSERT_ITEM, "1");
    batch_add(worker.batch, HIGH, "SELECT 1", NULL);
    assert_int_equal(pthread_create(&worker.thread, NULL, run_once, &worker), 0);
    await_true(as_superuser(stage->a),
               "SELECT true FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    server_crash(stage->a->server);
    pthread_join(worker.thread, NULL);

    assert_string_equal(batch_outcome(worker.batch, 0), "doubt");
    assert_string_equal(batch_outcome(worker.batch, 1), "doubt");
    assert_string_equal(batch_outcome(worker.batch, 2), "1");
    assert_int_equal(shardring_count(worker.router, "a", SHARDRING_STATEMENTS), 2);
}

static void batches_run_through_an_add_once_each_and_in_order(void **state)
{
    (void)state;
    enum { KEYS = 30, STEPS = 3 };
    struct testbed *bed = testbed_new();
    struct batch *batch = batch_new((size_t)KEYS * STEPS);

    testbed_found(bed, "CREATE TABLE tallies (key int8 PRIMARY KEY, tally int8 NOT NULL);"
                       "INSERT INTO tallies SELECT generate_series(0, 29), 0");
    shardctl_ok(bed, "table", "add", "tallies", "--key", "key");
    /* A step that comes out of turn changes nothing, and leaves the tally short. */
    for (int i = 0; i < KEYS * STEPS; i++)
        batch_add(
            batch, shardring_key_int(i % KEYS),
            text_of("UPDATE tallies SET tally = tally + 1 WHERE key = $1 AND tally %% %d = %d",
                    STEPS, i / KEYS),
            text_of("%d", i % KEYS));

    shardring *router = testbed_router(bed, testbed_copy_catalog(bed));
    struct worker *worker = start_worker(router, batch);

    await_rounds(worker, 1);
    testbed_add(bed, "b");
    await_rounds(worker, 2);
    test_release(worker);
    assert_int_equal(testbed_assert_placed(bed, "tallies", "key"), KEYS);
    for (size_t i = 0; i < bed->count; i++)
        assert_int_equal(
            query_integer(as_operator(bed->databases[i]), "SELECT DISTINCT tally FROM tallies"),
            STEPS * worker->rounds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(key_that_no_shard_takes_fails_alone),
        TEST(servers_last_word_leaves_no_doubt),
        TEST(frozen_or_dead_shard_fails_only_its_own_statements),
        TEST(slow_statement_outlasts_the_connect_timeout),
        TEST(full_pool_fails_only_its_own_statements),
        TEST(batch_holds_no_connection_while_it_waits_for_another),
        TEST(crash_leaves_unanswered_commits_in_doubt_and_repeats_none),
        TEST(batches_run_through_an_add_once_each_and_in_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
