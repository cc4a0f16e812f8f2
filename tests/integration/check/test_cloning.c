/* A new shard gets all of an old schema, and none of a provider's, or is refused first by name. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/link.h"
#include "tests/support/stages/refusals.h"

#define NOTES                                            \
    "CREATE TABLE notes (k int PRIMARY KEY, body text);" \
    "INSERT INTO notes SELECT generate_series(1, 100), 'text';"

#define ACCEPT "--accept", "unregistered"

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

static PGconn *above(struct testbed *bed, const char *shard)
{
    return as_superuser(testbed_shard(bed, shard));
}

static struct testbed *found_with_notes(const char *more)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, text_of(NOTES "%s", more));
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    return bed;
}

static json_t *problems_of_adding(struct testbed *bed)
{
    return findings_of(1, bed, "add", "b", testbed_dsn(bed, "b"), "--dry-run", ACCEPT);
}

static const char awkward[] =
    "CREATE SCHEMA \"Add-ons\"; CREATE EXTENSION ltree SCHEMA \"Add-ons\";"
    "CREATE EXTENSION citext; SET search_path = public, \"Add-ons\";"
    "CREATE TABLE tree (path ltree); CREATE TRIGGER moved BEFORE UPDATE ON tree FOR EACH ROW"
    "    WHEN (old.path IS DISTINCT FROM new.path)"
    "    EXECUTE FUNCTION suppress_redundant_updates_trigger();"
    "CREATE VIEW alike AS SELECT NULLIF('a'::citext, 'A'::citext) IS NULL AS is_null;"
    "CREATE FUNCTION text_of_a_dump() RETURNS text LANGUAGE sql AS $$SELECT ';\n"
    "\\restrict x\n--\n-- Name: x; Type: SCHEMA; Schema: -; Owner: postgres\n--\n\n"
    "CREATE SCHEMA x;\nSET a = b;'$$;"
    "CREATE FUNCTION two() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END;"
    "CREATE TABLE \"Add-ons\".theirs ()";

static void schema_that_its_own_dump_cannot_restore_is_cloned(struct testbed *bed)
{
    const char *query = "SELECT is_null, text_of_a_dump(), two(),"
                        "       has_schema_privilege('keeper', 'Add-ons', 'CREATE') FROM alike";
    assert_string_equal(query_text(on(bed, "b"), "%s", query),
                        query_text(on(bed, "a"), "%s", query));
    assert_true(query_bool(on(bed, "b"), "TABLE alike"));
}

static void index_on_a_function_that_needs_the_search_path_is_cloned_or_named(void **state)
{
    (void)state;
    struct testbed *bed = found_with_notes(
        "CREATE SCHEMA attic; CREATE FUNCTION attic.helper(text) RETURNS text IMMUTABLE RETURN $1;"
        "CREATE TABLE tags (k int NOT NULL, name text);"
        "CREATE FUNCTION tidy(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1';"
        "CREATE INDEX tidied ON tags (tidy(name)); SET search_path = public, attic;"
        "CREATE OR REPLACE FUNCTION tidy(text) RETURNS text IMMUTABLE LANGUAGE sql"
        "    AS 'SELECT helper($1)'");

    expect_problems(problems_of_adding(bed),
                    CAUSES({"cannot clone index \"tidied\"", "CREATE INDEX", "SET search_path"}));
    if (PQserverVersion(on(bed, "a")) >= 170000)
        return;

    run_sql(on(bed, "a"), "ALTER DATABASE %s SET search_path = \"$user\", public, attic",
            testbed_shard(bed, "a")->name);
    shardctl_ok(bed, "table", "add", "tags", "--key", "k");
    json_t *findings = problems_of_adding(bed);
    expect_problems(findings, CAUSES({"search path of the new shard lacks attic", "tidy", NULL}));
    follow_hints(on(bed, "b"), findings);
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--dry-run", ACCEPT);
}

static void schema_past_the_lock_table_is_refused_with_a_value_that_does(void **state)
{
    (void)state;
    struct testbed *bed = found_with_notes(
        "CREATE TABLE days (k int PRIMARY KEY, body text) PARTITION BY LIST (k);"
        "DO $$BEGIN FOR i IN 1..250 LOOP"
        "    EXECUTE format('CREATE TABLE day_%s PARTITION OF days FOR VALUES IN (%1$s)', i);"
        "END LOOP; END$$");
    struct server *small = server_new(NULL, "max_locks_per_transaction = 10\nmax_connections = 10");

    testbed_use(bed, "b", database_new(small));
    json_t *refusal =
        expect_finding(problems_of_adding(bed), "problem",
                       (struct cause){"cannot clone", NULL, "max_locks_per_transaction"});
    const char *hint = json_text_at(refusal, "hint");

    run_sql(above(bed, "b"), "ALTER SYSTEM SET max_locks_per_transaction = %ld",
            strtol(hint + strcspn(hint, "123456789"), NULL, 10));
    server_restart(small);
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--dry-run", ACCEPT);
}

/* What an extension's script would do, which a test cannot install. */
static void make_extension(PGconn *superuser)
{
    run_sql(superuser, "CREATE SCHEMA addon; GRANT ALL ON SCHEMA addon TO app_owner;"
                       "CREATE EXTENSION tcn SCHEMA addon; CREATE TYPE report AS (n int);"
                       "CREATE TABLE config (id serial PRIMARY KEY, value json, marks int[]);"
                       "INSERT INTO config VALUES (-2, '2'), (-1, '1');"
                       "ALTER EXTENSION tcn ADD TYPE report; ALTER EXTENSION tcn ADD TABLE config;"
                       "ALTER EXTENSION tcn ADD SEQUENCE config_id_seq;"
                       "UPDATE pg_extension SET extconfig = '{config,config_id_seq}'::regclass[],"
                       "    extcondition = '{WHERE id > -2,\"\"}' WHERE extname = 'tcn'");
}

