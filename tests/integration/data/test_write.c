/* Loads and backfills that are cut off at their commits reach every shard or none. */
#include "tests/support/cluster/testbed.h"

enum { ROWS = 12 };

#define ROWS_CSV "id\n1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n"
#define IN_GATE "FROM pg_locks WHERE locktype = 'advisory' AND objid = 77 AND NOT granted"

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

/*
 * No table has a key that would stop doubled rows. A held cursor's query runs within COMMIT, so the
 * trigger makes a write's COMMIT wait for the advisory lock 77. Its EXECUTE calls for --per-shard.
 */
static struct testbed *gated(struct server *server_of_b)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed,
                  "CREATE TABLE items (id int NOT NULL, n int NOT NULL DEFAULT 0);"
                  "CREATE TABLE tags (serial serial PRIMARY KEY, id int);"
                  "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
                  "    IF NOT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE name = 'late') THEN"
                  "        EXECUTE 'DECLARE late CURSOR WITH HOLD FOR"
                  "                 SELECT pg_advisory_xact_lock_shared(77)';"
                  "    END IF; RETURN NULL; END $$;"
                  "CREATE TRIGGER gate AFTER INSERT OR UPDATE ON items EXECUTE FUNCTION gate();"
                  "CREATE TRIGGER gate AFTER INSERT ON tags EXECUTE FUNCTION gate()");
    shardctl_ok(bed, "table", "add", "items", "--key", "id", "--accept", "hidden-query");
    shardctl_ok(bed, "table", "add", "tags", "--reference", "--accept", "hidden-query");
    if (server_of_b)
        testbed_use(bed, "b", database_new(server_of_b));
    testbed_add(bed, "b");
    run_sql(on(bed, "b"), "ALTER TABLE tags ENABLE ALWAYS TRIGGER gate");
    return bed;
}

/* Returns once the command is within its COMMIT on that shard. Any file is stdin. */
static struct process *held_at(struct testbed *bed, const char *shard, const char *const *arguments)
{
    run_sql(on(bed, shard), "SELECT pg_advisory_lock(77)");

    struct process *run =
        shardctl_launch(bed, (struct launch){.arguments = arguments, .input = ROWS_CSV});
    await_true(on(bed, shard), "SELECT true " IN_GATE);
    return run;
}

static void cut_off(struct testbed *bed, const char *shard)
{
    run_sql(as_superuser(testbed_shard(bed, shard)),
            "SELECT pg_terminate_backend(pid, 60000) " IN_GATE);
    run_sql(on(bed, shard), "SELECT pg_advisory_unlock(77)");
}

static void kill_at(struct testbed *bed, const char *shard, const char *const *arguments)
{
    struct process *run = held_at(bed, shard, arguments);

    process_signal(run, SIGKILL);
    process_wait(run);
    cut_off(bed, shard);
}

static int64_t total(struct testbed *bed, const char *sql)
{
    return query_integer(on(bed, "a"), "%s", sql) + query_integer(on(bed, "b"), "%s", sql);
}

static void assert_items(struct testbed *bed, int64_t count, int64_t sum)
{
    assert_int_equal(total(bed, "SELECT count(*) FROM items"), count);
    assert_int_equal(total(bed, "SELECT coalesce(sum(n), 0) FROM items"), sum);
    assert_int_equal(total(bed, "SELECT count(*) FROM shardring.staged"), 0);
}

static void empty_items(struct testbed *bed)
{
    run_sql(on(bed, "a"), "DELETE FROM items");
    run_sql(on(bed, "b"), "DELETE FROM items");
}

#define LOAD LIST("load", "items", "-")
#define LOAD_TAGS LIST("load", "tags", "-")
#define BACKFILL LIST("sql", "--all", "--per-shard", "UPDATE items SET n = n + 1")

static void a_lost_connection_leaves_all_or_none(struct testbed *bed)
{
    struct process *run = held_at(bed, "a", LOAD);

    cut_off(bed, "a");
    assert_contains(process_expect(run, 1)->err, "nothing was loaded");
    assert_items(bed, 0, 0);

    for (const char *const *const *write =
             (const char *const *const[]){LOAD, BACKFILL, LOAD_TAGS, NULL};
         *write; write++) {
        run = held_at(bed, "b", *write);
        cut_off(bed, "b");
        assert_contains(process_expect(run, 0)->err, "finishing the write");
    }
    assert_items(bed, ROWS, ROWS);
    assert_int_equal(total(bed, "SELECT count(*) FROM tags"), 2 * ROWS);
}

