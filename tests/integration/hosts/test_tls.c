/* No connection is weaker than its host asked for, and a host's certificates stay on it. */
#include <string.h>
#include <sys/stat.h>

#include "router/login/keyring.h"
#include "router/map/map.h"
#include "tests/support/stages/router_stage.h"

static const char notes[] = "CREATE TABLE notes (owner bigint PRIMARY KEY)";
static const char session_facts[] = "SELECT concat_ws(' ', user, ssl, version, client_dn) "
                                    "FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/* An authority, a stranger, the server's certificate, and the operator's with an encrypted key. */
static const char make_certificates[] =
    "new() { name=$1 subject=$2; shift 2; openssl req -x509 -newkey ec -days 2 -subj /CN=$subject "
    "-pkeyopt ec_paramgen_curve:P-256 -keyout $name.key -out $name.crt \"$@\"; }\n"
    "new ca ca -nodes && new stranger stranger -nodes &&\n"
    "new server 127.0.0.1 -nodes -CA ca.crt -CAkey ca.key &&\n"
    "new operator " OPERATOR_USER " -passout pass:key-s3cret -CA ca.crt -CAkey ca.key";

struct tls {
    const char *files;
    struct server *server; /* takes connections with TLS and without */
    struct testbed *bed;   /* has its catalog, and shard a on that server, yet to be added */
    struct database *a;
};

static struct tls tls_stage(void)
{
    const char *directory = scratch_directory();
    struct tls tls = {.files = text_of("%s/tls", directory), .bed = testbed_new()};

    assert_int_equal(chmod(directory, 0755), 0);
    make_unprivileged_directory(tls.files);
    process_expect(process_start((struct launch){.arguments = LIST("sh", "-c", make_certificates),
                                                 .directory = tls.files,
                                                 .unprivileged = true}),
                   0);
    tls.server = server_new(NULL, text_of("ssl = on\nssl_cert_file = '%s/server.crt'\n"
                                          "ssl_key_file = '%s/server.key'\n"
                                          "ssl_ca_file = '%s/ca.crt'\n"
                                          "ssl_max_protocol_version = 'TLSv1.2'\n",
                                          tls.files, tls.files, tls.files));
    tls.a = testbed_use(tls.bed, "a", database_new(tls.server));
    database_define(tls.a, notes);
    shardctl_ok(tls.bed, "init");
    return tls;
}

static const char *verified(const struct tls *tls, const char *dsn)
{
    return text_of("%s?sslmode=verify-full&sslrootcert=%s/ca.crt", dsn, tls->files);
}

static void found(const struct tls *tls, const char *dsn)
{
    shardctl_ok(tls->bed, "add", "a", dsn);
    shardctl_ok(tls->bed, "table", "add", "notes", "--key", "owner");
}

static const char *ini_file(const char *text)
{
    const char *path = text_of("%s/host.ini", scratch_directory());

    file_write(path, text);
    return path;
}

static struct process *ask(const struct testbed *bed, const char *const *environment)
{
    return process_wait(shardctl_launch(
        bed,
        (struct launch){.arguments = LIST("sql", "--all", "--per-shard", session_facts, "--csv"),
                        .environment = environment}));
}

static const char *routed_facts(const char *catalog, const char *const *options, unsigned flags)
{
    shardring *router = open_router(catalog, options);
    shardring_error *error = NULL;
    PGresult *result = shardring_run(
        router,
        &(shardring_statement){.key = shardring_key_int(1), .sql = session_facts, .flags = flags},
        &error);
    const char *facts =
        text_of("%s", result ? PQgetvalue(result, 0, 0) : shardring_error_message(error));

    PQclear(result);
    shardring_error_free(error);
    return facts;
}

#define AS_APPLICATION_USER "user", APPLICATION_USER, "password", APPLICATION_PASSWORD

