/* Each reader gets from the gateway the rows that one database gives it, or an error. */
#include <string.h>

#include "tests/support/stages/gateway_stage.h"

/* `auditor` is under no policy. `clerk` is its member, which does not inherit that. */
static const char roles[] =
    "CREATE ROLE staff; CREATE ROLE ann LOGIN IN ROLE staff; CREATE ROLE bob LOGIN ROLE ann;"
    "CREATE ROLE auditor LOGIN BYPASSRLS IN ROLE staff; CREATE ROLE clerk LOGIN IN ROLE auditor;"
    "CREATE ROLE guest LOGIN; CREATE ROLE stranger LOGIN IN ROLE staff; GRANT staff TO bob;"
    "ALTER ROLE " OPERATOR_USER " BYPASSRLS; GRANT guest TO " OPERATOR_USER ";"
    "UPDATE pg_authid SET rolpassword = (SELECT rolpassword FROM pg_authid"
    "                                     WHERE rolname = '" APPLICATION_USER "')"
    " WHERE rolcanlogin AND rolpassword IS NULL";

static const char settings[] = "DO $$ BEGIN EXECUTE format('ALTER DATABASE %1$I SET app.region = 3;"
                               "    ALTER ROLE ann IN DATABASE %1$I SET app.tenant = 1;"
                               "    ALTER ROLE bob IN DATABASE %1$I SET app.tenant = 2',"
                               "    current_database()); END $$";

/* Each of these tables has the rows of `notes`, and one policy. */
static const struct {
    const char *table, *policy;
} policies[] = {
    {"by_user", "author = current_user"},
    {"by_login", "author = session_user"},
    {"by_helper", "is_mine(author)"},
    {"by_tenant", "tenant = nullif(current_setting('app.tenant', true), '')::int"},
    {"by_region", "tenant = region()"},
    {"by_computed", "tenant::text = current_setting('app.' || author, true)"},
    {"by_show", "tenant = shown()"},
    {"by_client", "inet_client_port() > 0"},
    {"by_day", "written::date = date '2020-01-01'"},
    {"by_text_day", "written > (tenant + 1 || '/1/2020')::date"},
};

static const char tables[] =
    "CREATE TABLE notes (k int PRIMARY KEY, author text, tenant int, written timestamptz);"
    "CREATE TABLE names (name text PRIMARY KEY); CREATE TABLE plans (name text PRIMARY KEY);"
    "CREATE TABLE offers (name text PRIMARY KEY);"
    "CREATE TABLE parts (k int NOT NULL) PARTITION BY LIST (k);"
    "CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1);"
    "CREATE VIEW one_part AS TABLE part;"
    "CREATE SCHEMA other; CREATE TABLE other.names (name text PRIMARY KEY);"
    "CREATE SCHEMA closed; CREATE TABLE closed.notes (LIKE notes INCLUDING ALL);"
    "INSERT INTO notes SELECT k, ('{ann,bob,clerk}'::text[])[k % 3 + 1], k % 4,"
    "    timestamptz '2020-01-01Z' + k * interval '1 hour' FROM generate_series(1, 40) AS k;"
    "INSERT INTO names VALUES ('ann'), ('bob'); INSERT INTO other.names VALUES ('bob');"
    "INSERT INTO plans TABLE names; INSERT INTO offers TABLE names;"
    "CREATE FUNCTION is_mine(who text) RETURNS bool LANGUAGE plpgsql STABLE"
    "    AS 'BEGIN RETURN who = current_user AND who IN (TABLE names); END';"
    "CREATE FUNCTION region() RETURNS int LANGUAGE sql STABLE"
    "    AS 'SELECT current_setting(''app.region'')::int';"
    "CREATE FUNCTION shown() RETURNS int LANGUAGE plpgsql"
    "    AS 'DECLARE t int; BEGIN SHOW app.tenant INTO t; RETURN t; END';";

#define COUNTS(name, clause, source)                                                       \
    "CREATE FUNCTION " name "() RETURNS int8 LANGUAGE sql " clause " AS 'SELECT count(*) " \
    "FROM " source "';"