static void a_killed_write_is_finished_once_or_undone(struct testbed *bed)
{
    const char *elsewhere = text_of("%s/other.db", scratch_directory());

    kill_at(bed, "a", LOAD);
    shardctl_ok(bed, "abort");
    assert_items(bed, 0, 0);

    kill_at(bed, "b", LOAD);
    assert_contains(shardctl_fails(bed, "load", "items", "-")->err, "a change is open");
    expect_sqlstate(as_application(testbed_shard(bed, "b")), "42501", "TABLE shardring.staged");
    shardctl_ok(bed, "--catalog", elsewhere, "join", testbed_dsn(bed, "b"));
    shardctl_ok(bed, "--catalog", elsewhere, "resume");
    assert_items(bed, ROWS, 0);

    kill_at(bed, "b", BACKFILL);
    assert_contains(shardctl_ok(bed, "abort")->err, "finishing it instead");
    assert_items(bed, ROWS, ROWS);
    kill_at(bed, "a", BACKFILL);
    shardctl_ok(bed, "resume");
    assert_items(bed, ROWS, 2 * ROWS);

    kill_at(bed, "a", LOAD_TAGS);
    shardctl_ok(bed, "resume");
    assert_int_equal(total(bed, "SELECT count(*) FROM tags"), 0);
    kill_at(bed, "b", LOAD_TAGS);
    assert_contains(shardctl_fails(bed, "load", "tags", "-")->err, "a change is open");
    shardctl_ok(bed, "resume");
    assert_int_equal(total(bed, "SELECT count(*) FROM tags"), 2 * ROWS);
}

/* Returns a backfill that is suspended before its commits, and has lost all its sessions. */
static struct process *away_in_a_backfill(struct testbed *bed)
{
    PGconn *superuser = as_superuser(testbed_shard(bed, "a"));
    const char *no_lease = text_of("%s/shardring.ini", scratch_directory());

    file_write(no_lease, "[move]\nmax_pause = 0\n");
    run_sql(on(bed, "a"), "BEGIN; LOCK items");
    struct process *run = shardctl_launch(
        bed, (struct launch){.arguments = LIST("--config", no_lease, "sql", "--all", "--per-shard",
                                               "UPDATE items SET n = n + 1")});
    await_true(superuser, "SELECT true FROM pg_locks"
                          " WHERE relation = 'items'::regclass AND NOT granted");
    process_signal(run, SIGSTOP);
    run_sql(superuser, "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
                       " WHERE application_name ^@ 'shardctl'");
    run_sql(on(bed, "a"), "COMMIT");
    return run;
}

static void an_operator_that_was_away_does_not_undo_what_another_committed(struct testbed *bed)
{
    const char *other = text_of("%s/other.db", scratch_directory());
    const char *const *resume = LIST("--catalog", other, "resume");

    shardctl_ok(bed, "--catalog", other, "join", testbed_dsn(bed, "b"));
    for (int done = 0; done <= 1; done++) {
        const int64_t sum = total(bed, "SELECT coalesce(sum(n), 0) FROM items");
        struct process *away = away_in_a_backfill(bed);

        if (done)
            process_expect(shardctl_launch(bed, (struct launch){.arguments = resume}), 0);
        else
            kill_at(bed, "b", resume);
        process_signal(away, SIGCONT);
        process_expect(away, 1);
        shardctl_ok(bed, "resume");
        assert_items(bed, ROWS, sum + ROWS);
        assert_int_equal(total(bed, "SELECT (entry ->> 'state' = 'done')::int"
                                    " FROM shardring.journal ORDER BY id DESC LIMIT 1"),
                         2);
        assert_contains(away->err, "another operator");
    }
}

/* As if a rival's abort had reached one shard, just after `resume` read the journal. */
static void nothing_is_committed_once_an_abort_has_begun(struct testbed *bed)
{
    const int64_t sum = total(bed, "SELECT sum(n) FROM items");

    kill_at(bed, "a", BACKFILL);
    run_sql(on(bed, "b"),
            "BEGIN; UPDATE shardring.journal"
            " SET entry = entry || '{\"state\": \"aborting\"}' WHERE plan IS NOT NULL");

    struct process *run = shardctl_launch(bed, (struct launch){.arguments = LIST("resume")});
    await_true(as_superuser(testbed_shard(bed, "b")),
               "SELECT true FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted");
    run_sql(on(bed, "b"), "COMMIT");
    assert_contains(process_expect(run, 1)->err, "the change is not running");
    assert_items(bed, ROWS, sum);
}

static void a_server_that_crashes_between_the_commits_gets_its_rows(struct testbed *bed,
                                                                    struct server *server)
{
    struct process *run = held_at(bed, "b", LOAD);

