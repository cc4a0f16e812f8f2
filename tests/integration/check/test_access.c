/* A new shard is neither more open than the others nor less, however its schema was made. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/stages/refusals.h"

#define DIFFER "differ in who may do what"

static const char guarded[] =
    "CREATE SCHEMA \"In'ner\"; CREATE TYPE mood AS ENUM ('glad'); CREATE SEQUENCE tickets;"
    "CREATE TABLE notes (k int NOT NULL, id serial, tenant varchar(9), secret text)"
    "    PARTITION BY LIST (tenant);"
    "CREATE TABLE notes_all PARTITION OF notes DEFAULT; CREATE TABLE audit (line text);"
    "INSERT INTO notes SELECT generate_series(1, 40);"
    "CREATE FUNCTION tenant() RETURNS text LANGUAGE sql AS 'SELECT current_user';"
    "CREATE FUNCTION peek() RETURNS int LANGUAGE sql SECURITY DEFINER AS 'SELECT 1';"
    "CREATE VIEW mine WITH (security_invoker = on, security_barrier) AS"
    "    SELECT k, 'x' FROM notes WHERE tenant IN ('a', 'b') UNION SELECT 1, 'y';"
    "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; ALTER TABLE audit FORCE ROW LEVEL SECURITY;"
    "CREATE POLICY own ON notes TO app_user, CURRENT_USER USING ((tenant = tenant() OR k = 1)"
    "    AND tenant IN ('a', 'b') AND EXISTS (SELECT 1 FROM audit WHERE line = tenant));"
    "REVOKE ALL ON FUNCTION peek FROM PUBLIC; REVOKE ALL ON TYPE mood FROM PUBLIC;"
    "GRANT SELECT (k), INSERT ON notes TO app_user; GRANT ALL ON audit TO app_user;"
    "GRANT USAGE ON SCHEMA \"In'ner\" TO app_user WITH GRANT OPTION;"
    "REVOKE TRUNCATE ON audit FROM CURRENT_USER;";

static struct database *found_with(struct testbed *bed, const char *schema)
{
    struct database *a = testbed_shard(bed, "a");

    run_sql(as_operator(a), "%s", schema);
    shardctl_ok(bed, "init");
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    shardctl_ok(bed, "table", "add", "audit", "--local");
    return a;
}

/* Runs the statements that follow the hint's first line. */
static void mend(struct database *database, json_t *findings)
{
    json_t *finding = expect_finding(findings, "problem", (struct cause){DIFFER, NULL, NULL});

    run_sql(as_superuser(database), "%s", strchr(json_text_at(finding, "hint"), '\n'));
}

/* Every ACL outside the system's schemas and shardring's, as PostgreSQL stores it. */
static const char *grants_of(struct database *database)
{
    return query_text(
        as_superuser(database),
        "SELECT name, a.grantee::regrole::text, privilege_type, is_grantable FROM ("
        "    SELECT relname::text, coalesce(relacl, acldefault("
        "               CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::\"char\", relowner))"
        "      FROM pg_class WHERE relnamespace = 'public'::regnamespace"
        "    UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = 'notes'::regclass"
        "    UNION ALL SELECT proname, coalesce(proacl, acldefault('f', proowner))"
        "                FROM pg_proc WHERE pronamespace = 'public'::regnamespace"
        "    UNION ALL SELECT typname, coalesce(typacl, acldefault('T', typowner))"
        "                FROM pg_type WHERE typname = 'mood'"
        "    UNION ALL SELECT nspname, coalesce(nspacl, acldefault('n', nspowner))"
        "                FROM pg_namespace WHERE nspname !~ '^(pg_|shardring)'"
        "    UNION ALL SELECT concat(defaclobjtype, defaclnamespace::regnamespace), defaclacl"
        "                FROM pg_default_acl"
        "    UNION ALL SELECT '', coalesce(datacl, acldefault('d', datdba))"
        "                FROM pg_database WHERE datname = current_database()"
        ") AS o(name, acl), aclexplode(acl) a WHERE privilege_type <> 'MAINTAIN' ORDER BY 1, 2, 3");
}

