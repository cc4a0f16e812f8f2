/* Rows and tables that change under the copy, the checksum and the cutover. */
#include "tests/support/stages/timing_stage.h"

static const char partitioned_notes[] =
    "CREATE TABLE notes (id int PRIMARY KEY, owner int NOT NULL, body text DEFAULT 'old')"
    "  PARTITION BY RANGE (id);"
    "CREATE TABLE notes_0 PARTITION OF notes FOR VALUES FROM (0) TO (100);"
    "CREATE TABLE notes_1 PARTITION OF notes FOR VALUES FROM (100) TO (1000);"
    "INSERT INTO notes SELECT n, n FROM generate_series(1, 200) AS n;";

static void values_swapped_between_chunks_come_once(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "copy");
    const int copied = moving_key(&split, 0), ahead = moving_key(&split, NOTES - 30);
    PGconn *stall = stall_copy(&split);

    mover_release(split.mover, NULL);
    await_stalled_copy(&split);
    assert_string_equal(body_on(split.b, copied), "old");
    run_sql(as_application(split.a),
            "UPDATE notes SET rank = NULL WHERE id = %d; UPDATE notes SET rank = %d WHERE id = %d;"
            "UPDATE notes SET rank = %d WHERE id = %d",
            copied, copied, ahead, ahead, copied);
    const char *notes = moving_notes(&split, split.a);
    test_release(stall);

    assert_lacks(mover_finish(split.mover), "again");
    assert_moved(&split, notes);
}

static void mover_gives_way_to_the_applications_alter_table(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "copy");
    const char *notes = moving_notes(&split, split.a);
    PGconn *stall = database_connect(split.a, AS_SUPERUSER);

    /* The copy locks the table, and then waits for the log. */
    run_sql(stall, "BEGIN; LOCK %s",
            query_text(stall,
                       "SELECT oid::regclass FROM pg_class WHERE relkind = 'r'"
                       " AND relnamespace = 'shardring'::regnamespace AND relname ~ '^log_'"));
    mover_release(split.mover, NULL);
    await_true(as_superuser(split.a),
               "SELECT count(*) > 0 FROM pg_stat_activity"
               " WHERE datname = current_database() AND wait_event = 'relation'");
    run_sql(as_operator(split.a), "ALTER TABLE notes ADD CONSTRAINT brief CHECK (id > 0);"
                                  "ALTER TABLE notes DROP CONSTRAINT brief");
    test_release(stall);

    assert_contains(mover_finish(split.mover), text_of("gave way to a schema change by pid %d",
                                                       PQbackendPID(as_operator(split.a))));
    assert_moved(&split, notes);
}

static void changed_byte_on_the_target_is_noticed_and_nothing_is_deleted(void **state)
{
    (void)state;
    struct split split = split_begin(NULL, plain_notes, "copy");
    const char *notes = moving_notes(&split, split.a);
    const int key = moving_key(&split, 0);

    /* Damage that comes back with every copy stops the move. */
    run_sql(as_superuser(split.b),
            "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS"
            "    $$ BEGIN NEW.body := 'olD'; RETURN NEW; END $$;"
            "CREATE TRIGGER spoil BEFORE INSERT ON notes FOR EACH ROW WHEN (NEW.id = %d)"
            "    EXECUTE FUNCTION spoil();"
            "ALTER TABLE notes ENABLE ALWAYS TRIGGER spoil",
            key);
    assert_contains(mover_fails(split.mover), "differs from its source again");
    assert_false(is_cut_over(&split));
    assert_string_equal(moving_notes(&split, split.a), notes);

    run_sql(as_superuser(split.b), "DROP FUNCTION spoil CASCADE");
    assert_string_equal(body_on(split.b, key), "olD");
    assert_contains(shardctl_ok(split.bed, "resume")->err, "copying it again");
    assert_moved(&split, notes);
}

