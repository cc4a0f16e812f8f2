/* Addresses with several hosts, some of them silent, and time limits of their own. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include "router/base/conninfo.h"
#include "router/login/connect.h"
#include "tests/support/stages/router_stage.h"

#define SILENT_ADDRESS "127.0.0.2"
#define TWO_ADDRESSES "two.invalid"

enum { SHORT = 200, NEVER = 3600 * 1000 };

typedef int resolver(const char *name, const char *service, const struct addrinfo *hints,
                     struct addrinfo **found);

/* Takes the place of the C library's, in libpq too, to give one name two loopback addresses. */
__attribute__((visibility("default"))) resolver resolve __asm__("getaddrinfo");

int resolve(const char *name, const char *service, const struct addrinfo *hints,
            struct addrinfo **found)
{
    resolver *real = NULL;
    void *symbol = dlsym(RTLD_NEXT, "getaddrinfo");

    memcpy(&real, &symbol, sizeof real);
    if (!name || strcmp(name, TWO_ADDRESSES) != 0)
        return real(name, service, hints, found);
    return real(SILENT_ADDRESS, service, hints, found) ||
           real("127.0.0.1", service, hints, &(*found)->ai_next);
}

static void close_socket(void *descriptor)
{
    close(*(int *)descriptor);
}

/* The kernel takes connections there, and nothing answers. */
static void listen_silently(int port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    int *listener = test_memory(sizeof *listener);

    inet_pton(AF_INET, SILENT_ADDRESS, &address.sin_addr);
    *listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    test_defer(close_socket, listener);
    assert_int_equal(bind(*listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(*listener, 64), 0);
}

/* The address that it reaches, or else the error. */
static const char *reach(const char *keywords, int64_t timeout)
{
    PQconninfoOption *options = conninfo_parse(text_of("port=%d dbname=postgres user=" OPERATOR_USER
                                                       " password=" OPERATOR_PASSWORD " %s",
                                                       server_shared()->port, keywords),
                                               NULL);
    shardring_error *error = NULL;

    if (!options)
        test_skip("this libpq does not know an option");

    PGconn *connection = connect_server(options, timeout);
    const bool reached = PQstatus(connection) == CONNECTION_OK || connect_fail(connection, &error);
    const char *answer =
        text_of("%s", reached ? PQhostaddr(connection) : shardring_error_message(error));

    shardring_error_free(error);
    PQfinish(connection);
    PQconninfoFree(options);
    return answer;
}

/* On a busy machine the good address may be too slow as well, so it gets more time. */
static void assert_reached(const char *keywords)
{
    const char *answer = "";

    for (int64_t timeout = SHORT; timeout <= 25 * SHORT && strcmp(answer, "127.0.0.1") != 0;
         timeout *= 5)
        answer = reach(keywords, timeout);
    assert_string_equal(answer, "127.0.0.1");
}

static void silent_address_is_passed_over(void **state)
{
    (void)state;
    listen_silently(server_shared()->port);
    assert_reached("host=" TWO_ADDRESSES);
    assert_reached("host=127.0.0.3," SILENT_ADDRESS ",127.0.0.1"); /* the first refuses */
    assert_reached("host=same,same hostaddr=" SILENT_ADDRESS ",127.0.0.1");
    assert_contains(reach("host=" SILENT_ADDRESS "," SILENT_ADDRESS, SHORT), "did not answer");
}

static void silent_host_is_passed_over_in_any_order(void **state)
{
    (void)state;
    listen_silently(server_shared()->port);
    for (int i = 0; i < 6; i++)
        assert_string_equal(
            reach("host=127.0.0.1," SILENT_ADDRESS " load_balance_hosts=random", 1000),
            "127.0.0.1");
}

static void own_connect_timeout_holds(void **state)
{
    (void)state;
    listen_silently(server_shared()->port);
    assert_contains(reach("host=" SILENT_ADDRESS " connect_timeout=1", NEVER), "did not answer");
    assert_string_equal(reach("host=127.0.0.1 connect_timeout=600", 1), "127.0.0.1");
    assert_string_equal(reach("host=127.0.0.1 connect_timeout=0", 1), "127.0.0.1");
    for (const char *const *bad = LIST("soon", "5s", "1.5", "99999999999"); *bad; bad++)
        assert_contains(reach(text_of("host=" SILENT_ADDRESS " connect_timeout=%s", *bad), NEVER),
                        text_of("invalid integer value \"%s\"", *bad));
}

static void replica_may_list_hosts_and_check_says_why_one_is_unused(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *primary = server_new(NULL, NULL);
    struct database *a = testbed_use(bed, "a", database_new(primary));

    testbed_found(bed, "CREATE TABLE notes (owner bigint PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    run_sql(as_superuser(a), "GRANT pg_read_all_stats TO " OPERATOR_USER);
    struct server *standby = server_standby(primary);
    shardctl_ok(bed, "shard", "set", "a", "--replica",
                text_of("host=127.0.0.1,127.0.0.1 port=%d,%d dbname=%s", primary->port,
                        standby->port, a->name));
    assert_lacks(shardctl_ok(bed, "check")->out, "is not used");
    server_crash(standby);
    assert_contains(shardctl_ok(bed, "check")->out, "is not used");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(silent_address_is_passed_over),
        TEST(silent_host_is_passed_over_in_any_order),
        TEST(own_connect_timeout_holds),
        TEST(replica_may_list_hosts_and_check_says_why_one_is_unused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
