/* Giving up a shard that is gone, at rest and in the middle of a move. */
#include <inttypes.h>

#include "tests/support/stages/timing_stage.h"

static void destroy(const struct database *shard)
{
    run_sql(server_connect(shard->server), "DROP DATABASE %s (FORCE)", shard->name);
}

static int64_t count_notes(struct database *shard)
{
    return query_integer(as_superuser(shard), "SELECT count(*) FROM notes");
}

/* The only shard that is left serves any key, by a ring that no lost shard can have published. */
static void assert_inherits_all(const struct split *split, const char *heir, int64_t epoch_before)
{
    shardring *router = testbed_router(split->bed, NULL);
    PGconn *shard = as_application(testbed_shard(split->bed, heir));

    assert_at_rest(split->bed);
    assert_string_equal(query_text(shard, "SELECT name FROM shardring.shards"), heir);
    assert_true(query_integer(shard, "SELECT epoch FROM shardring.map") >= epoch_before + 2);
    run_sql(shard, "INSERT INTO notes SELECT -n, n FROM generate_series(1, %d) AS n", NOTES);
    for (int key = 1; key <= NOTES; key++)
        assert_string_equal(shardring_locate(router, shardring_key_int(key)), heir);
}

static int64_t epoch_on(struct database *shard)
{
    return query_integer(as_superuser(shard), "SELECT epoch FROM shardring.map");
}

static void assert_salvaged(const struct split *split, struct database *shard, const char *notes)
{
    const char *table =
        query_text(as_operator(shard), "SELECT oid::regclass FROM pg_class"
                                       " WHERE relname ~ '^salvage_' AND relkind = 'r'");

    assert_int_equal(count_moving_notes(split, shard), 0);
    assert_string_equal(query_text(as_operator(shard),
                                   "SELECT count(*), md5(string_agg(s::text, ',' ORDER BY id))"
                                   "  FROM %s AS s",
                                   table),
                        notes);
    expect_sqlstate(as_application(shard), "42501", "SELECT FROM %s", table);
}

static void idle_shard_is_given_up_only_once_it_stops_answering(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_use(bed, "b", database_new(server_new(NULL, NULL)));
    const struct split split = split_begin(bed, plain_notes, "close");
    mover_finish(split.mover);
    const int64_t epoch = epoch_on(split.a), kept = count_notes(split.a);

    assert_contains(shardctl_fails(bed, "remove", "b", "--lost", "--yes")->err, "still answers");
    server_crash(split.b->server);
    assert_contains(shardctl_fails(bed, "remove", "b", "--lost")->err, "--yes");
    assert_int_equal(epoch_on(split.a), epoch);

    json_t *report = shardctl_json(bed, "remove", "b", "--lost", "--yes");
    assert_string_equal(json_text_at(report, "change.lost.0.source"), "b");
    assert_contains(split.moves,
                    text_of("[%" PRId64 ",", json_integer_at(report, "change.lost.0.ranges.0.0")));
    assert_int_equal(count_notes(split.a), kept);
    assert_inherits_all(&split, "a", epoch);
}

static void armed_target_of_a_lost_source_keeps_its_acknowledged_writes(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "settle");
    const int key = moving_key(&split, 0);
    const int64_t unheard = epoch_on(split.a);

    /* Only the source knows of the cutover, and a router that it has told. */
    mover_kill(split.mover);
    assert_int_equal(epoch_on(split.b), unheard - 1);
    run_sql(as_application(split.b),
            "SELECT shardring.enter(shardring.token(%d::int8), %" PRId64 ");"
            "UPDATE notes SET body = 'acknowledged' WHERE owner = %d",
            key, unheard, key);
    const char *notes = moving_notes(&split, split.b);
    destroy(split.a);

    assert_contains(shardctl_ok(split.bed, "remove", "a", "--lost", "--yes")->out,
                    "the target was armed");
    assert_string_equal(moving_notes(&split, split.b), notes);
    assert_string_equal(body_on(split.b, key), "acknowledged");
    assert_inherits_all(&split, "b", unheard - 1);
}

static void armed_target_keeps_its_ranges_when_the_command_is_run_again(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "close");

    mover_finish(split.mover);
    struct database *c = testbed_shard(split.bed, "c");
    mover_kill(mover_add(split.bed, "c", "settle"));
    const int64_t key = query_integer(as_superuser(c), "SELECT min(owner) FROM notes");
    destroy(split.a);

    /* The first try dies once it has wound the move down, before any shard has the new ring. */
    run_sql(as_superuser(split.b),
            "%s; CREATE TRIGGER gate AFTER UPDATE ON shardring.cluster EXECUTE FUNCTION gate();"
            "SELECT pg_advisory_lock(7)",
            create_gate);
    struct process *first = shardctl_start(split.bed, "remove", "a", "--lost", "--yes");
    await_gate(split.b);
    process_signal(first, SIGKILL);
    process_wait(first);
    run_sql(as_superuser(split.b), "SELECT pg_advisory_unlock(7)");

    shardctl_ok(split.bed, "remove", "a", "--lost", "--yes");
    assert_string_equal(shardring_locate(testbed_router(split.bed, NULL), shardring_key_int(key)),
                        "c");
    assert_at_rest(split.bed);
}

static void copy_from_a_lost_source_is_set_aside_although_the_operator_dies(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "verify");
    const char *notes = moving_notes(&split, split.b);
    const int64_t epoch = epoch_on(split.b);

    mover_kill(split.mover);
    destroy(split.a);
    mover_kill(mover_start(split.bed, LIST("lose", "a"), "wind-down"));
    mover_kill(mover_start(split.bed, LIST("resume"), "close"));

    assert_contains(shardctl_ok(split.bed, "resume")->out, "A copy survives on shard \"b\"");
    assert_salvaged(&split, split.b, notes);
    assert_inherits_all(&split, "b", epoch);
}

static void move_to_a_target_lost_before_the_cutover_is_undone(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "cut-over");
    const int64_t epoch = epoch_on(split.a);

    mover_kill(split.mover);
    destroy(split.b);

    assert_contains(shardctl_ok(split.bed, "remove", "b", "--lost", "--yes")->out,
                    "a -> b: undone");
    assert_int_equal(count_notes(split.a), NOTES);
    assert_inherits_all(&split, "a", epoch);
}

static void old_rows_of_a_target_lost_after_the_cutover_are_set_aside(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "purge");
    const char *notes = moving_notes(&split, split.a);
    const int64_t epoch = epoch_on(split.a);

    mover_kill(split.mover);
    destroy(split.b);

    assert_contains(shardctl_ok(split.bed, "remove", "b", "--lost", "--yes")->out,
                    "A copy survives on shard \"a\"");
    assert_salvaged(&split, split.a, notes);
    assert_inherits_all(&split, "a", epoch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(idle_shard_is_given_up_only_once_it_stops_answering),
        TEST(armed_target_of_a_lost_source_keeps_its_acknowledged_writes),
        TEST(armed_target_keeps_its_ranges_when_the_command_is_run_again),
        TEST(copy_from_a_lost_source_is_set_aside_although_the_operator_dies),
        TEST(move_to_a_target_lost_before_the_cutover_is_undone),
        TEST(old_rows_of_a_target_lost_after_the_cutover_are_set_aside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
