/* The application's transactions, begun and ended at the worst moments of a move. */
#include <string.h>

#include "tests/support/stages/timing_stage.h"

static const char *const levels[] = {"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"};
enum { LEVELS = 3 };

static const char *update_of(int key)
{
    return text_of("UPDATE notes SET body = 'new' WHERE owner = %d", key);
}

/* As a router does it, by the ring that shard a has now. */
static const char *entry_for(const struct split *split, int key)
{
    return text_of("SELECT shardring.enter(shardring.token(%d::int8), %s)", key,
                   query_text(as_superuser(split->a), "SELECT epoch FROM shardring.map"));
}

static const char *pid_of(const PGconn *session)
{
    return text_of("pid %d ", PQbackendPID(session));
}

static bool succeeds(PGconn *session, const char *sql)
{
    PGresult *result = PQexec(session, sql);
    const bool done = PQresultStatus(result) == PGRES_COMMAND_OK;

    PQclear(result);
    return done;
}

static void write_through(shardring *router, int key)
{
    PGresult *result =
        shardring_exec(router, shardring_key_int(key), update_of(key), 0, NULL, NULL);
    const bool one_row = result && strcmp(PQcmdTuples(result), "1") == 0;

    PQclear(result);
    assert_true(one_row);
}

struct transaction {
    PGconn *session;
    int key;
    bool late; /* it takes its snapshot before the step, and enters and writes after it */
    const char *entry;
};

/* Runs the step that the mover is held before, and adds the keys that were written to a list. */
static const char *write_across_step(const struct split *split, const char *next_step, int *key,
                                     const char *written)
{
    struct database *owner = is_cut_over(split) ? split->b : split->a;
    struct transaction open[2 * LEVELS];

    for (int i = 0; i < 2 * LEVELS; i++) {
        *key = moving_key(split, *key);
        open[i] = (struct transaction){database_connect(owner, AS_APPLICATION), *key, i >= LEVELS,
                                       entry_for(split, *key)};
        run_sql(open[i].session, "BEGIN ISOLATION LEVEL %s; SELECT 1", levels[i % LEVELS]);
        if (!open[i].late)
            run_sql(open[i].session, "%s; %s", open[i].entry, update_of(*key));
    }
    *key = moving_key(split, *key);
    run_sql(as_application(owner), "BEGIN; %s; %s; PREPARE TRANSACTION 'across'",
            entry_for(split, *key), update_of(*key));

    mover_release(split->mover, next_step);
    await_standstill(split, "pid ");
    for (int i = 0; i < 2 * LEVELS; i++) {
        const char *rest = open[i].late
                               ? text_of("%s; %s; COMMIT", open[i].entry, update_of(open[i].key))
                               : "COMMIT";

        if (succeeds(open[i].session, rest))
            written = text_of("%s, %d", written, open[i].key);
        else if (!open[i].late && i != LEVELS - 1)
            test_fail("a commit failed: %s", PQerrorMessage(open[i].session));
        test_release(open[i].session);
    }
    run_sql(as_application(owner), "COMMIT PREPARED 'across'");
    mover_await(split->mover);
    return text_of("%s, %d", written, *key);
}

static void write_that_is_open_across_any_step_ends_on_the_owner(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "mark");
    const int64_t moving = count_moving_notes(&split, split.a);
    const char *written = "0";
    int key = 0;

    for (const char *const *next =
             LIST("copy", "catch-up", "verify", "arm", "cut-over", "settle", "purge", "close");
         *next; next++)
        written = write_across_step(&split, *next, &key, written);
    mover_finish(split.mover);

    assert_string_equal(query_text(as_superuser(split.b),
                                   "SELECT id FROM notes WHERE (body = 'new') <> (id IN (%s))",
                                   written),
                        "");
    assert_int_equal(count_moving_notes(&split, split.b), moving);
    assert_int_equal(count_moving_notes(&split, split.a), 0);
}

static void write_from_before_the_mark_is_waited_for(struct split split)
{
    const int key = moving_key(&split, 0), prepared_key = moving_key(&split, key);
    PGconn *writer = as_application(split.a), *preparer = database_connect(split.a, AS_APPLICATION);

    run_sql(writer, "BEGIN; %s", update_of(key));
    run_sql(preparer, "BEGIN; %s", update_of(prepared_key));
    mover_release(split.mover, "cut-over");
    await_standstill(&split, pid_of(writer));
    run_sql(preparer, "PREPARE TRANSACTION 'late'");
    run_sql(writer, "COMMIT");
    await_standstill(&split, "prepared transaction 'late'");
    run_sql(preparer, "COMMIT PREPARED 'late'");
    mover_await(split.mover);

    assert_string_equal(body_on(split.b, key), "new");
    assert_string_equal(body_on(split.b, prepared_key), "new");
}

static void cutover_gives_way_to_a_holder_and_names_it(struct split split)
{
    const int held_key = moving_key(&split, NOTES / 2), other_key = moving_key(&split, held_key);
    shardring *router = testbed_router(split.bed, NULL);
    PGconn *holder = database_connect(split.a, AS_APPLICATION);

    run_sql(holder, "BEGIN; %s", entry_for(&split, held_key));
    mover_release(split.mover, "settle");
    mover_await_notice(split.mover, pid_of(holder));
    write_through(router, other_key);

    json_t *status = shardctl_json(split.bed, "status");
    assert_string_equal(json_text_at(status, "change.step"), "cut-over");
    assert_contains(json_text_at(status, "change.moves.0.blocked_by"), pid_of(holder));
    assert_in_range(json_integer_at(status, "change.moves.0.backlog"), 0, 1);
    assert_false(is_cut_over(&split));

    run_sql(holder, "%s; COMMIT", update_of(held_key));
    mover_finish(split.mover);
    assert_string_equal(body_on(split.b, held_key), "new");
    assert_string_equal(body_on(split.b, other_key), "new");
}

