/* Batches; typed and binary statements; and telling a frozen server from a slow statement. */
#include <endian.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "tests/integration/router_stage.h"

enum { INT8_OID = 20, INT4_OID = 23, BYTEA_OID = 17 };

static const char insert[] = "INSERT INTO items VALUES (2, $1)";
static const char append[] = "UPDATE items SET value = value * 10 + $1 RETURNING value";

struct batch {
    shardring_statement *statements;
    PGresult **results;
    shardring_error **errors;
    size_t count;
};

static void clear_batch(void *thing)
{
    const struct batch *batch = thing;

    for (size_t i = 0; i < batch->count; i++) {
        PQclear(batch->results[i]);
        shardring_error_free(batch->errors[i]);
    }
}

static struct batch *batch_new(size_t capacity)
{
    struct batch *batch = test_memory(sizeof *batch);

    batch->statements = test_memory(capacity * sizeof *batch->statements);
    batch->results = test_memory(capacity * sizeof(PGresult *));
    batch->errors = test_memory(capacity * sizeof(shardring_error *));
    return test_defer(clear_batch, batch);
}

/* `value` is the statement's one parameter, or NULL if it has none. */
static shardring_statement *add(struct batch *batch, shardring_key key, const char *sql,
                                const char *value)
{
    const char **values = test_memory(sizeof *values);

    *values = value;
    batch->statements[batch->count] =
        (shardring_statement){.key = key, .sql = sql, .count = value != NULL, .values = values};
    return &batch->statements[batch->count++];
}

static bool run(shardring *router, struct batch *batch)
{
    clear_batch(batch);
    return shardring_batch(router, batch->statements, batch->count, batch->results, batch->errors);
}

/* The statement's first value, "ok" if it has none, or its error's code. */
static const char *outcome(const struct batch *batch, size_t index)
{
    static const char *const codes[] = {"none", "misuse",      "unavailable", "timeout",
                                        "sql",  "wrong-shard", "doubt",       "memory"};
    const PGresult *result = batch->results[index];

    assert_true(!result != !batch->errors[index]);
    if (!result)
        return codes[shardring_error_code(batch->errors[index])];
    return PQntuples(result) > 0 ? PQgetvalue(result, 0, 0) : "ok";
}

static void expect(shardring *router, struct batch *batch, const char *outcomes)
{
    const bool ok = run(router, batch);
    const char *all = outcome(batch, 0);
    bool failed = false;

    for (size_t i = 1; i < batch->count; i++)
        all = text_of("%s %s", all, outcome(batch, i));
    for (size_t i = 0; i < batch->count; i++)
        failed |= !batch->results[i];
    assert_string_equal(all, outcomes);
    assert_true(ok != failed);
}

static void each_statement_succeeds_or_fails_by_itself(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("statement_timeout", "1s"));
    struct batch *batch = batch_new(16);

    add(batch, LOW, insert, "1");
    add(batch, HIGH, "SELECT shard FROM shardring.cluster", NULL);
    add(batch, LOW, insert, "1"); /* fails only at its commit */
    add(batch, LOW, insert, "5");
    add(batch, LOW, "SELEKT", NULL);
    add(batch, LOW, "SELECT missing", NULL);
    add(batch, LOW, "", NULL);
    add(batch, shardring_key_text("2", 1), "SELECT 1", NULL);
    add(batch, LOW, insert, "2")->flags = SHARDRING_READ_ONLY;
    add(batch, LOW, "SHOW transaction_isolation", NULL)->flags = SHARDRING_SERIALIZABLE;
    add(batch, LOW, "DO $$ BEGIN INSERT INTO items VALUES (2, 3); COMMIT; END $$", NULL);
    add(batch, LOW, "SELECT count(*) FROM items", NULL)->flags = SHARDRING_REPLICA;
    add(batch, HIGH, "SELECT pg_sleep(60)", NULL);
    add(batch, HIGH, "SELECT $1::int", "7");
    add(batch, LOW, insert, "4");
    expect(router, batch, "ok b sql ok sql sql misuse misuse sql serializable sql 2 timeout 7 ok");
    assert_string_equal(query_text(as_operator(stage->a), "SELECT value FROM items ORDER BY 1"),
                        "1\n4\n5");
    assert_int_equal(shardring_count(router, "b", SHARDRING_STATEMENTS), 3);
    assert_int_equal(shardring_count(router, "b", SHARDRING_ERRORS), 1);
}

static void stale_router_keeps_a_keys_statements_in_order(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    struct batch *batch = batch_new(8);

    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->a);
    stage_tell(stage, stage->b);
    add(batch, LOW, insert, "1");
    add(batch, HIGH, "SELECT 0", NULL);
    add(batch, LOW, append, "2");
    add(batch, LOW, append, "3");
    expect(router, batch, "ok 0 12 123");
    assert_int_equal(query_integer(as_operator(stage->b), "SELECT value FROM items"), 123);
    assert_int_equal(shardring_count(router, "a", SHARDRING_REDIRECTS), 1);
    assert_int_equal(shardring_count(router, NULL, SHARDRING_ERRORS), 0);
}