static void learnt_address_never_lowers_what_the_environment_asks(void **state)
{
    (void)state;
    const struct tls tls = tls_stage();
    const char *ca = text_of("PGSSLROOTCERT=%s/ca.crt", tls.files);
    const char *services = text_of("PGSERVICEFILE=%s", ini_file("[strict]\nsslmode=require\n"));

    found(&tls, text_of("%s?sslmode=disable&channel_binding=disable&gssencmode=disable&"
                        "ssl_min_protocol_version=TLSv1",
                        tls.a->dsn));
    assert_contains(ask(tls.bed, NULL)->out, OPERATOR_USER " f");
    assert_contains(ask(tls.bed, LIST("PGSSLMODE=verify-full", ca))->out, OPERATOR_USER " t");
    assert_contains(ask(tls.bed, LIST("PGSERVICE=strict", services))->out, OPERATOR_USER " t");

    const char *const *const refused[] = {
        LIST("PGSSLMODE=verify-full", text_of("PGSSLROOTCERT=%s/stranger.crt", tls.files)),
        LIST("PGSSLMODE=verify_full"),
        LIST("PGCHANNELBINDING=require"),
        LIST("PGGSSENCMODE=require"),
        LIST("PGSSLMODE=require", "PGSSLMINPROTOCOLVERSION=TLSv1.3"),
    };
    for (size_t i = 0; i < LENGTH(refused); i++)
        process_expect(ask(tls.bed, refused[i]), 1);
}

static void join_holds_for_every_shard_now_and_later(void **state)
{
    (void)state;
    const struct tls tls = tls_stage();
    const struct testbed *host = testbed_new(), *by_service = testbed_new();
    const char *services = ini_file(text_of("[s]\nsslmode=require\n"));

    found(&tls, text_of("%s?sslmode=disable", tls.a->dsn));
    shardctl_ok(host, "join", verified(&tls, tls.a->dsn));
    process_expect(
        shardctl_launch(
            by_service,
            (struct launch){.arguments = LIST("join", text_of("%s?service=s", tls.a->dsn)),
                            .environment = LIST(text_of("PGSERVICEFILE=%s", services))}),
        0);
    assert_contains(ask(by_service, NULL)->out, OPERATOR_USER " t");

    /* Neither another join nor a copy of the catalog forgets it. */
    shardctl_ok(host, "join", tls.a->dsn);
    assert_contains(routed_facts(testbed_copy_catalog(host), LIST(AS_APPLICATION_USER), 0),
                    APPLICATION_USER " t");

    testbed_add(tls.bed, "b"); /* on a server with no TLS */
    assert_contains(shardctl_fails(host, "verify")->out, "SSL was required");
    assert_contains(process_expect(ask(host, NULL), 1)->err, "SSL was required");

    /* Only this host can lower it. */
    shardctl_ok(host, "join", text_of("%s?sslmode=prefer", tls.a->dsn));
    shardctl_ok(host, "verify");
}

static void ini_file_holds_for_replicas_and_for_a_lent_password(void **state)
{
    (void)state;
    const struct tls tls = tls_stage();
    const char *ini = ini_file(text_of("[shard a]\ndsn = host=127.0.0.1 port=%d dbname=%s "
                                       "sslmode=require\n",
                                       tls.server->port, tls.a->name));

    found(&tls, tls.a->dsn);
    struct server *standby = server_standby(tls.server);
    shardctl_ok(tls.bed, "shard", "set", "a", "--replica",
                text_of("%s?sslmode=disable", database_on(tls.a, standby)->dsn));
    server_await_replay(standby, tls.server);
    assert_contains(routed_facts(tls.bed->catalog, LIST("max_lag", "0"), SHARDRING_REPLICA),
                    OPERATOR_USER " f");
    assert_contains(
        routed_facts(tls.bed->catalog, LIST("max_lag", "0", "config", ini), SHARDRING_REPLICA),
        OPERATOR_USER " t");

    run_sql(as_superuser(tls.a), "GRANT pg_read_all_stats TO " OPERATOR_USER);

    const struct database *b = testbed_shard(tls.bed, "b");
    const char *dsn = server_dsn(b->server, b->name, OPERATOR_USER, NULL);
    shardctl_ok(tls.bed, "add", "b", dsn, "--dry-run");
    assert_contains(shardctl_fails(tls.bed, "add", "b", dsn, "--dry-run", "--config", ini)->err,
                    "no password supplied");
}