static void move_waits_for_open_transactions(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "mark");

    write_from_before_the_mark_is_waited_for(split);
    cutover_gives_way_to_a_holder_and_names_it(split);
}

static void old_snapshot_on_the_target_never_serves_a_moved_key(struct split split)
{
    const int key = moving_key(&split, 0);
    const char *stale_entry = entry_for(&split, key);
    PGconn *reader = as_application(split.b);

    run_sql(reader, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    run_sql(as_application(split.a), "%s", update_of(key));
    mover_release(split.mover, "purge");
    await_standstill(&split, pid_of(reader));

    assert_true(is_cut_over(&split));
    expect_sqlstate(reader, "SR001", "%s", stale_entry);
    run_sql(reader, "ROLLBACK");
    mover_await(split.mover);
    run_sql(reader, "%s", stale_entry);
    assert_string_equal(body_on(split.b, key), "new");
}

static void router_that_slept_through_a_move_back_stays_off_the_armed_target(struct split split)
{
    const int key = moving_key(&split, NOTES / 2);
    shardring *sleeper = testbed_router(split.bed, testbed_copy_catalog(split.bed));

    mover_finish(split.mover);
    shardctl_ok(split.bed, "remove", "b");
    split.mover = mover_add(split.bed, "b", "cut-over");
    assert_string_equal(shardring_locate(sleeper, shardring_key_int(key)), "b");

    write_through(sleeper, key);
    assert_string_equal(body_on(split.a, key), "new");
    mover_finish(split.mover);
    assert_string_equal(body_on(split.b, key), "new");
}

static void target_serves_nobody_too_early(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "cut-over");

    old_snapshot_on_the_target_never_serves_a_moved_key(split);
    router_that_slept_through_a_move_back_stays_off_the_armed_target(split);
}

static void old_shard_refuses_moved_keys_even_in_prepared_statements(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "mark");
    const int key = moving_key(&split, 0), stays = staying_key(&split, 0);
    shardring *router = testbed_router(split.bed, testbed_copy_catalog(split.bed));
    PGconn *psql = as_application(split.a);

    run_sql(psql, "PREPARE entry AS %s; PREPARE change AS %s", entry_for(&split, key),
            update_of(key));
    for (int i = 0; i < 10; i++) {
        run_sql(psql, "EXECUTE entry; EXECUTE change");
        write_through(router, key);
    }
    run_sql(psql, "UPDATE notes SET body = 'old'");
    mover_run_to(split.mover, "purge");

    expect_sqlstate(psql, "SR001", "EXECUTE entry");
    for (const char *const *sql =
             LIST("EXECUTE change", text_of("INSERT INTO notes VALUES (0, %d)", key),
                  text_of("DELETE FROM notes WHERE owner = %d", key));
         *sql; sql++)
        assert_contains(expect_sqlstate(psql, "SR002", "%s", *sql), "belongs to shard \"b\"");
    run_sql(psql, "%s", update_of(stays));
    write_through(router, key);

    assert_string_equal(body_on(split.a, stays), "new");
    assert_string_equal(body_on(split.a, key), "old");
    assert_string_equal(body_on(split.b, key), "new");
}

static void plain_role_logs_its_cascades_but_cannot_touch_the_log(void **state)
{
    (void)state;
    const struct split split =
        split_begin(NULL,
                    text_of("%s CREATE TABLE replies (note int REFERENCES notes ON DELETE CASCADE,"
                            "                         owner int NOT NULL);"
                            "INSERT INTO replies SELECT id, owner FROM notes;"
                            /* Whatever the operator makes from now on is open to all. */
                            "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC",
                            plain_notes),
                    "cut-over");
    const int key = moving_key(&split, 0);
    PGconn *application = as_application(split.a);
    const PGresult *logs = query_rows(application, "SELECT oid::regclass FROM pg_class"
                                                   " WHERE relkind = 'r' AND relname ~ '^log_'");

    assert_int_equal(PQntuples(logs), 1);
    for (int i = 0; i < PQntuples(logs); i++) {
        expect_sqlstate(application, "42501", "INSERT INTO %s DEFAULT VALUES",
                        PQgetvalue(logs, i, 0));
        expect_sqlstate(application, "42501", "DELETE FROM %s", PQgetvalue(logs, i, 0));
        expect_sqlstate(application, "42501", "SELECT FROM %s", PQgetvalue(logs, i, 0));
    }
    assert_false(query_bool(application, "SELECT bool_or(has_function_privilege(oid, 'EXECUTE'))"
                                         "  FROM pg_proc WHERE proname ~ '^note_'"));

    run_sql(application, "DELETE FROM notes WHERE owner = %d", key);
    const char *notes = moving_notes(&split, split.a);
    mover_finish(split.mover);

    assert_moved(&split, notes);
    assert_true(query_bool(as_superuser(split.b),
                           "SELECT ARRAY(SELECT note FROM replies ORDER BY 1)"
                           "     = ARRAY(SELECT id FROM notes ORDER BY 1)"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(write_that_is_open_across_any_step_ends_on_the_owner),
        TEST(move_waits_for_open_transactions),
        TEST(target_serves_nobody_too_early),
        TEST(old_shard_refuses_moved_keys_even_in_prepared_statements),
        TEST(plain_role_logs_its_cascades_but_cannot_touch_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
