/* Operators who stop a change, lose their connection, or meet each other. */
#include "router/base/clock.h"
#include "tests/support/cluster/workload.h"
#include "tests/support/stages/timing_stage.h"

/* On another host: with its own catalog, and the password from the environment. */
static struct process *shardctl_elsewhere(struct testbed *bed, const char *catalog,
                                          const char *command)
{
    return shardctl_launch(bed,
                           (struct launch){.arguments = LIST("--catalog", catalog, command),
                                           .environment = LIST("PGPASSWORD=" OPERATOR_PASSWORD)});
}

static void stop_by_signal(struct testbed *bed, struct process *shardctl, int signal)
{
    process_signal(shardctl, signal);
    process_expect(shardctl, 1);
    assert_contains(shardctl->err, "`shardctl resume` goes on");
    assert_contains(shardctl_ok(bed, "status")->out, "Last error: interrupted");
}

static void stopped_copy_says_how_far_it_is_and_goes_on_from_its_chunk(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "copy");
    const char *notes = moving_notes(&split, split.a);
    const char *first_row =
        text_of("SELECT xmin, ctid FROM notes WHERE id = %d", moving_key(&split, 0));
    PGconn *stall = stall_copy(&split);

    /* However fast the machine, this rate lets a row through in no less than 100 ms. */
    mover_kill(split.mover);
    const int64_t start = clock_now();
    struct process *shardctl = shardctl_start(split.bed, "resume", "--max-rate", "5kB");
    await_true(
        as_superuser(split.a),
        "SELECT entry #> '{moves,0}' ? 'progress' FROM shardring.journal WHERE plan IS NOT NULL");
    assert_true(clock_now() - start >= 90 * (count_moving_notes(&split, split.b) - 1));

    json_t *status = shardctl_json(split.bed, "status");
    assert_string_equal(json_text_at(status, "change.step"), "copy");
    assert_in_range(100 * json_number_at(status, "change.moves.0.progress"), 1, 99);
    assert_contains(json_text_at(status, "change.held_by"), text_of("pid %d ", shardctl->pid));
    const char *as_first_copied = query_text(as_superuser(split.b), "%s", first_row);
    stop_by_signal(split.bed, shardctl, SIGINT);

    shardctl = shardctl_start(split.bed, "resume");
    process_await(shardctl, "going on from");
    stop_by_signal(split.bed, shardctl, SIGTERM);

    shardctl = shardctl_start(split.bed, "resume");
    process_await(shardctl, "going on from");
    await_stalled_copy(&split);
    process_signal(shardctl, SIGKILL);
    process_wait(shardctl);
    test_release(stall);

    shardctl_ok(split.bed, "resume");
    assert_moved(&split, notes);
    assert_string_equal(query_text(as_superuser(split.b), "%s", first_row), as_first_copied);
}

static void kept_source_is_purged_from_a_stale_catalog_and_history_tells(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, plain_notes);
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner", "--accept", "unique");
    const char *stale = testbed_copy_catalog(bed);
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--keep-source");

    static const char count[] = "SELECT count(*) FROM notes";
    const int64_t moved = query_integer(as_superuser(testbed_shard(bed, "b")), count);
    assert_in_range(moved, 1, NOTES - 1);
    assert_int_equal(query_integer(as_superuser(testbed_shard(bed, "a")), count), NOTES);
    assert_contains(shardctl_fails(bed, "remove", "b")->err, "resume");

    process_expect(shardctl_elsewhere(bed, stale, "resume"), 0);
    assert_at_rest(bed);
    assert_int_equal(testbed_assert_placed(bed, "notes", "owner"), NOTES);

    json_t *changes = json_at(shardctl_json(bed, "history"), "changes");
    json_t *last = json_array_get(changes, json_array_size(changes) - 1);
    assert_string_equal(json_text_at(changes, "0.command"), "add a");
    assert_string_equal(json_text_at(last, "command"), "add b");
    assert_string_equal(json_text_at(last, "state"), "done");
    assert_int_equal(json_integer_at(last, "moves.0.rows"), moved);
}

