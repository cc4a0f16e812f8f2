/* Passwords work however libpq takes them, and end up in one private file or nowhere. */
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/workload.h"

static void assert_discreet(const struct process *run)
{
    assert_lacks(run->out, "s3cret");
    assert_lacks(run->err, "s3cret");
}

/* Counts the files that hold the password, which must be private, and not the catalog. */
static size_t files_with_the_password(const struct testbed *bed)
{
    glob_t files;
    size_t count = 0;

    assert_int_equal(glob(text_of("%s/*", bed->directory), 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        size_t size = 0;
        const char *contents = file_read(files.gl_pathv[i], &size);
        struct stat status;

        if (!memmem(contents, size, OPERATOR_PASSWORD, strlen(OPERATOR_PASSWORD)))
            continue;
        assert_string_not_equal(files.gl_pathv[i], bed->catalog);
        assert_int_equal(stat(files.gl_pathv[i], &status), 0);
        assert_int_equal(status.st_mode & 0777, 0600);
        count++;
    }
    globfree(&files);
    return count;
}

static void typed_password_is_kept_in_one_private_file(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *b = testbed_shard(bed, "b");
    const char *keywords = text_of("host=127.0.0.1 port=%d dbname=%s user=%s password='%s'",
                                   b->server->port, b->name, OPERATOR_USER, OPERATOR_PASSWORD);

    shardctl_ok(bed, "init");
    database_define(testbed_shard(bed, "a"), workload_schema);
    assert_discreet(testbed_add(bed, "a"));
    shardctl_ok(bed, "table", "add", "accounts", "entries", "--key", "account_id");
    assert_discreet(shardctl_ok(bed, "add", "b", b->dsn, "--dry-run", "--json"));
    assert_discreet(shardctl_ok(bed, "add", "b", keywords));
    for (const char *const *command = LIST("status", "history", "check", "verify"); *command;
         command++) {
        assert_discreet(shardctl_ok(bed, *command));
        assert_discreet(shardctl_ok(bed, *command, "--json"));
    }

    assert_int_equal(files_with_the_password(bed), 1);
    for (size_t i = 0; i < bed->count; i++) {
        assert_lacks(database_dump(bed->databases[i]), "s3cret");
        assert_lacks(query_text(as_application(bed->databases[i]), "TABLE shardring.ring"),
                     OPERATOR_USER);
    }
}

static void password_is_not_among_the_arguments_of_pg_dump(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *bin = scratch_directory(), *spy = text_of("%s/pg_dump", bin);

    workload_found(bed);
    file_write(spy, text_of("#!/bin/sh\necho \"$@\" >>'%s/arguments'\nexec '%s/pg_dump' \"$@\"\n",
                            bin, postgres_bin()));
    assert_int_equal(chmod(spy, 0700), 0);
    struct launch add = {.arguments = LIST("add", "b", testbed_dsn(bed, "b")),
                         .environment = LIST(text_of("PG_BIN=%s", bin))};
    process_expect(shardctl_launch(bed, add), 0);

    const char *arguments = file_read(text_of("%s/arguments", bin), NULL);
    assert_contains(arguments, "--schema-only");
    assert_lacks(arguments, "s3cret");
}

static void errors_never_quote_a_password(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const struct database *a = testbed_shard(bed, "a");
    const char *wrong = server_dsn(a->server, a->name, OPERATOR_USER, "wrong-s3cret");
    const char *const *dsns = LIST(wrong, text_of("%s?nonsense=1", a->dsn),
                                   server_dsn(a->server, a->name, OPERATOR_USER, "s3cret%zz"),
                                   "postgres://me:s3cret@[::1/app", "password='s3cret");

    shardctl_ok(bed, "init");
    for (; *dsns; dsns++) {
        struct process *add = shardctl_run(bed, "add", "a", *dsns);

        assert_in_range(add->status, 1, 2);
        assert_discreet(add);
    }
    assert_int_equal(files_with_the_password(bed), 0);
}

static void split_with_environment(struct testbed *bed, const char *variable)
{
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");
    const char *const *commands[] = {
        LIST("init"),
        LIST("add", "a", server_dsn(a->server, a->name, OPERATOR_USER, NULL)),
        LIST("table", "add", "accounts", "entries", "--key", "account_id"),
        LIST("add", "b", server_dsn(b->server, b->name, OPERATOR_USER, NULL)),
    };

    database_define(a, workload_schema);
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        struct launch launch = {.arguments = commands[i], .environment = LIST(variable)};
        process_expect(shardctl_launch(bed, launch), 0);
    }
}

static void password_from_the_environment_is_not_stored(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    split_with_environment(bed, "PGPASSWORD=" OPERATOR_PASSWORD);
    assert_int_equal(files_with_the_password(bed), 0);
}

static void password_from_pgpass_is_not_stored(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *home = scratch_directory(), *pgpass = text_of("%s/.pgpass", home);

    file_write(pgpass, "127.0.0.1:*:*:" OPERATOR_USER ":" OPERATOR_PASSWORD "\n");
    assert_int_equal(chmod(pgpass, 0600), 0);
    split_with_environment(bed, text_of("HOME=%s", home));
    assert_int_equal(files_with_the_password(bed), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(typed_password_is_kept_in_one_private_file),
        TEST(password_is_not_among_the_arguments_of_pg_dump),
        TEST(errors_never_quote_a_password),
        TEST(password_from_the_environment_is_not_stored),
        TEST(password_from_pgpass_is_not_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
