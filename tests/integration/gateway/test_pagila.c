/*
 * Pagila through the gateway must give the rows of one plain database: at rest, at the held steps
 * of a change, and while changes run.
 *
 * A writer works throughout. Each of its transactions deletes a customer's payments and inserts
 * them again, so the rows move but their values stay. Between comparisons, both databases also get
 * the same real changes. These make a stale copy of a row differ from the row.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/integration/gateway/pagila_queries.h"
#include "tests/support/cluster/mover.h"
#include "tests/support/stages/gateway_stage.h"
#include "tests/support/stages/pagila_stage.h"
#include "tests/support/stages/router_stage.h"

/* The customers from 1 to AMENDED get the real changes, and the writer has all others. */
enum { AMENDED = 12, WRITERS_REST_MS = 100 };
/* While a change is held, one in so many queries is asked. Under $SOAK, all are. */
enum { STRIDE = 6 };

struct writer {
    shardring *router;
    pthread_t thread;
    bool is_started;
    atomic_bool stopping, failed;
    atomic_int writes;
};

struct trial {
    struct testbed *bed;
    shardring *router;
    PGconn *plain, *gateway;
    struct writer *writer;
    const char **answers; /* the plain database's, by query; NULL if it has yet to be asked */
    size_t turn;
    int equal, retried;
};

static void *rewrite_payments(void *argument)
{
    static const char rewrite[] =
        "WITH gone AS (DELETE FROM payment WHERE customer_id = $1 RETURNING *)"
        " INSERT INTO payment TABLE gone";
    struct writer *writer = argument;

    for (; !writer->stopping && !writer->failed; writer->writes++) {
        const int customer = AMENDED + 1 + writer->writes % (CUSTOMERS - AMENDED);
        shardring_error *error = NULL;
        char value[12];

        snprintf(value, sizeof value, "%d", customer);
        PGresult *result = shardring_exec(writer->router, shardring_key_int(customer), rewrite, 1,
                                          LIST(value), &error);
        if (!result || strcmp(PQcmdTuples(result), "0") == 0) {
            fprintf(stderr, "customer %d: %s\n", customer,
                    error ? shardring_error_message(error) : "no payments");
            writer->failed = true;
        }
        PQclear(result);
        shardring_error_free(error);
        usleep(WRITERS_REST_MS * 1000);
    }
    return NULL;
}

static void stop_writer(void *thing)
{
    struct writer *writer = thing;

    writer->stopping = true;
    if (writer->is_started)
        pthread_join(writer->thread, NULL);
}

static struct writer *start_writer(struct testbed *bed)
{
    struct writer *writer = test_memory(sizeof *writer);

    writer->router = testbed_router(bed, testbed_copy_catalog(bed));
    test_defer(stop_writer, writer);
    writer->is_started = pthread_create(&writer->thread, NULL, rewrite_payments, writer) == 0;
    assert_true(writer->is_started);
    return writer;
}

static void await_write(const struct writer *writer)
{
    const int goal = writer->writes + 1;

    for (int64_t deadline = test_deadline(); writer->writes < goal && !writer->failed;)
        test_wait(deadline, "the writer");
    assert_false(writer->failed);
}

static bool reads_payments(const char *query)
{
    return strstr(query, "payment") || strstr(query, "sales_by_");
}

/* An update, a delete and an insert for each of those customers, in both databases. */
static void amend(struct trial *trial)
{
    for (int customer = 1; customer <= AMENDED; customer++) {
        const char *sql = text_of(
            "WITH last AS (SELECT max(payment_id) AS id FROM payment WHERE customer_id = %d),"
            " gone AS (DELETE FROM payment p USING last"
            "           WHERE customer_id = %d AND payment_id = id RETURNING p.*),"
            " raised AS (UPDATE payment SET amount = amount + 0.25 FROM last"
            "             WHERE customer_id = %d AND payment_id < id)"
            " INSERT INTO payment SELECT payment_id + 100000, customer_id, staff_id, rental_id,"
            "                            amount + 1, payment_date FROM gone",
            customer, customer, customer);

        run_sql(trial->plain, "%s", sql);
        exec_ok(trial->router, shardring_key_int(customer), sql);
    }
    for (size_t i = 0; i < pagila_query_count; i++)
        if (reads_payments(pagila_queries[i]))
            trial->answers[i] = NULL;
}

static void clear_result(void *result)
{
    PQclear(result);
}

/* One value that has all the rows. They keep their order if the outermost query asks for one. */
static const char *as_one_value(const char *query)
{
    const char *order = strstr(query, "\nORDER BY") ? "" : "ORDER BY whole::text COLLATE \"C\"";

    return text_of("SELECT string_agg(whole::text, E'\\n' %s) FROM (%s) AS whole", order, query);
}

/* Only a change that is running may cause a serialization failure. */
static const char *ask_gateway(struct trial *trial, const char *sql, bool may_retry)
{
    for (int64_t deadline = test_deadline();; trial->retried++) {
        const PGresult *result = test_defer(clear_result, PQexec(trial->gateway, sql));
        const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

        if (PQresultStatus(result) == PGRES_TUPLES_OK)
            return PQgetvalue(result, 0, 0);
        if (!may_retry || !sqlstate || strcmp(sqlstate, "40001") != 0)
            test_fail("%s\nfailed in the gateway: %s", sql, PQerrorMessage(trial->gateway));
        test_wait(deadline, "an answer from the gateway");
    }
}