static void each_difference_is_named_and_its_hint_mends_it(void **state)
{
    (void)state;
    static const struct {
        const char *sql, *detail;
    } damage[] = {
        {"ALTER TABLE notes DISABLE ROW LEVEL SECURITY", "notes has row-level security enabled"},
        {"ALTER TABLE audit NO FORCE ROW LEVEL SECURITY", "audit has row-level security forced"},
        {"ALTER POLICY own ON notes USING (tenant = tenant() OR k = 1 AND tenant IN ('a', 'b')"
         "    AND EXISTS (SELECT 1 FROM audit WHERE line = tenant))",
         "policy own"},
        {"ALTER VIEW mine RESET (security_invoker)", "mine has security_invoker = false"},
        {"ALTER VIEW mine RESET (security_barrier)", "mine has security_barrier = true"},
        {"CREATE OR REPLACE FUNCTION tenant() RETURNS text LANGUAGE sql AS 'SELECT 1'",
         "tenant(), as defined"},
        {"ALTER FUNCTION peek SECURITY INVOKER", "peek() is SECURITY DEFINER"},
        {"CREATE VIEW leak AS TABLE notes; GRANT SELECT ON leak TO PUBLIC", "view public.leak"},

        {"GRANT SELECT ON notes_all TO app_user", "SELECT on TABLE public.notes_all"},
        {"GRANT SELECT (secret) ON notes TO app_user", "SELECT (secret)"},
        {"REVOKE DELETE ON audit FROM app_user", "\"a\": app_user has DELETE"},
        {"GRANT EXECUTE ON FUNCTION peek TO PUBLIC", "\"b\": PUBLIC has EXECUTE"},
        {"GRANT USAGE ON TYPE mood TO PUBLIC", "TYPE public.mood"},
        {"GRANT UPDATE ON tickets TO app_user", "SEQUENCE public.tickets"},
        {"SET ROLE app_user; GRANT USAGE ON SCHEMA \"In'ner\" TO PUBLIC; RESET ROLE", "In'ner"},
        {"ALTER FUNCTION tenant OWNER TO app_user", "app_user owns ROUTINE public.tenant()"},
    };
    struct testbed *bed = testbed_new();
    struct database *a = found_with(bed, guarded), *b = testbed_shard(bed, "b");

    run_sql(as_operator(b), "%s TRUNCATE notes", guarded);
    for (size_t first = 0; first < 16; first += 8) {
        for (size_t i = first; i < first + 8; i++)
            run_sql(as_superuser(b), "%s", damage[i].sql);

        json_t *findings =
            first == 0 ? refused_add(bed, "b", b->dsn) : findings_of(1, bed, "verify");
        for (size_t i = first; i < first + 8; i++)
            expect_finding(findings, "problem", (struct cause){DIFFER, damage[i].detail, NULL});
        mend(b, findings);
        if (first == 0)
            testbed_add(bed, "b");
    }
    shardctl_ok(bed, "verify");
    run_sql(as_superuser(b), "DROP VIEW leak");
    assert_string_equal(grants_of(b), grants_of(a));

    run_sql(as_operator(b),
            "GRANT ALL ON ALL TABLES IN SCHEMA public TO app_user, PUBLIC, pg_monitor;"
            "GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO app_user, PUBLIC");
    expect_problems(findings_of(1, bed, "remove", "a"), CAUSES({DIFFER, "and 5 more", NULL}));
}

