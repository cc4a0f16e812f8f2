/* shardctl ddl: a schema change reaches every shard or none, whatever happens on the way. */
#include <string.h>

#include "tests/support/cluster/workload.h"

static struct testbed *two_shards(struct testbed *bed)
{
    testbed_found(bed, text_of("%s"
                               "CREATE TABLE notes (owner int NOT NULL, body text,"
                               "    id int GENERATED ALWAYS AS IDENTITY) PARTITION BY LIST (body);"
                               "CREATE TABLE notes_rest PARTITION OF notes DEFAULT;"
                               "INSERT INTO notes SELECT generate_series(1, 40), 'x';"
                               "CREATE TABLE plans (id int PRIMARY KEY);"
                               "INSERT INTO plans VALUES (1), (2)",
                               workload_schema));
    shardctl_ok(bed, "table", "add", "accounts", "entries", "--key", "account_id");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    shardctl_ok(bed, "table", "add", "plans", "--reference");
    testbed_add(bed, "b");
    return bed;
}

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

/* How many relations of such a name a and b have, as "1 0". */
static const char *count_of(struct testbed *bed, const char *name)
{
#define COUNT "SELECT count(*) FROM pg_class WHERE relname LIKE '%s%%'"
    return text_of("%s %s", query_text(on(bed, "a"), COUNT, name),
                   query_text(on(bed, "b"), COUNT, name));
}

static void refuse(struct testbed *bed, const char *sql, const char *why)
{
    const char *said = shardctl_fails(bed, "ddl", text_of("CREATE TABLE trace (); %s", sql))->err;

    assert_contains(said, why);
    assert_contains(said, "No shard was changed.");
    assert_string_equal(count_of(bed, "trace"), "0 0");
}

static void change_that_fails_or_does_harm_changes_no_shard(struct testbed *bed)
{
    run_sql(on(bed, "b"), "UPDATE notes SET body = NULL");
    refuse(bed, "ALTER TABLE notes ALTER body SET NOT NULL", "shard \"b\"");
    refuse(bed,
           "CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);"
           "INSERT INTO late SELECT 1 FROM notes WHERE body IS NULL",
           "duplicate key");
    refuse(bed, "COMMIT; SELECT 1 / 0", "cannot begin or end a transaction");
    refuse(bed, "ALTER TABLE notes ALTER owner TYPE text", "is now text");
    refuse(bed, "ALTER TABLE notes ALTER owner TYPE int8 USING owner + 1", "on the wrong shard");
    refuse(bed, "ALTER TABLE notes ALTER owner DROP NOT NULL", "allows NULL");
    refuse(bed, "ALTER TABLE notes DROP owner", "the shard key of public.notes");
    refuse(bed, "ALTER TABLE plans ADD luck float8 DEFAULT random()", "would differ");
    refuse(bed, "ALTER SEQUENCE entries_id_seq NO MAXVALUE", "the same ids");
    refuse(bed, "CREATE SEQUENCE s; UPDATE notes SET body = nextval('s')", "the new sequence");
    refuse(bed, "CREATE INDEX CONCURRENTLY ON notes_rest (id)", "cannot share a change");
    assert_contains(shardctl_ok(bed, "ddl", "--dry-run", "CREATE TABLE trace ()")->out,
                    "table add");
    assert_string_equal(count_of(bed, "trace"), "0 0");

    run_sql(on(bed, "a"), "UPDATE notes SET body = owner");
    run_sql(on(bed, "b"), "UPDATE notes SET body = 'x'");
    shardctl_fails(bed, "ddl", "CREATE UNIQUE INDEX CONCURRENTLY trace ON notes_rest (body)");
    assert_string_equal(count_of(bed, "trace"), "0 0");
    shardctl_fails(bed, "ddl", "DROP INDEX CONCURRENTLY trace");
    shardctl_ok(bed, "verify");

    run_sql(on(bed, "b"), "ALTER TABLE notes ADD drift int");
    assert_contains(shardctl_fails(bed, "verify")->out, "drift");
}

static struct process *run_file(struct testbed *bed, const char *script)
{
    return shardctl_launch(
        bed, (struct launch){.arguments = LIST("ddl", "--file", "-"), .input = script});
}