/* clang-format off */
static const char code[] =
    "ALTER TABLE plans ENABLE ROW LEVEL SECURITY; ALTER TABLE offers ENABLE ROW LEVEL SECURITY;"
    "CREATE POLICY p ON plans USING (name = current_user);"
    "CREATE POLICY p ON offers USING (name IN (SELECT author FROM notes WHERE k = 1));"
    "CREATE VIEW all_notes AS TABLE notes; CREATE VIEW all_names AS TABLE names;"
    "CREATE VIEW hidden AS TABLE notes; CREATE VIEW definer AS TABLE by_user;"
    "CREATE VIEW invoker WITH (security_invoker) AS TABLE by_user;"
    "CREATE VIEW over_definer WITH (security_invoker) AS TABLE definer;"
    "CREATE VIEW over_invoker AS TABLE invoker; CREATE VIEW all_plans AS TABLE plans;"
    "CREATE VIEW regional AS SELECT * FROM notes WHERE tenant = region();"
    "CREATE MATERIALIZED VIEW stored AS TABLE by_user;"
    COUNTS("count_notes", "SECURITY DEFINER", "notes")
    COUNTS("count_hidden", "SECURITY DEFINER", "notes")
    COUNTS("as_definer", "SECURITY DEFINER", "by_user")
    COUNTS("as_invoker", "", "by_user")
    COUNTS("calls_definer", "", "generate_series(1, as_definer())")
    COUNTS("calls_invoker", "SECURITY DEFINER", "generate_series(1, as_invoker())")
    COUNTS("owners_notes", "SECURITY DEFINER", "notes WHERE author = current_user")
    "CREATE FUNCTION enter_sql(t text) RETURNS int8 LANGUAGE sql AS"
    "    $$ SELECT set_config('app.tenant', t, true); SELECT sum(k) FROM by_tenant $$;"
    "CREATE FUNCTION enter_pl(t text) RETURNS int8 LANGUAGE plpgsql AS $$ BEGIN"
    "    PERFORM set_config('app.tenant', t, true); RETURN sum(k) FROM by_tenant; END $$;"
    "CREATE FUNCTION careless() RETURNS int8 LANGUAGE plpgsql AS"
    "    'BEGIN RETURN as_definer(); EXCEPTION WHEN OTHERS THEN RETURN 0; END';"
    "CREATE FUNCTION to_int(t text) RETURNS int LANGUAGE plpgsql AS"
    "    'BEGIN RETURN t::int; EXCEPTION WHEN OTHERS THEN RETURN 0; END';"
    "GRANT SELECT ON ALL TABLES IN SCHEMA public, other, closed TO staff;"
    "GRANT USAGE ON SCHEMA other TO staff; REVOKE SELECT ON hidden FROM staff;"
    "REVOKE EXECUTE ON FUNCTION count_hidden FROM PUBLIC;"
    "GRANT SELECT ON all_notes, all_names TO guest; GRANT SELECT (k) ON by_user TO guest;";
/* clang-format on */

#define SAME NULL
#define DENIED "42501"
#define REFUSED "0A000"
#define STALE "SR011"

struct read {
    const char *role, *query;
    const char *sqlstate; /* of the gateway's error */
    const char *first;    /* what a new session runs before */
};

static const struct read grants[] = {
    {"ann", "TABLE notes", SAME, NULL},
    {"ann", "TABLE closed.notes", DENIED, NULL},
    {"ann", "TABLE shardring_tables.listed_1", DENIED, NULL},
    {"ann", "TABLE all_notes", SAME, NULL},
    {"ann", "TABLE regional", SAME, NULL},
    {"ann", "TABLE hidden", DENIED, NULL},
    {"ann", "SELECT count_notes()", SAME, NULL},
    {"ann", "SELECT count_hidden()", DENIED, NULL},
    {"ann", "SELECT owners_notes()", REFUSED, NULL},
    {"ann", "TABLE notes", DENIED, "SET ROLE staff"},
    {"guest", "TABLE notes", DENIED, NULL},
    {"guest", "SELECT count(*) FROM notes WHERE k = 1", DENIED, NULL},
    {"guest", "TABLE by_shard.notes", DENIED, NULL},
    {"guest", "TABLE names", DENIED, NULL},
    {"guest", "TABLE all_names", SAME, NULL},
    {"guest", "TABLE all_notes", DENIED, NULL},
    {"guest", "SELECT count_notes()", DENIED, NULL},
    {"guest", "SELECT k FROM by_user", DENIED, NULL},
    {"stranger", "TABLE notes", DENIED, NULL},
    {"stranger", "SELECT count_notes()", DENIED, NULL},
    {SUPERUSER, "TABLE notes", DENIED, NULL},
    {OPERATOR_USER, "TABLE by_computed", SAME, NULL},
};

