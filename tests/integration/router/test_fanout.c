/* A fan-out sees each row once, at every step of a move, or says why it cannot. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/pooler.h"
#include "tests/support/stages/router_stage.h"

#include "router/api/fanout.h"

enum { ROWS = 200, SUM = ROWS * (ROWS + 1) / 2 };

/* In each table, n runs from 1 to ROWS. */
static const char schema[] =
    "CREATE TABLE items (n int PRIMARY KEY, note text);"
    "CREATE TABLE \"Odd; words\" (word varchar NOT NULL, n int) PARTITION BY RANGE (n);"
    "CREATE TABLE all_words PARTITION OF \"Odd; words\" DEFAULT;"
    "CREATE TABLE things (id uuid PRIMARY KEY, n int);"
    "INSERT INTO items SELECT generate_series(1, 200);"
    "INSERT INTO \"Odd; words\" SELECT 'w' || n, n FROM items;"
    "INSERT INTO things SELECT md5(n::text)::uuid, n FROM items;"
    "CREATE VIEW plain_view AS SELECT n FROM items;"
    "CREATE FUNCTION numbers() RETURNS SETOF int LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN QUERY SELECT n FROM items; END'";

static const char owning_schema[] =
    "CREATE VIEW own_view AS SELECT n FROM plain_view WHERE shardring.owns(n)";

/* test_fanout_queries.c has many more, at fewer steps. */
static const char *const exact_queries[] = {
    "SELECT n FROM ITEMS",
    "/* a /* nested; */ ' */ SELECT n, $x$;'$x$, E'\\';', '--' FROM \"Odd; words\"; -- it's over",
    "SELECT n FROM public.things", "SELECT n FROM own_view", NULL};

static struct testbed *found(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    database_define(testbed_shard(bed, "a"), owning_schema);
    shardctl_ok(bed, "table", "add", "items", "--key", "n");
    shardctl_ok(bed, "table", "add", "\"Odd; words\"", "--key", "word");
    shardctl_ok(bed, "table", "add", "things", "--key", "id");
    return bed;
}

struct tally {
    int64_t rows, sum, limit;
    int ends;
};

static bool count_row(void *context, const char *shard, const PGresult *row)
{
    struct tally *tally = context;

    (void)shard;
    tally->sum += strtoll(PQgetvalue(row, 0, 0), NULL, 10);
    return ++tally->rows != tally->limit;
}

static void free_error(void *error)
{
    shardring_error_free(error);
}

/* The error, or NULL. */
static const shardring_error *fan_out(shardring *router, shardring_statement statement,
                                      struct tally *tally)
{
    shardring_error *error = NULL;
    const bool done = shardring_fanout(router, &statement, count_row, tally, &error);

    assert_int_equal(done, error == NULL);
    return error ? test_defer(free_error, error) : NULL;
}

static void assert_exact(shardring *router, const char *sql)
{
    struct tally tally = {0};
    const shardring_error *error = fan_out(router, (shardring_statement){.sql = sql}, &tally);

    if (error || tally.rows != ROWS || tally.sum != SUM)
        test_fail("%s: %d rows. %s %s", sql, (int)tally.rows, shardring_error_message(error),
                  shardring_error_detail(error));
}

static const shardring_error *assert_fails(shardring *router, const char *sql, shardring_code code)
{
    struct tally tally = {0};
    const shardring_error *error = fan_out(router, (shardring_statement){.sql = sql}, &tally);

    if (shardring_error_code(error) != code)
        test_fail("%s: %d rows. %s", sql, (int)tally.rows, shardring_error_message(error));
    return error;
}

static void assert_refused(shardring *router, const char *sql)
{
    const shardring_error *error = assert_fails(router, sql, SHARDRING_SQL);

    assert_string_equal(shardring_error_sqlstate(error), SQLSTATE_UNFILTERED);
    assert_contains(shardring_error_detail(error), "It ");
}

