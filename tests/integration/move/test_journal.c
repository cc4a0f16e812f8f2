/* The journal: who may read it, what it keeps of a change, and what a damaged one does. */
#include <sqlite3.h>
#include <string.h>

#include "tests/formats/released.h"
#include "tests/support/cluster/mover.h"

/* The keys are text. Every value that must stay private contains "secret". */
static const char people[] = "CREATE TABLE people (name text PRIMARY KEY, age text);"
                             "INSERT INTO people SELECT 'p' || n, 'secret-age'"
                             "  FROM generate_series(1, 20) AS n";

static struct testbed *found_people(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, people);
    shardctl_ok(bed, "table", "add", "people", "--key", "name");
    return bed;
}

static void assert_file_lacks_secrets(const char *path)
{
    size_t size = 0;
    const char *bytes = file_read(path, &size);

    assert_null(memmem(bytes, size, "secret", strlen("secret")));
}

/* Reads every table and view that the application may read. */
static void assert_shard_lacks_secrets(struct database *shard)
{
    const PGresult *names = query_rows(
        as_application(shard),
        "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'shardring'::regnamespace"
        "   AND relkind IN ('r', 'v') AND relname <> 'changes'"
        "   AND has_any_column_privilege(oid, 'SELECT')");

    run_sql(as_superuser(shard), "ANALYZE");
    assert_true(PQntuples(names) > 5);
    for (int row = 0; row < PQntuples(names); row++)
        assert_lacks(query_text(as_application(shard), "TABLE %s", PQgetvalue(names, row, 0)),
                     "secret");
    assert_lacks(query_text(as_application(shard),
                            "SELECT s::text FROM pg_stats s WHERE schemaname = 'shardring'"),
                 "secret");
}