static void compare(struct trial *trial, size_t index, bool may_retry)
{
    const char *sql = as_one_value(pagila_queries[index]);

    if (!trial->answers[index])
        trial->answers[index] = query_text(trial->plain, "%s", sql);

    const char *expected = trial->answers[index], *found = ask_gateway(trial, sql, may_retry);
    size_t same = 0;

    if (strcmp(expected, "NULL") == 0)
        test_fail("%s\nhas no rows, and so shows nothing", pagila_queries[index]);
    while (expected[same] && expected[same] == found[same])
        same++;
    if (expected[same] != found[same])
        test_fail("%s\nfrom byte %zu, one database has:\n%.300s\nand the gateway:\n%.300s",
                  pagila_queries[index], same, expected + same, found + same);
    trial->equal++;
}

static void report(struct trial *trial, const char *stage)
{
    await_write(trial->writer);
    print_message("%-28s %4d equal, %3d retried, %5d writes so far\n", stage, trial->equal,
                  trial->retried, trial->writer->writes);
    trial->equal = trial->retried = 0;
}

static void compare_all(struct trial *trial, const char *stage)
{
    for (size_t i = 0; i < pagila_query_count; i++)
        compare(trial, i, false);
    report(trial, stage);
}

static void compare_at_step(struct trial *trial, struct mover *mover, const char *step)
{
    const size_t stride = getenv("SOAK") ? 1 : STRIDE;

    mover_run_to(mover, step);
    amend(trial);
    for (size_t i = trial->turn++ % stride; i < pagila_query_count; i += stride)
        compare(trial, i, false);
    report(trial, text_of("held before %s", step));
}

static void compare_during(struct trial *trial, struct process *change, const char *stage)
{
    do
        compare(trial, trial->turn++ % pagila_query_count, true);
    while (process_running(change));
    process_expect(change, 0);
    report(trial, stage);
}

static void assert_materialized_view_is_fresh(const struct trial *trial)
{
    run_sql(trial->plain, "REFRESH MATERIALIZED VIEW rental_by_category");
    assert_contains(assert_same_rows(trial->plain, trial->gateway, "TABLE rental_by_category"),
                    "Sports");
}

/* Pagila's function calls IF(), which PostgreSQL lacks. */
static void assert_balance_fails_alike(const struct trial *trial)
{
    static const char balance[] = "SELECT get_customer_balance(1, '2022-08-01')";

    assert_string_equal(expect_sqlstate(trial->gateway, "42883", balance),
                        expect_sqlstate(trial->plain, "42883", balance));
}

/* The function looks only at the month that was three months ago, which Pagila does not have. */
static void assert_same_rewards(const struct trial *trial)
{
    static const char partition[] = "CREATE TABLE payment_other PARTITION OF payment DEFAULT";

    shardctl_ok(trial->bed, "ddl", partition);
    run_sql(trial->plain, partition);
    for (int customer = 1; customer <= AMENDED; customer++) {
        const char *sql =
            text_of("UPDATE payment SET payment_date = current_date - interval '3 months'"
                    " WHERE customer_id = %d",
                    customer);

        run_sql(trial->plain, "%s", sql);
        exec_ok(trial->router, shardring_key_int(customer), sql);
    }
    assert_contains(
        assert_same_rows(trial->plain, trial->gateway, "SELECT * FROM rewards_report(25, 100)"),
        "MARY,SMITH");
}

static struct trial set_up(void)
{
    struct testbed *bed = pagila_on_one_shard(NULL);
    struct database *a = testbed_shard(bed, "a");
    struct trial trial = {bed, .plain = as_operator(pagila_load(NULL))};

    run_sql(trial.plain, "%s", mend_payments);
    run_sql(as_application(a), "%s", mend_payments);
    trial.gateway = as_application(gateway_new(bed, NULL, WITH_OPERATOR_CLASSES));
    trial.router = testbed_router(bed, NULL);
    trial.answers = (const char **)test_memory(pagila_query_count * sizeof *trial.answers);
    trial.writer = start_writer(bed);
    return trial;
}

static void pagila_gives_one_databases_rows_at_rest_and_during_moves(void **state)
{
    (void)state;
    struct trial trial = set_up();
    struct testbed *bed = trial.bed;

    compare_during(&trial, shardctl_start(bed, "add", "b", testbed_dsn(bed, "b")), "add b");

    struct mover *mover = mover_add(bed, "c", "mark");
    for (const char *const *step = LIST("catch-up", "cut-over", "purge", "cut-over"); *step; step++)
        compare_at_step(&trial, mover, *step);
    mover_finish(mover);
    compare_all(&trial, "at rest, on three shards");
    assert_same_rows(trial.plain, trial.gateway, pagila_slowest_query);
    assert_balance_fails_alike(&trial);
    assert_materialized_view_is_fresh(&trial);
    /* With PostgreSQL's usual costs, the gateway would compare each rental with each item. */
    assert_lacks(query_text(trial.gateway, "EXPLAIN TABLE sales_by_store"), "Nested Loop");

    /* The gateway has had the ring and the reference tables from this shard. */
    compare_during(&trial, shardctl_start(bed, "remove", "a"), "remove a");
    if (getenv("SOAK"))
        compare_all(&trial, "at rest, on two shards");
    test_release(trial.writer);
    assert_false(trial.writer->failed);
    assert_same_rewards(&trial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(pagila_gives_one_databases_rows_at_rest_and_during_moves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
