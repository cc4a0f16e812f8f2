/* Changes beside the gateway's sessions on the shards, for which plain sessions stand in here. */
#include "migrations/shard/gateway_readers.h"
#include "tests/support/stages/timing_stage.h"

#define ENTER "SELECT shardring.enter(shardring.token(%d::int8), epoch) FROM shardring.map"
#define ENDING "the gateway to leave shard"

/* In an open transaction that has read what the gateway reads. */
static PGconn *reader_at(const struct database *shard, enum login login, const char *level)
{
    PGconn *session = database_connect(shard, login);

    run_sql(session,
            "SET application_name = '" GATEWAY_APPLICATION "'; BEGIN ISOLATION LEVEL %s;"
            "TABLE shardring.ranges; TABLE shardring.strays; TABLE notes",
            level);
    return session;
}

static PGconn *reader_on(const struct database *shard, enum login login)
{
    return reader_at(shard, login, "REPEATABLE READ");
}

static bool is_alive(struct database *shard, const PGconn *session)
{
    return query_bool(as_superuser(shard),
                      "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = %d)",
                      PQbackendPID(session));
}

static const char *pid_of(const PGconn *session)
{
    return text_of("pid %d (", PQbackendPID(session));
}

static struct testbed *notes_on_a(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, plain_notes);
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner", "--accept", "unique");
    return bed;
}

static void changes_that_need_no_lock_pass_over_readers(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");
    const char *notes = testbed_checksum(bed, "notes");
    PGconn *idle = reader_on(a, AS_OPERATOR),
           *working = reader_at(a, AS_APPLICATION, "SERIALIZABLE");

    (void)state;
    assert_true(PQsendQuery(working, "SELECT pg_sleep(600)"));
    assert_lacks(testbed_add(bed, "b")->err, GATEWAY_APPLICATION);

    PGconn *on_b = reader_on(b, AS_APPLICATION);
    const int64_t had = query_integer(on_b, "SELECT count(*) FROM notes");

    /* The gateway is no router, so a write to all shards stays atomic. */
    assert_string_equal(
        query_text(as_operator(b), "SELECT plain_router FROM shardring.preparing_role(false)"),
        "NULL");

    shardctl_ok(bed, "ddl", "CREATE TABLE tags (owner int PRIMARY KEY)");
    run_sql(reader_on(a, AS_OPERATOR), "TABLE tags");
    shardctl_ok(bed, "table", "add", "tags", "--key", "owner");
    shardctl_ok(bed, "index", "add", "notes_rank_key");
    shardctl_ok(bed, "shard", "set", "b", "--dsn", testbed_dsn(bed, "b"));
    shardctl_ok(bed, "remove", "b");
    assert_string_equal(testbed_checksum(bed, "notes"), notes);
    assert_int_equal(testbed_assert_placed(bed, "notes", "owner"), NOTES);

    /* Each snapshot still has the rows that its map gave the shard. */
    assert_in_range(had, 1, NOTES - 1);
    assert_int_equal(query_integer(on_b, "SELECT count(*) FROM notes"), had);
    assert_int_equal(query_integer(idle, "SELECT count(*) FROM notes"), NOTES);
    assert_true(is_alive(a, working));
    run_sql(as_superuser(a), "SELECT pg_terminate_backend(%d)", PQbackendPID(working));
}

static void a_writer_with_the_name_loses_no_row(void **state)
{
    const struct split split = split_begin(NULL, plain_notes, "mark");
    const int early_key = moving_key(&split, 0), late_key = moving_key(&split, early_key);
    const int last_key = moving_key(&split, late_key);
    PGconn *early = reader_on(split.a, AS_APPLICATION), *late = reader_on(split.a, AS_APPLICATION);
    PGconn *last = reader_on(split.a, AS_APPLICATION),
           *with_xid = reader_on(split.a, AS_APPLICATION);
    PGconn *with_lock = reader_on(split.a, AS_APPLICATION);

    (void)state;
    run_sql(late, ENTER, late_key);
    run_sql(last, ENTER, last_key);
    run_sql(early, ENTER, early_key);
    run_sql(early, "UPDATE notes SET body = 'new' WHERE owner = %d", early_key);
    run_sql(with_xid, "SELECT pg_current_xact_id()");
    run_sql(with_lock, "LOCK notes IN ROW EXCLUSIVE MODE");

    mover_release(split.mover, "verify");
    mover_await_notice(split.mover, pid_of(early));
    mover_await_notice(split.mover, pid_of(with_xid));
    mover_await_notice(split.mover, pid_of(with_lock));
    run_sql(early, "COMMIT");
    run_sql(with_xid, "COMMIT");
    run_sql(with_lock, "COMMIT");
    mover_await(split.mover);

    /* These two were passed over. One writes after the copy, and one after the cutover. */
    run_sql(late, "UPDATE notes SET body = 'new' WHERE owner = %d; COMMIT", late_key);
    const char *notes = moving_notes(&split, split.a);

    mover_run_to(split.mover, "purge");
    expect_sqlstate(last, "SR002", "UPDATE notes SET body = 'new' WHERE owner = %d", last_key);
    run_sql(last, "ROLLBACK");
    mover_finish(split.mover);
    assert_moved(&split, notes);
    assert_string_equal(body_on(split.b, early_key), "new");
    assert_string_equal(body_on(split.b, late_key), "new");
}

