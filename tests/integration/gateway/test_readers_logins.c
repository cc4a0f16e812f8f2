/* The gateway gets each reader's password, shows it to nobody, and reaches the shards safely. */
#include <string.h>
#include <sys/stat.h>

#include "tests/support/stages/gateway_stage.h"

/* Every password has this in it, as have those of the kit. */
#define SECRET "s3cret"
#define ODD_PASSWORD "it's a \\ " SECRET

static const char notes[] = "CREATE TABLE notes (k int PRIMARY KEY);"
                            "INSERT INTO notes SELECT generate_series(1, 20);"
                            "GRANT SELECT ON notes TO PUBLIC; CREATE VIEW listed AS TABLE notes;"
                            "ALTER TABLE notes ENABLE ROW LEVEL SECURITY;"
                            "CREATE POLICY everyone ON notes USING (true)";

/* The routines that a reader may call, though no view does, and no other such routine. */
static const char unused_routines[] =
    "WITH open AS (SELECT * FROM pg_proc"
    "               WHERE oid >= 16384 AND has_function_privilege(oid, 'EXECUTE'))"
    "SELECT string_agg(DISTINCT proname, ' ') FROM open f"
    " WHERE pronamespace = 'shardring'::regnamespace AND proname <> 'set_password'"
    "   AND NOT EXISTS ("
    "       SELECT FROM (SELECT definition FROM pg_views WHERE schemaname = 'public'"
    "                    UNION ALL SELECT prosrc FROM open) AS code"
    "        WHERE strpos(definition, 'shardring.' || f.proname || '(') > 0)";

static struct testbed *found(struct server *server)
{
    struct testbed *bed = testbed_new();

    testbed_use(bed, "a", database_new(server));
    testbed_found(bed, notes);
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    return bed;
}

/* Runs shardctl with one more variable, and gives its stderr. */
#define run(bed, status, variable, ...) run_listed(bed, status, variable, LIST(__VA_ARGS__))
static const char *run_listed(struct testbed *bed, int status, const char *variable,
                              const char *const *arguments)
{
    const struct launch launch = {.arguments = arguments, .environment = LIST(variable)};
    const struct process *process = process_expect(shardctl_launch(bed, launch), status);

    assert_lacks(process->out, SECRET);
    assert_lacks(process->err, SECRET);
    return process->err;
}

static const char *private_file(const char *text)
{
    const char *path = text_of("%s/file", scratch_directory());

    file_write(path, text);
    assert_int_equal(chmod(path, 0600), 0);
    return path;
}

static PGconn *log_in(const struct database *database, const char *role, const char *password)
{
    return connect_to(text_of("host=127.0.0.1 port=%d dbname=%s user=%s password=%s",
                              database->server->port, database->name, role, password));
}

static void assert_reads(PGconn *reader)
{
    assert_int_equal(query_integer(reader, "SELECT sum(k) FROM notes"), 210);
}

static void keep_notice(void *context, const char *message)
{
    *(const char **)context = text_of("%s", message);
}

static const char *refused_password(PGconn *reader, const char *arguments)
{
    static const char *warning;

    warning = "";
    PQsetNoticeProcessor(reader, keep_notice, &warning);
    assert_false(query_bool(reader, "SELECT shardring.set_password(%s)", arguments));
    return warning;
}

static void assert_sees_no_password(PGconn *reader)
{
    assert_string_equal(query_text(reader, "SELECT count(umoptions) FROM pg_user_mappings"), "0");
    assert_string_equal(
        query_text(reader, "SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class"
                           " WHERE relnamespace = 'shardring'::regnamespace AND relkind = 'r'"
                           "   AND has_table_privilege(oid, 'SELECT, INSERT, TRIGGER')"),
        "omitted");
    assert_false(query_bool(reader, "SELECT has_table_privilege('shardring.omitted', 'TRIGGER')"
                                    "    OR has_schema_privilege('shardring', 'CREATE')"));
    assert_lacks(query_text(reader, "SELECT prosrc FROM pg_proc WHERE oid >= 16384"), SECRET);
    assert_lacks(query_text(reader, "TABLE pg_foreign_server"), SECRET);
    assert_lacks(query_text(reader, "TABLE pg_stat_activity"), SECRET);
    /* These are for views that this schema lacks. */
    assert_string_equal(query_text(reader, unused_routines), "money_can_travel owns refuse");
}

static void check_set_password(struct database *gateway, PGconn *ann)
{
    PGconn *admin = as_superuser(gateway);

    assert_contains(refused_password(as_application(gateway), "'x-" SECRET "'"), "is no reader");
    assert_contains(refused_password(ann, "''"), "empty");
    assert_contains(refused_password(ann, "'a', 'swapped-" SECRET "'"), "no such shard");
    assert_reads(ann);

    assert_true(query_bool(ann, "SELECT shardring.set_password('wrong-" SECRET "')"));
    assert_contains(expect_sqlstate(ann, "08001", "TABLE notes"), "password authentication failed");

    run_sql(admin, "ALTER ROLE ann PASSWORD $$%s$$", ODD_PASSWORD);
    assert_true(query_bool(ann, "SELECT shardring.set_password($$%s$$)", ODD_PASSWORD));
    assert_reads(ann);
}

