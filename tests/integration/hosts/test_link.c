/* The test kit's link, on which other tests rest. */
#include "tests/support/database.h"
#include "tests/support/link.h"

static PGconn *connect_through(const struct link *link)
{
    return connect_to(
        link_dsn(link, server_dsn(server_shared(), "postgres", SUPERUSER, SUPERUSER_PASSWORD)));
}

static void link_passes_all_bytes_and_counts_round_trips(void **state)
{
    const struct link *link = link_new(server_shared(), 5);
    PGconn *connection = connect_through(link);
    const int64_t before = link_round_trips(link);

    (void)state;
    run_sql(connection, "SELECT 1");
    assert_int_equal(PQgetlength(query_rows(connection, "SELECT repeat('x', 20000000)"), 0, 0),
                     20000000);
    assert_int_equal(link_round_trips(link) - before, 2);
}

static void frozen_connection_waits_and_cut_one_fails(void **state)
{
    struct link *link = link_new(server_shared(), 0);
    PGconn *old = connect_through(link);

    (void)state;
    link_freeze_open(link);
    assert_true(PQsendQuery(old, "SELECT 1"));
    run_sql(connect_through(link), "SELECT 1");
    assert_true(PQconsumeInput(old) && PQisBusy(old));
    link_thaw(link);
    run_sql(old, "SELECT 2");

    link_cut(link);
    PQclear(PQexec(old, "SELECT 3"));
    assert_int_equal(PQstatus(old), CONNECTION_BAD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(link_passes_all_bytes_and_counts_round_trips),
        TEST(frozen_connection_waits_and_cut_one_fails),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
