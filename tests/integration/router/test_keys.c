/* Keys by table: parsing them, and drawing new ones. */
#include "tests/support/stages/router_stage.h"

static const char schema[] =
    "CREATE TABLE serials (id serial PRIMARY KEY);"
    "CREATE TABLE identities (id int8 GENERATED ALWAYS AS IDENTITY (START 100) PRIMARY KEY);"
    "CREATE SEQUENCE \"it's loose\" START 200;"
    "CREATE TABLE \"Loose\" (id int4 PRIMARY KEY DEFAULT nextval('\"it''s loose\"'));"
    "CREATE TABLE computed (id int8 PRIMARY KEY DEFAULT nextval('\"it''s loose\"') * 10);"
    "CREATE TABLE plain (id int8 PRIMARY KEY, other serial);"
    "CREATE TABLE words (id text PRIMARY KEY);"
    "CREATE TABLE countries (id serial PRIMARY KEY);"
    "CREATE SCHEMA \"a.b\"; CREATE TABLE \"a.b\".words (id int8 PRIMARY KEY);"
    "CREATE TABLE \"a.b\".twins (id int8 PRIMARY KEY);"
    "CREATE SCHEMA other; CREATE TABLE other.twins (id int8 PRIMARY KEY)";

static struct testbed *found_cluster(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "serials", "identities", "\"Loose\"", "computed", "plain",
                "words", "\"a.b\".words", "\"a.b\".twins", "other.twins", "--key", "id");
    return bed;
}

static void assert_parses(shardring *router, const char *table, shardring_key expected)
{
    shardring_key key = {0};

    assert_true(shardring_key_parse(router, table, "42", &key, NULL));
    assert_memory_equal(&key, &expected, sizeof key);
}

static void assert_error(shardring_error *error, shardring_code code, const char *part)
{
    const char *text =
        text_of("%s\n%s", shardring_error_message(error), shardring_error_hint(error));
    const shardring_code actual = shardring_error_code(error);

    shardring_error_free(error);
    assert_contains(text, part);
    assert_int_equal(actual, code);
}

static void parse_fails(shardring *router, const char *table, const char *text, const char *part)
{
    shardring_error *error = NULL;

    assert_false(shardring_key_parse(router, table, text, &(shardring_key){0}, &error));
    assert_error(error, SHARDRING_MISUSE, part);
}

static int64_t next_id(shardring *router, const char *table)
{
    shardring_error *error = NULL;
    int64_t id = 0;

    if (!shardring_next_id(router, table, &id, &error))
        test_fail("no id for %s: %s", table, shardring_error_message(error));
    assert_null(error);
    return id;
}

static void next_id_fails(shardring *router, const char *table, shardring_code code,
                          const char *part)
{
    shardring_error *error = NULL;

    assert_false(shardring_next_id(router, table, &(int64_t){0}, &error));
    assert_error(error, code, part);
}

static void key_is_read_as_the_named_tables_column(void **state)
{
    (void)state;
    struct testbed *bed = found_cluster();
    shardring *router = testbed_router(bed, testbed_copy_catalog(bed));

    for (const char *const *name =
             LIST("serials", "Public.SERIALS", "\"Loose\"", "\"a.b\".words", "other.\"twins\"");
         *name; name++)
        assert_parses(router, *name, shardring_key_int(42));
    assert_parses(router, "words", shardring_key_text("42", 2));

    parse_fails(router, "serials", "forty-two", "forty-two");
    parse_fails(router, "serials", NULL, "NULL");
    parse_fails(router, "Loose", "42", "is not registered");
    parse_fails(router, "twins", "42", "several");

    /* The router has yet to hear of this one. */
    shardctl_ok(bed, "table", "add", "countries", "--reference");
    parse_fails(router, "countries", "42", "is not sharded");
}

static void next_id_finds_the_sequence_however_it_is_attached(void **state)
{
    (void)state;
    struct testbed *bed = found_cluster();
    shardring *router = testbed_router(bed, NULL);

    assert_int_equal(next_id(router, "serials"), 1);
    assert_int_equal(next_id(router, "serials"), 2);
    assert_int_equal(next_id(router, "identities"), 100);
    assert_int_equal(next_id(router, "\"Loose\""), 200);

    for (const char *const *name = LIST("plain", "computed", "words"); *name; name++)
        next_id_fails(router, *name, SHARDRING_MISUSE, "does not come from a sequence");
    next_id_fails(router, "nothing", SHARDRING_MISUSE, "is not registered");

    run_sql(as_operator(testbed_shard(bed, "a")),
            "REVOKE ALL ON identities_id_seq FROM " APPLICATION_USER);
    next_id_fails(router, "identities", SHARDRING_SQL, "USAGE");
}

static void next_id_comes_from_whichever_owner_can_give_one(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *b = testbed_use(bed, "b", database_new(server_new(NULL, NULL)));
    PGconn *a = as_operator(testbed_shard(bed, "a"));
    const char *last = "SELECT last_value FROM serials_id_seq";

    testbed_found(bed, "CREATE TABLE serials (id serial PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "serials", "--key", "id");
    testbed_add(bed, "b");
    shardring *router = testbed_router(bed, testbed_copy_catalog(bed));

    server_stop(b->server);
    for (int i = 1; i <= 20; i++)
        assert_int_equal(next_id(router, "serials"), i);
    server_start(b->server);

    shardctl_ok(bed, "remove", "a");
    for (int i = 0; i < 20; i++) {
        const int64_t id = next_id(router, "serials");
        assert_int_equal(id, query_integer(as_operator(b), "%s", last));
    }
    assert_int_equal(query_integer(a, "%s", last), 20);

    server_stop(b->server);
    next_id_fails(router, "serials", SHARDRING_UNAVAILABLE, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(key_is_read_as_the_named_tables_column),
        TEST(next_id_finds_the_sequence_however_it_is_attached),
        TEST(next_id_comes_from_whichever_owner_can_give_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
