/* Tokens against values taken from PostgreSQL, and reading keys from text. */
#include <stdlib.h>
#include <string.h>

#include "router/map/token.h"
#include "tests/support/harness.h"

static uint32_t parsed(uint32_t kind, const char *text)
{
    shardring_key key = {0};

    assert_true(key_parse(kind, text, strlen(text), &key, NULL));
    assert_int_equal(key.kind, kind);
    return key.token;
}

/* The key is copied with no terminator, so that a sanitizer sees any read past its end. */
static void assert_refused(uint32_t kind, const char *text, size_t length, const char *message)
{
    char *copy = memcpy(malloc(length ? length : 1), text, length);
    shardring_error *error = NULL;
    shardring_key key;

    assert_false(key_parse(kind, copy, length, &key, &error));
    assert_int_equal(shardring_error_code(error), SHARDRING_MISUSE);
    assert_non_null(strstr(shardring_error_message(error), message));
    shardring_error_free(error);
    free(copy);
}

static void assert_all_refused(uint32_t kind, const char *const *texts, const char *message)
{
    for (; *texts; texts++)
        assert_refused(kind, *texts, strlen(*texts), message);
}

static void integers_have_the_servers_tokens(void **state)
{
    static const struct {
        int64_t value;
        const char *text;
        uint32_t token;
    } cases[] = {
        {0, "0", 4022255791},
        {1, "1", 2389907270},
        {2, "2", 1134484726},
        {-1, "-1", 385747274},
        {INT64_MIN, "-9223372036854775808", 4198209043},
        {1474049294, "1474049294", 0},
        {283333144, "283333144", 4294967295},
        {2608474032, "2608474032", 2147483647},
        {963809240, "963809240", 2147483648},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(shardring_key_int(cases[i].value).token, cases[i].token);
        assert_int_equal(parsed(SHARDRING_KEY_INT, cases[i].text), cases[i].token);
    }
}

static void text_has_the_servers_tokens(void **state)
{
    (void)state;
    assert_int_equal(shardring_key_text(NULL, 0).token, 2817148525);
    assert_int_equal(parsed(SHARDRING_KEY_TEXT, ""), 2817148525);
    assert_int_equal(parsed(SHARDRING_KEY_TEXT, "é"), 3311872779);
    assert_int_equal(parsed(SHARDRING_KEY_TEXT, "ALFKI"), 2626226926);
}

static void text_token_depends_on_its_own_bytes_at_any_alignment(void **state)
{
    static const char text[] = "the quick brown fox jumps over the lazy dog";

    (void)state;
    for (size_t length = 1; length < sizeof text; length++) {
        for (size_t offset = 0; offset < 4; offset++) {
            const uint32_t token = shardring_key_text(text, length).token;
            char *block = malloc(offset + length);
            char *copy = memcpy(block + offset, text, length);

            assert_int_equal(shardring_key_text(copy, length).token, token);
            for (size_t i = 0; i < length; i++) {
                copy[i] ^= 1;
                assert_int_not_equal(shardring_key_text(copy, length).token, token);
                copy[i] ^= 1;
            }
            free(block);
        }
    }
}

static void every_spelling_of_a_uuid_has_one_token(void **state)
{
    static const char *const spellings[] = {
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",    "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
        "a0eebc999c0b4ef8bb6d6bb9bd380a11",        "{a0eebc99-9c0b4ef8-bb6d6bb9-bd380a11}",
        "a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11",
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(spellings); i++)
        assert_int_equal(parsed(SHARDRING_KEY_UUID, spellings[i]), 1154666245);
}

static void every_spelling_of_an_integer_has_one_token(void **state)
{
    static const char *const spellings[] = {"+42",  " \t42\r\n", "0042", "4_2",
                                            "0x2A", "0X_2a",     "0o52", "0b10_1010"};

    (void)state;
    for (size_t i = 0; i < LENGTH(spellings); i++)
        assert_int_equal(parsed(SHARDRING_KEY_INT, spellings[i]), shardring_key_int(42).token);
    assert_int_equal(parsed(SHARDRING_KEY_INT, "9223372036854775807"),
                     shardring_key_int(INT64_MAX).token);
}

