/* A reference write that takes a key from a row has one database's result, or is refused. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/testbed.h"

/* Returns the SQLSTATE of a write that fails, and "" if it is made. */
static const char *try_write(shardring *router, const char *sql)
{
    shardring_error *error = NULL;

    PQclear(shardring_write_reference(router, &(shardring_statement){.sql = sql}, &error));

    const char *state = text_of("%s", error ? shardring_error_sqlstate(error) : "");
    if (error && !strstr("23503 23001 SR003", *state ? state : "none"))
        test_fail("%s: %s", sql, shardring_error_message(error));
    shardring_error_free(error);
    return state;
}

/* Whether one database makes the write and leaves the rows of `child` as they are. */
static bool is_harmless(PGconn *single, const char *child, const char *row, const char *sql)
{
    run_sql(single, "INSERT INTO %s VALUES (%s)", child, row);

    const char *before = query_text(single, "TABLE %s", child);
    PGresult *result =
        PQexec(single, text_of("BEGIN; %s; SET CONSTRAINTS ALL IMMEDIATE; SELECT", sql));
    const bool made = PQresultStatus(result) == PGRES_TUPLES_OK;
    PQclear(result);

    const bool harmless = made && strcmp(before, query_text(single, "TABLE %s", child)) == 0;
    run_sql(single, "ROLLBACK; DELETE FROM %s", child);
    return harmless;
}

struct trial {
    struct testbed *bed;
    shardring *router;
    PGconn *single; /* one database with the same tables */
    const char *refill;
};

/* `refill` gives the reference table `parent` its rows. */
static struct trial prepare(const char *schema, const char *refill)
{
    struct testbed *bed = testbed_new();
    struct database *single = database_new(NULL);

    database_define(single, text_of("%s; %s", schema, refill));
    testbed_found(bed, text_of("%s; %s", schema, refill));
    shardctl_ok(bed, "table", "add", "parent", "--reference");
    shardctl_ok(bed, "table", "add", "child", "--key", "k");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "cascade,unregistered");
    return (struct trial){bed, testbed_router(bed, NULL), as_operator(single), refill};
}

/* Tries each write while one shard has a row in `child` that refers to `key`. */
static void compare(const struct trial *trial, const char *shard, const char *child,
                    const char *key, const char *const *writes)
{
    PGconn *holder = as_operator(testbed_shard(trial->bed, shard));
    const char *row = text_of("%d, %s", strcmp(shard, "a") == 0 ? 1 : 2, key);

    for (; *writes; writes++) {
        const bool harmless = is_harmless(trial->single, child, row, *writes);

        run_sql(holder, "INSERT INTO %s VALUES (%s)", child, row);
        const bool made = !*try_write(trial->router, *writes);
        if (made != harmless)
            test_fail("%s was %s, with (%s) in %s", *writes, made ? "made" : "refused", row, child);
        run_sql(holder, "DELETE FROM %s", child);
        if (made)
            assert_string_equal(try_write(trial->router, text_of("DO $$ BEGIN DELETE FROM parent; "
                                                                 "%s; END $$",
                                                                 trial->refill)),
                                "");
    }
}

static void everywhere(const struct trial *trial, const char *sql)
{
    run_sql(trial->single, "%s", sql);
    run_sql(as_operator(testbed_shard(trial->bed, "a")), "%s", sql);
    run_sql(as_operator(testbed_shard(trial->bed, "b")), "%s", sql);
}

static const char swap[] = "DO $$ BEGIN UPDATE parent SET code = 9 WHERE id = 1;"
                           " UPDATE parent SET code = 1 WHERE id = 2;"
                           " UPDATE parent SET code = 2 WHERE id = 1; END $$";

