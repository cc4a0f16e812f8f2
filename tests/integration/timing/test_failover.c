/* A shard of a move fails over to a standby that is behind, or comes back from an older backup. */
#include <string.h>

#include "tests/support/stages/router_stage.h"
#include "tests/support/stages/timing_stage.h"

/* `failing` has the names of the shards that will fail over, and so need servers of their own. */
static struct testbed *bed_for(const char *failing)
{
    struct testbed *bed = testbed_new();

    for (const char *const *name = LIST("a", "b"); *name; name++)
        testbed_use(bed, *name,
                    database_new(strstr(failing, *name) ? server_new(NULL, NULL) : NULL));
    return bed;
}

static struct split split_before(const char *step, const char *failing)
{
    return split_begin(bed_for(failing), plain_notes, step);
}

static shardring *new_router(const struct split *split)
{
    return testbed_router(split->bed, testbed_copy_catalog(split->bed));
}

static void write_note(shardring *router, int key, const char *body)
{
    exec_ok(router, shardring_key_int(key),
            text_of("UPDATE notes SET body = '%s' WHERE owner = %d", body, key));
}

static const char *served_body(const struct split *split, int key)
{
    return exec_ok(new_router(split), shardring_key_int(key),
                   text_of("SELECT body FROM notes WHERE owner = %d", key));
}

/* The owners and bodies of the notes that the shard has set aside; "" if it has no such table. */
static const char *kept_on(struct database *shard)
{
    const char *table = query_text(
        as_operator(shard), "SELECT max(oid::regclass::text) FROM pg_class"
                            " WHERE relname ~ '^salvage_' AND relkind = 'r' HAVING count(*) > 0");

    return *table ? query_text(as_operator(shard), "SELECT owner, body FROM %s ORDER BY 1", table)
                  : "";
}

static void assert_finishes(const struct split *split)
{
    shardctl_ok(split->bed, "resume");
    assert_at_rest(split->bed);
    assert_int_equal(testbed_assert_placed(split->bed, "notes", "owner"), NOTES);
}

static void target_that_lost_the_last_round_gives_the_keys_back(void **state)
{
    const struct split split = split_before("cut-over", "b");
    const char *standby = server_lagging_standby(split.b->server);
    const int key = moving_key(&split, 0);

    write_note(new_router(&split), key, "late");
    mover_run_to(split.mover, *state);
    const char *notes = moving_notes(&split, split.a);
    server_fail_over(split.b->server, standby);

    expect_sqlstate(as_application(split.b), "SR001",
                    "SELECT shardring.enter(shardring.token(%d), 2)", key);
    assert_contains(mover_fails(split.mover), "forgotten its cutover from \"a\"");
    assert_string_equal(moving_notes(&split, split.a), notes);
    assert_string_equal(served_body(&split, key), "late");

    assert_finishes(&split);
    assert_moved(&split, notes);
    assert_string_equal(kept_on(split.b), "");
}

/* A target whose last round belongs to an earlier try admits routers, with rows that are older. */
static void writes_on_a_target_with_another_receipt_are_kept(void **state)
{
    (void)state;
    const struct split split = split_before("settle", "");
    const int key = moving_key(&split, 0), deleted = moving_key(&split, key);
    shardring *router = new_router(&split);

    mover_kill(split.mover);
    run_sql(as_operator(split.b), "UPDATE shardring.receipts SET receipt = gen_random_uuid()");
    write_note(router, key, "on b");
    exec_ok(router, shardring_key_int(deleted),
            text_of("DELETE FROM notes WHERE owner = %d", deleted));

    assert_contains(shardctl_fails(split.bed, "abort")->err, "salvage_");
    shardctl_ok(split.bed, "abort");
    assert_string_equal(kept_on(split.b), text_of("%d|on b", key));
    assert_string_equal(kept_on(split.a), text_of("%d|old\n%d|old", key, deleted));
    assert_int_equal(query_integer(as_operator(split.a), "SELECT count(*) FROM notes"), NOTES);
}

