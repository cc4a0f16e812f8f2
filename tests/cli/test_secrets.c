/* Passwords work however libpq takes them, and end up in one private file or nowhere. */
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/cluster/workload.h"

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
    const char *const *dsns =
        LIST(wrong, text_of("%s?nonsense=1", a->dsn),
             server_dsn(a->server, a->name, OPERATOR_USER, "s3cret%zz"),
             "postgres://me:s3cret@[::1/app", "password='s3cret",
             text_of("host=127.0.0.1 port=%d dbname= password=s3cret", a->server->port),
             text_of("postgres://127.0.0.1:%d/app&password=s3cret", a->server->port),
             text_of("postgres://127.0.0.1:%d/s3cret@db/app", a->server->port));

    shardctl_ok(bed, "init");
    for (; *dsns; dsns++) {
        struct process *add = shardctl_run(bed, "add", "a", *dsns);

        assert_in_range(add->status, 1, 2);
        assert_discreet(add);
    }
    assert_int_equal(files_with_the_password(bed), 0);
}

static void misplaced_dsn_is_never_quoted(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    for (const char *const *dsn = LIST(testbed_dsn(bed, "a"), "host=h sslpassword = s3cret",
                                       "postgresql:///app?pass%77ord=s3cret");
         *dsn; dsn++) {
        const char *const *const mistakes[] = {
            LIST(*dsn),
            LIST("shard", *dsn),
            LIST("shard", "set", *dsn, "--no-replicas"),
            LIST("add", *dsn, "b"),
            LIST("add", "b", *dsn, "--weight", *dsn),
            LIST("remove", *dsn, "--json"),
            LIST("weight", "a", *dsn),
            LIST("route", *dsn),
            LIST("pin", "1", *dsn),
            LIST("ddl", *dsn),
            LIST("sql", "--key", *dsn, "SELECT 1"),
            LIST("table", "add", *dsn, "--local"),
            LIST("status", "--catalog", *dsn),
            LIST("status", text_of("--config=%s", *dsn)),
            LIST("status", text_of("--dsn:%s", *dsn)),
        };

        for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++)
            assert_discreet(
                process_expect(shardctl_launch(bed, (struct launch){.arguments = mistakes[i]}), 2));
    }
    assert_contains(shardctl_ok(bed, "sql", "--key", "1", "SELECT 'password=x'")->out,
                    "password=x");
}

static void password_is_not_among_the_arguments_of_shardctl(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = testbed_shard(bed, "a");

    workload_found(bed);
    run_sql(as_operator(a), "BEGIN; LOCK shardring.cluster");

    struct process *set =
        shardctl_start(bed, "shard", "set", "a", text_of("--dsn=%s", a->dsn), "--dry-run");
    await_true(as_superuser(a), "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");

    const char *shown =
        run_program("sh", "-c", text_of("tr '\\0' ' ' </proc/%d/cmdline", set->pid))->out;
    assert_contains(shown, "shard set a");
    assert_lacks(shown, "s3cret");
    run_sql(as_operator(a), "COMMIT");
    assert_discreet(process_expect(set, 0));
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
        TEST(misplaced_dsn_is_never_quoted),
        TEST(password_is_not_among_the_arguments_of_shardctl),
        TEST(password_from_the_environment_is_not_stored),
        TEST(password_from_pgpass_is_not_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