static const struct read row_security[] = {
    {"ann", "TABLE by_user", SAME, NULL},
    {"ann", "SELECT count(*) FROM by_user JOIN notes USING (k)", SAME, NULL},
    {"ann", "TABLE by_login", SAME, NULL},
    {"ann", "TABLE by_helper", SAME, NULL},
    {"ann", "TABLE by_day", SAME, NULL},
    {"ann", "TABLE by_text_day", SAME, NULL},
    {"ann", "TABLE by_tenant", SAME, NULL},
    {"ann", "TABLE by_region", SAME, NULL},
    {"ann", "TABLE by_computed", REFUSED, NULL},
    {"ann", "TABLE by_client", REFUSED, NULL},
    {"ann", "TABLE plans", SAME, NULL},
    {"ann", "TABLE offers", REFUSED, NULL},
    {"ann", "TABLE invoker", SAME, NULL},
    {"ann", "TABLE definer", REFUSED, NULL},
    {"ann", "TABLE over_definer", REFUSED, NULL},
    {"ann", "TABLE over_invoker", REFUSED, NULL},
    {"ann", "TABLE all_plans", REFUSED, NULL},
    {"ann", "TABLE stored", REFUSED, NULL},
    {"ann", "SELECT as_invoker()", SAME, NULL},
    {"ann", "SELECT as_definer()", REFUSED, NULL},
    {"ann", "SELECT calls_definer()", REFUSED, NULL},
    {"ann", "SELECT careless()", REFUSED, NULL},
    {"ann", "SELECT to_int(author) FROM by_user", SAME, NULL},
    {"ann", "SELECT calls_invoker()", REFUSED, NULL},
    {"ann", "SELECT enter_sql('3')", REFUSED, ""},
    {"ann", "SELECT enter_pl('3')", REFUSED, ""},
    {"ann", "TABLE by_tenant", SAME, "SET app.tenant = 1"},
    {"ann", "TABLE by_tenant", REFUSED, "SET app.tenant = 2"},
    {"ann", "TABLE by_tenant", REFUSED, "SET app.tenant = ''"},
    {"ann", "TABLE by_show", REFUSED, "SET app.tenant = 2"},
    {"ann", "TABLE by_region", REFUSED, "SET app.region = 1"},
    {"ann", "TABLE by_helper", REFUSED, "SET search_path = other, public"},
    {"ann", "TABLE by_day", SAME, "SET TimeZone = 'Asia/Tokyo'"},
    {"ann", "TABLE by_text_day", REFUSED, "SET DateStyle = DMY"},
    {"ann", "TABLE by_user", REFUSED, "SET row_security = off"},
    {"ann", "TABLE by_user", SAME, "TABLE by_user; SET ROLE bob"},
    {"ann", "TABLE by_login", REFUSED, "SET ROLE bob"},
    {"ann", "TABLE by_tenant", REFUSED, "SET ROLE bob"},
    {"bob", "TABLE by_tenant", SAME, NULL},
    {"auditor", "TABLE by_user", SAME, NULL},
    {"auditor", "TABLE offers", SAME, NULL},
    {"auditor", "TABLE over_definer", SAME, NULL},
    {"auditor", "SELECT as_definer(), calls_definer(), calls_invoker()", SAME, NULL},
    {"clerk", "TABLE by_tenant", SAME, NULL},
    {"clerk", "SELECT as_definer()", REFUSED, NULL},
};

struct stage {
    struct testbed *bed;
    struct database *plain, *gateway;

    /* The last role's sessions. */
    const char *role;
    PGconn *in_plain, *in_gateway;
    int wrong;
};

static const char *schema(void)
{
    const char *sql = tables;

    for (size_t i = 0; i < sizeof policies / sizeof *policies; i++) {
        const char *name = policies[i].table;

        sql = text_of("%s CREATE TABLE %s (LIKE notes INCLUDING ALL); INSERT INTO %s TABLE notes;"
                      "ALTER TABLE %s ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON %s USING (%s);",
                      sql, name, name, name, name, policies[i].policy);
    }
    return text_of("%s%s", sql, code);
}