static void clone_gets_exactly_the_donors_grants(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = found_with(bed, guarded), *b = testbed_shard(bed, "b");

    run_sql(as_superuser(a), "CREATE ROLE guest");
    run_sql(as_operator(a),
            "REVOKE ALL ON DATABASE %s FROM PUBLIC; GRANT CONNECT ON DATABASE %s TO app_user;"
            "REVOKE ALL ON SCHEMA public FROM PUBLIC; GRANT USAGE ON SCHEMA public TO app_user;"
            "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;"
            "ALTER DEFAULT PRIVILEGES IN SCHEMA \"In'ner\" GRANT SELECT ON TABLES TO app_user",
            a->name, a->name);
    run_sql(as_application(a), "GRANT USAGE ON SCHEMA \"In'ner\" TO guest");
    run_sql(as_operator(b),
            "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO guest, app_user;"
            "ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO guest;"
            "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO PUBLIC;"
            "GRANT CREATE ON SCHEMA public TO PUBLIC");

    /* The operator may change neither another role's defaults nor another's database. */
    run_sql(as_superuser(b),
            "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO guest;"
            "ALTER DATABASE %s OWNER TO " SUPERUSER "; ALTER SCHEMA public OWNER TO app_owner;"
            "GRANT ALL ON DATABASE %s TO app_owner",
            b->name, b->name);
    json_t *findings = refused_add(bed, "b", b->dsn);
    expect_problems(findings, CAUSES({DIFFER, "PUBLIC has CONNECT", "FOR ROLE " SUPERUSER}));
    run_sql(as_superuser(b),
            "ALTER DEFAULT PRIVILEGES REVOKE SELECT ON TABLES FROM guest;"
            "ALTER DATABASE %s OWNER TO app_owner; ALTER SCHEMA public OWNER TO pg_database_owner",
            b->name);

    const char *before = grants_of(a), *state_before = testbed_state(bed);
    shardctl_ok(bed, "add", "b", b->dsn, "--dry-run");
    assert_string_equal(testbed_state(bed), state_before);

    struct mover *mover = mover_add(bed, "b", "reference");
    assert_string_equal(grants_of(b), before);
    mover_finish(mover);
    assert_false(
        query_bool(as_operator(b), "SELECT has_schema_privilege('guest', 'shardring', 'CREATE')"));
    shardctl_ok(bed, "ddl", "CREATE TABLE later (); CREATE FUNCTION later() RETURNS int RETURN 1");
    assert_string_equal(grants_of(b), grants_of(a));
    shardctl_ok(bed, "verify");
}

static void another_server_and_operator_make_no_difference(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *server = server_new(getenv("PG_BIN_NEWER"), NULL);
    struct database *b = database_new(server), *c = database_new(server);
    const char *dsn = server_dsn(server, b->name, "keeper", OPERATOR_PASSWORD);

    found_with(bed, guarded);
    run_sql(as_superuser(b),
            "CREATE ROLE keeper LOGIN PASSWORD '" OPERATOR_PASSWORD "';"
            "GRANT SET ON PARAMETER session_replication_role TO keeper;"
            "ALTER DATABASE %s OWNER TO keeper; SET ROLE keeper; %s TRUNCATE notes;"
            "GRANT ALL ON tickets TO keeper; RESET ROLE; ALTER ROLE app_user BYPASSRLS;"
            "GRANT pg_read_all_data TO app_user",
            b->name, guarded);

    json_t *findings = findings_of(1, bed, "add", "c", c->dsn);
    expect_problems(findings,
                    CAUSES({DIFFER, "app_user has BYPASSRLS", "REVOKE pg_read_all_data"}));
    mend(c, findings);
    shardctl_ok(bed, "add", "b", dsn, "c", c->dsn);
    shardctl_ok(bed, "verify");
}

