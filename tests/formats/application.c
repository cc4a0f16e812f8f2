/*
 * An application on the example shop, to be linked with a released library. It goes through every
 * kind of call, round after round, until SIGTERM or the first error. It prints a line for each
 * round, in which it has added one customer of its name, and one order.
 *
 *     application CATALOG USER PASSWORD NAME
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <shardring.h>

enum { REST_MICROSECONDS = 10000 };

#define VALUES(...) ((const char *const[]){__VA_ARGS__, NULL})

static volatile sig_atomic_t stopping;
static shardring_error *error;

static void stop(int signal_number)
{
    stopping = signal_number;
}

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s failed: %s\n", what, error ? shardring_error_message(error) : "");
    exit(EXIT_FAILURE);
}

static void require_row(PGresult *result, const char *what)
{
    if (result)
        fputs(PQresultErrorMessage(result), stderr);
    require(result && strtol(PQcmdTuples(result), NULL, 10) == 1, what);
    PQclear(result);
}

static void add_customer(shardring *router, const char *name)
{
    int64_t number = 0;
    char id[24];
    PGresult *paid = NULL;

    require(shardring_next_id(router, "customers", &number, &error), "next_id");
    snprintf(id, sizeof id, "%" PRId64, number);

    const shardring_key key = shardring_key_int(number);
    require_row(shardring_exec(router, key, "INSERT INTO customers VALUES ($1, $2)", 2,
                               VALUES(id, name), &error),
                "exec");

    PGconn *connection = shardring_begin(router, key, SHARDRING_REPEATABLE_READ, &error);
    require(connection, "begin");
    require_row(PQexecParams(connection, "INSERT INTO orders VALUES ($1, $2, 'tea', 450)", 2, NULL,
                             VALUES(id, name), NULL, NULL, 0),
                "the transaction");
    require(shardring_commit(router, connection, &error), "commit");

    const shardring_statement pay = {
        .key = key,
        .sql = "UPDATE customers SET credit = 1 WHERE customer_id = $1",
        .count = 1,
        .values = VALUES(id),
    };
    require(shardring_batch(router, &pay, 1, &paid, &error), "batch");
    require_row(paid, "batch");
}

static void change_product(shardring *router, const char *name, long round)
{
    static const char *const writes[] = {
        "INSERT INTO products VALUES ($1, 1)",
        "UPDATE products SET cents = 2 WHERE sku = $1",
        "DELETE FROM products WHERE sku = $1",
    };
    const shardring_statement write = {
        .sql = writes[round % 3], .count = 1, .values = VALUES(name)};

    require_row(shardring_write_reference(router, &write, &error), write.sql);
}

static bool count_row(void *count, const char *shard, const PGresult *row)
{
    (void)shard;
    *(long *)count += PQntuples(row);
    return true;
}

static void count_customers(shardring *router, const char *name, long expected)
{
    const shardring_statement read = {
        .sql = "SELECT customer_id FROM customers WHERE name = $1 AND credit = 1",
        .count = 1,
        .values = VALUES(name),
    };
    long count = 0;

    require(shardring_fanout(router, &read, count_row, &count, &error), "fanout");
    require(count == expected, "the count of customers");
}

int main(int count, char **words)
{
    require(count == 5, "the usage");

    const char *name = words[4];
    shardring *router =
        shardring_open(words[1], VALUES("user", words[2], "password", words[3]), &error);
    require(router, "open");
    signal(SIGTERM, stop);
    setvbuf(stdout, NULL, _IOLBF, 0);

    for (long round = 0; !stopping; round++) {
        add_customer(router, name);
        change_product(router, name, round);
        count_customers(router, name, round + 1);
        putchar('\n');
        usleep(REST_MICROSECONDS);
    }
    shardring_close(router);
    return EXIT_SUCCESS;
}