static void values_survive_a_sources_own_settings(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *name = testbed_shard(bed, "a")->name;

    run_sql(as_operator(testbed_shard(bed, "a")),
            "ALTER DATABASE %s SET DateStyle = 'SQL, DMY'; "
            "ALTER DATABASE %s SET extra_float_digits = 0",
            name, name);
    const struct split split =
        split_begin(bed,
                    "CREATE TABLE notes (id int, owner int NOT NULL, day date, amount float8);"
                    "INSERT INTO notes SELECT n, n, '2020-02-03', 0.1::float8 + 0.2::float8"
                    "  FROM generate_series(1, 20) AS n",
                    "mark");

    /* The new shard got these settings too. Without them it would misread the source's text. */
    run_sql(as_operator(split.b), "ALTER DATABASE %s RESET ALL", split.b->name);
    mover_finish(split.mover);

    assert_string_equal(query_text(database_connect(split.b, AS_SUPERUSER),
                                   "SELECT DISTINCT day, amount FROM notes"),
                        "2020-02-03|0.30000000000000004");
}

static void change_that_the_log_cannot_see_is_never_cut_over(void **state)
{
    (void)state;
    static const struct {
        bool on_source;
        const char *sql;
        bool then_on_the_other;
    } changes[] = {
        {true, "TRUNCATE notes_0", false},
        {false, "TRUNCATE notes_1", false},
        {true,
         "ALTER TABLE notes_1 DISABLE TRIGGER USER; UPDATE notes SET body = 'unlogged';"
         "ALTER TABLE notes_1 ENABLE ALWAYS TRIGGER shardring_insert,"
         "    ENABLE ALWAYS TRIGGER shardring_update, ENABLE ALWAYS TRIGGER shardring_delete",
         false},
        {false, "ALTER TABLE notes DISABLE TRIGGER USER; DELETE FROM notes", false},
        {true, "ALTER TABLE notes ADD one int DEFAULT 1", true},
        {false, "ALTER TABLE notes ADD two int DEFAULT 2", true},
    };
    struct split split = split_begin(NULL, partitioned_notes, "cut-over");

    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++) {
        run_sql(as_operator(changes[i].on_source ? split.a : split.b), "%s", changes[i].sql);
        mover_run_to(split.mover, "mark");
        assert_false(is_cut_over(&split));
        if (changes[i].then_on_the_other)
            run_sql(as_operator(changes[i].on_source ? split.b : split.a), "%s", changes[i].sql);

        /* One mover gives up after a few new starts. */
        mover_kill(split.mover);
        split.mover = mover_start(split.bed, LIST("resume"), "cut-over");
        assert_string_equal(moving_notes(&split, split.b), moving_notes(&split, split.a));
    }

    const char *notes = moving_notes(&split, split.a);
    mover_finish(split.mover);
    assert_moved(&split, notes);
}

/* A partition for the ids of that thousand, which brings a row for each of so many owners. */
static const char *attach(const struct split *split, int thousand, int owners)
{
    return text_of("CREATE TABLE late_%d (LIKE notes);"
                   "INSERT INTO late_%d SELECT %d000 + owner, owner, 'attached'"
                   "  FROM generate_series(1, %d) AS owner WHERE %s;"
                   "ALTER TABLE notes ATTACH PARTITION late_%d FOR VALUES FROM (%d000) TO (%d999)",
                   thousand, thousand, thousand, owners, split->moves, thousand, thousand,
                   thousand);
}

static void partition_attached_after_the_checksum_is_copied_or_stops_the_move(void **state)
{
    (void)state;
    struct split split = split_begin(NULL, partitioned_notes, "cut-over");

    run_sql(as_operator(split.a), "%s", attach(&split, 1, 20));
    assert_contains(mover_fails(split.mover), "late_1");
    assert_false(is_cut_over(&split));
    run_sql(as_operator(split.b), "%s", attach(&split, 1, 0));

    split.mover = mover_start(split.bed, LIST("resume"), "cut-over");
    run_sql(as_operator(split.a), "%s; %s", attach(&split, 2, 20), attach(&split, 3, 0));
    run_sql(as_operator(split.b), "%s; %s", attach(&split, 2, 0), attach(&split, 3, 20));
    const char *notes = moving_notes(&split, split.a);
    mover_finish(split.mover);
    assert_moved(&split, notes);
}

