/*
 * The Pagila sample database is resharded while clerks rent out films. Their acknowledged writes
 * are then replayed on an unsharded twin, which the shards together must equal.
 */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/stages/router_stage.h"

#include "tests/support/stages/pagila_stage.h"

enum { CLERKS = 2 };

/* Each chore takes a customer, and returns the SQL that repeats its effect on the twin. */
static const char enrol[] =
    "INSERT INTO customer (customer_id, store_id, first_name, last_name, address_id)"
    " VALUES ($1, 1, 'NEW', 'CUSTOMER', 5)"
    " RETURNING format('INSERT INTO customer SELECT (%L::customer).*;', customer)";

static const char rent[] =
    "WITH r AS (INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id)"
    "           VALUES (clock_timestamp(), 1, $1, 1) RETURNING *),"
    "     p AS (INSERT INTO payment (customer_id, staff_id, rental_id, amount, payment_date)"
    "           SELECT $1, 1, rental_id, 2.99, '2022-03-15' FROM r RETURNING *) "
    "SELECT format('INSERT INTO rental SELECT (%L::rental).*;"
    "               INSERT INTO payment SELECT (%L::payment).*;', r, p) FROM r, p";

static const char take_back[] =
    "UPDATE rental SET return_date = now()"
    " WHERE rental_id = (SELECT max(rental_id) FROM rental WHERE customer_id = $1)"
    " RETURNING format('UPDATE rental SET return_date = %L, last_update = %L WHERE rental_id = "
    "%s;',"
    "                  return_date, last_update, rental_id)";

/* The row changes partition. */
static const char redate[] =
    "UPDATE payment SET payment_date = '2022-06-15' WHERE customer_id = $1"
    "   AND payment_id = (SELECT max(payment_id) FROM payment WHERE customer_id = $1)"
    " RETURNING format('UPDATE payment SET payment_date = %L WHERE customer_id = %s"
    "                      AND payment_id = %s;', payment_date, customer_id, payment_id)";

static const char refund[] =
    "DELETE FROM payment WHERE customer_id = $1"
    "   AND payment_id = (SELECT min(payment_id) FROM payment WHERE customer_id = $1)"
    " RETURNING format('DELETE FROM payment WHERE customer_id = %s AND payment_id = %s;',"
    "                  customer_id, payment_id)";

struct clerk {
    shardring *router;
    int index; /* serves the customers whose ids leave this remainder, and new ones */
    pthread_t thread;
    bool started;
    atomic_bool stopping, failed;
    atomic_int served;

    FILE *diary; /* the SQL for the twin */
    const char *diary_path;
};

static PGresult *ask(struct clerk *clerk, long customer, const char *sql, int count)
{
    char value[24];
    shardring_error *error = NULL;

    snprintf(value, sizeof value, "%ld", customer);
    PGresult *result =
        shardring_exec(clerk->router, shardring_key_int(customer), sql, count, LIST(value), &error);
    if (PQntuples(result) == 1)
        return result;

    fprintf(stderr, "%s\nfor customer %ld: %s\n", sql, customer,
            error ? shardring_error_message(error) : "not exactly one row");
    clerk->failed = true;
    shardring_error_free(error);
    PQclear(result);
    return NULL;
}

static void perform(struct clerk *clerk, long customer, const char *chore)
{
    PGresult *result = ask(clerk, customer, chore, 1);

    if (result)
        fprintf(clerk->diary, "%s\n", PQgetvalue(result, 0, 0));
    PQclear(result);
}

/* The key is itself serial, so it is fetched first, from any shard. */
static long enrol_customer(struct clerk *clerk, long neighbour)
{
    PGresult *id = ask(clerk, neighbour, "SELECT nextval('customer_customer_id_seq')", 0);
    long customer = id ? strtol(PQgetvalue(id, 0, 0), NULL, 10) : neighbour;

    PQclear(id);
    perform(clerk, customer, enrol);
    return customer;
}

static void *serve_customers(void *argument)
{
    static const char *const follow_ups[] = {take_back, redate, refund};
    struct clerk *clerk = argument;

    for (; !clerk->stopping && !clerk->failed; clerk->served++) {
        long customer = 1 + clerk->index + CLERKS * (clerk->served % (CUSTOMERS / CLERKS));

        if (clerk->served % 4 == 0)
            customer = enrol_customer(clerk, customer);
        perform(clerk, customer, rent);
        perform(clerk, customer, follow_ups[clerk->served % 3]);
        usleep(getenv("SOAK") ? 3000 : 40000);
    }
    return NULL;
}

