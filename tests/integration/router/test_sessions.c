/* What a caller leaves in a session, LISTEN, and a statement's own settings. */
#include "router/base/error.h"
#include "tests/support/pooler.h"
#include "tests/support/stages/router_stage.h"

/* Enough for a statement to be inspected, prepared and run from the cache. */
enum { RUNS = 4 };

static const char objects[] =
    "CREATE SEQUENCE tickets; GRANT USAGE ON SEQUENCE tickets TO PUBLIC;"
    "CREATE FUNCTION litter() RETURNS int LANGUAGE plpgsql AS $$ BEGIN"
    "  PERFORM set_config('app.tenant', 'first', false), nextval('public.tickets');"
    "  PERFORM pg_advisory_lock(7);"
    "  EXECUTE 'PREPARE mine AS SELECT 1';"
    "  EXECUTE 'DECLARE held CURSOR WITH HOLD FOR SELECT 1';"
    "  CREATE TEMP TABLE items (key int8, value int);"
    "  SET TimeZone = 'Asia/Tokyo'; SET statement_timeout = '5min'; SET client_encoding = LATIN1;"
    "  SET default_transaction_read_only = on; SET ROLE pg_monitor; SET search_path = pg_catalog;"
    "  RETURN 1; END $$;"
    "CREATE FUNCTION mark() RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN"
    "  PERFORM set_config('app.tenant', 'first', false), pg_advisory_lock(7);"
    "  RETURN 1; END $$;"
    "CREATE FUNCTION mark(int, int) RETURNS int LANGUAGE sql RETURN mark();"
    "CREATE FUNCTION mark_row() RETURNS trigger LANGUAGE plpgsql"
    "  AS 'BEGIN PERFORM mark(); RETURN NEW; END';"
    "CREATE VIEW marking AS SELECT mark(); GRANT SELECT ON marking TO PUBLIC;"
    "CREATE FUNCTION hear() RETURNS void LANGUAGE plpgsql AS 'BEGIN LISTEN news; END';"
    "CREATE FUNCTION has_lastval() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RETURN lastval() > 0;"
    "  EXCEPTION WHEN object_not_in_prerequisite_state THEN RETURN false; END $$";

static const char leftovers[] =
    "SELECT concat(nullif(current_setting('app.tenant', true), ''),"
    "  nullif(current_user, session_user), to_regclass('pg_temp.items'),"
    "  nullif(current_setting('client_encoding'), 'UTF8'), nullif(public.has_lastval(), false),"
    "  (SELECT 'zone' WHERE current_setting('TimeZone') = 'Asia/Tokyo'),"
    "  (SELECT 'read-only' WHERE current_setting('default_transaction_read_only')::bool),"
    "  (SELECT min(name) FROM pg_cursors WHERE is_holdable),"
    "  (SELECT min(name) FROM pg_prepared_statements WHERE name NOT LIKE 'shardring%'),"
    "  (SELECT min(channel) FROM pg_listening_channels() channel),"
    "  (SELECT min(locktype) FROM pg_locks WHERE locktype = 'advisory'))";

struct scene {
    struct stage *stage;
    shardring *router;
    PGconn *neighbour; /* another client of the pooler, or NULL */
};

/* The pooler has one server connection, and never resets it. */
static struct scene scene_new(void **state)
{
    struct scene scene = {.stage = stage_new(NULL, NULL)};
    struct database *a = scene.stage->a;
    const char *config = text_of("%s/pooled.ini", scratch_directory());

    run_sql(as_superuser(a), "GRANT pg_monitor TO %s", APPLICATION_USER);
    run_sql(as_operator(a), "%s", objects);
    run_sql(as_operator(scene.stage->b), "%s", objects);
    file_write(config, "");
    if (*state) {
        const struct pooler *pooler = pooler_new(a->server, "default_pool_size = 1\n");
        struct server front = {.port = pooler->port};

        file_write(config, text_of("[shard a]\ndsn = %s\n", pooler_dsn(pooler, a, AS_APPLICATION)));
        scene.neighbour = database_connect(database_on(a, &front), AS_APPLICATION);
    }
    scene.router = stage_router(
        scene.stage, LIST("config", config, "pool_size", "1", "statement_timeout", "1min"));
    return scene;
}

static void assert_clean(const struct scene *scene)
{
    if (scene->neighbour)
        assert_string_equal(query_text(scene->neighbour, "%s", leftovers), "");
    assert_string_equal(exec_ok(scene->router, LOW, leftovers), "");
    assert_string_equal(exec_ok(scene->router, LOW, "SHOW statement_timeout"), "1min");
}

