/* Readers of the gateway, while rows are written and moved. Each answer is right, or is 40001. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "router/base/clock.h"
#include "router/base/error.h"
#include "tests/support/stages/gateway_stage.h"

enum { CUSTOMERS = 40, SOAK_ROUNDS = 2 };

/* Each customer has three orders, whose numbers follow on from its count of writes. */
static const char schema[] =
    "CREATE TABLE customers (id int8 PRIMARY KEY, writes int NOT NULL DEFAULT 0);"
    "CREATE TABLE orders (id int8, number int, PRIMARY KEY (id, number));"
    "CREATE TABLE keys AS SELECT generate_series(1, 40)::int8 AS key;"
    "INSERT INTO customers TABLE keys;"
    "INSERT INTO orders SELECT key, generate_series(0, 2) FROM keys";

static const char write_sql[] =
    "WITH c AS (UPDATE customers SET writes = writes + 1 WHERE id = $1 RETURNING writes),"
    "     gone AS (DELETE FROM orders USING c WHERE id = $1 AND number = writes - 1)"
    "INSERT INTO orders SELECT $1, writes + 2 FROM c";

/* Over a row for each customer: whether all are there once and whole, and how many writes show. */
#define JUDGED(rows)                                                                             \
    "SELECT count(*) = 40 AND count(DISTINCT id) = 40 AND every(n IS NOT DISTINCT FROM 3), sum(" \
    "writes) FROM (" rows ") AS q(id, n, writes)"

static const struct kind {
    const char *name;
    const char *opening; /* begins a transaction, some time before the query */
    const char *query;   /* is prepared once */
} kinds[] = {
    {"scan", NULL,
     JUDGED("SELECT id, count(*), min(number) FROM (TABLE orders OFFSET 0) o GROUP BY 1")},
    {"by_shard", NULL,
     JUDGED("SELECT id, count(*), min(number) FROM by_shard.orders GROUP BY _shard, 1")},
    {"join", NULL,
     JUDGED("SELECT id, count(*) FILTER (WHERE number - writes BETWEEN 0 AND 2), min(writes)"
            "  FROM customers LEFT JOIN orders USING (id) GROUP BY 1")},
    {"key by key", NULL,
     JUDGED("SELECT key, 3, (SELECT writes FROM customers WHERE id = key) AS w FROM keys")},
    {"transaction", "BEGIN; TABLE keys",
     JUDGED("SELECT id, count(*), min(number) FROM orders GROUP BY 1")},
};

struct reader {
    struct traffic *traffic;
    const struct kind *kind;
    PGconn *connection;
    pthread_t thread;

    atomic_int right, refused, wrong;
    int64_t refused_since, longest_run; /* from a refusal to the next answer, in milliseconds */
    char first_wrong[512];
};

struct traffic {
    atomic_bool stopping;
    useconds_t rest; /* between two statements of a thread */

    shardring *router;
    pthread_t writer;
    atomic_int writes; /* that have been acknowledged */
    shardring_error *write_error;

    struct reader readers[LENGTH(kinds)];
};

static void *write_on(void *argument)
{
    struct traffic *traffic = argument;

    while (!traffic->stopping) {
        const int customer = traffic->writes % CUSTOMERS + 1;
        char key[12];

        snprintf(key, sizeof key, "%d", customer);
        PGresult *result = shardring_exec(traffic->router, shardring_key_int(customer), write_sql,
                                          1, LIST(key), &traffic->write_error);
        if (!result)
            break;
        PQclear(result);
        traffic->writes++;
        usleep(traffic->rest / 10);
    }
    return NULL;
}

static PGresult *ask(const struct reader *reader)
{
    if (reader->kind->opening) {
        PGresult *opened = PQexec(reader->connection, reader->kind->opening);

        if (PQresultStatus(opened) != PGRES_TUPLES_OK)
            return opened;
        PQclear(opened);
        usleep(reader->traffic->rest);
    }
    return PQexecPrepared(reader->connection, "query", 0, NULL, NULL, NULL, 0);
}

/* An old copy of a row is whole too, so the answer must show each write from before the question.
 */
static void judge(struct reader *reader, const PGresult *answer, int writes_before)
{
    const char *sqlstate = PQresultErrorField(answer, PG_DIAG_SQLSTATE);

    if (sqlstate && strcmp(sqlstate, "40001") == 0) {
        reader->refused++;
        if (!reader->refused_since)
            reader->refused_since = clock_now();
        return;
    }
    if (reader->refused_since && clock_now() - reader->refused_since > reader->longest_run)
        reader->longest_run = clock_now() - reader->refused_since;
    reader->refused_since = 0;

    if (PQntuples(answer) == 1 && *PQgetvalue(answer, 0, 0) == 't' &&
        strtol(PQgetvalue(answer, 0, 1), NULL, 10) >= writes_before)
        reader->right++;
    else if (reader->wrong++ == 0)
        snprintf(reader->first_wrong, sizeof reader->first_wrong, "%s",
                 PQntuples(answer) == 1 ? "other rows" : PQresultErrorMessage(answer));
}