static void every_action_has_one_databases_result_or_is_refused(void **state)
{
    (void)state;
    const char *const *writes = LIST(
        swap,
        "DO $$ BEGIN DELETE FROM parent WHERE id = 1; INSERT INTO parent VALUES (1, 1); END $$",
        "WITH d AS (DELETE FROM parent WHERE id = 1 RETURNING *) INSERT INTO parent SELECT 7, code "
        "FROM d",
        "UPDATE parent SET code = 1.0 WHERE id = 1", "UPDATE parent SET id = id + 10, code = code",
        "DELETE FROM parent WHERE id = 2");
    const struct trial trial = prepare(
        "CREATE TABLE parent (id int PRIMARY KEY, code numeric UNIQUE);"
        "CREATE TABLE child (k int NOT NULL, code numeric DEFAULT 3 REFERENCES parent (code))",
        "INSERT INTO parent VALUES (1, 1), (2, 2), (3, 3)");

    for (const char *const *action =
             LIST("", "INITIALLY DEFERRED", "ON UPDATE RESTRICT ON DELETE SET NULL",
                  "ON UPDATE CASCADE ON DELETE RESTRICT INITIALLY DEFERRED",
                  "ON UPDATE SET DEFAULT", "ON DELETE CASCADE");
         *action; action++) {
        everywhere(&trial, text_of("ALTER TABLE child DROP CONSTRAINT child_code_fkey,"
                                   " ADD FOREIGN KEY (code) REFERENCES parent (code) %s",
                                   *action));
        compare(&trial, "a", "child", "1", writes);
        compare(&trial, "b", "child", "1", writes);
    }

    /* The first shard knows nothing of this table. */
    static const char own[] =
        "CREATE TABLE own (k int, code numeric REFERENCES parent (code) ON UPDATE CASCADE)";
    struct database *b = testbed_shard(trial.bed, "b");
    run_sql(trial.single, own);
    run_sql(as_operator(b), own);
    compare(&trial, "b", "own", "1", writes);

    /* The referring row is not yet committed when the write reaches its shard. */
    run_sql(as_operator(b), "BEGIN; INSERT INTO child VALUES (2, 1)");
    struct process *writer = shardctl_start(trial.bed, "sql", "--reference", writes[1]);
    for (int64_t deadline = test_deadline();
         process_running(writer) &&
         !query_bool(as_superuser(b), "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");)
        test_wait(deadline, "the write to wait");
    run_sql(as_operator(b), "COMMIT");
    assert_contains(process_expect(writer, 1)->err, "refer to (code) = (1)");
    shardctl_ok(trial.bed, "verify");
}

static void keys_are_followed_across_partitions_and_spellings(void **state)
{
    (void)state;
    const struct trial trial =
        prepare("CREATE EXTENSION citext; CREATE DOMAIN word AS citext;"
                "CREATE TABLE parent (id int, name word, note text, PRIMARY KEY (name, id)) "
                "PARTITION BY LIST (id);"
                "CREATE TABLE one PARTITION OF parent (UNIQUE (note)) FOR VALUES IN (1);"
                "CREATE TABLE rest PARTITION OF parent (UNIQUE (note, id)) DEFAULT;"
                "CREATE TABLE child (k int NOT NULL, id int, name word,"
                "    FOREIGN KEY (id, name) REFERENCES parent (id, name) ON UPDATE CASCADE) "
                "PARTITION BY HASH (k);"
                "CREATE TABLE children PARTITION OF child FOR VALUES WITH (MODULUS 1, REMAINDER 0);"
                "CREATE TABLE of_one (k int, note text REFERENCES one (note) ON DELETE CASCADE)",
                "INSERT INTO parent VALUES (1, 'tea', 'x'), (2, 'tea', 'x')");
    const char *const *writes =
        LIST("UPDATE parent SET name = 'TEA' WHERE id = 1", "UPDATE parent SET note = 'y'",
             "DELETE FROM parent WHERE id = 2",
             "WITH d AS (UPDATE parent SET id = 3 WHERE id = 1 RETURNING *)"
             " INSERT INTO parent SELECT 1, name FROM d",
             "DO $$ BEGIN DELETE FROM one; INSERT INTO one VALUES (1, 'tea', 'x'); END $$");

    compare(&trial, "b", "child", "1, 'tea'", writes);
    compare(&trial, "b", "of_one", "'x'", writes);
}

static void keys_of_many_types_are_compared(void **state)
{
    (void)state;
    const struct trial trial =
        prepare("CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (x int, y int);"
                "CREATE TABLE parent (step int, m mood, p pair, l int[], r int4range, c char(3),"
                "    v varchar(9) COLLATE \"C\", PRIMARY KEY (step, m, p, l, r, c, v));"
                "CREATE TABLE child (k int NOT NULL, step int8, m mood, p pair, l int[], r "
                "int4range, c char(3),"
                "    v text COLLATE \"POSIX\", FOREIGN KEY (step, m, p, l, r, c, v) REFERENCES "
                "parent ON DELETE CASCADE)",
                "INSERT INTO parent SELECT i, 'calm', '(1,2)', '{1}', '[1,2)', 'ab', 'v' FROM "
                "generate_series(2, 20, 2) i");

    compare(&trial, "b", "child", "2, 'calm', '(1,2)', '{1}', '[1,2)', 'ab', 'v'",
            LIST("UPDATE parent SET v = 'w' WHERE step > 2", "UPDATE parent SET c = 'abc'",
                 "WITH d AS (DELETE FROM parent RETURNING *) INSERT INTO parent TABLE d"));
}