static void source_that_lost_the_cutover_repeats_it_and_keeps_its_own_writes(void **state)
{
    (void)state;
    const struct split split = split_before("cut-over", "a");
    const char *standby = server_lagging_standby(split.a->server);
    const int key = moving_key(&split, 0), other = moving_key(&split, key);
    shardring *stale = new_router(&split);

    mover_run_to(split.mover, "settle");
    mover_kill(split.mover);
    write_note(testbed_router(split.bed, NULL), key, "on b");
    server_fail_over(split.a->server, standby);
    write_note(stale, other, "on a");

    shardctl_ok(split.bed, "join", testbed_dsn(split.bed, "a"));
    const char *report = shardctl_fails(split.bed, "resume")->err;
    assert_contains(report, "forgotten its cutover to \"b\"");
    assert_contains(report, "salvage_");
    assert_finishes(&split);
    assert_string_equal(served_body(&split, key), "on b");
    assert_string_equal(kept_on(split.a), text_of("%d|old\n%d|on a", key, other));
    assert_contains(shardctl_ok(split.bed, "verify")->out, "salvage_");
}

static void write_that_is_open_on_the_target_is_waited_for(void **state)
{
    (void)state;
    const struct split split = split_before("cut-over", "a");
    const char *standby = server_lagging_standby(split.a->server);
    const int key = moving_key(&split, 0);
    PGconn *writer = database_connect(split.b, AS_APPLICATION);

    mover_run_to(split.mover, "settle");
    mover_kill(split.mover);
    run_sql(writer,
            "BEGIN; SELECT shardring.enter(shardring.token(%d), 2);"
            "UPDATE notes SET body = 'slow' WHERE owner = %d",
            key, key);
    server_fail_over(split.a->server, standby);

    struct process *resume = shardctl_start(split.bed, "resume");
    process_await(resume, "waiting for pid");
    run_sql(writer, "COMMIT");
    process_expect(resume, 1);
    assert_finishes(&split);
    assert_string_equal(served_body(&split, key), "slow");
}

static void router_that_saw_a_lost_cutover_finds_the_source_again(void **state)
{
    (void)state;
    const struct split split = split_before("cut-over", "a");
    const char *standby = server_lagging_standby(split.a->server);
    const int key = moving_key(&split, 0);
    const char *read = text_of("SELECT body FROM notes WHERE owner = %d", key);
    shardring *router = new_router(&split);

    mover_run_to(split.mover, "settle");
    mover_kill(split.mover);
    exec_ok(router, shardring_key_int(key), read);
    assert_string_equal(shardring_locate(router, shardring_key_int(key)), "b");
    server_fail_over(split.a->server, standby);

    shardctl_ok(split.bed, "abort");
    assert_string_equal(exec_ok(router, shardring_key_int(key), read), "old");
    assert_string_equal(kept_on(split.b), "");
    assert_at_rest(split.bed);
}

static void copy_of_a_write_that_the_source_lost_is_kept(void **state)
{
    const struct split split = split_before("catch-up", "a");
    const int key = moving_key(&split, 0), other = moving_key(&split, key);

    /* The standby's log names the second row, but not for the write that is lost. */
    write_note(new_router(&split), other, "earlier");
    const char *standby = server_lagging_standby(split.a->server);
    write_note(new_router(&split), key, "lost");
    write_note(new_router(&split), other, "lost");
    mover_run_to(split.mover, "arm");
    mover_kill(split.mover);
    server_fail_over(split.a->server, standby);
    write_note(new_router(&split), key, "later");

    assert_contains(shardctl_ok(split.bed, *state)->err, "salvage_");
    assert_string_equal(kept_on(split.b), text_of("%d|lost\n%d|lost", key, other));
    assert_string_equal(served_body(&split, key), "later");
    assert_at_rest(split.bed);
}

static void failover_before_the_first_round_and_restart_after_it_keep_nothing(void **state)
{
    (void)state;
    const struct split split = split_before("catch-up", "a");
    const int key = moving_key(&split, 0);

    write_note(new_router(&split), key, "first");
    server_fail_over(split.a->server, server_lagging_standby(split.a->server));
    mover_run_to(split.mover, "arm");
    write_note(new_router(&split), key, "second");
    server_crash(split.a->server);
    server_start(split.a->server);

    assert_lacks(mover_finish(split.mover), "salvage_");
    assert_string_equal(body_on(split.b, key), "second");
}

static void target_that_lost_a_round_is_copied_again_despite_a_clash(void **state)
{
    (void)state;
    const struct split split = split_before("catch-up", "b");
    const char *standby = server_lagging_standby(split.b->server);
    const int key = moving_key(&split, 0), other = moving_key(&split, key);

    run_sql(as_application(split.a), "UPDATE notes SET rank = -1 WHERE owner = %d", key);
    mover_run_to(split.mover, "verify");
    server_fail_over(split.b->server, standby);
    run_sql(as_application(split.a), "UPDATE notes SET rank = %d WHERE owner = %d", key, other);

    const char *notes = moving_notes(&split, split.a);
    mover_finish(split.mover);
    assert_moved(&split, notes);
}

