/* All of the shop's SQL. Nothing here knows how many shards there are, or that keys move. */
#include "shop.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCH_SIZE = 100, MAX_TRIES = 5 };

struct number {
    char text[24];
};

static struct number number(int64_t value)
{
    struct number result;

    snprintf(result.text, sizeof result.text, "%" PRId64, value);
    return result;
}

/* The id decides the shard, so it is drawn before the INSERT. */
bool shop_add_customer(shardring *router, const char *name, int64_t *id, shardring_error **error)
{
    if (!shardring_next_id(router, "customers", id, error))
        return false;

    const struct number key = number(*id);
    PGresult *result = shardring_exec(router, shardring_key_int(*id),
                                      "INSERT INTO customers (customer_id, name) VALUES ($1, $2)",
                                      2, (const char *[]){key.text, name}, error);
    const bool added = result != NULL;

    PQclear(result);
    return added;
}

/* Every shard has all the products. */
bool shop_price(shardring *router, const char *sku, int64_t *cents, shardring_error **error)
{
    const shardring_statement read = {
        .sql = "SELECT cents FROM products WHERE sku = $1", .count = 1, .values = &sku};
    PGresult *result = shardring_read_reference(router, &read, error);

    if (!result)
        return false;
    *cents = PQntuples(result) ? strtoll(PQgetvalue(result, 0, 0), NULL, 10) : -1;
    PQclear(result);
    return true;
}

/* A batch is not a transaction: each statement succeeds or fails alone. */
size_t shop_give_credit(shardring *router, const int64_t *customers, size_t count, int64_t cents)
{
    const struct number amount = number(cents);
    size_t credited = 0;

    for (size_t first = 0; first < count; first += BATCH_SIZE) {
        const size_t size = count - first < BATCH_SIZE ? count - first : BATCH_SIZE;
        struct number keys[BATCH_SIZE];
        const char *values[BATCH_SIZE][2];
        shardring_statement statements[BATCH_SIZE];
        PGresult *results[BATCH_SIZE];

        for (size_t i = 0; i < size; i++) {
            keys[i] = number(customers[first + i]);
            values[i][0] = keys[i].text;
            values[i][1] = amount.text;
            statements[i] = (shardring_statement){
                .key = shardring_key_int(customers[first + i]),
                .sql = "UPDATE customers SET credit = credit + $2 WHERE customer_id = $1",
                .count = 2,
                .values = values[i],
            };
        }
        shardring_batch(router, statements, size, results, NULL);
        for (size_t i = 0; i < size; i++) {
            credited += results[i] && strcmp(PQcmdTuples(results[i]), "1") == 0;
            PQclear(results[i]);
        }
    }
    return credited;
}

/* After a failed statement, as when the credit is too low, the commit rolls back and fails. */
static bool try_order(shardring *router, int64_t customer, const char *reference, const char *sku,
                      shardring_error **error)
{
    static const char insert[] =
        "INSERT INTO orders VALUES ($1, $2, $3, (SELECT cents FROM products WHERE sku = $3))"
        "    ON CONFLICT DO NOTHING RETURNING cents";
    static const char pay[] = "UPDATE customers SET credit = credit - $2 WHERE customer_id = $1";
    const struct number key = number(customer);
    PGconn *connection = shardring_begin(router, shardring_key_int(customer), 0, error);

    if (!connection)
        return false;

    PGresult *order = PQexecParams(connection, insert, 3, NULL,
                                   (const char *[]){key.text, reference, sku}, NULL, NULL, 0);
    if (PQntuples(order) == 1)
        PQclear(PQexecParams(connection, pay, 2, NULL,
                             (const char *[]){key.text, PQgetvalue(order, 0, 0)}, NULL, NULL, 0));
    PQclear(order);
    return shardring_commit(router, connection, error);
}

/* Only the order's reference makes it safe to repeat a commit that is in doubt. */
static bool worth_retrying(const shardring_error *error)
{
    const shardring_code code = shardring_error_code(error);

    return code == SHARDRING_UNAVAILABLE || code == SHARDRING_TIMEOUT || code == SHARDRING_IN_DOUBT;
}

bool shop_order(shardring *router, int64_t customer, const char *reference, const char *sku,
                shardring_error **error)
{
    for (unsigned tries = 1;; tries++) {
        shardring_error *cause = NULL;

        if (try_order(router, customer, reference, sku, &cause))
            return true;

        const bool last = tries == MAX_TRIES || !worth_retrying(cause);
        if (last && error)
            *error = cause;
        else
            shardring_error_free(cause);
        if (last)
            return false;
        sleep(tries);
    }
}

static bool add_sales(void *context, const char *shard, const PGresult *row)
{
    struct sales *sales = context;

    (void)shard;
    sales->orders += strtoll(PQgetvalue(row, 0, 0), NULL, 10);
    sales->cents += strtoll(PQgetvalue(row, 0, 1), NULL, 10);
    return true;
}

/* Each shard sums its own orders, and the sums are added here. */
bool shop_sales(shardring *router, struct sales *sales, shardring_error **error)
{
    const shardring_statement report = {.sql =
                                            "SELECT count(*), coalesce(sum(cents), 0) FROM orders"};

    *sales = (struct sales){0};
    return shardring_fanout(router, &report, add_sales, sales, error);
}