static void *read_on(void *argument)
{
    struct reader *reader = argument;

    while (!reader->traffic->stopping) {
        const int writes_before = reader->traffic->writes;
        PGresult *answer = ask(reader);

        judge(reader, answer, writes_before);
        PQclear(answer);
        if (reader->kind->opening)
            PQclear(PQexec(reader->connection, "ROLLBACK"));
        usleep(reader->traffic->rest);
    }
    return NULL;
}

static void stop_traffic(void *argument)
{
    struct traffic *traffic = argument;

    traffic->stopping = true;
    pthread_join(traffic->writer, NULL);
    for (size_t i = 0; i < LENGTH(kinds); i++)
        pthread_join(traffic->readers[i].thread, NULL);
}

static struct traffic *start_traffic(struct testbed *bed, const struct database *gateway)
{
    struct traffic *traffic = test_memory(sizeof *traffic);

    traffic->rest = getenv("SOAK") ? 50000 : 250000;
    traffic->router = testbed_router(bed, NULL);
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        struct reader *reader = &traffic->readers[i];

        reader->traffic = traffic;
        reader->kind = &kinds[i];
        reader->connection = database_connect(gateway, AS_APPLICATION);
        run_sql(reader->connection, "PREPARE query AS %s", kinds[i].query);
    }
    assert_int_equal(pthread_create(&traffic->writer, NULL, write_on, traffic), 0);
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        struct reader *reader = &traffic->readers[i];

        assert_int_equal(pthread_create(&reader->thread, NULL, read_on, reader), 0);
    }
    return test_defer(stop_traffic, traffic);
}

/* Errors end with the change. */
static void await_answers(struct traffic *traffic)
{
    int answers[LENGTH(kinds)];

    for (size_t i = 0; i < LENGTH(kinds); i++)
        answers[i] = traffic->readers[i].right + traffic->readers[i].wrong;
    for (size_t i = 0; i < LENGTH(kinds); i++)
        for (int64_t deadline = test_deadline();
             traffic->readers[i].right + traffic->readers[i].wrong == answers[i];)
            test_wait(deadline, kinds[i].name);
}

static void print_counts(const struct traffic *traffic, int changes)
{
    print_message("%d changes, %d writes\n%-12s %6s %6s %6s %s\n", changes, traffic->writes,
                  "reader", "right", "40001", "wrong", "longest run of errors");
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        const struct reader *reader = &traffic->readers[i];

        print_message("%-12s %6d %6d %6d %jd ms\n", kinds[i].name, reader->right, reader->refused,
                      reader->wrong, (intmax_t)reader->longest_run);
    }
}

static void every_answer_is_right_or_40001(void **state)
{
    const enum gateway_shape *shape = *state;
    const int rounds = getenv("SOAK") ? SOAK_ROUNDS : 1;
    struct testbed *bed = testbed_new();
    int changes = 0;

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "customers", "orders", "--key", "id");
    shardctl_ok(bed, "table", "add", "keys", "--reference");

    /* The long form has a third shard, which some moves leave alone. */
    if (rounds > 1)
        testbed_add(bed, "z");

    /* Each round adds a shard, and removes the oldest one. */
    struct traffic *traffic = start_traffic(bed, gateway_new(bed, NULL, *shape));
    const char *const *names = rounds > 1 ? LIST("a", "z", "b", "c") : LIST("a", "b");
    for (int round = 0; round < rounds; round++) {
        const char *oldest = names[round], *newest = names[round + (rounds > 1 ? 2 : 1)];

        testbed_add(bed, newest);
        await_answers(traffic);
        for (int i = 0; i < rounds; i++) {
            shardctl_ok(bed, "weight", newest, i % 2 ? "1" : "3");
            await_answers(traffic);
        }
        shardctl_ok(bed, "remove", oldest);
        await_answers(traffic);
        changes += rounds + 2;
    }
    test_release(traffic);

    print_counts(traffic, changes);
    if (traffic->write_error)
        test_fail("a write failed: %s", shardring_error_message(traffic->write_error));
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (traffic->readers[i].wrong > 0)
            test_fail("%s: %s", kinds[i].name, traffic->readers[i].first_wrong);
}

int main(void)
{
    static const enum gateway_shape with = WITH_OPERATOR_CLASSES,
                                    without = WITHOUT_OPERATOR_CLASSES;
    const struct CMUnitTest tests[] = {
        TEST_CASE("exact_with_operator_classes", every_answer_is_right_or_40001, &with),
        TEST_CASE("exact_without_operator_classes", every_answer_is_right_or_40001, &without),
    };

    /* In the short form, the reader of by_shard stands for the second shape. */
    return _cmocka_run_group_tests("tests", tests, getenv("SOAK") ? LENGTH(tests) : 1, NULL, NULL);
}