static void shards_that_lost_the_fill_are_filled_again(void **state)
{
    (void)state;
    struct testbed *bed = bed_for("ab");

    testbed_found(bed,
                  text_of("%s ALTER TABLE notes ADD number serial;"
                          "CREATE TABLE tags (tag int PRIMARY KEY); INSERT INTO tags VALUES (1)",
                          plain_notes));
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner", "--accept", "unique");
    shardctl_ok(bed, "table", "add", "tags", "--reference");

    struct server *servers[] = {testbed_shard(bed, "a")->server, testbed_shard(bed, "b")->server};
    const char *standbys[] = {server_lagging_standby(servers[0]),
                              server_lagging_standby(servers[1])};
    struct mover *mover = mover_add(bed, "b", "verify");

    server_fail_over(servers[0], standbys[0]);
    mover_run_to(mover, "arm");
    assert_string_equal(shardctl_ok(bed, "ids", "list")->err, "");
    assert_lacks(shardctl_ok(bed, "--json", "ids", "list")->out, "overlap");
    server_fail_over(servers[1], standbys[1]);
    mover_finish(mover);

    shardctl_ok(bed, "verify");
    assert_at_rest(bed);
    assert_int_equal(testbed_assert_placed(bed, "notes", "owner"), NOTES);
}

static void purge_waits_for_a_standby_that_is_away_and_an_unknown_one_stops_the_change(void **state)
{
    (void)state;
    const struct split split = split_before("cut-over", "b");
    const char *standby = server_lagging_standby(split.b->server);
    const char *notes = moving_notes(&split, split.a);

    run_sql(as_superuser(split.b), "SELECT pg_create_physical_replication_slot('away', true)");
    mover_release(split.mover, "close");
    mover_await_notice(split.mover, "slot \"away\"");
    assert_string_equal(moving_notes(&split, split.a), notes);
    run_sql(as_superuser(split.b), "SELECT pg_drop_replication_slot('away')");
    mover_await(split.mover);

    server_fail_over(split.b->server, standby);
    assert_contains(mover_fails(split.mover), "is behind the cluster");
    assert_contains(shardctl_fails(split.bed, "resume")->err, "begun to delete");
    assert_string_equal(moving_notes(&split, split.b), notes);
    assert_contains(shardctl_fails(split.bed, "abort")->err, "rows are missing");
    shardctl_ok(split.bed, "abort");
    assert_contains(kept_on(split.b), text_of("%d|old", moving_key(&split, 0)));
}

static void older_backup_is_refused_until_it_is_brought_into_line(void **state)
{
    (void)state;
    struct testbed *bed = bed_for("ab");
    const struct split split = split_begin(bed, plain_notes, "mark");
    const char *old_a = server_lagging_standby(split.a->server),
               *old_b = server_lagging_standby(split.b->server);

    mover_finish(split.mover);
    server_fail_over(split.a->server, old_a);
    const char *before = testbed_state(bed);
    const char *const *commands[] = {
        LIST("status"),
        LIST("check"),
        LIST("verify"),
        LIST("remove", "b"),
        LIST("pin", "1", "b"),
        LIST("ddl", "ALTER TABLE notes ADD more int"),
        LIST("table", "remove", "notes"),
        LIST("sql", "--all", "UPDATE notes SET body = ''"),
        LIST("ids", "refill"),
    };
    for (size_t i = 0; i < LENGTH(commands); i++) {
        struct process *refusal =
            process_expect(shardctl_launch(bed, (struct launch){.arguments = commands[i]}), 1);

        assert_contains(text_of("%s%s", refusal->out, refusal->err), "\"a\" is behind the cluster");
    }
    assert_contains(shardctl_ok(bed, "status", "--prometheus")->out, "behind{shard=\"a\"} 1");
    assert_string_equal(testbed_state(bed), before);

    assert_contains(shardctl_ok(bed, "resume")->err, "salvage_");
    assert_at_rest(bed);
    assert_int_equal(testbed_assert_placed(bed, "notes", "owner"), NOTES);

    server_fail_over(split.b->server, old_b);
    assert_contains(shardctl_fails(bed, "status")->err, "lacks keys");
    assert_contains(shardctl_fails(bed, "resume")->err, "remove b --lost");
}

