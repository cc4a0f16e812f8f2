/* Tables and ids on a cluster that is split already, and advice on registering tables. */
#include <string.h>

#include "tests/support/cluster/testbed.h"

static struct testbed *two_shards(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (id serial PRIMARY KEY, owner int NOT NULL)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    testbed_add(bed, "b");
    return bed;
}

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

static void on_both(struct testbed *bed, const char *sql)
{
    run_sql(on(bed, "a"), "%s", sql);
    run_sql(on(bed, "b"), "%s", sql);
}

/* Runs shardctl while `sql` is uncommitted on a shard, and `ending` once that is in the way. */
static struct process *race(struct testbed *bed, const char *shard, const char *sql,
                            const char *ending, const char *const *arguments)
{
    PGconn *writer = database_connect(testbed_shard(bed, shard), AS_OPERATOR);

    run_sql(writer, "BEGIN; %s", sql);
    struct process *shardctl = shardctl_launch(bed, (struct launch){.arguments = arguments});
    process_await(shardctl, "waiting for");
    run_sql(writer, "%s", ending);
    return process_wait(shardctl);
}

static void kill_when_blocked(struct testbed *bed, const char *shard, const char *sql,
                              const char *const *arguments)
{
    PGconn *writer = database_connect(testbed_shard(bed, shard), AS_OPERATOR);

    run_sql(writer, "BEGIN; %s", sql);
    struct process *shardctl = shardctl_launch(bed, (struct launch){.arguments = arguments});
    process_await(shardctl, "waiting for");
    process_signal(shardctl, SIGKILL);
    process_wait(shardctl);
    run_sql(writer, "ROLLBACK");
}

static void whole_tables_are_copied_and_never_overwritten(struct testbed *bed)
{
    const char *const *add = LIST("table", "add", "colours", "--reference");
    const char *create = "CREATE TABLE colours (id serial PRIMARY KEY, name text);"
                         "CREATE TABLE versions (n int)";

    run_sql(on(bed, "b"), "%s; INSERT INTO versions VALUES (7)", create);
    assert_contains(shardctl_fails(bed, "table", "add", "colours", "--reference")->err,
                    "shardctl ddl");
    run_sql(on(bed, "a"), "%s; INSERT INTO colours (name) VALUES ('red')", create);
    run_sql(on(bed, "b"), "INSERT INTO colours (name) VALUES ('blue')");
    assert_contains(shardctl_fails(bed, "table", "add", "colours", "--reference")->err, "differs");
    assert_string_equal(query_text(on(bed, "a"), "DELETE FROM colours RETURNING name"), "red");

    kill_when_blocked(bed, "b", "INSERT INTO colours (name) VALUES ('lost')", add);
    assert_lacks(shardctl_ok(bed, "table", "list")->out, "colours");
    assert_int_equal(
        race(bed, "b", "INSERT INTO colours (name) VALUES ('late')", "COMMIT", add)->status, 0);
    assert_string_equal(query_text(on(bed, "a"), "SELECT name FROM colours ORDER BY id"),
                        "blue\nlate");

    shardctl_ok(bed, "table", "add", "versions", "--local");
    assert_int_equal(query_integer(on(bed, "a"), "TABLE versions"), 7);
    shardctl_ok(bed, "verify");
}

static void misplaced_rows_are_refused_with_a_way_out(struct testbed *bed)
{
    const char *file = text_of("%s/a.csv", bed->directory);

    on_both(bed, "CREATE TABLE tags (id serial, owner int NOT NULL)");
    struct process *refused =
        race(bed, "a", "INSERT INTO tags (owner) SELECT generate_series(1, 20)", "COMMIT",
             LIST("table", "add", "tags", "--key", "owner"));
    assert_int_equal(refused->status, 1);
    assert_contains(refused->err, "shardctl load -- public.tags");
    run_sql(on(bed, "a"), "UPDATE tags SET id = id"); /* no guard is left behind */

    database_restore(
        testbed_shard(bed, "a"), AS_OPERATOR,
        text_of("\\copy (SELECT * FROM tags) TO '%s' CSV HEADER\nTRUNCATE tags;", file));
    shardctl_ok(bed, "table", "add", "tags", "--key", "owner");
    assert_true(query_integer(on(bed, "b"), "SELECT nextval('tags_id_seq')") > 20);
    shardctl_ok(bed, "verify");
    shardctl_ok(bed, "load", "tags", file);
    assert_int_equal(testbed_assert_placed(bed, "tags", "owner"), 20);
}