/* As the superuser, and without shardctl. */
static void run_everywhere(const struct stage *stage, const char *sql)
{
    run_sql(as_superuser(stage->plain), "%s", sql);
    for (size_t i = 0; i < stage->bed->count; i++)
        run_sql(as_superuser(stage->bed->databases[i]), "%s", sql);
}

static void open_stage(struct stage *stage)
{
    struct testbed *bed = stage->bed = testbed_new();

    stage->plain = database_new(server_new(NULL, ""));
    run_sql(as_superuser(stage->plain), "%s", roles);
    run_sql(as_operator(stage->plain), "%s", schema());
    run_sql(as_operator(testbed_use(bed, "a", database_new(stage->plain->server))), "%s", schema());
    testbed_use(bed, "b", database_new(stage->plain->server));
    run_everywhere(stage, settings);
    shardctl_ok(bed, "init");
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "notes", "closed.notes", "parts", "by_user", "by_login",
                "by_helper", "by_tenant", "by_region", "by_computed", "by_show", "by_client",
                "by_day", "by_text_day", "--key", "k");
    shardctl_ok(bed, "table", "add", "names", "other.names", "plans", "offers", "--reference");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept=hidden-query,materialized-view");

    stage->gateway = gateway_prepare(bed, stage->plain->server, WITH_OPERATOR_CLASSES);
    run_sql(as_superuser(stage->gateway), "%s", settings);
    run_sql(as_operator(stage->gateway), "ALTER DEFAULT PRIVILEGES GRANT ALL ON ROUTINES TO ann");
    process_expect(
        shardctl_launch(
            bed, (struct launch){.arguments = LIST("gateway", "create", stage->gateway->dsn,
                                                   "--reader=ann", "--reader=bob", "--reader=guest",
                                                   "--reader=auditor", "--reader=clerk"),
                                 .environment = LIST("PGPASSWORD=" APPLICATION_PASSWORD)}),
        0);
}

static PGconn *log_in(const struct database *database, const char *role)
{
    const char *password = strcmp(role, SUPERUSER) == 0       ? SUPERUSER_PASSWORD
                           : strcmp(role, OPERATOR_USER) == 0 ? OPERATOR_PASSWORD
                                                              : APPLICATION_PASSWORD;

    return connect_to(server_dsn(database->server, database->name, role, password));
}

/* The sorted rows, or the SQLSTATE. */
static const char *answer(PGconn *session, const char *query)
{
    PGresult *result = PQexec(
        session, text_of("SELECT string_agg(q::text, ' ' ORDER BY q::text) FROM (%s) q", query));
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *text = text_of("%s", sqlstate ? sqlstate : PQgetvalue(result, 0, 0));

    PQclear(result);
    return text;
}

static void check(struct stage *stage, struct read read)
{
    if (read.first || !stage->role || strcmp(stage->role, read.role) != 0) {
        if (stage->in_plain) {
            test_release(stage->in_plain);
            test_release(stage->in_gateway);
        }
        stage->in_plain = log_in(stage->plain, read.role);
        stage->in_gateway = log_in(stage->gateway, read.role);
    }
    stage->role = read.first ? NULL : read.role;
    if (read.first) {
        run_sql(stage->in_plain, "SELECT; %s", read.first);
        run_sql(stage->in_gateway, "SELECT; %s", read.first);
    }

    const char *expected = read.sqlstate ? read.sqlstate : answer(stage->in_plain, read.query);
    const char *found = answer(stage->in_gateway, read.query);

    /* No case passes because both have failed. */
    if (strcmp(expected, found) != 0 || (!read.sqlstate && *found && *found != '(')) {
        print_error("%s: %s; %s\n  expected %.80s\n  found %.80s\n%s", read.role,
                    read.first ? read.first : "", read.query, expected, found,
                    PQerrorMessage(stage->in_gateway));
        stage->wrong++;
    }
}

static void expect(struct stage *stage, const char *role, const char *query, const char *sqlstate)
{
    check(stage, (struct read){role, query, sqlstate, NULL});
}

/* The reader's session stays open throughout. */
static void check_later_grants(struct stage *stage)
{
    expect(stage, "guest", "TABLE notes", DENIED);
    run_everywhere(stage, "GRANT SELECT ON notes TO guest");
    expect(stage, "guest", "TABLE notes", SAME);
    expect(stage, "guest", "TABLE all_notes", SAME);
    run_everywhere(stage, "REVOKE SELECT ON all_notes FROM guest");
    expect(stage, "guest", "TABLE all_notes", DENIED);
    run_sql(as_operator(testbed_shard(stage->bed, "b")), "REVOKE SELECT ON notes FROM guest");
    expect(stage, "guest", "TABLE notes", DENIED);
}