static void dump_of_a_shards_schema_is_used(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = found_with(bed, guarded);
    const char *pg_dump = text_of("%s/pg_dump", a->server->bin);

    run_sql(as_operator(a), "ALTER TABLE audit NO FORCE ROW LEVEL SECURITY;"
                            "CREATE VIEW served AS SELECT k FROM notes WHERE shardring.owns(k);"
                            "GRANT SELECT ON served TO app_user;"
                            "CREATE INDEX ON notes_all (shardring.token(k))");
    for (const char *const *option = LIST("--no-owner", "--no-privileges"); *option; option++) {
        const char *name = *option + strlen("--no-");
        struct database *copy = testbed_shard(bed, name);

        database_restore(copy, AS_OPERATOR, run_program(pg_dump, "-s", *option, a->dsn)->out);
    }

    struct database *owner = testbed_shard(bed, "owner");
    run_sql(as_operator(owner), "CREATE TABLE shardring.salvage_1 AS SELECT 1;"
                                "CREATE MATERIALIZED VIEW kept AS SELECT shardring.token(1)");
    expect_problems(findings_of(1, bed, "add", "owner", owner->dsn),
                    CAUSES({"salvage_1 has rows", NULL, NULL}, {"view public.kept", NULL, NULL},
                           {"lacks some objects", "view public.kept", NULL}));
    run_sql(as_operator(owner), "DELETE FROM shardring.salvage_1; DROP MATERIALIZED VIEW kept");

    shardctl_ok(bed, "add", "owner", owner->dsn, "privileges", testbed_dsn(bed, "privileges"));
    for (const char *const *name = LIST("owner", "privileges"); *name; name++) {
        struct database *copy = testbed_shard(bed, *name);

        assert_string_equal(grants_of(copy), grants_of(a));
        assert_true(query_bool(as_operator(copy), "SELECT count(*) > 0 FROM served"));
        assert_true(query_bool(as_operator(copy), "SELECT to_regclass('notes_all_token_idx') > 0"));
    }
    assert_int_equal(testbed_assert_placed(bed, "notes", "k"), 40);
    shardctl_ok(bed, "verify");

    /* A whole dump is refused. The hint makes it fit to be the first shard of another cluster. */
    struct testbed *other = testbed_new();
    struct database *whole = testbed_shard(other, "a");
    database_restore(whole, AS_OPERATOR, run_program(pg_dump, a->dsn)->out);
    expect_problems(findings_of(1, bed, "add", "d", whole->dsn),
                    CAUSES({"already serves keys", NULL, NULL}));
    shardctl_ok(other, "init");
    expect_problems(findings_of(1, other, "add", "a", whole->dsn),
                    CAUSES({"another cluster", NULL, "DELETE FROM shardring.cluster;"}));
    run_sql(as_operator(whole), "DELETE FROM shardring.cluster");
    testbed_add(other, "a");
    assert_int_equal(query_integer(as_operator(whole), "SELECT count(*) FROM served"),
                     query_integer(as_operator(a), "SELECT count(*) FROM notes"));
}

/* psql goes on past the guards, which the dump has without their functions. */
static void dump_without_the_shardring_schema_or_of_format_1_is_used(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *old = database_new(NULL);
    const char *pg_dump = text_of("%s/pg_dump", old->server->bin);

    database_restore(old, AS_OPERATOR, file_read(source_path("tests/formats/1/a.sql"), NULL));
    const char *schema = run_program(pg_dump, "-s", old->dsn)->out;
    database_restore(testbed_shard(bed, "a"), AS_OPERATOR, schema);
    database_restore(testbed_shard(bed, "b"), AS_OPERATOR, schema);
    database_restore(testbed_shard(bed, "c"), AS_OPERATOR,
                     text_of("\\unset ON_ERROR_STOP\n%s",
                             run_program(pg_dump, "-s", "-N", "shardring", old->dsn)->out));

    shardctl_ok(bed, "init");
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "customers", "orders", "--key", "customer_id");
    shardctl_ok(bed, "table", "add", "products", "--reference");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "c", testbed_dsn(bed, "c"));
    shardctl_ok(bed, "verify");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_difference_is_named_and_its_hint_mends_it),
        TEST(clone_gets_exactly_the_donors_grants),
        TEST(another_server_and_operator_make_no_difference),
        TEST(dump_of_a_shards_schema_is_used),
        TEST(dump_without_the_shardring_schema_or_of_format_1_is_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