/* A write that overlaps the settling of an earlier move to this shard leaves its token behind. */
static void writes_during_an_earlier_arrival_do_not_pass_for_a_lost_cutover(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "mark");
    const int key = moving_key(&split, 0);

    run_sql(as_operator(split.b),
            "INSERT INTO shardring.arrival_writes VALUES (shardring.token(%d))", key);
    mover_run_to(split.mover, "cut-over");
    mover_kill(split.mover);
    run_sql(
        as_operator(split.b),
        "INSERT INTO shardring.receipts SELECT move, gen_random_uuid() FROM shardring.arrivals");
    write_note(new_router(&split), key, "late");

    assert_finishes(&split);
    assert_string_equal(served_body(&split, key), "late");
}

static void older_backups_in_a_move_back_lose_no_row(void **state)
{
    (void)state;
    const struct split split = split_before("mark", "ab");
    const char *old_a = server_lagging_standby(split.a->server),
               *old_b = server_lagging_standby(split.b->server);
    const int key = moving_key(&split, 0);
    shardring *stale = new_router(&split);

    mover_finish(split.mover);
    mover_kill(mover_start(split.bed, LIST("remove", "b"), "mark"));
    const char *new_b = server_lagging_standby(split.b->server);

    /* A source from before it had the keys is not given them. */
    server_fail_over(split.b->server, old_b);
    assert_contains(shardctl_fails(split.bed, "resume")->err, "lacks keys");
    expect_sqlstate(as_application(split.b), "SR001",
                    "SELECT shardring.enter(shardring.token(%d), 2)", key);
    server_fail_over(split.b->server, new_b);

    /* A target from before it gave them away takes writes. */
    server_fail_over(split.a->server, old_a);
    write_note(stale, key, "on a");
    struct mover *mover = mover_start(split.bed, LIST("resume"), "settle");
    assert_string_equal(kept_on(split.a), text_of("%d|on a", key));
    assert_contains(mover_finish(mover), "salvage_");
    assert_at_rest(split.bed);
    assert_string_equal(served_body(&split, key), "old");
}

static void target_keeps_its_keys_if_the_source_never_had_them(void **state)
{
    (void)state;
    const struct split split = split_before("mark", "b");
    const char *old_b = server_lagging_standby(split.b->server);
    const int key = moving_key(&split, 0);

    mover_finish(split.mover);
    mover_kill(mover_start(split.bed, LIST("remove", "b"), "purge"));
    server_fail_over(split.b->server, old_b);

    assert_contains(shardctl_fails(split.bed, "resume")->err, "forgotten its cutover to \"a\"");
    assert_string_equal(served_body(&split, key), "old");
    assert_finishes(&split);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_CASE("target_that_lost_the_last_round_before_settle_gives_the_keys_back",
                  target_that_lost_the_last_round_gives_the_keys_back, "settle"),
        TEST_CASE("target_that_lost_the_last_round_before_the_purge_gives_the_keys_back",
                  target_that_lost_the_last_round_gives_the_keys_back, "purge"),
        TEST(writes_on_a_target_with_another_receipt_are_kept),
        TEST(source_that_lost_the_cutover_repeats_it_and_keeps_its_own_writes),
        TEST(write_that_is_open_on_the_target_is_waited_for),
        TEST(router_that_saw_a_lost_cutover_finds_the_source_again),
        TEST_CASE("copy_of_a_write_that_the_source_lost_is_kept_by_resume",
                  copy_of_a_write_that_the_source_lost_is_kept, "resume"),
        TEST_CASE("copy_of_a_write_that_the_source_lost_is_kept_by_abort",
                  copy_of_a_write_that_the_source_lost_is_kept, "abort"),
        TEST(failover_before_the_first_round_and_restart_after_it_keep_nothing),
        TEST(target_that_lost_a_round_is_copied_again_despite_a_clash),
        TEST(shards_that_lost_the_fill_are_filled_again),
        TEST(purge_waits_for_a_standby_that_is_away_and_an_unknown_one_stops_the_change),
        TEST(older_backup_is_refused_until_it_is_brought_into_line),
        TEST(writes_during_an_earlier_arrival_do_not_pass_for_a_lost_cutover),
        TEST(older_backups_in_a_move_back_lose_no_row),
        TEST(target_keeps_its_keys_if_the_source_never_had_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