static void migration_file_runs_unless_it_undoes_itself(struct testbed *bed)
{
    for (const char *const *marker =
             LIST("-- +goose Down", "--+GOOSE\tdown ", "-- migrate:down transaction:false",
                  "-- +migrate Down", "-- Down Migration", "-- //@UNDO", "# --- !Downs",
                  "---- create above / drop below ----", "/* DOWN */");
         *marker; marker++) {
        const char *script = text_of("\xEF\xBB\xBF"
                                     "CREATE TABLE t ();\r\n%s\r\nDROP TABLE t;",
                                     *marker);

        assert_contains(process_expect(run_file(bed, script), 1)->err, "undoes the migration");
    }
    assert_contains(shardctl_fails(bed, "ddl", "CREATE TABLE t (); -- migrate:down")->err,
                    "\"-- migrate:down\"");

    for (const char *const *script =
             LIST("BEGIN; CREATE TABLE kept (); COMMIT; CREATE TABLE t (); COMMIT;",
                  "BEGIN; CREATE TABLE kept (); ROLLBACK;", "BEGIN; CREATE TABLE kept ();",
                  "BEGIN READ ONLY; CREATE TABLE kept (); COMMIT");
         *script; script++)
        assert_contains(process_expect(run_file(bed, *script), 1)->err, "cannot begin or end");
    assert_string_equal(count_of(bed, "kept"), "0 0");

    process_expect(run_file(bed, "-- +goose Up\r\nbegin;\r\nCREATE TABLE kept1 (down text DEFAULT "
                                 "'\n-- +goose Down\n');\r\n"
                                 "-- down to here\r\nCOMMIT WORK; -- done\r\n"),
                   0);
    shardctl_ok(bed, "ddl",
                "START TRANSACTION; CREATE TABLE kept2 (); DO $$ BEGIN\n-- migrate:down\nNULL; END "
                "$$; END");
    shardctl_ok(bed, "ddl", "CREATE TABLE kept3 (\n  ups int, -- up\n  downs int -- down\n)");
    assert_string_equal(count_of(bed, "kept"), "3 3");

    assert_contains(shardctl_fails(bed, "ddl", "--file", "/dev/zero")->err, "not UTF-8");
    assert_contains(process_expect(run_file(bed, text_of("%*s", 17 << 20, "SELECT")), 1)->err,
                    "longer than 16 MB");
}

static void change_reaches_every_shard_or_none(void **state)
{
    (void)state;
    struct testbed *bed = two_shards(testbed_new());

    migration_file_runs_unless_it_undoes_itself(bed);
    change_that_fails_or_does_harm_changes_no_shard(bed);
}

static void kill_process(struct process *process)
{
    process_signal(process, SIGKILL);
    process_wait(process);
}

static void await_at_gate(PGconn *gate, int number)
{
    await_true(gate, "SELECT true FROM pg_locks WHERE objid = %d AND NOT granted", number);
}

