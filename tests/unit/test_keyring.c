/* The password file. The router's tests cover logging in. */
#include <sys/stat.h>

#include "router/host/passwords.h"
#include "router/login/keyring.h"
#include "tests/support/files.h"

static void close_keyring(void *keyring)
{
    keyring_close(keyring);
}

static struct keyring *open_keyring(const char *directory)
{
    static const struct config config = {0};

    return test_defer(close_keyring,
                      keyring_open(text_of("%s/c.db", directory), &config, KEYRING_OPERATOR, NULL));
}

static const char *password_file(const char *directory)
{
    return text_of("%s/c.db.passwords", directory);
}

static void file_is_private_and_has_a_line_for_each_shard(void **state)
{
    (void)state;
    const char *directory = scratch_directory();
    struct keyring *keyring = open_keyring(directory);
    struct password *list = NULL;
    struct stat file;

    assert_true(keyring_set(keyring, "a", "ann", "password='%41\t\n'", NULL) &&
                keyring_set(keyring, "b", NULL, "password=b", NULL));
    assert_false(file_exists(password_file(directory)));
    assert_true(keyring_save(keyring, NULL));

    assert_int_equal(stat(password_file(directory), &file), 0);
    assert_int_equal(file.st_mode & 0777, 0600);
    assert_string_equal(file_read(password_file(directory), NULL),
                        "a\tann\tpassword='%2541%09%0A'\nb\t\tpassword=b\n");
    assert_int_equal(passwords_load(&list, password_file(directory)), 0);
    assert_string_equal(passwords_find(list, "a")->secrets, "password='%41\t\n'");
    assert_null(passwords_find(list, "b")->user);
    passwords_free(list);
}

static void no_file_is_made_without_a_password(void **state)
{
    (void)state;
    const char *directory = scratch_directory();
    struct keyring *keyring = open_keyring(directory);

    assert_true(keyring_set(keyring, "a", "ann", NULL, NULL) && keyring_save(keyring, NULL));
    assert_false(file_exists(password_file(directory)));
}

static void saving_keeps_what_others_have_saved_meanwhile(void **state)
{
    (void)state;
    const char *directory = scratch_directory();
    struct keyring *first = open_keyring(directory), *second = open_keyring(directory);

    assert_true(keyring_set(first, "a", "u", "password=a", NULL) &&
                keyring_set(first, "b", "u", "password=b", NULL) && keyring_save(first, NULL));
    assert_true(keyring_set(second, "a", NULL, NULL, NULL) && keyring_save(second, NULL));
    assert_string_equal(file_read(password_file(directory), NULL), "b\tu\tpassword=b\n");
}

static void unreadable_file_is_skipped_but_never_overwritten(void **state)
{
    (void)state;
    const char *directory = scratch_directory();

    assert_int_equal(mkdir(password_file(directory), 0700), 0);
    struct keyring *keyring = open_keyring(directory);
    assert_non_null(keyring);
    assert_true(keyring_set(keyring, "a", "u", "password=a", NULL));
    assert_false(keyring_save(keyring, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(file_is_private_and_has_a_line_for_each_shard),
        TEST(no_file_is_made_without_a_password),
        TEST(saving_keeps_what_others_have_saved_meanwhile),
        TEST(unreadable_file_is_skipped_but_never_overwritten),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