static bool note_value(void *value, const char *shard, const PGresult *row)
{
    (void)shard;
    *(const char **)value = text_of("%s", PQgetvalue(row, 0, 0));
    return true;
}

static const char *value_of(PGresult *result)
{
    const char *value = NULL;

    assert_non_null(result);
    note_value(&value, NULL, result);
    PQclear(result);
    return value;
}

static void every_kind_of_call_leaves_a_clean_session(void **state)
{
    const struct scene scene = scene_new(state);
    shardring *router = scene.router;
    const char *backend = exec_ok(router, LOW, "SELECT pg_backend_pid()"), *value = NULL;
    const shardring_statement mark = {.sql = "SELECT mark()"};

    for (const char *const *sql =
             LIST("SET app.tenant = 'first'", "SET ROLE pg_monitor", "SELECT litter()",
                  "SELECT set_config('app.tenant', 'first', false)", "SELECT 1 INTO TEMP items",
                  "TABLE marking");
         *sql; sql++) {
        for (int i = 0; i < RUNS; i++) {
            exec_ok(router, LOW, *sql);
            assert_clean(&scene);
        }
    }
    exec_fails(router, LOW, "SELECT litter() / 0", SHARDRING_SQL);
    assert_clean(&scene);
    exec_fails(router, LOW, "INSERT INTO items VALUES (2, mark()), (2, 1)", SHARDRING_SQL);
    assert_clean(&scene);

    for (int commits = 0; commits < 2; commits++) {
        PGconn *connection = begin_ok(router, LOW, 0);

        run_sql(connection, "SELECT litter()");
        if (!scene.neighbour)
            PQclear(PQprepare(connection, "named", "SELECT 1", 0, NULL));
        if (commits)
            assert_true(shardring_commit(router, connection, NULL));
        else
            shardring_rollback(router, connection);
        assert_clean(&scene);
    }
    assert_true(shardring_fanout(router, &mark, note_value, &value, NULL));
    assert_clean(&scene);
    value_of(shardring_read_reference(router, &mark, NULL));
    assert_clean(&scene);
    value_of(shardring_write_reference(router, &mark, NULL));
    assert_clean(&scene);
    assert_string_equal(exec_ok(router, LOW, "SELECT pg_backend_pid()"), backend);

    if (scene.neighbour) {
        run_sql(scene.neighbour, "SET app.tenant = 'other'; CREATE TEMP TABLE items ()");
        assert_string_equal(exec_ok(router, LOW, leftovers), "");
    }
}

static void statements_of_one_batch_share_nothing(void **state)
{
    const struct scene scene = scene_new(state);
    const shardring_statement statements[] = {
        {.key = LOW, .sql = "SELECT litter()"},
        {.key = LOW, .sql = leftovers, .flags = SHARDRING_SERIALIZABLE},
        {.key = LOW, .sql = "SELECT litter() / 0"},
        {.key = LOW, .sql = leftovers},
        {.key = LOW, .sql = "SELECT hear()"},
        {.key = LOW, .sql = leftovers}};
    PGresult *results[LENGTH(statements)];

    for (int run = 0; run < RUNS; run++) {
        assert_false(shardring_batch(scene.router, statements, LENGTH(statements), results, NULL));
        assert_string_equal(value_of(results[0]), "1");
        for (size_t i = 1; i < LENGTH(statements); i += 2)
            assert_string_equal(value_of(results[i]), "");
        assert_null(results[2]);
        assert_null(results[4]);
    }
    assert_clean(&scene);
}

static void function_that_a_statement_does_not_name_is_cleaned_up_after(void **state)
{
    const struct scene scene = scene_new(state);
    static const struct {
        const char *change, *sql;
    } cases[] = {
        {"CREATE CONSTRAINT TRIGGER late AFTER INSERT ON items INITIALLY DEFERRED"
         " FOR EACH ROW EXECUTE FUNCTION mark_row()",
         "INSERT INTO items VALUES (2, NULL)"},
        {"ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON items USING (mark() = 1)",
         "SELECT key FROM items"},
        {"CREATE OPERATOR ### (FUNCTION = mark, LEFTARG = int, RIGHTARG = int)", NULL},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        for (int run = 0; cases[i].sql && run < RUNS; run++)
            exec_ok(scene.router, LOW, cases[i].sql);
        run_sql(as_operator(scene.stage->a), "%s", cases[i].change);
        for (int run = 0; run < RUNS; run++) {
            exec_ok(scene.router, LOW, cases[i].sql ? cases[i].sql : "SELECT 1 ### 2");
            assert_clean(&scene);
        }
    }
}

