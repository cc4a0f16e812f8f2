/* Splitting DSNs, and keeping passwords out of what is shared or shown. */
#include "router/base/conninfo.h"
#include "router/host/address.h"
#include "tests/support/harness.h"

static void dsn_splits_into_place_user_and_secrets(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"postgres://ann:p%40ss@h:5/d", "dbname=d host=h port=5", "ann", "password=p@ss"},
        {"postgresql://h1,h2:6/d?sslpassword=k", "dbname=d host=h1,h2 port=,6", "-",
         "sslpassword=k"},
        {"service=s user='a b'", "service=s", "a b", "-"},
        {"dbname='it\\'s' password=''", "dbname='it\\'s'", "-", "-"},
        {"app", "dbname=app", "-", "-"},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct address address;

        assert_true(address_parse(cases[i][0], &address, NULL));
        assert_string_equal(address.place, cases[i][1]);
        assert_string_equal(address.user ? address.user : "-", cases[i][2]);
        assert_string_equal(address.secrets ? address.secrets : "-", cases[i][3]);
        address_free(&address);
    }
}

static void awkward_password_survives_formatting(void **state)
{
    (void)state;
    struct address address;

    assert_true(address_parse("postgres://u:%27%5C%20%0A%3D@h", &address, NULL));
    PQconninfoOption *options = conninfo_parse(address.secrets, NULL);
    assert_string_equal(conninfo_get(options, "password"), "'\\ \n=");
    PQconninfoFree(options);
    address_free(&address);
}

static void mistyped_dsn_is_refused_without_quoting_its_password(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "postgres://u:s3cret@[::1/d", "postgres://u:s3cret%zz@h", "postgres://u:x@s3cret@h/d",
        "postgres://u:s3cret/x@h/d",  "mysql://u:s3cret@h/d",     "password=my s3cret host=h",
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct address address;
        shardring_error *error = NULL;

        assert_false(address_parse(cases[i], &address, &error));
        assert_contains(shardring_error_message(error), "invalid connection string");
        assert_lacks(shardring_error_message(error), "s3cret");
        shardring_error_free(error);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(dsn_splits_into_place_user_and_secrets),
        TEST(awkward_password_survives_formatting),
        TEST(mistyped_dsn_is_refused_without_quoting_its_password),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