static void large_batch_with_large_values_completes(void **state)
{
    (void)state;
    enum { COUNT = 3000, SIZE = 2 << 20 };
    shardring *router = stage_router(stage_new(NULL, NULL), NULL);
    struct batch *batch = batch_new(COUNT);
    const char *large = memset(test_memory(SIZE + 1), 'x', SIZE);

    for (int i = 0; i < COUNT; i++)
        add(batch, shardring_key_int(i), "SELECT $1::text", i < 12 ? large : text_of("%d", i));
    assert_true(run(router, batch));
    for (size_t i = 0; i < COUNT; i++)
        assert_true(strcmp(outcome(batch, i), batch->statements[i].values[0]) == 0);
}

static void bad_arguments_are_misuse(void **state)
{
    (void)state;
    struct batch *batch = batch_new(1);

    add(batch, LOW, "SELECT 1", NULL);
    expect(NULL, batch, "misuse");
    assert_false(shardring_batch(NULL, NULL, 1, NULL, NULL));
    assert_true(shardring_batch(NULL, NULL, 0, NULL, NULL));
}

static void outdated_statement_is_prepared_again_in_its_turn(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    struct batch *batch = batch_new(4), *forgetful = batch_new(4);

    exec_ok(router, LOW, "INSERT INTO items VALUES (2, 0)");
    add(batch, LOW, "UPDATE items SET value = value * 10 + 1 RETURNING value, *", NULL);
    add(batch, LOW, append, "2");
    expect(router, batch, "1 12");
    run_sql(as_operator(stage->a), "ALTER TABLE items ADD note text");
    expect(router, batch, "121 1212");

    add(forgetful, LOW, append, "3");
    add(forgetful, LOW, "DEALLOCATE ALL", NULL);
    add(forgetful, LOW, append, "4");
    expect(router, forgetful, "12123 ok 121234");
}

static void more_statements_than_the_cache_holds_keep_their_meaning(void **state)
{
    (void)state;
    enum { COUNT = 600, FAULTY = 250 };
    struct stage *stage = stage_new(NULL, NULL);
    struct batch *batch = batch_new(COUNT);

    for (int i = 0; i < COUNT; i++)
        add(batch, LOW, i == FAULTY ? "SELECT missing" : text_of("SELECT %d", i % 300), NULL);
    for (const char *const *prepare = LIST("on", "off"); *prepare; prepare++) {
        shardring *router = stage_router(stage, LIST("prepare", *prepare));

        assert_false(run(router, batch));
        for (size_t i = 0; i < COUNT; i++)
            assert_string_equal(outcome(batch, i), i == FAULTY ? "sql" : text_of("%zu", i % 300));
        assert_int_equal(shardring_count(router, NULL, SHARDRING_STATEMENTS), COUNT);
        assert_string_equal(exec_ok(router, LOW, "SELECT count(*) > 0 FROM pg_prepared_statements"),
                            strcmp(*prepare, "on") == 0 ? "t" : "f");
    }
}

static void key_that_no_shard_takes_fails_alone(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("wait_timeout", "50ms"));
    struct batch *batch = batch_new(4);

    run_sql(as_operator(stage->a), "CALL shardring.assign('{[%u,%u]}', NULL)", LOW.token,
            LOW.token);
    add(batch, LOW, insert, "1");
    add(batch, (shardring_key){0, SHARDRING_KEY_INT}, "SELECT 1", NULL);
    add(batch, LOW, insert, "2");
    expect(router, batch, "unavailable 1 unavailable");
}

static void servers_last_word_leaves_no_doubt(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct batch *batch = batch_new(4);

    add(batch, LOW, insert, "1");
    add(batch, LOW, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)", NULL);
    add(batch, LOW, append, "2");
    expect(stage_router(stage, NULL), batch, "ok unavailable 12");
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
        add(batch, LOW, insert, text_of("%d", i));
    add(batch, HIGH, "SELECT 1", NULL);

    server_freeze(stage->a->server);
    assert_false(run(router, batch));
    exec_fails(router, LOW, "SELECT 1", SHARDRING_IN_DOUBT);
    server_thaw(stage->a->server);

    while (strcmp(outcome(batch, doubts), "doubt") == 0)
        doubts++;
    assert_in_range(doubts, 1, COUNT - 1);
    for (size_t i = doubts; i <= COUNT; i++)
        assert_string_equal(outcome(batch, i), i < COUNT ? "unavailable" : "1");
    await_connections(stage->a, 0);
    assert_true(query_bool(as_operator(stage->a),
                           "SELECT NOT EXISTS (SELECT FROM items WHERE value >= %zu)", doubts));

    add(pair, LOW, "SELECT 1", NULL);
    add(pair, HIGH, "SELECT 2", NULL);
    add(pair, LOW, "SELECT 3", NULL);
    server_crash(stage->a->server);
    expect(router, pair, "unavailable 2 unavailable");
    server_start(stage->a->server);
    for (int64_t deadline = test_deadline(); !run(router, pair);)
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

    add(batch, LOW, "SELECT 1", NULL);
    add(batch, HIGH, "SELECT 2", NULL);
    begin_ok(router, HIGH, 0);
    expect(router, batch, "1 timeout");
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
        worker->failures += !run(worker->router, worker->batch);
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

    add(one, LOW, "SELECT 1", NULL);
    add(one, HIGH, "SELECT 1", NULL);
    add(other, HIGH, "SELECT 1", NULL);
    add(other, LOW, "SELECT 1", NULL);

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

    worker->failures = !run(worker->router, worker->batch);
    return NULL;
}