static void extensions_rows_and_user_mappings_arrive_or_are_refused(void **state)
{
    (void)state;
    struct testbed *bed = found_with_notes("");
    static const char grant[] = "GRANT ALL ON ALL ROUTINES IN SCHEMA addon TO app_user";
    static const char server[] = "CREATE SERVER remote FOREIGN DATA WRAPPER wrapper;";
    static const char mapping[] = "CREATE USER MAPPING FOR app_user SERVER remote OPTIONS (a 'b');";

    for (const char *const *shard = LIST("a", "b"); *shard; shard++) {
        make_extension(above(bed, *shard));
        run_sql(above(bed, *shard), "CREATE FOREIGN DATA WRAPPER wrapper;"
                                    "GRANT USAGE ON FOREIGN DATA WRAPPER wrapper TO app_owner");
    }
    run_sql(above(bed, "a"), "INSERT INTO config VALUES (DEFAULT, 'null', '[0:0]={7}');"
                             "UPDATE config SET value = '\"changed\"' WHERE id = -1");
    run_sql(on(bed, "a"), "%s%s CREATE USER MAPPING FOR PUBLIC SERVER remote OPTIONS (c 'd')",
            server, mapping);
    /* Without this table, the new shard's schema looks like a provider's. */
    run_sql(on(bed, "a"), "CREATE TABLE addon.template ()");
    run_sql(above(bed, "a"), "%s", grant);
    expect_problems(problems_of_adding(bed),
                    CAUSES({"who may do what", "addon.", NULL},
                           {"USER MAPPING FOR app_user SERVER remote", "hidden", "CREATE USER"},
                           {"may not read table public.config_id_seq", NULL, "GRANT SELECT"}));

    for (const char *const *shard = LIST("a", "b"); *shard; shard++)
        run_sql(above(bed, *shard), "GRANT ALL ON config_id_seq TO app_owner");
    run_sql(above(bed, "b"), "%s", grant);
    run_sql(on(bed, "b"), "%s%s", server, mapping);
    expect_problems(problems_of_adding(bed),
                    CAUSES({"contents of public.config", NULL, "GRANT SELECT, INSERT, UPDATE"}));

    for (const char *const *shard = LIST("a", "b"); *shard; shard++)
        run_sql(above(bed, *shard), "GRANT ALL ON config TO app_owner");
    const char *before = database_dump(testbed_shard(bed, "b"));
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--dry-run", ACCEPT);
    assert_string_equal(database_dump(testbed_shard(bed, "b")), before);

    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), ACCEPT);
    for (const char *const *query =
             LIST("SELECT * FROM config ORDER BY id", "SELECT nextval('config_id_seq')",
                  "SELECT usename, umoptions FROM pg_user_mappings ORDER BY 1");
         *query; query++)
        assert_string_equal(query_text(above(bed, "b"), "%s", *query),
                            query_text(above(bed, "a"), "%s", *query));
}

static void assert_views_are_fresh(PGconn *shard)
{
    assert_string_equal(
        query_text(shard, "SELECT * FROM a_sum, by_function, day"),
        query_text(shard, "SELECT n, n, date '2000-01-02' FROM count_notes() AS n"));
    assert_false(
        query_bool(shard, "SELECT ispopulated FROM pg_matviews WHERE matviewname = 'unfilled'"));
}

