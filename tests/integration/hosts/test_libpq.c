/* Long TLS records, this host's TLS files, servers' time limits, and other languages. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "router/base/conninfo.h"
#include "router/login/connect.h"
#include "tests/support/pooler.h"
#include "tests/support/stages/router_stage.h"

static const char make_certificates[] =
    "new() { name=$1; shift; openssl req -x509 -newkey ec -days 2 -subj /CN=127.0.0.1 "
    "-pkeyopt ec_paramgen_curve:P-256 -keyout $name.key -out $name.crt \"$@\"; }\n"
    "new server -nodes && new client -passout pass:key-s3cret";

static const char *certificates(void)
{
    const char *directory = scratch_directory(), *files = text_of("%s/tls", directory);

    assert_int_equal(chmod(directory, 0755), 0);
    make_unprivileged_directory(files);
    process_expect(process_start((struct launch){.arguments = LIST("sh", "-c", make_certificates),
                                                 .directory = files,
                                                 .unprivileged = true}),
                   0);
    return files;
}

/* PostgreSQL's own records have at most 8 kB. */
static struct pooler *tls_pooler(const char *files)
{
    return pooler_new(server_shared(),
                      text_of("pool_mode = session\npkt_buf = 65536\nclient_tls_sslmode = require\n"
                              "client_tls_cert_file = %s/server.crt\n"
                              "client_tls_key_file = %s/server.key\n"
                              "client_tls_ca_file = %s/client.crt\n",
                              files, files, files));
}

static shardring *router_by(const struct stage *stage, const char *dsn)
{
    const char *path = text_of("%s/host.ini", scratch_directory());

    file_write(path, text_of("[shard a]\ndsn = %s\n", dsn));
    return stage_router(stage, LIST("config", path, "statement_timeout", "20s"));
}

/* The pooler also makes up the process id that it reports at login, as Neon does. */
static void answer_that_ends_in_a_long_tls_record_arrives(void **state)
{
    (void)state;
    const struct stage *stage = stage_new(NULL, NULL);
    shardring *router =
        router_by(stage, pooler_dsn(tls_pooler(certificates()), stage->a, AS_APPLICATION));

    /* A row that is half read leaves less room in libpq's buffer than the next record needs. */
    for (int width = 3000; width < 8000; width += 250)
        for (int rows = 3; rows < 12; rows++)
            exec_ok(router, LOW,
                    text_of("SELECT 1, repeat('x', %d) FROM generate_series(1, %d)", width, rows));
}

static void faulty_tls_file_is_named_without_a_prompt(void **state)
{
    (void)state;
    const struct stage *stage = stage_new(NULL, NULL);
    const char *files = certificates(), *key = text_of("%s/own.key", scratch_directory());
    const char *place =
        text_of("host=127.0.0.1 port=%d dbname=%s", tls_pooler(files)->port, stage->a->name);
    const char *own =
        text_of("%s sslmode=require sslcert=%s/client.crt sslkey=%s", place, files, key);
    const shardring_error *error = exec_fails(
        router_by(stage, text_of("%s sslmode=verify-full sslrootcert=%s/none", place, files)), LOW,
        "SELECT 1", SHARDRING_MISUSE);

    assert_contains(shardring_error_hint(error), "sslrootcert");
    file_copy(text_of("%s/client.key", files), key);
    assert_int_equal(chmod(key, 0644), 0);
    error = exec_fails(router_by(stage, own), LOW, "SELECT 1", SHARDRING_MISUSE);
    assert_contains(shardring_error_hint(error), "only its owner");
    assert_int_equal(chmod(key, 0600), 0);

    /* With no terminal, OpenSSL would prompt on stderr. */
    const struct process *join = process_expect(
        process_start((struct launch){
            .arguments = LIST("setsid", "--wait", build_path("shardctl"), "join", own)}),
        1);
    assert_contains(join->err, "give its sslpassword");
    assert_lacks(join->err, "pass phrase");
    exec_ok(router_by(stage, text_of("%s sslpassword=key-s3cret", own)), LOW, "SELECT 1");

    const char *services = text_of("%s/services", scratch_directory());
    file_write(services, "[key]\nsslpassword=key-s3cret\n");
    setenv("PGSERVICEFILE", services, true);
    exec_ok(router_by(stage, text_of("%s service=key", own)), LOW, "SELECT 1");
    unsetenv("PGSERVICEFILE");
}