    server_crash(server);
    server_start(server);
    process_expect(run, 0);
    assert_items(bed, ROWS, 0);
}

static void a_first_shard_that_is_down_may_have_an_open_change(struct testbed *bed)
{
    struct database *a = testbed_shard(bed, "a");
    const char *impatient = text_of("%s/shardring.ini", scratch_directory());

    file_write(impatient, "[move]\nretry_time = 1ms\n");
    run_sql(server_connect(a->server), "ALTER DATABASE %s ALLOW_CONNECTIONS false", a->name);
    assert_contains(shardctl_fails(bed, "--config", impatient, "resume")->err,
                    "cannot tell whether a change is open");
    run_sql(server_connect(a->server), "ALTER DATABASE %s ALLOW_CONNECTIONS true", a->name);
}

static void shards_that_outlive_a_lost_one_all_get_the_write(struct testbed *bed,
                                                             struct server *server)
{
    run_sql(on(bed, "b"), "ALTER TABLE tags ENABLE TRIGGER gate");
    testbed_add(bed, "c");
    run_sql(on(bed, "c"), "SELECT pg_advisory_lock(77)");

    struct process *run = held_at(bed, "b", LOAD);
    await_true(on(bed, "c"), "SELECT true " IN_GATE);
    process_signal(run, SIGKILL);
    process_wait(run);
    cut_off(bed, "b");
    cut_off(bed, "c");

    const int64_t on_a = query_integer(on(bed, "a"), "SELECT count(*) FROM items");
    assert_int_equal(query_integer(on(bed, "c"), "SELECT count(*) FROM items"), 0);
    server_stop(server);
    shardctl_ok(bed, "remove", "b", "--lost", "--yes");
    assert_int_equal(query_integer(on(bed, "a"), "SELECT count(*) FROM items"), on_a);
    assert_true(query_bool(on(bed, "c"), "SELECT count(*) > 0 FROM items"));
}

static void writes_outlive_a_server(void **state)
{
    (void)state;
    struct server *server = server_new(NULL, NULL);
    struct testbed *bed = gated(server);

    a_server_that_crashes_between_the_commits_gets_its_rows(bed, server);
    a_first_shard_that_is_down_may_have_an_open_change(bed);
    empty_items(bed);
    shards_that_outlive_a_lost_one_all_get_the_write(bed, server);
}

static void rows_that_a_shard_refuses_later_are_kept(struct testbed *bed)
{
    const char *clash = "ALTER TABLE items ADD CONSTRAINT clash CHECK (n <> 0) NOT VALID";

    kill_at(bed, "b", LOAD);
    run_sql(on(bed, "b"), "%s", clash);
    assert_contains(shardctl_fails(bed, "resume")->err, "Remove the cause");
    run_sql(on(bed, "b"), "ALTER TABLE items DROP CONSTRAINT clash");
    shardctl_ok(bed, "resume");
    assert_items(bed, ROWS, 0);

    kill_at(bed, "b", LOAD);
    run_sql(on(bed, "b"), "%s", clash);
    assert_contains(shardctl_fails(bed, "abort")->err, "goes without its part");

    const char *kept = query_text(on(bed, "b"), "SELECT 'shardring.salvage_load_' || max(id) "
                                                "FROM shardring.journal");
    assert_contains(shardctl_ok(bed, "abort")->err, kept);
    assert_items(bed, 2 * ROWS - query_integer(on(bed, "b"), "SELECT count(*) FROM %s", kept), 0);
    assert_contains(shardctl_ok(bed, "resume")->out, "No change is open");
}

static void staged_rows_that_are_gone_are_not_passed_over(struct testbed *bed)
{
    kill_at(bed, "b", LOAD);
    run_sql(on(bed, "b"), "DELETE FROM shardring.staged");
    assert_contains(shardctl_fails(bed, "resume")->err, "no longer has its rows");
}

static void interrupted_writes_reach_every_shard_or_none(void **state)
{
    (void)state;
    struct testbed *bed = gated(NULL);

    a_lost_connection_leaves_all_or_none(bed);
    empty_items(bed);
    shardctl_ok(bed, "sql", "--reference", "DELETE FROM tags");
    a_killed_write_is_finished_once_or_undone(bed);
    an_operator_that_was_away_does_not_undo_what_another_committed(bed);
    nothing_is_committed_once_an_abort_has_begun(bed);
    empty_items(bed);
    rows_that_a_shard_refuses_later_are_kept(bed);
    run_sql(on(bed, "b"), "ALTER TABLE items DROP CONSTRAINT clash");
    staged_rows_that_are_gone_are_not_passed_over(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(interrupted_writes_reach_every_shard_or_none),
        TEST(writes_outlive_a_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