static void await_ended(struct database *shard, const PGconn *session)
{
    await_true(as_superuser(shard),
               "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = %d)",
               PQbackendPID(session));
}

static void revoke_signals(void *unused)
{
    (void)unused;
    PQclear(PQexec(server_shared_session(), "REVOKE pg_signal_backend FROM " OPERATOR_USER));
}

static void a_lock_ends_only_the_readers_that_the_operator_may_end(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a");
    PGconn *own = reader_on(a, AS_OPERATOR), *other = reader_on(a, AS_APPLICATION);
    PGconn *elsewhere = database_connect(a, AS_OPERATOR),
           *writer = database_connect(a, AS_OPERATOR);

    (void)state;
    run_sql(elsewhere,
            "SET application_name = '" GATEWAY_APPLICATION "'; BEGIN; TABLE shardring.map");
    assert_true(PQsendQuery(own, "SELECT pg_sleep(600)"));

    struct process *change = shardctl_start(bed, "ddl", "ALTER TABLE notes ADD tag text");
    process_await(change, "waiting for the gateway: ");
    process_await(change, pid_of(other));
    process_await(change, "run there: GRANT pg_signal_backend TO " OPERATOR_USER ";");

    /* It comes after the try, so only the watchdog of the next one can see it in the way. */
    run_sql(writer, "SET application_name = '" GATEWAY_APPLICATION "'; BEGIN;"
                    "UPDATE notes SET body = 'new' WHERE owner = 1");
    test_defer(revoke_signals, bed);
    run_sql(server_shared_session(), "GRANT pg_signal_backend TO " OPERATOR_USER);
    process_await(change, ENDING " \"a\": ending ");
    process_await(change, pid_of(writer));
    assert_true(is_alive(a, own) && is_alive(a, other));
    run_sql(writer, "COMMIT");

    process_expect(change, 0);
    await_ended(a, own);
    await_ended(a, other);
    run_sql(elsewhere, "COMMIT");
    assert_string_equal(query_text(as_operator(a), "SELECT body, tag FROM notes WHERE owner = 1"),
                        "new|NULL");
}

/* Each is too short to be ended for its own sake, and too long for a pause. */
static void readers_that_follow_each_other_do_not_keep_a_lock_away(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a");
    PGconn *older = reader_on(a, AS_OPERATOR);
    struct process *change =
        shardctl_start(bed, "--max-pause", "100ms", "table", "remove", "notes");

    (void)state;
    for (const int64_t deadline = test_deadline(); process_running(change);) {
        PGconn *newer = database_connect(a, AS_OPERATOR);

        PQclear(PQexec(newer, "SET application_name = '" GATEWAY_APPLICATION "'; BEGIN;"
                              "TABLE notes; SELECT pg_sleep(0.3)"));
        test_release(older);
        older = newer;
        test_wait(deadline, "the change");
    }
    assert_contains(process_expect(change, 0)->err, ENDING);
}

static void a_dry_run_ends_nobody_and_the_end_of_an_exemption_does(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");
    PGconn *on_a = reader_on(a, AS_OPERATOR);
    struct process *trial =
        shardctl_start(bed, "ddl", "--dry-run", "ALTER TABLE notes ADD tag text");

    /* This query lasts for longer than a real change would let it. */
    (void)state;
    process_await(trial, pid_of(on_a));
    run_sql(on_a, "SELECT pg_sleep(3.5); COMMIT");
    process_expect(trial, 0);

    run_sql(as_operator(a), "ALTER TABLE notes ADD CHECK (owner < 0) NOT VALID");

    struct mover *mover = mover_add(bed, "b", "close");
    PGconn *on_b = reader_on(b, AS_OPERATOR);

    assert_contains(mover_finish(mover), ENDING);
    await_ended(b, on_b);
}

static void a_concurrent_index_ends_readers_on_every_shard(void **state)
{
    struct testbed *bed = notes_on_a();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");

    (void)state;
    testbed_add(bed, "b");

    PGconn *on_a = reader_on(a, AS_OPERATOR), *on_b = reader_on(b, AS_OPERATOR);
    PGconn *superuser = reader_on(b, AS_SUPERUSER);
    struct process *change =
        shardctl_start(bed, "ddl", "CREATE INDEX CONCURRENTLY by_body ON notes (body)");

    process_await(change, text_of(ENDING " \"a\": ending %s", pid_of(on_a)));
    process_await(change, "Only a superuser can end");
    run_sql(superuser, "COMMIT");
    process_expect(change, 0);
    await_ended(a, on_a);
    await_ended(b, on_b);
    assert_true(query_bool(
        as_operator(b), "SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_body'::regclass"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(changes_that_need_no_lock_pass_over_readers),
        TEST(a_writer_with_the_name_loses_no_row),
        TEST(a_lock_ends_only_the_readers_that_the_operator_may_end),
        TEST(readers_that_follow_each_other_do_not_keep_a_lock_away),
        TEST(a_dry_run_ends_nobody_and_the_end_of_an_exemption_does),
        TEST(a_concurrent_index_ends_readers_on_every_shard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
