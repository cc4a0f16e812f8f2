/* Builds and runs batches for the tests. */
#include "tests/support/stages/batch_stage.h"

static void clear_batch(void *thing)
{
    const struct batch *batch = thing;

    for (size_t i = 0; i < batch->count; i++) {
        PQclear(batch->results[i]);
        shardring_error_free(batch->errors[i]);
    }
}

struct batch *batch_new(size_t capacity)
{
    struct batch *batch = test_memory(sizeof *batch);

    batch->statements = test_memory(capacity * sizeof *batch->statements);
    batch->results = test_memory(capacity * sizeof(PGresult *));
    batch->errors = test_memory(capacity * sizeof(shardring_error *));
    return test_defer(clear_batch, batch);
}

shardring_statement *batch_add(struct batch *batch, shardring_key key, const char *sql,
                               const char *value)
{
    const char **values = test_memory(sizeof *values);

    *values = value;
    batch->statements[batch->count] =
        (shardring_statement){.key = key, .sql = sql, .count = value != NULL, .values = values};
    return &batch->statements[batch->count++];
}

bool batch_run(shardring *router, struct batch *batch)
{
    clear_batch(batch);
    return shardring_batch(router, batch->statements, batch->count, batch->results, batch->errors);
}

const char *batch_outcome(const struct batch *batch, size_t index)
{
    static const char *const codes[] = {"none", "misuse",      "unavailable", "timeout",
                                        "sql",  "wrong-shard", "doubt",       "memory"};
    const PGresult *result = batch->results[index];

    assert_true(!result != !batch->errors[index]);
    if (!result)
        return codes[shardring_error_code(batch->errors[index])];
    return PQntuples(result) > 0 ? PQgetvalue(result, 0, 0) : "ok";
}

void batch_expect(shardring *router, struct batch *batch, const char *outcomes)
{
    const bool ok = batch_run(router, batch);
    const char *all = batch_outcome(batch, 0);
    bool failed = false;

    for (size_t i = 1; i < batch->count; i++)
        all = text_of("%s %s", all, batch_outcome(batch, i));
    for (size_t i = 0; i < batch->count; i++)
        failed |= !batch->results[i];
    assert_string_equal(all, outcomes);
    assert_true(ok != failed);
}