static void dismiss_clerk(void *thing)
{
    struct clerk *clerk = thing;

    clerk->stopping = true;
    if (clerk->started)
        pthread_join(clerk->thread, NULL);
    fclose(clerk->diary);
}

static struct clerk *hire_clerk(struct testbed *bed, int index)
{
    struct clerk *clerk = test_memory(sizeof *clerk);

    clerk->index = index;
    clerk->router = testbed_router(bed, testbed_copy_catalog(bed));
    clerk->diary_path = text_of("%s/diary", scratch_directory());
    clerk->diary = fopen(clerk->diary_path, "we");
    assert_non_null(clerk->diary);
    test_defer(dismiss_clerk, clerk);
    clerk->started = pthread_create(&clerk->thread, NULL, serve_customers, clerk) == 0;
    assert_true(clerk->started);
    return clerk;
}

static void await_custom(struct clerk *const *clerks)
{
    for (int i = 0; i < CLERKS; i++) {
        int goal = clerks[i]->served + 20;

        for (int64_t deadline = test_deadline(); clerks[i]->served < goal && !clerks[i]->failed;)
            test_wait(deadline, "the clerks");
        assert_false(clerks[i]->failed);
    }
}

static const char *checksum_in(struct database *database, const char *table)
{
    struct testbed *alone = testbed_new();

    testbed_use(alone, "only", database);
    return testbed_checksum(alone, table);
}

static void assert_shards_equal(struct testbed *bed, struct database *twin)
{
    for (const char *const *table = LIST("customer", "rental", "payment"); *table; table++) {
        assert_string_equal(testbed_checksum(bed, *table), checksum_in(twin, *table));
        testbed_assert_placed(bed, *table, "customer_id");
        assert_true(query_bool(as_operator(twin), "SELECT count(DISTINCT %s_id) = count(*) FROM %s",
                               *table, *table));
    }
    for (const char *const *table = LIST(REFERENCE_TABLES); *table; table++) {
        assert_string_equal(checksum_in(testbed_shard(bed, "b"), *table),
                            checksum_in(twin, *table));
        assert_string_equal(checksum_in(testbed_shard(bed, "c"), *table),
                            checksum_in(twin, *table));
    }
}

static void grow_to_three_shards_and_lose_the_first(struct testbed *bed)
{
    struct database *twin = pagila_load(NULL);
    struct clerk *clerks[CLERKS];

    run_sql(as_operator(twin), "%s", mend_payments);
    run_sql(as_application(testbed_shard(bed, "a")), "%s", mend_payments);
    for (int i = 0; i < CLERKS; i++)
        clerks[i] = hire_clerk(bed, i);

    await_custom(clerks);
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "c", testbed_dsn(bed, "c"));
    await_custom(clerks);
    shardctl_ok(bed, "remove", "a");
    await_custom(clerks);

    for (int i = 0; i < CLERKS; i++) {
        test_release(clerks[i]);
        assert_false(clerks[i]->failed);
        /* The replica role keeps the trigger off last_update. */
        run_sql(as_operator(twin), "SET LOCAL session_replication_role = replica; %s",
                file_read(clerks[i]->diary_path, NULL));
    }
    assert_shards_equal(bed, twin);
    shardctl_ok(bed, "verify");

    struct database *b = testbed_shard(bed, "b"), *restored = database_new(NULL);
    database_restore(restored, AS_OPERATOR, database_dump(b));
    assert_string_equal(checksum_in(restored, "payment"), checksum_in(b, "payment"));
}

/* The first value of a reference write, made as the application. */
static const char *write_reference(shardring *router, const char *sql)
{
    shardring_error *error = NULL;
    PGresult *result =
        shardring_write_reference(router, &(shardring_statement){.sql = sql}, &error);

    if (!result)
        test_fail("%s: %s", sql, shardring_error_message(error));

    const char *value = text_of("%s", PQgetvalue(result, 0, 0));
    PQclear(result);
    return value;
}

