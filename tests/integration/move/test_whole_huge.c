/* Rows near the most that a server can send. These take gigabytes of memory, so only $SOAK runs
 * them. */
#include <stdlib.h>

#include "tests/support/stages/timing_stage.h"

#define BYTES(count) "convert_to(repeat(repeat('x', 1000000), " #count "), 'SQL_ASCII')"

/* `notes` travels in binary, and `replies` as text. */
static struct split found_tables(void)
{
    if (!getenv("SOAK"))
        test_skip("only under SOAK");

    const struct split split =
        split_begin(NULL,
                    "CREATE TABLE notes (id int, owner int NOT NULL, a bytea COMPRESSION lz4,"
                    "                    b text COMPRESSION lz4);"
                    "CREATE TABLE replies (LIKE notes INCLUDING ALL, span interval, list bytea[] "
                    "COMPRESSION lz4)",
                    "mark");

    mover_kill(split.mover);
    shardctl_ok(split.bed, "abort");
    return split;
}

static void huge_rows_move(void **state)
{
    (void)state;
    const struct split split = found_tables();
    const int key = moving_key(&split, 0);

    run_sql(as_operator(split.a), "INSERT INTO notes VALUES (1, %d, " BYTES(540) ", 'b')", key);
    run_sql(as_operator(split.a),
            "INSERT INTO replies VALUES (1, %d, 'a', repeat(repeat('x', 1000000), 540))", key);
    assert_lacks(testbed_add(split.bed, "b")->err, "again");
    assert_string_equal(query_text(as_superuser(split.b),
                                   "SELECT octet_length(n.a), octet_length(r.b)"
                                   "  FROM notes n, replies r"),
                        "540000000|540000000");
}

static void refused(const struct split *split, const char *table, const char *detail)
{
    const char *said =
        shardctl_fails(split->bed, "add", "b", testbed_dsn(split->bed, "b"), "--dry-run")->err;

    assert_contains(said, text_of("a row of public.%s is too big to copy", table));
    assert_contains(said, detail);
    run_sql(as_superuser(split->a), "TRUNCATE %s", table);
}

static void rows_that_cannot_be_sent_are_refused_first(void **state)
{
    (void)state;
    const struct split split = found_tables();
    const int key = moving_key(&split, 0);
    const char *named = text_of("of key %d ", key);
    PGconn *a = as_operator(split.a);

    run_sql(a, "INSERT INTO notes VALUES (1, %d, " BYTES(540) ")", key);
    run_sql(a, "UPDATE notes SET b = repeat(repeat('x', 1000000), 540)");
    run_sql(a, "INSERT INTO replies SELECT id, owner, a FROM notes");
    refused(&split, "notes", named);
    refused(&split, "replies", named);

    run_sql(a, "INSERT INTO replies VALUES (1, %d, '', repeat(repeat(E'\\t', 1000000), 540))", key);
    refused(&split, "replies", named);
    run_sql(a, "INSERT INTO replies (owner, list) VALUES (%d, ARRAY[" BYTES(540) "])", key);
    refused(&split, "replies", "cannot print");

    /* A row that stays is in nobody's way. */
    run_sql(a, "INSERT INTO replies VALUES (1, %d, " BYTES(540) ")", staying_key(&split, 0));
    testbed_add(split.bed, "b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(huge_rows_move),
        TEST(rows_that_cannot_be_sent_are_refused_first),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