static void assert_loan_times_out(const struct stage *stage, shardring *router, const char *limit,
                                  const char *sqlstate)
{
    PGconn *loan = begin_ok(router, LOW, 0);

    /* On a busy machine the limit may be reached before the statement has ended. */
    PGresult *set = PQexec(loan, text_of("SET %s = 100", limit));
    const bool in_time = PQresultStatus(set) == PGRES_COMMAND_OK;

    PQclear(set);
    await_connections(stage->a, 0);
    if (in_time)
        assert_string_equal(shardring_error_sqlstate(commit_fails(router, loan, SHARDRING_TIMEOUT)),
                            sqlstate);
}

static void limit_that_ends_the_session_is_a_timeout(void **state)
{
    (void)state;
    const struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);

    assert_loan_times_out(stage, router, "idle_in_transaction_session_timeout", "25P03");
    if (PQserverVersion(as_operator(stage->a)) < 170000)
        return;
    assert_loan_times_out(stage, router, "transaction_timeout", "25P04");
    assert_contains(
        shardring_error_hint(exec_fails(
            router, LOW, "SELECT set_config('transaction_timeout', '100', true), pg_sleep(60)",
            SHARDRING_TIMEOUT)),
        "transaction_timeout");
}

static const char *hint_for(const char *dsn)
{
    PQconninfoOption *options = conninfo_parse(dsn, NULL);
    PGconn *connection = connect_server(options, 0);
    shardring_error *error = NULL;

    connect_fail(connection, &error);
    const char *hint = text_of("%s", shardring_error_hint(error));
    shardring_error_free(error);
    PQfinish(connection);
    PQconninfoFree(options);
    return hint;
}

static void speak_english(void *unused)
{
    (void)unused;
    unsetenv("LANGUAGE");
    setlocale(LC_ALL, "C");
}

/* With any locale but "C", gettext takes its language from LANGUAGE. */
static void speak(const char *language)
{
    test_defer(speak_english, test_memory(1));
    setenv("LANGUAGE", language, true);
    if (!setlocale(LC_ALL, "C.UTF-8"))
        test_skip("there is no locale C.UTF-8");
}

static void failures_are_understood_in_other_languages(void **state)
{
    (void)state;
    const char *files = certificates();
    struct testbed *bed = testbed_new();

    speak("ja");
    struct server *server = server_new(
        NULL, text_of("lc_messages = 'C.UTF-8'\nssl = on\nssl_cert_file = '%s/server.crt'\n"
                      "ssl_key_file = '%s/server.key'\nssl_ca_file = '%s/server.crt'\n",
                      files, files, files));
    struct database *a = testbed_use(bed, "a", database_new(server));

    if (strstr(expect_sqlstate(as_operator(a), "22012", "SELECT 1/0"), "division"))
        test_skip("the server has no translations");
    assert_contains(hint_for(server_dsn(server, a->name, OPERATOR_USER, "wrong")), "the password");
    assert_contains(hint_for(server_dsn(server, "none", OPERATOR_USER, OPERATOR_PASSWORD)),
                    "createdb");
    assert_contains(hint_for(text_of("%s?sslmode=verify-ca&sslrootcert=%s/none", a->dsn, files)),
                    "server's authority");

    testbed_found(bed, "CREATE TABLE notes (owner bigint PRIMARY KEY, n int)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    const char *rows = text_of("%s/rows.csv", bed->directory);
    file_write(rows, "owner,n\n1,1\n2,x\n");
    assert_contains(shardctl_fails(bed, "load", "notes", rows)->err, "line 3");
    assert_contains(shardctl_fails(bed, "ddl", "ALTER TABLE notes ADD x int; ROLLBACK")->err,
                    "cannot begin or end a transaction");
    shardctl_ok(bed, "ddl", "CREATE INDEX CONCURRENTLY ON notes (n)");

    file_write(text_of("%s/data/pg_hba.conf", server->directory),
               "hostssl all " OPERATOR_USER " 127.0.0.1/32 cert\n"
               "host all " SUPERUSER " 127.0.0.1/32 scram-sha-256\n");
    server_restart(server);
    assert_contains(hint_for(text_of("%s?sslmode=require", a->dsn)), "sslcert");
    assert_contains(hint_for(database_dsn(a, AS_APPLICATION)), "Let this host and user in");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(answer_that_ends_in_a_long_tls_record_arrives),
        TEST(faulty_tls_file_is_named_without_a_prompt),
        TEST(limit_that_ends_the_session_is_a_timeout),
        TEST(failures_are_understood_in_other_languages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