static void two_sources_move_side_by_side(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    testbed_add(bed, "b");
    struct workload *workload = workload_start(bed, (struct workload_options){.stale = true});
    struct mover *mover = mover_add(bed, "c", "mark");
    struct database *a = testbed_shard(bed, "a");
    PGconn *older = as_application(testbed_shard(bed, "b"));

    /* One move sticks in its mark, until the other sticks in its purge. */
    mover_kill(mover);
    run_sql(older, "BEGIN; SELECT 1");
    run_sql(as_superuser(a),
            "%s; CREATE TRIGGER gate AFTER DELETE ON accounts EXECUTE FUNCTION gate();"
            "ALTER TABLE accounts ENABLE ALWAYS TRIGGER gate; SELECT pg_advisory_lock(7)",
            create_gate);
    struct process *shardctl = shardctl_start(bed, "resume", "--jobs", "2");
    process_await(shardctl, "waiting for pid");
    await_gate(a);
    run_sql(older, "COMMIT");

    /* The new ring has to wait for that batch of the purge, which must not wait for it in turn. */
    await_true(as_superuser(a), "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted"
                                "   AND relation = 'shardring.cluster'::regclass");
    run_sql(as_superuser(a), "SELECT pg_advisory_unlock(7)");
    process_expect(shardctl, 0);

    workload_await(workload, 5);
    workload_check(workload);
    assert_at_rest(bed);
}