/* From now on the operator needs its certificate. Returns that, by paths from the testbed. */
static const char *demand_certificate(const struct tls *tls)
{
    const char *key = text_of("%s/operator.key", tls->bed->directory);

    file_copy(text_of("%s/operator.crt", tls->files),
              text_of("%s/operator.crt", tls->bed->directory));
    file_copy(text_of("%s/operator.key", tls->files), key);
    assert_int_equal(chmod(key, 0600), 0);
    file_write(text_of("%s/data/pg_hba.conf", tls->server->directory),
               "hostssl all " OPERATOR_USER " 127.0.0.1/32 scram-sha-256 clientcert=verify-full\n"
               "host all " OPERATOR_USER " 127.0.0.1/32 reject\n"
               "host all all 127.0.0.1/32 scram-sha-256\n");
    server_restart(tls->server);
    return "sslcert=operator.crt&sslkey=operator.key&sslpassword=key-s3cret";
}

static void certificate_stays_with_the_operator_on_its_host(void **state)
{
    (void)state;
    const struct tls tls = tls_stage();
    const struct database *b = testbed_use(tls.bed, "b", database_new(tls.server));
    const char *certificate = demand_certificate(&tls),
               *passfile = ini_file("*:*:*:*:" OPERATOR_PASSWORD);

    assert_int_equal(chmod(passfile, 0600), 0);
    found(&tls, text_of("%s&%s&passfile=%s",
                        verified(&tls, server_dsn(tls.server, tls.a->name, OPERATOR_USER, NULL)),
                        certificate, passfile));
    shardctl_ok(tls.bed, "add", "b", text_of("%s?%s", b->dsn, certificate)); /* with pg_dump */
    shardctl_ok(tls.bed, "shard", "set", "b", "--dsn", b->dsn);

    size_t size = 0;
    const char *catalog = file_read(tls.bed->catalog, &size), *shard = database_dump(tls.a);
    for (const char *const *word = LIST("sslcert", "sslkey", "passfile", "s3cret"); *word; word++) {
        assert_lacks(shard, *word);
        assert_null(memmem(catalog, size, *word, strlen(*word)));
    }
    assert_lacks(shard, "sslrootcert");

    /* These run in another directory. */
    assert_contains(routed_facts(tls.bed->catalog, NULL, 0), "/CN=" OPERATOR_USER);
    assert_string_equal(routed_facts(tls.bed->catalog, LIST(AS_APPLICATION_USER), 0),
                        APPLICATION_USER " t TLSv1.2");
}

static void close_keyring(void *keyring)
{
    keyring_close(keyring);
}

static void free_map(void *map)
{
    map_free(map);
}

static void files_in_an_old_map_serve_only_once_they_are_taken(void **state)
{
    (void)state;
    static const struct config config = {0};
    const struct tls tls = tls_stage();
    struct map *map = test_defer(free_map, map_new());
    const char *place = text_of("dbname=%s host=127.0.0.1 port=%d sslmode=verify-full", tls.a->name,
                                tls.server->port);
    const char *trust = text_of("sslrootcert=%s/ca.crt", tls.files);
    bool changed = false;

    demand_certificate(&tls);
    assert_true(map_add_shard(map, "a",
                              text_of("%s sslcert=%s/operator.crt sslkey=%s/operator.key %s", place,
                                      tls.bed->directory, tls.bed->directory, trust),
                              OPERATOR_USER, 1));

    struct keyring *keyring =
        test_defer(close_keyring, keyring_open(tls.bed->catalog, &config, KEYRING_OPERATOR, NULL));
    assert_true(keyring_set(keyring, "a", OPERATOR_USER,
                            "password=" OPERATOR_PASSWORD " sslpassword=key-s3cret", NULL));
    assert_null(keyring_connect(keyring, map->shards, "test", NULL));
    assert_true(keyring_take_from_map(keyring, map, &changed, NULL) && keyring_save(keyring, NULL));
    assert_true(changed);
    assert_string_equal(map->shards[0].address, text_of("%s %s", place, trust));

    keyring =
        test_defer(close_keyring, keyring_open(tls.bed->catalog, &config, KEYRING_OPERATOR, NULL));
    PGconn *connection = keyring_connect(keyring, map->shards, "test", NULL);
    assert_non_null(connection);
    PQfinish(connection);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(learnt_address_never_lowers_what_the_environment_asks),
        TEST(join_holds_for_every_shard_now_and_later),
        TEST(ini_file_holds_for_replicas_and_for_a_lent_password),
        TEST(certificate_stays_with_the_operator_on_its_host),
        TEST(files_in_an_old_map_serve_only_once_they_are_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