static void partition_created_on_both_sides_does_not_restart_the_move(void **state)
{
    (void)state;
    static const char create[] =
        "CREATE TABLE notes_%d PARTITION OF notes FOR VALUES FROM (%d000) TO (%d999)";
    const struct split split = split_begin(NULL, partitioned_notes, "catch-up");

    for (int thousand = 2; thousand <= 3; thousand++) {
        run_sql(as_operator(split.a), create, thousand, thousand, thousand);
        run_sql(as_operator(split.b), create, thousand, thousand, thousand);
        run_sql(as_application(split.a),
                "INSERT INTO notes SELECT %d000 + n, n FROM generate_series(1, 20) AS n", thousand);
        if (thousand == 2)
            mover_run_to(split.mover, "cut-over");
    }

    const char *notes = moving_notes(&split, split.a);
    assert_lacks(mover_finish(split.mover), "again");
    assert_moved(&split, notes);
}

/* Lets the cutover run its rounds and its table check, and holds it short of the turnstile. */
static void run_to_the_turnstile(const struct split *split)
{
    run_sql(as_superuser(split->a),
            "%s; CREATE TRIGGER gate AFTER UPDATE ON shardring.cluster EXECUTE FUNCTION gate();"
            "SELECT pg_advisory_lock(7)",
            create_gate);
    mover_release(split->mover, "settle");
    await_gate(split->a);
}

static void write_just_before_the_turnstile_arrives(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, partitioned_notes, "cut-over");

    run_to_the_turnstile(&split);
    run_sql(as_application(split.a), "UPDATE notes SET body = 'last'");
    expect_sqlstate(as_operator(split.a), "55P03", "SET LOCAL lock_timeout = 1; %s",
                    attach(&split, 1, 20));
    const char *notes = moving_notes(&split, split.a);
    run_sql(as_superuser(split.a), "SELECT pg_advisory_unlock(7)");

    mover_finish(split.mover);
    assert_moved(&split, notes);
}

static void pause_ends_although_the_targets_commit_hangs(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "cut-over");

    run_sql(as_superuser(split.b),
            "%s; CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON shardring.arrivals"
            "        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate();"
            "ALTER TABLE shardring.arrivals ENABLE ALWAYS TRIGGER gate",
            create_gate);
    run_to_the_turnstile(&split);
    run_sql(as_application(split.a), "UPDATE notes SET body = 'in the last round'");
    run_sql(as_superuser(split.b), "SELECT pg_advisory_lock(7)");
    run_sql(as_superuser(split.a), "SELECT pg_advisory_unlock(7)");
    await_gate(split.b);

    /* The target stays stuck until this is through, so only --max-pause can let it through. */
    run_sql(as_application(split.a), "UPDATE notes SET body = 'after the pause'");
    assert_false(is_cut_over(&split));
    const char *notes = moving_notes(&split, split.a);
    run_sql(as_superuser(split.b), "SELECT pg_advisory_unlock(7)");

    mover_finish(split.mover);
    assert_moved(&split, notes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(values_swapped_between_chunks_come_once),
        TEST(mover_gives_way_to_the_applications_alter_table),
        TEST(changed_byte_on_the_target_is_noticed_and_nothing_is_deleted),
        TEST(values_survive_a_sources_own_settings),
        TEST(change_that_the_log_cannot_see_is_never_cut_over),
        TEST(partition_attached_after_the_checksum_is_copied_or_stops_the_move),
        TEST(partition_created_on_both_sides_does_not_restart_the_move),
        TEST(write_just_before_the_turnstile_arrives),
        TEST(pause_ends_although_the_targets_commit_hangs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
