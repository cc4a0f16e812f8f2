/* The library's tokens against a real server's, which is the oracle. */
#include <stdlib.h>
#include <string.h>

#include "router/map/token.h"
#include "tests/support/database.h"

enum { KEY_COUNT = 100000 };

/* The server makes each key from a row number `n` and seeded random numbers, and hashes it. */
static void assert_tokens_match(uint32_t kind, const char *hash, const char *key)
{
    PGconn *connection = as_operator(database_new(NULL));

    run_sql(connection, "SET client_encoding = 'UTF8'; SELECT setseed(0.5)");
    const PGresult *rows =
        query_rows(connection,
                   "WITH keys AS MATERIALIZED (SELECT %s AS key FROM generate_series(1, %d) n)"
                   " SELECT key, %s(key)::int8 & 4294967295 FROM keys",
                   key, KEY_COUNT, hash);

    assert_int_equal(PQntuples(rows), KEY_COUNT);
    for (int row = 0; row < KEY_COUNT; row++) {
        const char *text = PQgetvalue(rows, row, 0), *token = PQgetvalue(rows, row, 1);
        shardring_key parsed;

        assert_true(key_parse(kind, text, strlen(text), &parsed, NULL));
        if (parsed.token != strtoull(token, NULL, 10))
            test_fail("key \"%s\" has token %u, and %s on the server", text, parsed.token, token);
    }
}

static void int8_tokens_match_at_every_magnitude(void **state)
{
    (void)state;
    assert_tokens_match(SHARDRING_KEY_INT, "hashint8",
                        "('x' || md5(random()::text))::bit(64)::int8 >> (n % 48)");
}

static void narrow_integers_have_the_tokens_of_int8(void **state)
{
    (void)state;
    assert_tokens_match(SHARDRING_KEY_INT, "hashint4",
                        "('x' || md5(random()::text))::bit(32)::int4");
    assert_tokens_match(SHARDRING_KEY_INT, "hashint2", "(n % 65536 - 32768)::int2");
}

static void text_tokens_match_at_every_length(void **state)
{
    (void)state;
    /* Up to 29 characters of one to four bytes each, avoiding the surrogates. */
    assert_tokens_match(SHARDRING_KEY_TEXT, "hashtext",
                        "(SELECT coalesce(string_agg(chr("
                        "     (ARRAY[1, 128, 2048, 65536])[1 + floor(random() ^ 3 * 4)]"
                        "     + floor(random() * 127)::int), ''), '')"
                        " FROM generate_series(1, n % 30))");
}

static void uuid_tokens_match(void **state)
{
    (void)state;
    assert_tokens_match(SHARDRING_KEY_UUID, "uuid_hash", "md5(random()::text)::uuid");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(int8_tokens_match_at_every_magnitude),
        TEST(narrow_integers_have_the_tokens_of_int8),
        TEST(text_tokens_match_at_every_length),
        TEST(uuid_tokens_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