/*
 * A domain's check runs each time that a key is read from the write, and so counts the work. With
 * one row to a page, the planner treats the table as a large one.
 */
static void assert_linear(const char *last_column, const char *last_value, const char *period,
                          const char *write)
{
    enum { ROWS = 1200, MOST_READS_OF_A_ROW = 60 };
    const struct trial trial =
        prepare(text_of("CREATE EXTENSION btree_gist; CREATE SEQUENCE reads;"
                        "CREATE DOMAIN counted AS numeric CHECK (nextval('reads') > 0);"
                        "CREATE TABLE parent (a counted, b counted, c %s, pad char(500) DEFAULT '',"
                        "    PRIMARY KEY (a, b, c %s)) WITH (fillfactor = 10);"
                        "CREATE TABLE child (k int NOT NULL, LIKE parent,"
                        "    FOREIGN KEY (a, b, %s c) REFERENCES parent)",
                        last_column, *period ? "WITHOUT OVERLAPS" : "", period),
                text_of("INSERT INTO parent SELECT i, i, %s FROM generate_series(1, %d) i",
                        last_value, ROWS));
    PGconn *b = as_operator(testbed_shard(trial.bed, "b"));

    run_sql(b, "INSERT INTO child SELECT 2, a, b, c FROM parent; ANALYZE parent, child");

    const char *before = query_text(b, "SELECT nextval('reads')");
    assert_string_equal(try_write(trial.router, write), "");
    assert_in_range(strtoll(query_text(b, "SELECT nextval('reads') - %s", before), NULL, 10), ROWS,
                    ROWS * MOST_READS_OF_A_ROW);
}

static void bulk_write_reads_each_key_a_few_times(void **state)
{
    (void)state;
    assert_linear("counted", "i", "", "UPDATE parent SET c = c + 0.0");
    if (PQserverVersion(as_operator(database_new(NULL))) >= 180000)
        assert_linear("int4range", "'[0,5)'", "PERIOD", "UPDATE parent SET c = '[0,9)'");
}

static void period_that_a_row_needs_stays_covered(void **state)
{
    (void)state;
    if (PQserverVersion(as_operator(database_new(NULL))) < 180000)
        test_skip("temporal keys came with PostgreSQL 18");

    const struct trial trial =
        prepare("CREATE EXTENSION btree_gist;"
                "CREATE TABLE parent (id int, during int4range, note text, PRIMARY KEY (id, during "
                "WITHOUT OVERLAPS));"
                "CREATE TABLE child (k int NOT NULL, id int, during int4range,"
                "    FOREIGN KEY (id, PERIOD during) REFERENCES parent)",
                "INSERT INTO parent VALUES (1, '[0,10)'), (1, '[10,20)')");
    const char *const *writes =
        LIST("UPDATE parent SET during = '[10,12)' WHERE during @> 10",
             "UPDATE parent SET during = '[10,15)' WHERE during @> 10",
             "DELETE FROM parent WHERE during @> 0", "UPDATE parent SET note = 'x'",
             "WITH d AS (DELETE FROM parent WHERE during @> 0 RETURNING id) INSERT INTO parent"
             " SELECT id, unnest('{\"[0,7)\",\"[7,10)\"}'::int4range[]) FROM d",
             "DO $$ BEGIN DELETE FROM parent; INSERT INTO parent VALUES (1, '[0,99)'); END $$");

    compare(&trial, "a", "child", "1, '[5,15)'", writes);
    compare(&trial, "b", "child", "1, '[5,15)'", writes);
    everywhere(&trial,
               "ALTER TABLE child ALTER CONSTRAINT child_id_during_fkey INITIALLY DEFERRED");
    compare(&trial, "b", "child", "1, '[5,15)'", writes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_action_has_one_databases_result_or_is_refused),
        TEST(keys_are_followed_across_partitions_and_spellings),
        TEST(keys_of_many_types_are_compared),
        TEST(bulk_write_reads_each_key_a_few_times),
        TEST(period_that_a_row_needs_stays_covered),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