static int64_t draw(struct testbed *bed, const char *shard)
{
    return query_integer(on(bed, shard), "SELECT nextval('notes_id_seq')");
}

static int64_t exhaust(struct testbed *bed, const char *shard)
{
    return query_integer(on(bed, shard), "SELECT setval(seqrelid, seqmax) FROM pg_sequence"
                                         " WHERE seqrelid = 'notes_id_seq'::regclass");
}

static void low_shards_get_ids_that_nobody_has_had(struct testbed *bed)
{
    assert_lacks(shardctl_ok(bed, "status")->out, "ids refill");
    assert_contains(shardctl_fails(bed, "ids", "refill", "id_seq")->err, "no shard has");
    const int64_t used = exhaust(bed, "a");
    assert_contains(shardctl_ok(bed, "status")->out, "shardctl ids refill");
    assert_contains(shardctl_ok(bed, "ids", "list")->out, "exhausted");
    assert_contains(shardctl_ok(bed, "ids", "refill", "--dry-run")->out, "would draw");
    expect_sqlstate(on(bed, "a"), "2200H", "SELECT nextval('notes_id_seq')");

    /* The giver takes an id from the half that was to go. */
    assert_contains(race(bed, "b", "SELECT nextval('notes_id_seq')",
                         "SELECT setval('notes_id_seq', 1700000000); COMMIT", LIST("ids", "refill"))
                        ->err,
                    "again");
    shardctl_ok(bed, "ids", "refill", "notes_id_seq");
    const int64_t next = draw(bed, "a");
    assert_true(next > used && next > exhaust(bed, "b"));

    exhaust(bed, "a");
    assert_contains(shardctl_fails(bed, "ids", "refill")->err, "public.notes.id");
    on_both(bed, "ALTER TABLE notes ALTER id TYPE bigint");

    /* A refill that is stopped at its last step must not lose the ids that it set aside. */
    run_sql(on(bed, "b"), "ALTER TABLE shardring.id_grants ADD CONSTRAINT stop"
                          " CHECK (shard <> 'b') NOT VALID");
    shardctl_fails(bed, "ids", "refill");
    run_sql(on(bed, "b"), "ALTER TABLE shardring.id_grants DROP CONSTRAINT stop");
    shardctl_ok(bed, "ids", "refill");
    assert_true(draw(bed, "b") == INT64_C(1) << 31);
    assert_true(draw(bed, "a") > INT64_C(1) << 51);
    assert_contains(shardctl_ok(bed, "ids", "refill")->out, "No shard needs");
    shardctl_ok(bed, "verify");

    /* The range of a shard that has gone is not free. */
    const int64_t gone = draw(bed, "a");
    shardctl_ok(bed, "remove", "a");
    assert_true(exhaust(bed, "b") < gone);
    shardctl_fails(bed, "ids", "refill");
}