static void second_operator_is_refused_until_the_first_loses_its_lock(struct split split)
{
    const char *notes = moving_notes(&split, split.a);

    const struct process *refused =
        process_expect(shardctl_elsewhere(split.bed, testbed_copy_catalog(split.bed), "abort"), 1);
    assert_contains(refused->err, "another operator holds the cluster");
    assert_contains(refused->err, text_of("pid %d ", split.mover->process->pid));

    /* The first keeps the sessions that move rows, and still means to empty the target and copy. */
    run_sql(as_superuser(split.a),
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE classid = 1397902919");
    struct mover *second = mover_start(split.bed, LIST("resume"), "arm");
    mover_release(split.mover, "catch-up");
    mover_await_notice(split.mover, "another operator has taken over");
    mover_fails(split.mover);

    mover_finish(second);
    assert_moved(&split, notes);
}

static void mover_that_was_away_does_not_revive_an_aborted_change(struct split split)
{
    const char *notes = moving_notes(&split, split.a);

    mover_cut_off(split.mover);
    const struct process *abort =
        process_expect(shardctl_elsewhere(split.bed, testbed_copy_catalog(split.bed), "abort"), 0);
    assert_contains(abort->out, "a -> b  undone");

    assert_contains(mover_fails(split.mover), "another operator has taken over");
    assert_string_equal(moving_notes(&split, split.a), notes);
    assert_int_equal(count_moving_notes(&split, split.b), 0);
    assert_at_rest(split.bed);
}

static void close_that_reached_only_the_removed_shard_is_finished(struct split split)
{
    struct mover *mover = mover_start(split.bed, LIST("remove", "a"), "close");
    run_sql(as_superuser(split.b),
            "%s; CREATE TRIGGER gate AFTER UPDATE ON shardring.journal FOR EACH ROW"
            "        WHEN (new.plan IS NULL) EXECUTE FUNCTION gate();"
            "SELECT pg_advisory_lock(7)",
            create_gate);
    mover_release(mover, NULL);
    await_gate(split.b);
    mover_kill(mover);
    run_sql(as_superuser(split.b), "SELECT pg_advisory_unlock(7)");

    assert_contains(shardctl_ok(split.bed, "resume")->out, "Done");
    assert_at_rest(split.bed);
    assert_int_equal(testbed_assert_placed(split.bed, "notes", "owner"), NOTES);
}

static void operators_take_over_from_each_other(void **state)
{
    (void)state;
    struct split split = split_begin(NULL, plain_notes, "verify");

    mover_that_was_away_does_not_revive_an_aborted_change(split);
    split.mover = mover_add(split.bed, "b", "copy");
    second_operator_is_refused_until_the_first_loses_its_lock(split);
    close_that_reached_only_the_removed_shard_is_finished(split);
}

static void set_synchronous_standby(struct database *shard, const char *name)
{
    run_sql(as_superuser(shard), "ALTER SYSTEM SET synchronous_standby_names = '%s'", name);
    run_sql(as_superuser(shard), "SELECT pg_reload_conf()");
}

/* The setting takes hold some time after the reload. Returns once a commit has been seen to wait.
 */
static void hold_commits(struct database *shard)
{
    PGconn *probe = database_connect(shard, AS_SUPERUSER);

    set_synchronous_standby(shard, "absent");
    run_sql(probe, "SET synchronous_commit = on");
    for (int64_t deadline = test_deadline();
         !query_bool(as_superuser(shard),
                     "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
         test_wait(deadline, "a commit to wait for the standby")) {
        assert_true(PQconsumeInput(probe));
        if (PQisBusy(probe))
            continue;

        PGresult *result = PQgetResult(probe);
        if (!result)
            assert_true(PQsendQuery(probe, "SELECT pg_logical_emit_message(true, 'probe', '')"));
        PQclear(result);
    }
}

static void commit_in_flight_is_waited_for_before_the_source_is_believed(void **state)
{
    (void)state;
    static const char in_flight[] = "SELECT count(*) > 0 FROM pg_stat_activity"
                                    " WHERE wait_event = 'SyncRep' AND query = 'COMMIT'";
    struct testbed *bed = testbed_new();

    /* Only the mover insists on synchronous_commit. */
    testbed_use(bed, "a", database_new(server_new(NULL, "synchronous_commit = local")));
    const struct split split = split_begin(bed, plain_notes, "cut-over");
    const char *notes = moving_notes(&split, split.a);

    hold_commits(split.a);
    mover_release(split.mover, "settle");
    await_true(as_superuser(split.a), in_flight);
    mover_cut_off(split.mover);

    /* The source still seems to own the ranges. A mover that believed it would disarm the target.
     */
    for (int64_t deadline = test_deadline();
         !query_bool(as_superuser(split.a), "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted"
                                            "   AND relation = 'shardring.turnstile'::regclass");
         test_wait(deadline, "the mover to ask again"))
        assert_false(query_bool(as_superuser(split.b), "SELECT isempty(shardring.arriving())"));
    assert_false(is_cut_over(&split));

    set_synchronous_standby(split.a, "");
    mover_finish(split.mover);
    assert_moved(&split, notes);
}

static void purge_waits_for_the_standbys_of_both_shards(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *standbys[2];

    for (int i = 0; i < 2; i++) {
        struct server *primary = server_new(NULL, NULL);

        run_sql(server_connect(primary), "GRANT pg_read_all_stats TO " OPERATOR_USER);
        standbys[i] = server_standby(primary);
        testbed_use(bed, i == 0 ? "b" : "a", database_new(primary));
    }
    const struct split split = split_begin(bed, plain_notes, "cut-over");
    const char *notes = moving_notes(&split, split.a);

    server_freeze(standbys[0]);
    server_freeze(standbys[1]);
    mover_release(split.mover, "close");
    for (int i = 0; i < 2; i++) {
        mover_await_notice(split.mover,
                           text_of("standby \"walreceiver\" on shard \"%s\"", bed->names[i]));
        assert_string_equal(moving_notes(&split, split.a), notes);
        server_thaw(standbys[i]);
    }
    mover_finish(split.mover);
    assert_moved(&split, notes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(stopped_copy_says_how_far_it_is_and_goes_on_from_its_chunk),
        TEST(kept_source_is_purged_from_a_stale_catalog_and_history_tells),
        TEST(two_sources_move_side_by_side),
        TEST(operators_take_over_from_each_other),
        TEST(commit_in_flight_is_waited_for_before_the_source_is_believed),
        TEST(purge_waits_for_the_standbys_of_both_shards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
