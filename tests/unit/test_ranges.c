/* Sets of tokens, and their way to and from int8multirange. */
#include <stdlib.h>

#include "router/map/ranges.h"
#include "tests/support/harness.h"

static void assert_spelled(const struct ranges *ranges, const char *expected)
{
    char *text = ranges_format(ranges);

    assert_string_equal(text, expected);
    free(text);
}

static void touching_ranges_are_joined(void **state)
{
    struct ranges ranges = {0};

    (void)state;
    assert_true(ranges_append(&ranges, 0, 4));
    assert_true(ranges_append(&ranges, 5, 9));
    assert_true(ranges_append(&ranges, 11, 11));
    assert_spelled(&ranges, "{[0,10),[11,12)}");
    assert_int_equal(ranges_width(&ranges), 11);
    ranges_free(&ranges);
    assert_spelled(&ranges, "{}");
}

static void text_survives_a_round_trip(void **state)
{
    static const struct {
        const char *text;
        uint64_t width;
    } cases[] = {
        {"{}", 0},
        {"{[0,4294967296)}", TOKEN_COUNT},
        {"{[2147483647,2147483649),[4294967295,4294967296)}", 3},
        {"{[0,1),[2,3),[4,5),[6,7),[8,9),[10,11)}", 6},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct ranges ranges = {0};

        assert_true(ranges_parse(&ranges, cases[i].text));
        assert_int_equal(ranges_width(&ranges), cases[i].width);
        assert_spelled(&ranges, cases[i].text);
        ranges_free(&ranges);
    }
}

static void text_that_is_no_set_of_tokens_is_refused(void **state)
{
    static const char *const texts[] = {
        "",
        "{",
        "{[0,1)",
        "{[0,1),}",
        "{[0,1)}x",
        "{[0,1]}",
        "{[1,1)}",
        "{[-1,1)}",
        "{[0,)}",
        "{[2,1)}",
        "{[0,4294967297)}",
        "{[0,18446744073709551617)}",
        "{[0,5),[4,9)}",
        "{[5,9),[0,1)}",
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(texts); i++) {
        struct ranges ranges = {0};

        assert_false(ranges_parse(&ranges, texts[i]));
        ranges_free(&ranges);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(touching_ranges_are_joined),
        TEST(text_survives_a_round_trip),
        TEST(text_that_is_no_set_of_tokens_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
