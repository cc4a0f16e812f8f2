/* No row is left behind on a shard that is removed, or lost by following a hint. */
#include <string.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/stages/refusals.h"

#define AS_MOVER "SET LOCAL session_replication_role = replica; SET LOCAL shardring.mover = on;"

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

static void rows_of_every_kind_hold_a_shard(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE EXTENSION citext; CREATE TABLE notes (k int NOT NULL);"
                       "CREATE TABLE units (name text PRIMARY KEY); INSERT INTO units VALUES ('m');"
                       "CREATE TABLE same AS SELECT 1 AS n; CREATE TABLE fewer AS TABLE same;"
                       "CREATE TABLE twice AS TABLE same; CREATE UNLOGGED TABLE fleeting (n int);"
                       "CREATE TABLE parted (n int) PARTITION BY LIST (n);"
                       "CREATE TABLE part PARTITION OF parted DEFAULT; CREATE TABLE hidden (n int);"
                       "CREATE TABLE elder (n int); CREATE TABLE heir () INHERITS (elder)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    shardctl_ok(bed, "table", "add", "units", "--reference");
    shardctl_ok(bed, "table", "add", "same", "fewer", "twice", "--local");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered");

    run_sql(on(bed, "a"), "INSERT INTO fewer VALUES (2)");
    run_sql(on(bed, "b"),
            AS_MOVER "INSERT INTO notes VALUES (%d); INSERT INTO units VALUES ('ft');"
                     "INSERT INTO twice VALUES (1); INSERT INTO fleeting VALUES (1);"
                     "INSERT INTO parted VALUES (1); INSERT INTO heir VALUES (1);"
                     "INSERT INTO hidden VALUES (1); SELECT lo_from_bytea(0, 'x');"
                     "CREATE TABLE shardring.salvage_1 AS SELECT 1;"
                     "CREATE TABLE settings AS SELECT 1",
            key_on(bed, "a", 1));
    for (const char *const *shard = LIST("a", "b"); *shard; shard++)
        run_sql(on(bed, *shard),
                "ALTER TABLE hidden ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    run_sql(as_superuser(testbed_shard(bed, "b")),
            "CREATE TABLE private AS SELECT 1; CREATE TABLE blank (n int);"
            "ALTER EXTENSION citext ADD TABLE settings");

    const char *before = testbed_state(bed), *flag = "--leave-unregistered";
    expect_problems(findings_of(1, bed, "remove", "b"),
                    CAUSES({"sharded table public.notes", NULL, flag},
                           {"reference table public.units", NULL, flag},
                           {"local table public.twice", NULL, flag},
                           {"public.fleeting", NULL, flag}, {"public.parted", NULL, flag},
                           {"public.heir", NULL, flag}, {"public.hidden", "cannot read", flag},
                           {"public.private", "cannot read", flag}, {"public.settings", NULL, flag},
                           {"large objects", NULL, flag}, {"shardring.salvage_1", NULL, flag}));
    assert_string_equal(testbed_state(bed), before);
    assert_int_equal(count_findings(findings_of(0, bed, "remove", "b", flag), "problem"), 0);

    /* A row that arrives while the shard is being emptied. */
    run_sql(on(bed, "a"), "DROP TABLE hidden");
    shardctl_ok(bed, "add", "c", testbed_dsn(bed, "c"), "--accept", "unregistered");
    struct mover *mover = mover_start(bed, LIST("remove", "c"), "close");
    run_sql(on(bed, "c"), "INSERT INTO same VALUES (5)");
    assert_contains(mover_fails(mover), "public.same has rows that no other shard has");
    assert_contains(shardctl_fails(bed, "resume")->err, "resume --leave-unregistered");
    shardctl_ok(bed, "resume", flag);
}

/* Runs the indented lines of the last finding's hint. */
static int run_commands(struct testbed *bed, json_t *findings)
{
    const char *hint = json_text_at(
        expect_finding(findings, "problem", (struct cause){"wrong shard", NULL, "psql"}), "hint");
    const char *script = "shardctl() { \"$SHARDCTL\" \"$@\"; }";

    for (const char *line = hint; (line = strstr(line, "\n  ")); line++)
        script = text_of("%s\n%.*s", script, (int)strcspn(line + 1, "\n"), line + 1);
    return process_wait(process_start((struct launch){
                            .arguments = LIST("sh", "-c",
                                              text_of("PATH=%s:$PATH; %s", postgres_bin(), script)),
                            .directory = bed->directory,
                            .environment = LIST(text_of("SHARDRING_CATALOG=%s", bed->catalog),
                                                text_of("SHARDCTL=%s", build_path("shardctl")),
                                                "PGPASSWORD=" OPERATOR_PASSWORD)}))
        ->status;
}

static void hint_for_misplaced_rows_loses_none(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *child = "\"it's\n$(odd)\"";

    testbed_found(bed, "SELECT");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered");
    for (int i = 0; i < 2; i++)
        run_sql(on(bed, i ? "b" : "a"),
                "CREATE TABLE users (k int PRIMARY KEY, share float8 UNIQUE, born date,"
                "                    twice int GENERATED ALWAYS AS (2 * k) STORED);"
                "CREATE TABLE %s (k int NOT NULL REFERENCES users ON DELETE CASCADE, note text)"
                "    PARTITION BY LIST (note); CREATE TABLE rest PARTITION OF %s DEFAULT;"
                "INSERT INTO users SELECT i, 1.0 / i, '2024-03-04' FROM generate_series(%d, %d) i;"
                "INSERT INTO %s SELECT k, E' two\\nlines ' FROM users;"
                "ALTER DATABASE %s SET extra_float_digits = -3",
                child, child, 20 * i + 1, 20 * i + 20, child,
                testbed_shard(bed, i ? "b" : "a")->name);

    json_t *findings =
        findings_of(1, bed, "table", "add", child, "users", "--key", "k", "--accept", "unique");
    assert_int_equal(count_findings(findings, "problem"), 4);
    run_sql(on(bed, "a"), "INSERT INTO users SELECT generate_series(41, 50)");

    const char *users = testbed_checksum(bed, "users"), *children = testbed_checksum(bed, child);
    assert_int_equal(run_commands(bed, findings), 0);
    assert_int_not_equal(run_commands(bed, findings), 0);
    assert_string_equal(testbed_checksum(bed, "users"), users);
    assert_string_equal(testbed_checksum(bed, child), children);
    assert_int_equal(testbed_assert_placed(bed, "users", "k"), 50);
    expect_finding(findings_of(0, bed, "verify"), "warning",
                   (struct cause){"rows of public.users that were to be loaded", NULL, "DROP"});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(rows_of_every_kind_hold_a_shard),
        TEST(hint_for_misplaced_rows_loses_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