static void run_in_catalog(const char *path, const char *sql)
{
    sqlite3 *db = NULL;

    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

static void only_the_operator_reads_keys_sql_and_errors(void **state)
{
    (void)state;
    struct testbed *bed = found_people();
    const char *other = text_of("%s/other.db", scratch_directory());

    shardctl_ok(bed, "pin", "secret-key", "a");
    shardctl_ok(bed, "pin", "secret-dropped", "a");
    shardctl_ok(bed, "unpin", "secret-dropped");
    shardctl_fails(bed, "ddl", "ALTER TABLE people /* secret */ ALTER age TYPE int USING age::int");
    assert_shard_lacks_secrets(testbed_shard(bed, "a"));

    /* The keys and the history outlast the only shard that had them. */
    testbed_add(bed, "b");
    shardctl_ok(bed, "pin", "secret-key", "b", "--keep-source");
    assert_shard_lacks_secrets(testbed_shard(bed, "b"));
    shardctl_ok(bed, "resume");
    shardctl_ok(bed, "remove", "a");
    assert_file_lacks_secrets(bed->catalog);
    assert_contains(shardctl_ok(bed, "status")->out, "secret-key");
    json_t *history = shardctl_json(bed, "history");
    assert_string_equal(json_text_at(history, "changes.1.command"), "pin secret-key a");
    assert_contains(json_text_at(history, "changes.4.error"), "secret-age");
    assert_string_equal(json_text_at(history, "changes.4.kind"), "ddl");

    struct database *b = testbed_shard(bed, "b");
    assert_string_equal(query_text(as_operator(b), "SELECT key FROM shardring.pinned_keys"),
                        "secret-key");
    assert_lacks(query_text(as_operator(b), "TABLE shardring.pins"), "secret");
    assert_contains(expect_sqlstate(as_operator(b), "0A000", "TABLE shardring.changes"),
                    "upgrade shardctl");

    struct database *restored = database_new(NULL);
    database_restore(restored, AS_OPERATOR, database_dump(b));
    assert_string_equal(query_text(as_operator(restored), "SELECT key FROM shardring.pin_keys"),
                        "secret-key");
    assert_shard_lacks_secrets(restored);

    shardctl_ok(bed, "--catalog", other, "join", database_dsn(b, AS_APPLICATION));
    for (const char *const *command = LIST("status", "history"); *command; command++) {
        assert_contains(shardctl_ok(bed, "--catalog", other, *command)->out, "only the operator");
        assert_lacks(shardctl_ok(bed, "--catalog", other, *command, "--json")->out, "secret");
    }
    shardctl_ok(bed, "--catalog", other, "join", b->dsn);
    assert_file_lacks_secrets(other);
    shardctl_ok(bed, "--catalog", other, "unpin", "secret-key");
    assert_int_equal(query_integer(as_operator(b), "SELECT count(*) FROM shardring.pinned_keys"),
                     0);

    run_in_catalog(other, "UPDATE shards SET address = address || ' dbname=none'");
    const char *alone = shardctl_ok(bed, "--catalog", other, "history")->out;
    assert_contains(alone, "remove a");
    assert_contains(alone, "no shard answers");
}

static void upgrade_hides_what_format_1_showed(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *b = testbed_shard(bed, "b");

    database_define(testbed_shard(bed, "a"), people);
    released_ok(bed, "init");
    released_ok(bed, "add", "a", testbed_dsn(bed, "a"));
    released_ok(bed, "table", "add", "people", "--key", "name");
    process_expect(
        released_start(bed, "ddl", "ALTER TABLE people ALTER age TYPE int USING age::int"), 1);
    released_ok(bed, "add", "b", b->dsn);
    released_ok(bed, "pin", "secret-key", "b");
    released_ok(bed, "remove", "a");
    process_expect(released_start(bed, "ddl", "/* secret */ SELECT age::int FROM people"), 1);
    run_in_catalog(bed->catalog, "PRAGMA secure_delete = off; CREATE TABLE freed AS SELECT * FROM "
                                 "changes; DROP TABLE freed");

    shardctl_ok(bed, "upgrade");
    assert_file_lacks_secrets(bed->catalog);
    assert_shard_lacks_secrets(b);
    assert_contains(shardctl_ok(bed, "status")->out, "secret-key");
    /* Only the catalog had this entry. */
    assert_contains(json_text_at(shardctl_json(bed, "history"), "changes.1.error"), "secret-age");
    assert_contains(process_expect(released_start(bed, "unpin", "secret-key"), 1)->err,
                    "upgrade shardctl");
}

static void refuse_journal(struct database *shard, bool refuse)
{
    run_sql(as_operator(shard), "%s",
            refuse ? "ALTER TABLE shardring.journal ADD CONSTRAINT stop CHECK (false) NOT VALID"
                   : "ALTER TABLE shardring.journal DROP CONSTRAINT stop");
}

static void change_that_stops_as_it_opens_blocks_nothing(void **state)
{
    (void)state;
    struct testbed *bed = found_people();
    const char *const *const commands[] = {
        LIST("add", "c", testbed_dsn(bed, "c")), LIST("pin", "p1", "a"),
        LIST("ddl", "ALTER TABLE people ADD IF NOT EXISTS city text")};

    /* Stopped at shard a, no shard has the change. Stopped at b, only a has it. */
    testbed_add(bed, "b");
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        for (const char *const *name = LIST("a", "b"); *name; name++) {
            const bool begun = strcmp(*name, "b") == 0;

            refuse_journal(testbed_shard(bed, *name), true);
            struct process *stopped =
                shardctl_launch(bed, (struct launch){.arguments = commands[i]});
            assert_contains(process_expect(stopped, 1)->err, "`shardctl resume`");
            refuse_journal(testbed_shard(bed, *name), false);
            assert_contains(shardctl_ok(bed, i == 1 ? "resume" : "abort")->out,
                            !begun   ? "No change is open"
                            : i == 1 ? "Done"
                                     : "Aborted");
        }
    }

    PGconn *holder = database_connect(testbed_shard(bed, "a"), AS_OPERATOR);
    run_sql(holder, "BEGIN; LOCK shardring.journal IN SHARE MODE");
    struct process *add = shardctl_launch(bed, (struct launch){.arguments = commands[0]});
    await_true(
        holder,
        "SELECT true FROM pg_locks WHERE relation = 'shardring.journal'::regclass AND NOT granted");
    process_signal(add, SIGINT);
    assert_contains(process_expect(add, 1)->err, "may not have begun");
    test_release(holder);
    assert_contains(shardctl_ok(bed, "abort")->out, "No change is open");

    /* A catalog may tell of a change that no shard kept, while another host uses its id. */
    const char *behind = testbed_copy_catalog(bed);
    run_in_catalog(bed->catalog,
                   "INSERT INTO changes SELECT max(id) + 1, json_set(entry, '$.id', max(id) + 1,"
                   "  '$.state', 'aborting', '$.started', 'once') FROM changes");
    assert_contains(shardctl_ok(bed, "resume")->out, "No change is open");
    process_expect(
        shardctl_launch(bed, (struct launch){.arguments = LIST("--catalog", behind, "weight", "b",
                                                               "2", "--keep-source"),
                                             .environment = LIST("PGPASSWORD=" OPERATOR_PASSWORD)}),
        0);
    assert_contains(shardctl_ok(bed, "resume")->out, "Done: weight b");
    assert_at_rest(bed);
}

static const char *limits_of(struct testbed *bed)
{
    json_t *limits = json_at(shardctl_json(bed, "status"), "change.limits");

    return text_of("%d %d %d", (int)json_integer_at(limits, "jobs"),
                   (int)json_integer_at(limits, "max_rate"),
                   (int)json_integer_at(limits, "max_pause"));
}

