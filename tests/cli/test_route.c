/* shardctl route: how keys are typed, and what it answers. */
#include <inttypes.h>

#include "tests/support/cluster/workload.h"

static struct testbed *integer_cluster(void)
{
    struct testbed *bed = testbed_new();

    workload_found(bed);
    return bed;
}

static void negative_keys_are_keys_and_not_options(void **state)
{
    (void)state;
    struct testbed *bed = integer_cluster();

    assert_string_equal(shardctl_ok(bed, "route", "-1", "0", "-9223372036854775808")->out,
                        "-1\t385747274\ta\n"
                        "0\t4022255791\ta\n"
                        "-9223372036854775808\t4198209043\ta\n");
    assert_string_equal(shardctl_ok(bed, "route", "--", "-1")->out, "-1\t385747274\ta\n");
}

static void dash_reads_a_key_from_each_line(void **state)
{
    (void)state;
    struct testbed *bed = integer_cluster();
    struct launch integers = {.arguments = LIST("route", "-"), .input = "1474049294\n283333144"};

    assert_string_equal(process_expect(shardctl_launch(bed, integers), 0)->out,
                        "1474049294\t0\ta\n283333144\t4294967295\ta\n");
}

static void blank_lines_and_a_byte_order_mark_are_no_keys(void **state)
{
    (void)state;
    struct testbed *bed = integer_cluster();
    struct launch texts = {.arguments = LIST("route", "--type", "text", "-"),
                           .input = "\xef\xbb\xbf"
                                    "ALFKI\r\n\r\n"};

    assert_string_equal(process_expect(shardctl_launch(bed, texts), 0)->out,
                        "ALFKI\t2626226926\ta\n");
}

static void type_answers_for_a_kind_that_no_table_uses(void **state)
{
    (void)state;
    struct testbed *bed = integer_cluster();

    assert_string_equal(shardctl_ok(bed, "route", "--type", "text", "é", "")->out,
                        "é\t3311872779\ta\n\t2817148525\ta\n");
    for (const char *const *uuid =
             LIST("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "A0EEBC999C0B4EF8BB6D6BB9BD380A11");
         *uuid; uuid++)
        assert_string_equal(shardctl_ok(bed, "route", "--type", "uuid", *uuid)->out,
                            text_of("%s\t1154666245\ta\n", *uuid));
}

/* Wrong usage or a refusal, but never an answer. */
static void assert_unanswered(const struct process *route, const char *mention)
{
    assert_in_range(route->status, 1, 2);
    assert_contains(route->err, mention);
    assert_string_equal(route->out, "");
}

static void malformed_keys_get_no_answer(void **state)
{
    (void)state;
    struct testbed *bed = integer_cluster();

    for (const char *const *key = LIST("12abc", "1.5", "", "9223372036854775808"); *key; key++)
        assert_unanswered(shardctl_run(bed, "route", *key), text_of("\"%s\"", *key));
    assert_unanswered(shardctl_run(bed, "route", "--type", "uuid", "a0eebc99"), "a0eebc99");
    assert_unanswered(shardctl_run(bed, "route", "--type", "float", "1"), "float");
    assert_unanswered(shardctl_run(bed, "route", "--table", "nonesuch", "1"), "nonesuch");
}

static void with_keys_of_two_kinds_the_caller_must_choose(void **state)
{
    (void)state;
    struct testbed *bed = integer_cluster();

    database_define(testbed_shard(bed, "a"), "CREATE TABLE pages (slug text NOT NULL)");
    shardctl_ok(bed, "table", "add", "pages", "--key", "slug");

    assert_unanswered(shardctl_run(bed, "route", "1"), "--table");
    assert_string_equal(shardctl_ok(bed, "route", "--table", "accounts", "1")->out,
                        "1\t2389907270\ta\n");
    assert_string_equal(shardctl_ok(bed, "route", "--table", "pages", "ALFKI")->out,
                        "ALFKI\t2626226926\ta\n");
}

static void route_agrees_with_the_library_and_needs_no_server(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *server = server_new(NULL, NULL);
    const char *keys = "", *expected = "";

    testbed_use(bed, "a", database_new(server));
    testbed_use(bed, "b", database_new(server));
    workload_found(bed);
    testbed_add(bed, "b");
    server_stop(server);

    shardring *router = testbed_router(bed, NULL);
    for (int value = -50; value < 50; value++) {
        shardring_key key = shardring_key_int(value);
        keys = text_of("%s%d\n", keys, value);
        expected = text_of("%s%d\t%" PRIu32 "\t%s\n", expected, value, key.token,
                           shardring_locate(router, key));
    }
    assert_contains(expected, "\ta\n");
    assert_contains(expected, "\tb\n");

    struct launch route = {.arguments = LIST("route", "-"), .input = keys};
    assert_string_equal(process_expect(shardctl_launch(bed, route), 0)->out, expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(negative_keys_are_keys_and_not_options),
        TEST(dash_reads_a_key_from_each_line),
        TEST(blank_lines_and_a_byte_order_mark_are_no_keys),
        TEST(type_answers_for_a_kind_that_no_table_uses),
        TEST(malformed_keys_get_no_answer),
        TEST(with_keys_of_two_kinds_the_caller_must_choose),
        TEST(route_agrees_with_the_library_and_needs_no_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