static void overlaps_are_mended_and_metrics_outlast_a_shard(struct testbed *bed)
{
    const char *odd = "'\"do\\wn\"'";

    on_both(bed, "CREATE SEQUENCE \"do\\wn\" INCREMENT -50");
    run_sql(on(bed, "b"), "SELECT setval(%s, -1001)", odd);
    shardctl_fails(bed, "verify");
    shardctl_ok(bed, "ids", "refill");
    shardctl_ok(bed, "verify");
    assert_true(
        query_bool(on(bed, "a"), "SELECT n < -1001 AND n %% 50 = -1 FROM nextval(%s) n", odd));

    run_sql(as_superuser(testbed_shard(bed, "a")), "ALTER DATABASE %s ALLOW_CONNECTIONS false",
            testbed_shard(bed, "b")->name);
    const char *metrics = shardctl_ok(bed, "status", "--prometheus")->out;
    assert_contains(metrics, "# TYPE shardring_shard_up gauge\nshardring_shard_up{shard=\"a\"} 1\n"
                             "shardring_shard_up{shard=\"b\"} 0\n");
    assert_contains(metrics, "\nshardring_change_open 0\n");
    assert_contains(metrics,
                    "\nshardring_ids_left{sequence=\"public.\\\"do\\\\wn\\\"\",shard=\"a\"} ");
    run_sql(as_superuser(testbed_shard(bed, "a")), "ALTER DATABASE %s ALLOW_CONNECTIONS true",
            testbed_shard(bed, "b")->name);
}

static void suggested_commands_register_every_table(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE customers (id int PRIMARY KEY);"
                       "CREATE TABLE \"it's $(odd)\" (id int PRIMARY KEY);"
                       "CREATE TABLE schema_migrations (version text);"
                       "CREATE TABLE orders (id int PRIMARY KEY, customer_id int NOT NULL"
                       "                     REFERENCES customers) PARTITION BY RANGE (id);"
                       "CREATE TABLE orders_all PARTITION OF orders DEFAULT;"
                       "CREATE TABLE lines (id int PRIMARY KEY, o int NOT NULL REFERENCES orders);"
                       "CREATE TABLE extras (line int NOT NULL REFERENCES lines);"
                       "CREATE TABLE visits (customer_id numeric);"
                       "INSERT INTO customers VALUES (5); INSERT INTO orders VALUES (1, 5);"
                       "INSERT INTO lines VALUES (2, 1); INSERT INTO extras VALUES (2)");
    assert_contains(shardctl_fails(bed, "table", "suggest", "custmer_id")->err, "customer_id");

    const char *doubts = shardctl_ok(bed, "table", "suggest", "customer_id")->err;
    assert_contains(doubts, "visits.customer_id allows NULL");
    assert_contains(doubts, "visits.customer_id is of type numeric");
    run_sql(on(bed, "a"), "DROP TABLE visits");

    struct process *advice = shardctl_ok(bed, "table", "suggest", "customer_id");
    assert_contains(advice->out, "table add public.customers --key id\n");
    assert_contains(advice->out, "table add public.schema_migrations --local\n");
    assert_contains(advice->out, "public.orders public.lines public.extras --key customer_id\n");

    const char *script = text_of("shardctl() { \"$SHARDCTL\" \"$@\"; }\n%s", advice->out);
    process_expect(process_start((struct launch){
                       .arguments = LIST("bash", "-ec", script),
                       .environment = LIST(text_of("SHARDRING_CATALOG=%s", bed->catalog),
                                           text_of("SHARDCTL=%s", build_path("shardctl")))}),
                   0);
    assert_int_equal(query_integer(on(bed, "a"), "SELECT customer_id FROM extras"), 5);
    assert_int_equal(
        json_array_size(json_at(shardctl_json(bed, "table", "suggest", "customer_id"), "tables")),
        0);
}

static void split_cluster_takes_new_tables_and_new_ids(void **state)
{
    (void)state;
    struct testbed *bed = two_shards();

    overlaps_are_mended_and_metrics_outlast_a_shard(bed);
    whole_tables_are_copied_and_never_overwritten(bed);
    misplaced_rows_are_refused_with_a_way_out(bed);
    low_shards_get_ids_that_nobody_has_had(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(split_cluster_takes_new_tables_and_new_ids),
        TEST(suggested_commands_register_every_table),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