static void malformed_integers_are_refused(void **state)
{
    static const char *const texts[] = {"",   " ",  "-",    "+-1", "- 1", "1 2", "1.0", "1e3",
                                        "_1", "1_", "1__0", "0x",  "0x_", "0b2", "abc", NULL};

    (void)state;
    assert_all_refused(SHARDRING_KEY_INT, texts, "is not an integer");
    assert_refused(SHARDRING_KEY_INT, "1\0", 2, "is not an integer");
}

static void integers_past_64_bits_are_refused(void **state)
{
    static const char *const texts[] = {"9223372036854775808", "-9223372036854775809",
                                        "18446744073709551617", "0x8000000000000000", NULL};

    (void)state;
    assert_all_refused(SHARDRING_KEY_INT, texts, "out of range");
}

static void malformed_uuids_are_refused(void **state)
{
    static const char *const texts[] = {
        "",
        "{}",
        "a0eebc999c0b4ef8bb6d6bb9bd380a1",
        "a0eebc999c0b4ef8bb6d6bb9bd380a111",
        "g0eebc999c0b4ef8bb6d6bb9bd380a11",
        "{a0eebc999c0b4ef8bb6d6bb9bd380a11",
        " a0eebc999c0b4ef8bb6d6bb9bd380a11",
        "-a0eebc999c0b4ef8bb6d6bb9bd380a11",
        "a0eebc999c0b4ef8bb6d6bb9bd380a11-",
        "a0-eebc999c0b4ef8bb6d6bb9bd380a11",
        "a0ee--bc999c0b4ef8bb6d6bb9bd380a11",
        NULL,
    };

    (void)state;
    assert_all_refused(SHARDRING_KEY_UUID, texts, "is not a uuid");
}

static void text_that_a_server_cannot_store_is_refused(void **state)
{
    static const char *const texts[] = {
        "caf\xe9",      "\x80",         "\xc0\xaf",         "\xe0\x9f\xbf",     "\xe2\x82",
        "\xe2\x28\xa1", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x90\x80\x80", NULL,
    };
    static const char edges[] = "\x7f\xc2\x80\xed\x9f\xbf\xee\x80\x80\xf4\x8f\xbf\xbf";

    (void)state;
    assert_all_refused(SHARDRING_KEY_TEXT, texts, "is not valid UTF-8");
    assert_refused(SHARDRING_KEY_TEXT, "a\0b", 3, "key \"a...\" holds a NUL byte");
    assert_int_equal(parsed(SHARDRING_KEY_TEXT, edges),
                     shardring_key_text(edges, strlen(edges)).token);
}

static void kinds_are_known_by_name(void **state)
{
    (void)state;
    assert_int_equal(key_kind_named("int"), SHARDRING_KEY_INT);
    assert_int_equal(key_kind_named("text"), SHARDRING_KEY_TEXT);
    assert_int_equal(key_kind_named("float"), 0);
    assert_string_equal(key_kind_name(SHARDRING_KEY_UUID), "uuid");
    assert_null(key_kind_name(0));
    assert_null(key_kind_name(4));
    assert_refused(0, "1", 1, "not a kind");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(integers_have_the_servers_tokens),
        TEST(text_has_the_servers_tokens),
        TEST(text_token_depends_on_its_own_bytes_at_any_alignment),
        TEST(every_spelling_of_a_uuid_has_one_token),
        TEST(every_spelling_of_an_integer_has_one_token),
        TEST(malformed_integers_are_refused),
        TEST(integers_past_64_bits_are_refused),
        TEST(malformed_uuids_are_refused),
        TEST(text_that_a_server_cannot_store_is_refused),
        TEST(kinds_are_known_by_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
