/* Rows stream through shardctl, whatever the size of their table. */
#include "tests/support/cluster/testbed.h"

enum { MEMORY_BOUND_KILOBYTES = 64 * 1024, MOVED_AT_LEAST_BYTES = 150 * 1000 * 1000 };

static void move_needs_far_less_memory_than_its_rows(void **state)
{
    (void)state;
#if defined(__SANITIZE_ADDRESS__)
    test_skip("AddressSanitizer holds on to freed memory");
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
    test_skip("AddressSanitizer holds on to freed memory");
#endif
#endif
    /* The large values compress to almost nothing, so their size on disk is no guide. */
    struct testbed *bed = testbed_new();
    testbed_found(
        bed,
        "CREATE TABLE files (owner int PRIMARY KEY, body text NOT NULL);"
        "INSERT INTO files SELECT i, repeat(md5(i::text), 32) FROM generate_series(1, 100000) i;"
        "INSERT INTO files SELECT -i, repeat(md5(i::text), 32768) FROM generate_series(1, 100) i");
    shardctl_ok(bed, "table", "add", "files", "--key", "owner");

    struct process *add = shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--weight", "9");

    PGconn *b = as_application(testbed_shard(bed, "b"));
    assert_true(query_integer(b, "SELECT sum(octet_length(body)) FROM files") >
                MOVED_AT_LEAST_BYTES);
    assert_int_equal(testbed_assert_placed(bed, "files", "owner"), 100100);
    assert_in_range(add->peak_kilobytes, 1, MEMORY_BOUND_KILOBYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(move_needs_far_less_memory_than_its_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
