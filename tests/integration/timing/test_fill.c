/* What comes before the first move: guards, a new shard's schema, its ids and reference tables. */
#include "tests/support/cluster/mover.h"

static const char schema[] = "CREATE TABLE plans (id int PRIMARY KEY);"
                             "CREATE TABLE orders (id serial PRIMARY KEY, customer int NOT NULL)";

static struct testbed *shop(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "plans", "--reference");
    shardctl_ok(bed, "table", "add", "orders", "--key", "customer");
    return bed;
}

static const char *named_pid(const PGconn *connection)
{
    return text_of("pid %d", PQbackendPID(connection));
}

static void reference_write_from_before_the_split_is_copied(void **state)
{
    (void)state;
    struct testbed *bed = shop();
    PGconn *slow = database_connect(testbed_shard(bed, "a"), AS_APPLICATION);

    run_sql(slow, "BEGIN; INSERT INTO plans VALUES (7)");
    struct mover *mover = mover_add(bed, "b", "reference");
    mover_release(mover, "mark");
    mover_await_notice(mover, named_pid(slow));
    run_sql(slow, "COMMIT");
    mover_finish(mover);

    assert_string_equal(query_text(as_operator(testbed_shard(bed, "b")), "TABLE plans"), "7");
}

static void ids_are_granted_once_however_often_the_mover_dies(void **state)
{
    (void)state;
    static const char end_of_range[] = "SELECT max_value FROM pg_sequences";
    struct testbed *bed = shop();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");

    /* First between shrinking the donor and setting the target, which a transaction holds up. */
    database_define(b, schema);
    PGconn *holder = database_connect(b, AS_APPLICATION);
    run_sql(holder, "BEGIN; SELECT nextval('orders_id_seq')");
    struct mover *mover = mover_add(bed, "b", "schema");
    mover_release(mover, "reference");
    mover_await_notice(mover, named_pid(holder));
    mover_kill(mover);
    run_sql(holder, "ROLLBACK");
    const int64_t donor_end = query_integer(as_operator(a), end_of_range);
    assert_true(donor_end < INT32_MAX);

    mover = mover_start(bed, LIST("resume"), "reference");
    mover_kill(mover);
    assert_int_equal(query_integer(holder, "SELECT nextval('orders_id_seq')"), donor_end + 1);

    shardctl_ok(bed, "resume");
    assert_int_equal(query_integer(holder, "SELECT nextval('orders_id_seq')"), donor_end + 2);
    assert_int_equal(query_integer(as_operator(a), end_of_range), donor_end);
}

static void fitting_a_guard_waits_without_holding_up_traffic(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    testbed_found(bed, schema);
    struct database *a = testbed_shard(bed, "a");
    PGconn *slow = database_connect(a, AS_APPLICATION);

    run_sql(slow, "BEGIN; INSERT INTO orders (customer) VALUES (1)");
    struct process *shardctl = shardctl_start(bed, "table", "add", "orders", "--key", "customer");
    process_await(shardctl, named_pid(slow));

    /* Behind a CREATE TRIGGER that kept its place in the queue, this would time out. */
    run_sql(as_application(a),
            "SET lock_timeout = '20s'; INSERT INTO orders (customer) VALUES (2)");
    run_sql(slow, "COMMIT");
    process_expect(shardctl, 0);
    shardctl_ok(bed, "verify");
}

static void failed_clone_closes_the_change_and_reopens_reference_tables(void **state)
{
    (void)state;
    struct testbed *bed = shop();
    struct database *b = testbed_shard(bed, "b");

    struct mover *mover = mover_add(bed, "b", "schema");
    run_sql(as_superuser(b), "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql"
                             "    AS $$BEGIN RAISE 'no sequences here'; END$$;"
                             "CREATE EVENT TRIGGER refuse ON ddl_command_start"
                             "    WHEN TAG IN ('CREATE SEQUENCE') EXECUTE FUNCTION refuse()");
    mover_cut_off(mover); /* the trial is lost, so it clones afresh */
    assert_contains(mover_fails(mover),
                    "sequence \"orders_id_seq\" in schema \"public\": no sequences here");

    assert_true(query_bool(as_operator(b), "SELECT to_regnamespace('shardring') IS NULL"));
    assert_int_equal(json_array_size(json_at(shardctl_json(bed, "status"), "shards")), 1);
    assert_at_rest(bed);
    run_sql(as_application(testbed_shard(bed, "a")), "INSERT INTO plans VALUES (1)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reference_write_from_before_the_split_is_copied),
        TEST(ids_are_granted_once_however_often_the_mover_dies),
        TEST(fitting_a_guard_waits_without_holding_up_traffic),
        TEST(failed_clone_closes_the_change_and_reopens_reference_tables),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