/* By a new router, and by one on the catalog `old`, which it may not bring up to date. */
static void assert_step(struct testbed *bed, const char *old)
{
    struct testbed past = *bed;

    past.catalog = old;
    shardring *fresh = testbed_router(bed, testbed_copy_catalog(bed));
    shardring *stale = testbed_router(bed, testbed_copy_catalog(&past));

    assert_exact(stale, exact_queries[0]);
    for (const char *const *sql = exact_queries; *sql; sql++)
        assert_exact(fresh, *sql);
    assert_refused(fresh, "SELECT numbers()");
    test_release(fresh);
    test_release(stale);
}

static void count_is_exact_or_refused_at_every_step(void **state)
{
    (void)state;
    struct testbed *bed = found();
    const char *old = testbed_copy_catalog(bed);
    struct mover *mover = mover_add(bed, "b", "schema");

    assert_step(bed, old);
    mover_run_to(mover, "mark");
    assert_step(bed, old);
    for (const char *const *step =
             LIST("copy", "catch-up", "verify", "arm", "cut-over", "settle", "purge");
         *step; step++) {
        if (!getenv("SOAK") && strstr("copy verify arm", *step))
            continue;
        mover_run_to(mover, *step);
        assert_step(bed, old);
    }
    mover_run_to(mover, "close");
    assert_step(bed, old);
    mover_finish(mover);

    /* Here the target has rows of its own beside the copies. */
    old = testbed_copy_catalog(bed);
    mover = mover_start(bed, LIST("remove", "b"), "cut-over");
    assert_step(bed, old);
    mover_kill(mover);
    shardctl_ok(bed, "abort");
    assert_step(bed, old);

    shardctl_ok(bed, "remove", "b", "--keep-source");
    assert_step(bed, old); /* the copies are on a shard that is no longer asked */
    shardctl_ok(bed, "resume");
    shardctl_ok(bed, "add", "c", testbed_dsn(bed, "c"), "--keep-source");
    assert_step(bed, old);
}

static int64_t count_owned(struct testbed *bed, const char *shard)
{
    return query_integer(as_application(testbed_shard(bed, shard)),
                         "SELECT count(*) FROM own_view");
}

static const char *start_pooler(const struct testbed *bed)
{
    return pooler_config(bed->count, bed->names, bed->databases);
}

static shardring *router_with(const struct testbed *bed, const char *config)
{
    return open_router(bed->catalog, LIST("user", APPLICATION_USER, "password",
                                          APPLICATION_PASSWORD, "config", config));
}

static void filter_keeps_parameters_errors_and_poolers_working(void **state)
{
    (void)state;
    struct testbed *bed = found();
    struct mover *mover = mover_add(bed, "b", "cut-over");

    assert_int_equal(count_owned(bed, "a"), ROWS);
    assert_int_equal(count_owned(bed, "b"), 0);
    mover_run_to(mover, "purge");
    assert_int_equal(count_owned(bed, "a") + count_owned(bed, "b"), ROWS);

    shardring *router = router_with(bed, start_pooler(bed));
    struct tally tally = {0};
    assert_null(fan_out(router,
                        (shardring_statement){.sql = "SELECT n FROM items WHERE n BETWEEN $1 AND $2"
                                                     " AND $3 IS NULL",
                                              .count = 3,
                                              .types = (Oid[]){0, 21, 25},
                                              .values = (const char *[]){"1", "\0\x64", NULL},
                                              .lengths = (int[]){0, 2, 0},
                                              .formats = (int[]){0, 1, 0}},
                        &tally));
    assert_int_equal(tally.rows, 100);

    assert_refused(router, "SELECT numbers()");
    assert_contains(
        shardring_error_message(assert_fails(router, "SELECT x FROM items", SHARDRING_SQL)),
        "column \"x\" does not exist");
    assert_fails(router, "TABLE items; TABLE items", SHARDRING_SQL);
    assert_fails(router, "SELECT 'unended FROM items", SHARDRING_SQL);
    assert_fails(router, "DELETE FROM items", SHARDRING_SQL);
    assert_fails(router, "COMMIT", SHARDRING_MISUSE);
    assert_exact(router, "TABLE own_view");
    assert_string_equal(exec_ok(router, LOW, "SELECT shardring.owns(2)"), "t");

    for (size_t i = 0; i < bed->count; i++)
        run_sql(as_operator(bed->databases[i]), "ALTER TABLE items RENAME n TO number;"
                                                "ALTER TABLE items RENAME TO goods");
    assert_exact(router, "SELECT number FROM goods");
}