/* Returns the new customer's id. */
static int64_t sign_up(shardring *router)
{
    const char *address =
        write_reference(router, "INSERT INTO address (address, district, city_id, phone)"
                                " VALUES ('1 New Street', 'Centre', 1, '') RETURNING address_id");
    int64_t id = 0;

    assert_true(shardring_next_id(router, "customer", &id, NULL));
    exec_ok(
        router, shardring_key_int(id),
        text_of("INSERT INTO customer (customer_id, store_id, first_name, last_name, address_id)"
                " VALUES (%" PRId64 ", 1, 'NEW', 'NEIGHBOUR', %s)",
                id, address));
    return id;
}

/* The write starts on shard b, which has no rental of the item and so nothing against it. */
static void assert_rented_item_cannot_be_deleted(struct testbed *bed, shardring *router,
                                                 const char *film)
{
    const char *item = write_reference(
        router,
        text_of("INSERT INTO inventory (film_id, store_id) VALUES (%s, 1) RETURNING inventory_id",
                film));

    run_sql(as_application(testbed_shard(bed, "c")),
            "INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id)"
            " SELECT now(), %s, max(customer_id), 1 FROM customer",
            item);
    assert_contains(shardctl_fails(bed, "sql", "--reference",
                                   text_of("DELETE FROM inventory WHERE inventory_id = %s", item))
                        ->err,
                    "rental");
    for (const char *const *name = LIST("b", "c"); *name; name++)
        assert_int_equal(query_integer(as_operator(testbed_shard(bed, *name)),
                                       "SELECT count(*) FROM inventory WHERE inventory_id = %s",
                                       item),
                         1);
}

static void do_a_weeks_work(struct testbed *bed)
{
    struct clerk *clerks[CLERKS];

    for (int i = 0; i < CLERKS; i++)
        clerks[i] = hire_clerk(bed, i);
    await_custom(clerks);

    shardctl_ok(bed, "ddl", "ALTER TABLE customer ADD nickname text");
    shardctl_ok(bed, "sql", "--all", "UPDATE customer SET nickname = lower(first_name)");
    shardctl_ok(bed, "ddl",
                "DROP VIEW sales_by_film_category, sales_by_store;"
                "DROP MATERIALIZED VIEW rental_by_category;"
                "ALTER TABLE rental ALTER rental_id TYPE bigint;"
                "ALTER TABLE payment ALTER rental_id TYPE bigint");
    await_custom(clerks);

    shardring *router = testbed_router(bed, NULL);
    const int64_t customer = sign_up(router);
    assert_rented_item_cannot_be_deleted(
        bed, router,
        write_reference(router, "INSERT INTO film (title, language_id) VALUES ('NEW FILM', 1)"
                                " RETURNING film_id"));
    testbed_add(bed, "d");
    await_custom(clerks);
    for (int i = 0; i < CLERKS; i++) {
        test_release(clerks[i]);
        assert_false(clerks[i]->failed);
    }

    shardctl_ok(bed, "verify");
    assert_string_equal(
        exec_ok(router, shardring_key_int(customer),
                text_of("SELECT address FROM customer JOIN address USING (address_id)"
                        " WHERE customer_id = %" PRId64,
                        customer)),
        "1 New Street");
    assert_string_equal(
        query_text(as_operator(testbed_shard(bed, "d")),
                   "SELECT (SELECT count(*) FROM film), pg_typeof(max(rental_id)), count(nickname) "
                   "= count(*)"
                   "  FROM rental JOIN customer USING (customer_id) WHERE customer_id <= %d",
                   CUSTOMERS),
        "1001|bigint|t");
}

static void assert_payments_for_another_customers_rental_stop_the_split(struct testbed *bed)
{
    const char *dsn = testbed_dsn(bed, "b"), *before = testbed_state(bed);

    struct process *add = shardctl_fails(bed, "add", "b", dsn);

    assert_contains(add->err, "payment");
    assert_contains(add->err, "rental");
    assert_string_equal(testbed_state(bed), before);
}

static void pagila_is_mended_resharded_and_worked_on(void **state)
{
    (void)state;
    struct testbed *bed = pagila_on_one_shard(NULL);

    assert_payments_for_another_customers_rental_stop_the_split(bed);
    grow_to_three_shards_and_lose_the_first(bed);
    if (getenv("SOAK"))
        do_a_weeks_work(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(pagila_is_mended_resharded_and_worked_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
