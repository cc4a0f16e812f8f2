/* Batches, and typed and binary statements. */
#include <endian.h>
#include <string.h>

#include "tests/support/stages/batch_stage.h"

enum { INT8_OID = 20, INT4_OID = 23, BYTEA_OID = 17 };

static void each_statement_succeeds_or_fails_by_itself(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("statement_timeout", "1s"));
    struct batch *batch = batch_new(16);

    batch_add(batch, LOW, INSERT_ITEM, "1");
    batch_add(batch, HIGH, "SELECT shard FROM shardring.cluster", NULL);
    batch_add(batch, LOW, INSERT_ITEM, "1"); /* fails only at its commit */
    batch_add(batch, LOW, INSERT_ITEM, "5");
    batch_add(batch, LOW, "SELEKT", NULL);
    batch_add(batch, LOW, "SELECT missing", NULL);
    batch_add(batch, LOW, "", NULL);
    batch_add(batch, shardring_key_text("2", 1), "SELECT 1", NULL);
    batch_add(batch, LOW, INSERT_ITEM, "2")->flags = SHARDRING_READ_ONLY;
    batch_add(batch, LOW, "SHOW transaction_isolation", NULL)->flags = SHARDRING_SERIALIZABLE;
    batch_add(batch, LOW, "DO $$ BEGIN INSERT INTO items VALUES (2, 3); COMMIT; END $$", NULL);
    batch_add(batch, LOW, "SELECT count(*) FROM items", NULL)->flags = SHARDRING_REPLICA;
    batch_add(batch, HIGH, "SELECT pg_sleep(60)", NULL);
    batch_add(batch, HIGH, "SELECT $1::int", "7");
    batch_add(batch, LOW, INSERT_ITEM, "4");
    batch_expect(router, batch,
                 "ok b sql ok sql sql misuse misuse sql serializable sql 2 timeout 7 ok");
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
    batch_add(batch, LOW, INSERT_ITEM, "1");
    batch_add(batch, HIGH, "SELECT 0", NULL);
    batch_add(batch, LOW, APPEND_DIGIT, "2");
    batch_add(batch, LOW, APPEND_DIGIT, "3");
    batch_expect(router, batch, "ok 0 12 123");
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
        batch_add(batch, shardring_key_int(i), "SELECT $1::text",
                  i < 12 ? large : text_of("%d", i));
    assert_true(batch_run(router, batch));
    for (size_t i = 0; i < COUNT; i++)
        assert_true(strcmp(batch_outcome(batch, i), batch->statements[i].values[0]) == 0);
}

static void bad_arguments_are_misuse(void **state)
{
    (void)state;
    struct batch *batch = batch_new(1);

    batch_add(batch, LOW, "SELECT 1", NULL);
    batch_expect(NULL, batch, "misuse");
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
    batch_add(batch, LOW, "UPDATE items SET value = value * 10 + 1 RETURNING value, *", NULL);
    batch_add(batch, LOW, APPEND_DIGIT, "2");
    batch_expect(router, batch, "1 12");
    run_sql(as_operator(stage->a), "ALTER TABLE items ADD note text");
    batch_expect(router, batch, "121 1212");

    batch_add(forgetful, LOW, APPEND_DIGIT, "3");
    batch_add(forgetful, LOW, "DEALLOCATE ALL", NULL);
    batch_add(forgetful, LOW, APPEND_DIGIT, "4");
    batch_expect(router, forgetful, "12123 ok 121234");
}

static void more_statements_than_the_cache_holds_keep_their_meaning(void **state)
{
    (void)state;
    enum { COUNT = 600, FAULTY = 250 };
    struct stage *stage = stage_new(NULL, NULL);
    struct batch *batch = batch_new(COUNT);

    for (int i = 0; i < COUNT; i++)
        batch_add(batch, LOW, i == FAULTY ? "SELECT missing" : text_of("SELECT %d", i % 300), NULL);
    for (const char *const *prepare = LIST("on", "off"); *prepare; prepare++) {
        shardring *router = stage_router(stage, LIST("prepare", *prepare));

        assert_false(batch_run(router, batch));
        for (size_t i = 0; i < COUNT; i++)
            assert_string_equal(batch_outcome(batch, i),
                                i == FAULTY ? "sql" : text_of("%zu", i % 300));
        assert_int_equal(shardring_count(router, NULL, SHARDRING_STATEMENTS), COUNT);
        assert_string_equal(exec_ok(router, LOW, "SELECT count(*) > 0 FROM pg_prepared_statements"),
                            strcmp(*prepare, "on") == 0 ? "t" : "f");
    }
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

    batch_add(batch, LOW, sql, "01")->types = (const Oid[]){INT4_OID};
    batch_add(batch, LOW, sql, "01")->types = (const Oid[]){BYTEA_OID};
    batch_add(batch, LOW, sql, "01");
    batch_expect(router, batch, "1 \\x3031 01");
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
    assert_true(batch_run(router, batch));

    const PGresult *results[] = {run_ok(router, batch->statements), batch->results[0]};
    for (size_t i = 0; i < LENGTH(results); i++) {
        assert_memory_equal(PQgetvalue(results[i], 0, 0), &number, sizeof number);
        assert_int_equal(PQgetlength(results[i], 0, 1), sizeof bytes);
        assert_memory_equal(PQgetvalue(results[i], 0, 1), bytes, sizeof bytes);
        assert_true(PQgetisnull(results[i], 0, 2));
    }
    batch->statements->lengths = NULL;
    batch_expect(router, batch, "misuse");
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
    };

    return run_direct_and_pooled(either_way, LENGTH(either_way)) +
           cmocka_run_group_tests(direct, NULL, NULL);
}