/* A cursor WITH HOLD runs at COMMIT, so the test can stop a change there on one shard. */
static void kill_at_commit(struct testbed *bed, const char *shard, const char *sql,
                           const char *option)
{
    PGconn *gate = on(bed, shard);

    run_sql(gate, "SELECT pg_advisory_lock(7)");
    struct process *ddl = shardctl_start(
        bed, "ddl", text_of("%s; DECLARE gate CURSOR WITH HOLD FOR SELECT pass(7)", sql), option);
    await_at_gate(gate, 7);
    kill_process(ddl);
    await_true(gate,
               "SELECT count(*) = 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
    run_sql(gate, "SELECT pg_advisory_unlock(7)");
}

/* Holds the change on that shard at gate 7, which is in its SQL, and at gate 8, in its COMMIT. */
static struct process *start_gated(struct testbed *bed, PGconn *gate)
{
    run_sql(gate, "SELECT pg_advisory_lock(7), pg_advisory_lock(8)");
    struct process *ddl =
        shardctl_start(bed, "ddl", "--max-pause", "0",
                       "ALTER TABLE entries ADD x int; ALTER TABLE entries DROP x;"
                       "SELECT pass(7); DECLARE gate CURSOR WITH HOLD FOR SELECT pass(8)");
    await_at_gate(gate, 7);
    return ddl;
}

/* On the first shard, from the start of the SQL until the COMMIT. */
static int64_t round_trips_under_lock(struct testbed *bed, const struct link *a)
{
    PGconn *gate = on(bed, "a");
    struct process *ddl = start_gated(bed, gate);
    const int64_t before = link_round_trips(a);

    run_sql(gate, "SELECT pg_advisory_unlock(7)");
    await_at_gate(gate, 8);
    const int64_t count = link_round_trips(a) - before;
    run_sql(gate, "SELECT pg_advisory_unlock(8)");
    process_expect(ddl, 0);
    return count;
}

/* The link is cut once before any shard commits, and the change is stopped while it closes. */
static void change_that_is_stopped_at_its_close_says_it_is_made(struct testbed *bed, struct link *b)
{
    PGconn *gate = on(bed, "b"), *journal = on(bed, "a");
    struct process *ddl = start_gated(bed, gate);

    link_cut(b);
    run_sql(gate, "SELECT pg_advisory_unlock(7)");
    await_at_gate(gate, 8);
    run_sql(journal, "BEGIN; LOCK shardring.journal IN SHARE MODE");
    run_sql(gate, "SELECT pg_advisory_unlock(8)");
    await_true(
        journal,
        "SELECT true FROM pg_locks WHERE relation = 'shardring.journal'::regclass AND NOT granted");
    process_signal(ddl, SIGINT);
    process_await(ddl, "was made on every shard");
    run_sql(journal, "COMMIT");

    const char *said = process_expect(ddl, 1)->err;
    assert_lacks(said, "abort");
    assert_lacks(strstr(said, "running the change") + 1, "running the change");
    shardctl_ok(bed, "resume");
}

static void locks_are_held_for_few_round_trips(struct testbed *bed, struct link *a,
                                               const struct link *b)
{
    enum { CHECKS = 4, BEFORE_COMMIT = CHECKS + 3, BYTES_INTO_CHECKS = 4000 };
    PGconn *gate = on(bed, "a");

    /* On a busy machine, shardctl's probes of the server may add to a count. */
    int64_t count = INT64_MAX;
    for (int tries = 0; tries < 5 && count > BEFORE_COMMIT; tries++)
        count = round_trips_under_lock(bed, a);
    assert_in_range(count, 1, BEFORE_COMMIT);

    /* The checks on b do not wait for those on a. */
    struct process *ddl = start_gated(bed, gate);
    await_true(on(bed, "b"),
               "SELECT true FROM pg_stat_activity WHERE datname = current_database()"
               " AND state = 'idle in transaction' AND query LIKE 'SET LOCAL %%DO $$%%'");
    const int64_t before = link_round_trips(b);
    link_freeze_after(a, BYTES_INTO_CHECKS);
    run_sql(gate, "SELECT pg_advisory_unlock_all()");
    for (int64_t deadline = test_deadline(); link_round_trips(b) - before < CHECKS;)
        test_wait(deadline, "the checks on b");
    link_thaw(a);
    process_expect(ddl, 0);

    /* The COMMIT on c does not wait for that on b. */
    testbed_add(bed, "c");
    gate = on(bed, "b");
    run_sql(gate, "SELECT pg_advisory_lock(8)");
    ddl = shardctl_start(bed, "ddl",
                         "CREATE TABLE last (); DECLARE gate CURSOR WITH HOLD FOR SELECT pass(8)");
    await_true(on(bed, "c"), "SELECT to_regclass('last') IS NOT NULL");
    assert_string_equal(count_of(bed, "last"), "1 0");
    run_sql(gate, "SELECT pg_advisory_unlock(8)");
    process_expect(ddl, 0);
}

static void killed_change_is_finished_once_or_closed(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new(), *host = testbed_new();
    struct link *a = testbed_behind_link(bed, "a", 0), *b = testbed_behind_link(bed, "b", 0);

    two_shards(bed);
    shardctl_ok(bed, "ddl",
                "CREATE FUNCTION public.pass(int) RETURNS void LANGUAGE sql SET lock_timeout = 0"
                " AS 'SELECT pg_advisory_xact_lock($1)'");
    kill_at_commit(bed, "a", "CREATE TABLE never ()", NULL);
    shardctl_ok(bed, "abort");
    assert_string_equal(count_of(bed, "never"), "0 0");

    kill_at_commit(bed, "a", "CREATE TABLE counts AS SELECT count(*) FROM notes", "--per-shard");
    shardctl_ok(bed, "resume");
    assert_string_equal(count_of(bed, "counts"), "1 1");
    shardctl_ok(bed, "table", "add", "counts", "--local");

    kill_at_commit(bed, "b", "CREATE SEQUENCE half; ALTER TABLE plans RENAME TO tariffs", NULL);
    assert_string_equal(count_of(bed, "half"), "1 0");
    assert_contains(shardctl_fails(bed, "ddl", "SELECT")->err, "is still open");
    shardctl_ok(host, "join", testbed_dsn(bed, "b"));
    assert_lacks(shardctl_ok(host, "resume")->out, "moved");
    assert_string_equal(count_of(bed, "half"), "1 1");
    assert_contains(shardctl_ok(bed, "table", "list")->out, "public.tariffs");

    kill_at_commit(bed, "b", "DROP TABLE notes", NULL);
    assert_contains(shardctl_ok(bed, "abort")->err, "finishing it instead");
    assert_lacks(shardctl_ok(bed, "table", "list")->out, "notes");

    PGconn *writer = as_application(testbed_shard(bed, "b"));
    run_sql(writer, "BEGIN; LOCK entries IN ROW EXCLUSIVE MODE");
    struct process *ddl =
        shardctl_start(bed, "ddl", "CREATE INDEX CONCURRENTLY by_version ON entries (version)");
    await_true(on(bed, "b"), "SELECT to_regclass('by_version') IS NOT NULL");
    kill_process(ddl);
    await_true(on(bed, "b"), "SELECT count(*) = 0 FROM pg_locks WHERE NOT granted");
    run_sql(writer, "COMMIT");
    shardctl_ok(bed, "resume");
    shardctl_ok(bed, "ddl", "REINDEX INDEX CONCURRENTLY by_version");
    assert_string_equal(count_of(bed, "by_version"), "1 1");
    shardctl_ok(bed, "verify");
    shardctl_ok(bed, "ddl", "DROP INDEX CONCURRENTLY by_version");
    assert_string_equal(count_of(bed, "by_version"), "0 0");

    change_that_is_stopped_at_its_close_says_it_is_made(bed, b);
    locks_are_held_for_few_round_trips(bed, a, b);
}

static void columns_are_added_and_widened_under_writers(void **state)
{
    (void)state;
    struct testbed *bed = two_shards(testbed_new());
    struct workload *workload = workload_start(bed, (struct workload_options){.accounts = 16});
    const char *file = text_of("%s/change.sql", bed->directory);
    PGconn *reader = as_application(testbed_shard(bed, "b"));

    file_write(file, "\xEF\xBB\xBF"
                     "ALTER TABLE entries ADD serial serial UNIQUE, ALTER number TYPE bigint;\r\n"
                     "ALTER TABLE notes ALTER owner TYPE bigint, ALTER id TYPE bigint;\r\n"
                     "ALTER TABLE notes RENAME owner TO author;\r\n"
                     "CREATE TABLE notes_y PARTITION OF notes FOR VALUES IN ('y');\r\n"
                     "GRANT USAGE ON entries_serial_seq TO PUBLIC;\r\n"
                     "ALTER TABLE plans ADD price int DEFAULT 5;\r\n");
    run_sql(reader, "BEGIN; LOCK entries IN ACCESS SHARE MODE");
    struct process *ddl = shardctl_start(bed, "ddl", "--file", file);
    process_await(ddl, text_of("pid %d ", PQbackendPID(reader)));
    workload_await(workload, 5);
    run_sql(reader, "COMMIT");
    process_expect(ddl, 0);

    shardctl_ok(bed, "ddl",
                "ALTER TABLE entries ALTER account_id TYPE int;"
                "ALTER TABLE accounts ALTER account_id TYPE int");
    shardctl_ok(bed, "ddl",
                "ALTER TABLE accounts ALTER account_id TYPE bigint;"
                "ALTER TABLE entries ALTER account_id TYPE bigint");
    workload_await(workload, 5);
    assert_true(query_integer(on(bed, "a"), "SELECT max(serial) FROM entries") <
                query_integer(on(bed, "b"), "SELECT min(serial) FROM entries"));
    expect_sqlstate(reader, "SR002", "INSERT INTO notes SELECT generate_series(1, 40), 'y'");
    shardctl_ok(bed, "verify");

    testbed_add(bed, "c");
    workload_check(workload);
    assert_int_equal(testbed_assert_placed(bed, "notes", "author"), 40);
    shardctl_ok(bed, "verify");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(change_reaches_every_shard_or_none),
        TEST(killed_change_is_finished_once_or_closed),
        TEST(columns_are_added_and_widened_under_writers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