static void listen_is_refused(void **state)
{
    const struct scene scene = scene_new(state);
    shardring *router = scene.router;

    for (const char *const *sql =
             LIST("/* */ listen news", "DO 'BEGIN LISTEN news; END'", "SELECT hear()");
         *sql; sql++) {
        assert_contains(shardring_error_message(exec_fails(router, LOW, *sql, SHARDRING_MISUSE)),
                        "LISTEN");
        assert_clean(&scene);
    }

    PGconn *connection = begin_ok(router, LOW, 0);
    run_sql(connection, "INSERT INTO items VALUES (2, 1); LISTEN news; SELECT 1");
    commit_fails(router, connection, SHARDRING_MISUSE);
    assert_string_equal(exec_ok(router, LOW, "SELECT count(*) FROM items"), "0");

    connection = begin_ok(router, LOW, 0);
    run_sql(connection, "SELECT hear()");
    assert_contains(shardring_error_message(commit_fails(router, connection, SHARDRING_MISUSE)),
                    "has committed");
    assert_clean(&scene);
}

static void settings_hold_for_their_statement_alone(void **state)
{
    const struct scene scene = scene_new(state);
    shardring *router = scene.router;
    static const char awkward[] = "NULL, {\"a\\'} \xc3\xa9";
    shardring_statement read = {.key = LOW,
                                .sql = "SELECT current_setting('app.tenant')",
                                .settings = LIST("app.other", "", "app.tenant", awkward)};
    const char *value = NULL;
    PGresult *result = NULL;

    for (int run = 0; run < RUNS; run++) {
        assert_string_equal(value_of(shardring_run(router, &read, NULL)), awkward);
        assert_true(shardring_batch(router, &read, 1, &result, NULL));
        assert_string_equal(value_of(result), awkward);
        assert_clean(&scene);
    }
    assert_string_equal(value_of(shardring_read_reference(router, &read, NULL)), awkward);
    assert_string_equal(value_of(shardring_write_reference(router, &read, NULL)), awkward);
    assert_true(shardring_fanout(router, &read, note_value, &value, NULL));
    assert_string_equal(value, awkward);
    assert_clean(&scene);

    read.sql = "SELECT to_char('01/02/2024'::date, 'MM')";
    read.settings = LIST("DateStyle", "MDY");
    for (int run = 0; run < RUNS; run++)
        assert_string_equal(value_of(shardring_run(router, &read, NULL)), "01");
    read.settings = LIST("DateStyle", "DMY");
    assert_string_equal(value_of(shardring_run(router, &read, NULL)), "02");
}

static void wrong_settings_and_unknown_fields_run_nothing(void **state)
{
    const struct scene scene = scene_new(state);
    static const char insert[] = "INSERT INTO items VALUES (2, 1)";
    const shardring_statement statements[] = {
        {.key = LOW, .sql = insert, .settings = LIST("ShardRing.epoch", "9")},
        {.key = LOW, .sql = insert, .settings = LIST("app.tenant")},
        {.key = LOW, .sql = insert, .settings = LIST("no_such_setting", "1")},
        {.key = LOW, .sql = insert, .reserved[5] = insert}};

    for (size_t i = 0; i < LENGTH(statements); i++)
        assert_null(shardring_run(scene.router, &statements[i], NULL));
    assert_string_equal(exec_ok(scene.router, LOW, "SELECT count(*) FROM items"), "0");
    assert_true(shardring_version() >= 200);
}

static void shard_without_the_upgrade_only_redirects(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);

    run_sql(as_operator(stage->a), "DROP FUNCTION shardring.clean");
    assert_contains(shardring_error_hint(exec_fails(router, LOW, "SELECT", SHARDRING_MISUSE)),
                    "shardctl upgrade");
    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->a);
    run_sql(as_operator(stage->b), "CALL shardring.assign('{[0,4294967296)}', 'settled')");
    exec_ok(stage_router(stage, NULL), LOW, "SELECT");
}

#define BOTH_WAYS(test) TEST(test), TEST_CASE(#test "_through_pgbouncer", test, "pooled")

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(every_kind_of_call_leaves_a_clean_session),
        BOTH_WAYS(statements_of_one_batch_share_nothing),
        BOTH_WAYS(listen_is_refused),
        BOTH_WAYS(settings_hold_for_their_statement_alone),
        TEST(function_that_a_statement_does_not_name_is_cleaned_up_after),
        TEST(shard_without_the_upgrade_only_redirects),
        TEST(wrong_settings_and_unknown_fields_run_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