static void crash_leaves_unanswered_commits_in_doubt_and_repeats_none(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    struct worker worker = {.router = stage_router(stage, NULL), .batch = batch_new(3)};

    add(worker.batch, LOW, "SELECT pg_sleep(60)", NULL);
    add(worker.batch, LOW, insert, "1");
    add(worker.batch, HIGH, "SELECT 1", NULL);
    assert_int_equal(pthread_create(&worker.thread, NULL, run_once, &worker), 0);
    await_true(as_superuser(stage->a),
               "SELECT true FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    server_crash(stage->a->server);
    pthread_join(worker.thread, NULL);

    assert_string_equal(outcome(worker.batch, 0), "doubt");
    assert_string_equal(outcome(worker.batch, 1), "doubt");
    assert_string_equal(outcome(worker.batch, 2), "1");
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
        add(batch, shardring_key_int(i % KEYS),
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

static void clear_result(void *result)
{
    PQclear(result);
}

static PGresult *run_ok(shardring *router, const shardring_statement *statement)
{
    PGresult *result = shardring_run(router, statement, NULL);

    assert_non_null(result);
    return test_defer(clear_result, result);
}

static void same_sql_with_other_types_is_another_statement(void **state)
{
    (void)state;
    shardring *router = stage_router(stage_new(NULL, NULL), NULL);
    struct batch *batch = batch_new(4);
    const char *sql = "SELECT $1";

    add(batch, LOW, sql, "01")->types = (const Oid[]){INT4_OID};
    add(batch, LOW, sql, "01")->types = (const Oid[]){BYTEA_OID};
    add(batch, LOW, sql, "01");
    expect(router, batch, "1 \\x3031 01");
    for (size_t i = 0; i < batch->count; i++)
        assert_int_equal(PQftype(run_ok(router, &batch->statements[i]), 0),
                         PQftype(batch->results[i], 0));
}

static void binary_values_come_back_unchanged(void **state)
{
    (void)state;
    shardring *router = stage_router(stage_new(NULL, NULL), NULL);
    const uint64_t number = htobe64(UINT64_C(1) << 40);
    const char bytes[] = {0, '\\', (char)0xff, 0};
    struct batch *batch = batch_new(1);

    batch->statements[batch->count++] =
        (shardring_statement){.key = LOW,
                              .sql = "SELECT $1, $2, $3",
                              .count = 3,
                              .types = (const Oid[]){INT8_OID, BYTEA_OID, INT4_OID},
                              .values = (const char *const[]){(const char *)&number, bytes, NULL},
                              .lengths = (const int[]){sizeof number, sizeof bytes, 0},
                              .formats = (const int[]){1, 1, 1},
                              .result_format = 1};
    assert_true(run(router, batch));

    const PGresult *results[] = {run_ok(router, batch->statements), batch->results[0]};
    for (size_t i = 0; i < LENGTH(results); i++) {
        assert_memory_equal(PQgetvalue(results[i], 0, 0), &number, sizeof number);
        assert_int_equal(PQgetlength(results[i], 0, 1), sizeof bytes);
        assert_memory_equal(PQgetvalue(results[i], 0, 1), bytes, sizeof bytes);
        assert_true(PQgetisnull(results[i], 0, 2));
    }
    batch->statements->lengths = NULL;
    expect(router, batch, "misuse");
}

int main(void)
{
    const struct CMUnitTest either_way[] = {
        TEST(each_statement_succeeds_or_fails_by_itself),
        TEST(stale_router_keeps_a_keys_statements_in_order),
        TEST(large_batch_with_large_values_completes),
        TEST(same_sql_with_other_types_is_another_statement),
        TEST(binary_values_come_back_unchanged),
    };
    const struct CMUnitTest direct[] = {
        TEST(bad_arguments_are_misuse),
        TEST(outdated_statement_is_prepared_again_in_its_turn),
        TEST(more_statements_than_the_cache_holds_keep_their_meaning),
        TEST(key_that_no_shard_takes_fails_alone),
        TEST(servers_last_word_leaves_no_doubt),
        TEST(frozen_or_dead_shard_fails_only_its_own_statements),
        TEST(slow_statement_outlasts_the_connect_timeout),
        TEST(full_pool_fails_only_its_own_statements),
        TEST(batch_holds_no_connection_while_it_waits_for_another),
        TEST(crash_leaves_unanswered_commits_in_doubt_and_repeats_none),
        TEST(batches_run_through_an_add_once_each_and_in_order),
    };

    return run_direct_and_pooled(either_way, LENGTH(either_way)) +
           cmocka_run_group_tests(direct, NULL, NULL);
}