static const char views[] =
    "CREATE MATERIALIZED VIEW keys AS SELECT k FROM notes; CREATE UNIQUE INDEX ON keys (k);"
    "CREATE VIEW plain AS TABLE keys; CREATE MATERIALIZED VIEW a_sum AS SELECT count(*) FROM "
    "plain;"
    "CREATE FUNCTION count_notes() RETURNS int8 LANGUAGE sql"
    "    AS 'SELECT count(*) FROM public.notes';"
    "CREATE MATERIALIZED VIEW by_function AS SELECT count_notes(); SET TimeZone = 'Asia/Tokyo';"
    "CREATE MATERIALIZED VIEW day AS SELECT (timestamptz '2000-01-01 23:00Z')::date;"
    "CREATE MATERIALIZED VIEW unfilled AS TABLE notes WITH NO DATA;"
    "CREATE MATERIALIZED VIEW brittle AS SELECT 1 / (count(*) / 100) FROM notes";

static void materialized_views_follow_the_rows(struct testbed *bed)
{
    assert_views_are_fresh(on(bed, "a"));
    assert_views_are_fresh(on(bed, "b"));
}

static const char sequences[] =
    "CREATE SEQUENCE weekday MAXVALUE 7 CYCLE; SELECT setval('weekday', 6);"
    "CREATE SEQUENCE wraps AS int CYCLE; CREATE TABLE jobs (id int DEFAULT nextval('wraps') "
    "UNIQUE);"
    "CREATE SEQUENCE high START 2000000000; SELECT setval('high', 5);"
    "CREATE SEQUENCE low INCREMENT -1 START -2000000000; SELECT setval('low', -5)";

static void sequences_that_cycle_or_start_high_work(struct testbed *bed)
{
    const char *draw = "SELECT nextval('weekday'), nextval('weekday'), nextval('wraps') < 1e9,"
                       "       nextval('high') < 1e9, nextval('low') > -1e9";

    assert_string_equal(query_text(on(bed, "a"), "%s", draw), "7|1|t|t|t");
    assert_string_equal(query_text(on(bed, "b"), "%s", draw), "7|1|f|f|f");
    shardctl_ok(bed, "verify");
}

/* Two databases of one provider, the second of a later make. */
static void provide(PGconn *superuser, const char *more)
{
    run_sql(
        superuser,
        "CREATE SCHEMA \"Auth\"; GRANT USAGE ON SCHEMA \"Auth\" TO PUBLIC;"
        "CREATE TABLE \"Auth\".tokens (id bigserial PRIMARY KEY, k int);"
        "INSERT INTO \"Auth\".tokens (k) VALUES (random() * 1e9);"
        "CREATE FUNCTION \"Auth\".uid() RETURNS int SECURITY DEFINER RETURN 1;"
        "ALTER TABLE \"Auth\".tokens OWNER TO provider;"
        "CREATE TABLE \"Auth\".messages (id serial); ALTER TABLE \"Auth\".messages OWNER TO lent;"
        "CREATE TABLE heartbeat (); CREATE FUNCTION watch() RETURNS event_trigger"
        "    LANGUAGE plpgsql AS 'BEGIN END'; COMMENT ON FUNCTION watch IS 'theirs';"
        "CREATE EVENT TRIGGER watch ON sql_drop EXECUTE FUNCTION watch(); %s",
        more);
}

static void what_the_provider_owns_is_left_alone(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    run_sql(above(bed, "a"), "CREATE ROLE provider; CREATE ROLE lent; GRANT lent TO app_owner");
    provide(above(bed, "a"), "CREATE TYPE \"Auth\".level AS ENUM ('one')");
    run_sql(on(bed, "a"), NOTES "CREATE POLICY own ON notes USING (k = \"Auth\".uid())");
    shardctl_ok(bed, "init");
    assert_lacks(testbed_add(bed, "a")->err, "Auth");
    assert_lacks(shardctl_ok(bed, "table", "suggest", "k")->out, "Auth");
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");

    /* An owner is a provider only if every database has its objects. */
    expect_finding(problems_of_adding(bed), "problem",
                   (struct cause){"their owner provider", "\"Auth\".tokens", NULL});

    provide(above(bed, "b"),
            "CREATE TYPE \"Auth\".level AS ENUM ('one', 'two'); CREATE SEQUENCE \"Auth\".later;"
            "GRANT SELECT ON \"Auth\".tokens TO app_user;"
            "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app_user;"
            "ALTER TABLE \"Auth\".tokens ENABLE ROW LEVEL SECURITY");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), ACCEPT);
    assert_int_equal(query_integer(above(bed, "b"), "SELECT nextval('\"Auth\".messages_id_seq')"),
                     1);
    shardctl_ok(bed, "verify");

    /* It might be another team's. */
    expect_problems(findings_of(1, bed, "remove", "a"),
                    CAUSES({"\"Auth\".tokens has rows", NULL, "--leave-unregistered"}));
}

