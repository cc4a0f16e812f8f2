/* `remove --lost` takes a shard for gone on evidence, and never because of this host's mistakes. */
#include <stdlib.h>

#include "tests/support/cluster/testbed.h"

struct host {
    const char *ini, *services, *variable;
};

static struct testbed *two_shards(struct server *server_of_b)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (owner bigint PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    testbed_use(bed, "b", database_new(server_of_b));
    testbed_add(bed, "b");
    return bed;
}

static struct process *give_up_b(const struct testbed *bed, struct host host, int status)
{
    const char *directory = scratch_directory();
    const char *ini = text_of("%s/ini", directory), *services = text_of("%s/services", directory);

    file_write(ini, text_of("[shard b]\n%s\n", host.ini ? host.ini : ""));
    file_write(services, text_of("[b]\n%s\n", host.services ? host.services : ""));
    return process_expect(
        shardctl_launch(
            bed,
            (struct launch){
                .arguments = LIST("remove", "b", "--lost", "--dry-run", "--config", ini),
                .environment = LIST(text_of("PGSERVICEFILE=%s", services), host.variable)}),
        status);
}

/* As another host would have published it. */
static void set_address(struct testbed *bed, const char *address)
{
    run_sql(as_operator(testbed_shard(bed, "a")),
            "UPDATE shardring.cluster SET map = jsonb_set(map, '{shards,1,address}', '\"%s\"')",
            address);
}

static void live_shard_is_not_gone_whatever_this_host_gets_wrong(void **state)
{
    (void)state;
    struct server *server = server_new(NULL, NULL), *stopped = server_new(NULL, NULL);
    struct testbed *bed = two_shards(server);
    struct database *b = testbed_shard(bed, "b");
    const char *at = text_of("host=127.0.0.1 port=%d", server->port);
    const char *nowhere = text_of("host=127.0.0.1 port=%d dbname=%s", stopped->port, b->name);

    server_stop(stopped);
    for (const char *const *ini =
             LIST(text_of("dsn = %s dbname=typo", at), text_of("dsn = %s dbname=postgres", at),
                  text_of("dsn = %s", nowhere), "dsn = service=missing", "password = wrong",
                  text_of("dsn = %s dbname=%s sslmode=require", at, b->name));
         *ini; ini++)
        assert_contains(give_up_b(bed, (struct host){.ini = *ini}, 1)->err, "still answers");

    run_sql(server_connect(server), "ALTER DATABASE %s CONNECTION LIMIT 0", b->name);
    assert_contains(give_up_b(bed, (struct host){0}, 1)->err, "still answers");

    /* The cluster's address does not work from here, and this host's own is wrong. */
    set_address(bed, nowhere);
    assert_contains(
        give_up_b(bed, (struct host){.ini = text_of("dsn = %s dbname=typo", at)}, 1)->err,
        "still answers");
    set_address(bed, text_of("host=127.0.0.1,127.0.0.1 port=%d,%d dbname=%s", stopped->port,
                             server->port, b->name));
    assert_contains(give_up_b(bed, (struct host){0}, 1)->err, "still answers");

    /* No resolver is asked for a name with an empty label. */
    for (const char *const *address = LIST("service=b", "host=no..name dbname=app"); *address;
         address++) {
        const char *services =
            text_of("host=127.0.0.1\nport=%d\ndbname=%s", stopped->port, b->name);

        set_address(bed, *address);
        assert_contains(give_up_b(bed, (struct host){.services = services}, 1)->err, "cannot tell");
        give_up_b(bed, (struct host){.services = services, .ini = text_of("dsn = %s", nowhere)}, 0);
    }
}

static void dropped_database_is_gone_in_any_language(void **state)
{
    (void)state;
    assert_int_equal(setenv("LANGUAGE", "de", 1), 0);
    struct server *server = server_new(NULL, "lc_messages = 'C.UTF-8'");
    assert_int_equal(unsetenv("LANGUAGE"), 0);
    struct testbed *bed = two_shards(server);
    const char *name = testbed_shard(bed, "b")->name;

    run_sql(server_connect(server), "DROP DATABASE %s (FORCE)", name);
    give_up_b(bed, (struct host){0}, 0);
    assert_lacks(give_up_b(bed, (struct host){.ini = "password = wrong"}, 1)->err, "28P01");
    run_sql(server_connect(server), "CREATE DATABASE %s", name);
    give_up_b(bed, (struct host){0}, 0);
}

static void shard_with_a_replica_is_not_gone(void **state)
{
    (void)state;
    struct server *server = server_new(NULL, NULL);
    struct testbed *bed = two_shards(server);
    struct server *standby = server_standby(server);

    shardctl_ok(bed, "shard", "set", "b", "--replica",
                database_on(testbed_shard(bed, "b"), standby)->dsn);
    server_stop(server);
    assert_contains(give_up_b(bed, (struct host){0}, 1)->err, "promote it");
    server_stop(standby);
    give_up_b(bed, (struct host){0}, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(live_shard_is_not_gone_whatever_this_host_gets_wrong),
        TEST(dropped_database_is_gone_in_any_language),
        TEST(shard_with_a_replica_is_not_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