/* Neither view may lose the rows that its owner sees. */
static void check_row_security_in_one_place(struct stage *stage)
{
    PGconn *other = as_operator(testbed_shard(stage->bed, "b"));

    run_sql(other, "ALTER TABLE notes ENABLE ROW LEVEL SECURITY");
    expect(stage, "ann", "TABLE all_notes", STALE);
    run_sql(other, "ALTER TABLE notes DISABLE ROW LEVEL SECURITY");

    expect(stage, "ann", "TABLE one_part", SAME);
    run_everywhere(stage, "ALTER TABLE part ENABLE ROW LEVEL SECURITY");
    expect(stage, "ann", "TABLE one_part", STALE);
    expect(stage, "ann", "TABLE names", STALE);
    run_everywhere(stage, "ALTER TABLE part DISABLE ROW LEVEL SECURITY");
}

static void check_later_policies(struct stage *stage)
{
    expect(stage, "ann", "TABLE all_notes", SAME);
    run_everywhere(stage, "ALTER TABLE notes ENABLE ROW LEVEL SECURITY;"
                          "CREATE POLICY p ON notes USING (author = current_user);"
                          "GRANT CREATE ON SCHEMA public TO guest;"
                          "ALTER TABLE by_login OWNER TO guest, FORCE ROW LEVEL SECURITY;"
                          "SET ROLE guest; CREATE VIEW forced AS TABLE by_login;"
                          "GRANT SELECT ON forced TO staff;" COUNTS(
                              "count_forced", "SECURITY DEFINER", "by_login") "RESET ROLE");
    expect(stage, "ann", "TABLE all_notes", STALE);
    expect(stage, "ann", "SELECT count_notes()", STALE);

    shardctl_ok(stage->bed, "gateway", "refresh", "--reader=ann", "--reader=auditor",
                "--reader=guest");
    expect(stage, "ann", "TABLE notes", SAME);
    expect(stage, "ann", "TABLE all_notes", REFUSED);
    expect(stage, "ann", "SELECT count_notes()", REFUSED);
    expect(stage, "guest", "TABLE by_login", SAME);
    expect(stage, "bob", "TABLE notes", DENIED);
    expect(stage, "auditor", "TABLE forced", REFUSED);
    expect(stage, "auditor", "SELECT count_forced()", REFUSED);

    run_sql(as_superuser(stage->plain), "ALTER ROLE guest BYPASSRLS");
    expect(stage, "auditor", "TABLE notes", STALE);
    run_sql(as_superuser(stage->plain), "ALTER ROLE guest NOBYPASSRLS");

    run_sql(as_superuser(stage->plain), "ALTER ROLE auditor NOBYPASSRLS");
    expect(stage, "auditor", "TABLE definer", REFUSED);
    expect(stage, "auditor", "SELECT as_definer()", REFUSED);
}

/* The shards' value holds, as long as the gateway's session has no other. */
static void check_settings_of_shards(struct stage *stage)
{
    run_sql(as_superuser(stage->gateway), "ALTER ROLE ann IN DATABASE %s RESET app.tenant",
            stage->gateway->name);
    check(stage, (struct read){"ann", "TABLE by_tenant", SAME, ""});

    /* The gateway runs this view itself, and so needs the value. */
    run_everywhere(stage, "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET app.region = 2',"
                          "                           current_database()); END $$");
    check(stage, (struct read){"ann", "TABLE regional", STALE, ""});
}

static void readers_get_their_own_rows_or_an_error(void **state)
{
    struct stage stage = {0};

    (void)state;
    open_stage(&stage);
    for (size_t i = 0; i < sizeof grants / sizeof *grants; i++)
        check(&stage, grants[i]);
    for (size_t i = 0; i < sizeof row_security / sizeof *row_security; i++)
        check(&stage, row_security[i]);
    check_later_grants(&stage);
    check_row_security_in_one_place(&stage);
    check_later_policies(&stage);
    check_settings_of_shards(&stage);
    assert_int_equal(stage.wrong, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(readers_get_their_own_rows_or_an_error)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