static void creator_of_a_role_is_told_how_to_become_it(void **state)
{
    (void)state;
    struct server *server = server_new(postgres_bin_newer(), NULL);
    struct testbed *bed = found_with_notes("CREATE TABLE theirs ()");

    testbed_use(bed, "b", database_new(server));
    run_sql(above(bed, "a"), "CREATE ROLE keeper; GRANT keeper TO app_owner;"
                             "ALTER TABLE theirs OWNER TO keeper");
    run_sql(above(bed, "b"), "ALTER ROLE app_owner CREATEROLE");
    run_sql(on(bed, "b"), "SET createrole_self_grant = inherit; CREATE ROLE keeper");

    json_t *findings = problems_of_adding(bed);
    expect_problems(findings, CAUSES({"their owner keeper", NULL, "SET TRUE"}));
    follow_hints(on(bed, "b"), findings);
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--dry-run", ACCEPT);
}

/* Up to the first step of the move. The source is near, as pg_dump asks it about each object. */
static int64_t round_trips_to_fill(int tables)
{
    struct testbed *bed = testbed_new();
    const char **command = test_memory(((size_t)tables + 5) * sizeof *command);
    const char *schema = "";

    memcpy(command, LIST("table", "add", "--key", "k"), 4 * sizeof *command);
    for (int i = 0; i < tables; i++) {
        command[4 + i] = text_of("t%d", i);
        schema = text_of("%s CREATE TABLE t%d (k serial PRIMARY KEY);", schema, i);
    }
    testbed_found(bed, schema);
    process_expect(shardctl_launch(bed, (struct launch){.arguments = command}), 0);

    const struct link *link = testbed_behind_link(bed, "b", 0);
    mover_kill(mover_add(bed, "b", "mark"));
    return link_round_trips(link);
}

static void fill_takes_no_round_trip_for_each_table(void **state)
{
    (void)state;
    const int64_t few = round_trips_to_fill(2);

    assert_in_range(round_trips_to_fill(22), 1, few + 15);
}

static void whole_schema_arrives_by_one_clone(void **state)
{
    (void)state;
    struct testbed *bed = found_with_notes(text_of("%s; %s; %s", awkward, views, sequences));

    run_sql(above(bed, "a"), "CREATE ROLE keeper; GRANT keeper TO " OPERATOR_USER ";"
                             "ALTER TABLE \"Add-ons\".theirs OWNER TO keeper");
    run_sql(on(bed, "b"), "CREATE FUNCTION two() RETURNS int RETURN 0");
    for (const char *const *shard = LIST("a", "b"); *shard; shard++)
        run_sql(on(bed, *shard), "ALTER DATABASE %s SET TimeZone = 'Asia/Tokyo'",
                testbed_shard(bed, *shard)->name);

    /* The tables that the trial has made are those that stay. */
    struct mover *mover = mover_start(
        bed,
        LIST("add", "b", testbed_dsn(bed, "b"), "accept", "cycle,materialized-view,unregistered"),
        "schema");
    const char *locked = query_text(on(bed, "b"), "SELECT array_agg(relation) FROM pg_locks");
    assert_contains(mover_finish(mover), "view public.brittle cannot be read");
    expect_sqlstate(on(bed, "a"), "55000", "TABLE brittle");
    assert_true(query_bool(on(bed, "b"), "SELECT 'jobs'::regclass = ANY ('%s'::oid[])", locked));

    schema_that_its_own_dump_cannot_restore_is_cloned(bed);
    materialized_views_follow_the_rows(bed);
    sequences_that_cycle_or_start_high_work(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(whole_schema_arrives_by_one_clone),
        TEST(index_on_a_function_that_needs_the_search_path_is_cloned_or_named),
        TEST(schema_past_the_lock_table_is_refused_with_a_value_that_does),
        TEST(extensions_rows_and_user_mappings_arrive_or_are_refused),
        TEST(what_the_provider_owns_is_left_alone),
        TEST(creator_of_a_role_is_told_how_to_become_it),
        TEST(fill_takes_no_round_trip_for_each_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