static void change_keeps_its_limits(void **state)
{
    (void)state;
    struct testbed *bed = found_people();
    const char *ini = text_of("%s/host.ini", bed->directory);

    file_write(ini, "[move]\njobs = 5\nmax_rate = 9MB\nmax_pause = 9s\n");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--keep-source", "--max-rate", "600kB",
                "--jobs", "2");
    shardctl_ok(bed, "resume", "--keep-source", "--config", ini);
    assert_string_equal(limits_of(bed), "2 614400 500");
    shardctl_ok(bed, "resume", "--keep-source", "--config", ini, "--max-rate", "0", "--max-pause",
                "9s");
    shardctl_ok(bed, "resume", "--keep-source");
    assert_string_equal(limits_of(bed), "2 0 9000");
    assert_contains(shardctl_ok(bed, "status")->out, "max-pause 9000ms");
    shardctl_ok(bed, "resume");

    /* The kept limit is the one at work: a cutover tells the source four fifths of it. */
    struct database *b = testbed_shard(bed, "b");
    mover_kill(mover_start(bed, LIST("remove", "b", "max_pause", "4320ms"), "copy"));
    run_sql(as_superuser(b), "ALTER DATABASE %s SET log_statement = 'all'", b->name);
    shardctl_ok(bed, "resume");
    assert_contains(server_log(b->server), "1397902922, 3456");
}

static void assert_refused_as_damaged(struct testbed *bed, struct database *shard,
                                      const char *damage, const char *message)
{
    run_sql(as_operator(shard),
            "CREATE TEMP TABLE whole AS TABLE shardring.journal;"
            "UPDATE shardring.journal SET %s WHERE plan IS NOT NULL",
            damage);
    const char *said = shardctl_fails(bed, "resume")->err;
    assert_contains(said, message);
    assert_contains(said, "HINT:");
    run_sql(as_operator(shard),
            "DELETE FROM shardring.journal; INSERT INTO shardring.journal TABLE whole;"
            "DROP TABLE whole");
}

static void damaged_journal_is_an_error(void **state)
{
    (void)state;
    static const char *const of_moves[] = {"entry = '7'",
                                           "entry = entry - 'state'",
                                           "entry = entry || '{\"id\": 9}'",
                                           "entry = entry || '{\"serial\": 1e30}'",
                                           "entry = entry || '{\"moves\": [1]}'",
                                           "entry = jsonb_set(entry, '{limits,jobs}', '0')",
                                           "plan = '[]'",
                                           "plan = jsonb_set(plan, '{moves,0,tokens}', '\"{[5,\"')",
                                           "plan = jsonb_set(plan, '{moves,0,name}', '\"a''b\"')",
                                           "plan = jsonb_set(plan, '{moves,0,target}', '\"z\"')",
                                           "plan = plan || '{\"moves\": []}'",
                                           "plan = plan #- '{weights,a}'",
                                           "plan = plan || '{\"pins\": [{\"token\": 1}]}'",
                                           NULL};
    static const char *const of_ddl[] = {
        "plan = plan - 'sql'", "plan = jsonb_set(plan, '{tables,0,role}', '\"z\"')",
        "plan = plan || '{\"mark\": {}}'", "plan = plan || '{\"mark\": 1}'", NULL};
    struct testbed *bed = found_people();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");

    shardctl_ok(bed, "add", "b", b->dsn, "--keep-source");
    for (const char *const *damage = of_moves; *damage; damage++)
        assert_refused_as_damaged(bed, b, *damage, "the journal on shard \"b\" is damaged");
    assert_refused_as_damaged(bed, b, "entry = entry || '{\"kind\": \"new\"}'",
                              "unknown kind \"new\"");
    assert_refused_as_damaged(bed, a, "entry = entry || '{\"state\": \"new\"}'",
                              "unknown state \"new\"");

    const char *copy = testbed_copy_catalog(bed);
    run_in_catalog(copy, "UPDATE changes SET entry = substr(entry, 1, 30) WHERE id = 1");
    assert_contains(shardctl_fails(bed, "--catalog", copy, "history")->err, "shardctl join");
    shardctl_ok(bed, "resume");

    refuse_journal(b, true);
    shardctl_fails(bed, "ddl", "ALTER TABLE people ADD city text");
    refuse_journal(b, false);
    for (const char *const *damage = of_ddl; *damage; damage++)
        assert_refused_as_damaged(bed, a, *damage, "the journal on shard \"a\" is damaged");
    shardctl_ok(bed, "resume");
    assert_at_rest(bed);
}

static void cluster_starts_with_one_shard(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *a = testbed_dsn(bed, "a"), *b = testbed_dsn(bed, "b");

    shardctl_ok(bed, "init");
    const char *before = testbed_state(bed);
    assert_contains(shardctl_fails(bed, "add", "a", a, "b", b)->err, "starts with one shard");
    assert_contains(shardctl_fails(bed, "add", "a", a, "b", b, "--dry-run")->err,
                    "Add \"a\" alone");
    assert_string_equal(testbed_state(bed), before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_the_operator_reads_keys_sql_and_errors),
        TEST(upgrade_hides_what_format_1_showed),
        TEST(change_that_stops_as_it_opens_blocks_nothing),
        TEST(change_keeps_its_limits),
        TEST(damaged_journal_is_an_error),
        TEST(cluster_starts_with_one_shard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