static void passwords_arrive_and_stay_hidden(void **state)
{
    struct server *server = server_new(NULL, ""), *second = server_new(NULL, "");
    struct testbed *bed = found(server);
    struct database *gateway = gateway_prepare(bed, server, WITH_OPERATOR_CLASSES);
    PGconn *admin = as_superuser(gateway);

    (void)state;
    run_sql(admin, "CREATE ROLE ann LOGIN PASSWORD 'ann-" SECRET "'; CREATE ROLE staff;"
                   "CREATE ROLE bob LOGIN PASSWORD 'bob-" SECRET "';"
                   "CREATE ROLE analyst LOGIN IN ROLE pg_read_all_data");
    run_sql(as_operator(gateway), "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC, ann;"
                                  "ALTER DEFAULT PRIVILEGES GRANT ALL ON ROUTINES TO ann;"
                                  "ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO ann");
    assert_contains(run(bed, 1, NULL, "gateway", "create", gateway->dsn), "analyst");
    run_sql(admin, "DROP ROLE analyst");
    assert_contains(run(bed, 1, NULL, "gateway", "create", gateway->dsn, "--reader=nobody"),
                    "no role \"nobody\"");
    assert_contains(run(bed, 1, NULL, "gateway", "create", gateway->dsn, "--reader=staff"),
                    "cannot log in");

    const char *err = run(bed, 0, "PGPASSWORD=ann-" SECRET, "gateway", "create", gateway->dsn,
                          "--reader=ann", "--reader=bob");
    PGconn *ann = log_in(gateway, "ann", "ann-" SECRET),
           *bob = log_in(gateway, "bob", "bob-" SECRET);
    assert_contains(err, "lacks the password of reader \"bob\"");
    assert_reads(ann);
    assert_contains(expect_sqlstate(bob, "42501", "TABLE notes"), "set_password");
    assert_sees_no_password(ann);

    check_set_password(gateway, ann);

    /* A refresh keeps that one, though this host has only the old one. */
    const char *ini = private_file("[router]\nuser = bob\npassword = bob-" SECRET "\n");
    run(bed, 0, "PGPASSWORD=ann-" SECRET, "--config", ini, "gateway", "refresh");
    assert_reads(ann);
    assert_reads(bob);

    /* On a later shard, one reader has the same password, and one has another. */
    run_sql(server_connect(second),
            "CREATE ROLE ann LOGIN PASSWORD $$%s$$; CREATE ROLE bob LOGIN PASSWORD 'b-" SECRET "'",
            ODD_PASSWORD);
    run(bed, 0, NULL, "add", "b", testbed_use(bed, "b", database_new(second))->dsn);
    assert_reads(ann);
    expect_sqlstate(bob, "08001", "TABLE notes");
    run(bed, 0,
        text_of("PGPASSFILE=%s", private_file(text_of("*:%d:*:bob:b-" SECRET "\n", second->port))),
        "gateway", "refresh");
    assert_reads(bob);
    assert_true(query_bool(bob, "SELECT shardring.set_password('bob-" SECRET "')"));
    assert_true(query_bool(bob, "SELECT shardring.set_password('b-" SECRET "', 'b')"));
    assert_reads(bob);

    /* Neither an older snapshot nor a new name keeps a reader on the list. */
    run_sql(bob, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    run_sql(admin, "ALTER ROLE ann RENAME TO anna");
    run(bed, 0, NULL, "gateway", "refresh", "--no-readers");
    refused_password(bob, "'bob-" SECRET "', 'a'");
    run_sql(bob, "COMMIT");
    expect_sqlstate(bob, "42501", "TABLE notes");
    expect_sqlstate(ann, "42501", "TABLE notes");
    assert_string_equal(query_text(admin, "SELECT DISTINCT usename FROM pg_user_mappings"),
                        OPERATOR_USER);

    assert_lacks(server_log(server), SECRET);
    assert_lacks(server_log(second), SECRET);
}

static void let_in(struct server *server, const char *rules)
{
    file_write(text_of("%s/data/pg_hba.conf", server->directory), rules);
    server_restart(server);
}

static void shards_may_ask_for_no_password(void **state)
{
    struct server *server = server_new(NULL, "");
    struct testbed *bed = found(server);
    struct database *gateway = gateway_prepare(bed, server, WITH_OPERATOR_CLASSES);

    (void)state;
    let_in(server, "host all all 127.0.0.1/32 trust\n");
    assert_contains(run(bed, 1, NULL, "gateway", "create", gateway->dsn), "a superuser's DSN");

    run_sql(as_operator(testbed_shard(bed, "a")),
            "CREATE FUNCTION is_super() RETURNS bool LANGUAGE sql SECURITY DEFINER"
            "    AS 'SELECT has_table_privilege(''pg_authid'', ''SELECT'')';"
            "CREATE FUNCTION passwords() RETURNS int8 LANGUAGE plpgsql SECURITY DEFINER"
            "    AS 'BEGIN RETURN count(*) FROM shardring.logins; END';"
            "CREATE VIEW logins AS SELECT rolname FROM pg_authid; GRANT SELECT ON logins TO PUBLIC;"
            "CREATE FUNCTION \"two\nlines\"() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER"
            "    AS 'BEGIN END'");
    run(bed, 0, NULL, "gateway", "create", database_dsn(gateway, AS_SUPERUSER),
        "--reader=" APPLICATION_USER);
    PGconn *reader = as_application(gateway);
    assert_reads(reader);

    /* The application's code gets nothing from an owner that is a superuser. */
    expect_sqlstate(reader, "0A000", "SELECT is_super()");
    expect_sqlstate(reader, "42501", "SELECT passwords()");
    expect_sqlstate(reader, "0A000", "TABLE logins");
    assert_string_equal(query_text(reader, "SELECT proname FROM pg_proc WHERE prosecdef"),
                        "set_password");

    /* This host needs no password, and the gateway's server may. So a refresh keeps it. */
    assert_true(query_bool(reader, "SELECT shardring.set_password('" APPLICATION_PASSWORD "')"));
    run(bed, 0, NULL, "gateway", "refresh");
    assert_reads(reader);
    let_in(server, "host all all 127.0.0.1/32 scram-sha-256\n");
    assert_reads(as_application(gateway));
    assert_reads(as_superuser(gateway));
}

static const char *option_of(struct database *gateway, const char *name)
{
    return query_text(as_operator(gateway),
                      "SELECT DISTINCT option_value FROM pg_foreign_server,"
                      "       pg_options_to_table(srvoptions) WHERE option_name = '%s'",
                      name);
}

static struct server *server_with_tls(const char **certificate)
{
    const char *directory = scratch_directory(), *files = text_of("%s/tls", directory);
    const char *const *openssl =
        LIST("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
             "-nodes", "-subj", "/CN=127.0.0.1", "-keyout", "key", "-out", "crt");

    assert_int_equal(chmod(directory, 0755), 0);
    make_unprivileged_directory(files);
    process_expect(process_start((struct launch){
                       .arguments = openssl, .directory = files, .unprivileged = true}),
                   0);
    *certificate = text_of("%s/crt", files);
    return server_new(NULL, text_of("ssl = on\nssl_cert_file = '%s'\nssl_key_file = '%s/key'\n",
                                    *certificate, files));
}

static void addresses_keep_their_tls(void **state)
{
    const char *certificate;
    struct server *server = server_with_tls(&certificate), *down = server_new(NULL, "");
    struct testbed *bed = found(server);
    struct database *gateway = gateway_prepare(bed, server, WITH_OPERATOR_CLASSES);
    const struct database *a = testbed_shard(bed, "a");

    (void)state;
    server_stop(down);
    run(bed, 0, "PGSSLMODE=require", "gateway", "create", gateway->dsn);
    assert_string_equal(option_of(gateway, "sslmode"), "require");

    const char *ini = private_file(
        text_of("[shard a]\ndsn = %s?sslmode=verify-ca&sslrootcert=%s\n", a->dsn, certificate));
    run(bed, 0, NULL, "--config", ini, "gateway", "refresh");
    assert_string_equal(option_of(gateway, "sslmode"), "verify-ca");
    assert_string_equal(option_of(gateway, "sslrootcert"), certificate);

    /* postgres_fdw refuses the last three. */
    run(bed, 0, NULL, "shard", "set", "a", "--dsn",
        text_of("%s?ssl_min_protocol_version=TLSv1.3&replication=false&client_encoding=UTF8&"
                "fallback_application_name=x",
                a->dsn));
    assert_string_equal(option_of(gateway, "ssl_min_protocol_version"), "TLSv1.3");
    assert_string_equal(option_of(gateway, "sslmode"), "verify-ca");

    const char *services = private_file(
        text_of("[first]\nhost=127.0.0.1,127.0.0.1\nport=%d,%d\ndbname=%s\nuser=" OPERATOR_USER
                "\npassword=" OPERATOR_PASSWORD "\nsslmode=verify-full\nsslrootcert=%s\n",
                down->port, server->port, a->name, certificate));
    run(bed, 0, text_of("PGSERVICEFILE=%s", services), "shard", "set", "a", "--dsn=service=first");
    assert_string_equal(option_of(gateway, "port"), text_of("%d,%d", down->port, server->port));
    assert_string_equal(option_of(gateway, "sslmode"), "verify-full");
    assert_reads(as_operator(gateway));
    assert_lacks(query_text(as_application(gateway), "TABLE pg_foreign_server"), SECRET);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(passwords_arrive_and_stay_hidden),
                                       TEST(shards_may_ask_for_no_password),
                                       TEST(addresses_keep_their_tls)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