static const char *begin_fanout(PGconn *session, const char *tokens)
{
    run_sql(session, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
    return query_text(session, "SELECT shardring.fanout('%s', 0, 'SELECT count(*) FROM items')",
                      tokens);
}

static void shards_entered_at_different_times_still_agree(void **state)
{
    (void)state;
    struct testbed *bed = found();

    testbed_add(bed, "b");
    PGconn *a = as_application(testbed_shard(bed, "a"));
    PGconn *b = as_application(testbed_shard(bed, "b"));
    PGconn *late = database_connect(testbed_shard(bed, "b"), AS_APPLICATION);
    const char *of_a = query_text(a, "SELECT tokens FROM shardring.ranges WHERE shard = 'a'");
    const char *of_b = query_text(b, "SELECT shardring.settled()");

    expect_sqlstate(a, "25000", "SELECT shardring.fanout('%s', 0, 'SELECT')", of_a);
    struct mover *mover = mover_start(bed, LIST("remove", "b"), "cut-over");
    const char *on_b = begin_fanout(b, of_b);
    run_sql(late, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    mover_run_to(mover, "close");

    /* By now a has all the rows and no strays, and b has been purged. */
    const char *on_a = begin_fanout(a, of_a);
    assert_int_equal(query_integer(a, "%s", on_a) + query_integer(b, "%s", on_b), ROWS);
    expect_sqlstate(late, "SR001", "SELECT shardring.fanout('{}', 0, 'SELECT')");
}

struct reader {
    pthread_t thread;
    shardring *router;
    _Atomic bool stop;
    struct tally last;
    shardring_error *error;
};

static void *read_until_stopped(void *context)
{
    const shardring_statement statement = {.sql = "SELECT n FROM items"};
    struct reader *reader = context;

    do {
        reader->last = (struct tally){0};
        shardring_fanout(reader->router, &statement, count_row, &reader->last, &reader->error);
        if (!getenv("SOAK"))
            usleep(20000);
    } while (!reader->stop && !reader->error && reader->last.sum == SUM);
    return NULL;
}

static void stop_reader(void *context)
{
    struct reader *reader = context;

    reader->stop = true;
    pthread_join(reader->thread, NULL);
}

enum { READERS = 3 };

static void start_readers(struct reader *readers[READERS], shardring *router)
{
    for (size_t i = 0; i < READERS; i++) {
        readers[i] = test_memory(sizeof *readers[i]);
        readers[i]->router = router;
        assert_int_equal(pthread_create(&readers[i]->thread, NULL, read_until_stopped, readers[i]),
                         0);
        test_defer(stop_reader, readers[i]);
    }
}

static void assert_readers_were_exact(struct reader *readers[READERS])
{
    for (size_t i = 0; i < READERS; i++) {
        test_release(readers[i]);
        if (readers[i]->error)
            test_fail("%s", shardring_error_message(readers[i]->error));
        assert_int_equal(readers[i]->last.sum, SUM);
    }
}

static void threads_on_a_small_pool_are_exact_through_live_changes(void **state)
{
    (void)state;
    struct testbed *bed = found();
    shardring *router = open_router(testbed_copy_catalog(bed),
                                    LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD,
                                         "pool_size", "1", "wait_timeout", "60s"));
    struct reader *readers[READERS];

    start_readers(readers, router);
    testbed_add(bed, "b");
    testbed_add(bed, "c");
    shardctl_ok(bed, "remove", "a");
    assert_readers_were_exact(readers);
    assert_true(shardring_count(router, NULL, SHARDRING_REDIRECTS) > 0);

    /* A pooler has one connection to each shard. A fan-out that waits for b's must not hold c's. */
    const char *pooled = start_pooler(bed);
    shardring *other = router_with(bed, pooled);
    router = router_with(bed, pooled);
    assert_exact(router, "SELECT n FROM items");
    PGconn *on_b = shardring_begin_on(other, "b", 0, NULL);
    start_readers(readers, router);
    for (int64_t deadline = test_deadline();
         shardring_count(router, "b", SHARDRING_STATEMENTS) < 2;)
        test_wait(deadline, "a fan-out that waits for the pooler");
    PGconn *on_c = shardring_begin_on(other, "c", 0, NULL);
    assert_true(shardring_commit(other, on_b, NULL) && shardring_commit(other, on_c, NULL));
    assert_readers_were_exact(readers);
}

static void salvaged_copies_are_not_served(void **state)
{
    (void)state;
    struct testbed *bed = found();
    struct server *doomed = server_new(NULL, NULL);
    shardring *stale = testbed_router(bed, testbed_copy_catalog(bed));
    struct tally tally = {0};

    testbed_use(bed, "b", database_new(doomed));
    mover_kill(mover_add(bed, "b", "purge"));
    const int64_t kept = count_owned(bed, "a");
    server_crash(doomed);
    shardctl_ok(bed, "remove", "b", "--lost", "--yes");

    assert_null(fan_out(stale, (shardring_statement){.sql = "TABLE plain_view"}, &tally));
    assert_int_equal(tally.rows, kept);
    assert_true(kept < ROWS);
}

static bool count_end(void *context, const char *shard, const PGresult *result)
{
    (void)shard;
    ((struct tally *)context)->ends += PQntuples(result) == 0 && PQfnumber(result, "note") == 1;
    return true;
}

static void calls_that_end_early_leave_the_router_usable(void **state)
{
    (void)state;
    static const char endless[] = "SELECT generate_series(1, 1e15::int8)";
    struct testbed *bed = found();
    struct server *doomed = server_new(NULL, NULL);

    testbed_use(bed, "b", database_new(doomed));
    testbed_add(bed, "b");
    shardring *router =
        open_router(bed->catalog, LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD,
                                       "pool_size", "1", "prepare", "off"));
    for (const char *const *sql = LIST(endless, "SELECT n FROM items"); *sql; sql++) {
        struct tally tally = {.limit = 3};

        assert_null(fan_out(router, (shardring_statement){.sql = *sql}, &tally));
        assert_int_equal(tally.rows, 3);
        assert_exact(router, "SELECT n FROM items");
    }
    assert_fails(router, "SELECT 1 / (n - 150) FROM items", SHARDRING_SQL);
    assert_string_equal(exec_ok(router, LOW, "SHOW transaction_read_only"), "off");

    struct tally tally = {0};
    assert_true(fanout_run(router, &(shardring_statement){.sql = "TABLE items LIMIT 0"},
                           (struct fanout_sink){count_row, count_end, .context = &tally}, NULL));
    assert_int_equal(tally.ends, 2);

    shardring *hasty =
        open_router(bed->catalog, LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD,
                                       "statement_timeout", "300ms"));
    assert_fails(hasty, endless, SHARDRING_TIMEOUT);
    assert_fails(hasty, "SELECT pg_sleep(100)", SHARDRING_TIMEOUT);

    server_crash(doomed);
    assert_string_equal(
        shardring_error_shard(assert_fails(router, "TABLE items", SHARDRING_UNAVAILABLE)), "b");
    server_start(doomed);
    assert_exact(router, "SELECT n FROM items");

    shardring *waiting =
        open_router(bed->catalog, LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD,
                                       "connect_timeout", "1s"));
    assert_exact(waiting, "SELECT n FROM items");
    server_freeze(doomed);
    assert_string_equal(
        shardring_error_shard(assert_fails(waiting, "TABLE items", SHARDRING_TIMEOUT)), "b");
    server_thaw(doomed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(count_is_exact_or_refused_at_every_step),
        TEST(filter_keeps_parameters_errors_and_poolers_working),
        TEST(shards_entered_at_different_times_still_agree),
        TEST(threads_on_a_small_pool_are_exact_through_live_changes),
        TEST(salvaged_copies_are_not_served),
        TEST(calls_that_end_early_leave_the_router_usable),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
