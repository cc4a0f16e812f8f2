/* Every role gets the same settings and collations on every shard, or the change is refused. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/stages/refusals.h"

static const char schema[] =
    "CREATE TABLE notes (k int PRIMARY KEY, body text COLLATE \"und-x-icu\");"
    "INSERT INTO notes SELECT generate_series(1, 20);"
    "CREATE FUNCTION region() RETURNS text LANGUAGE sql"
    "    AS $$SELECT current_setting('app.region', true)$$;"
    "CREATE VIEW tier AS SELECT current_setting('app.Tier', true);"
    "CREATE MATERIALIZED VIEW day AS SELECT (timestamptz '2000-01-01 23:00Z')::date;"
    "CREATE TEXT SEARCH CONFIGURATION own (COPY = german)";

/* What a role that logs in now gets. */
static const char *answers(struct database *database, enum login login)
{
    PGconn *connection = database_connect(database, login);
    const char *text = query_text(
        connection,
        "SELECT timestamptz '2000-01-02 03:04Z', date '01/02/03', interval '1 day', 'a'::bytea,"
        "       1 / 3::float8, '{NULL}'::text[], 1 = NULL, 'a\\n', to_tsvector('Katzen'),"
        "       current_setting('transaction_isolation'), current_setting('search_path'),"
        "       current_setting('app.region', true), current_setting('app.tier', true),"
        "       current_setting('app.flag', true)");

    test_release(connection);
    return text;
}

static struct testbed *found_on(struct database *a, const char *more)
{
    struct testbed *bed = testbed_new();

    testbed_use(bed, "a", a);
    testbed_found(bed, text_of("%s; %s", schema, more));
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    return bed;
}

/* Runs SQL in which THIS stands for the database's name. */
static void configure(struct database *database, const char *sql)
{
    PGconn *superuser = as_superuser(database);

    run_sql(superuser, "%s",
            query_text(superuser, "SELECT replace($$%s$$, 'THIS', current_database())", sql));
}

/* Asserts that the one problem is of this kind, and is about these objects. Gives its hint. */
static const char *expect_differences(json_t *findings, const char *kind, const char *objects)
{
    json_t *finding = expect_finding(findings, "problem", (struct cause){kind, NULL, "--accept"});
    const char *found = "";

    assert_int_equal(count_findings(findings, "problem"), 1);
    for (size_t i = 0; i < json_array_size(json_at(finding, "objects")); i++)
        found = text_of("%s%s; ", found,
                        json_text_at(json_array_get(json_at(finding, "objects"), i), "object"));
    assert_string_equal(found, objects);
    return json_text_at(finding, "hint");
}

/* Runs the hint's statements, with these values where it leaves one out. */
static void mend(struct database *database, const char *hint, const char *const *values)
{
    const char *sql = strstr(hint, "\nALTER");

    for (const char *gap; (gap = strstr(sql, "...")); values++)
        sql = text_of("%.*s%s%s", (int)(gap - sql), sql, *values, gap + strlen("..."));
    run_sql(as_superuser(database), "%.*s", (int)(strrchr(sql, '\n') - sql), sql);
}

static void settings_are_copied_or_refused_wherever_they_are_set(void **state)
{
    (void)state;
    struct database *a = database_new(server_new(
        NULL, "timezone = 'Asia/Tokyo'\napp.region = north\napp.tier = gold\nwork_mem = 5MB"));
    struct database *b = database_new(server_new(
        getenv("PG_BIN_NEWER"), "timezone = UTC\ntransform_null_equals = on\nlc_time = POSIX"));
    struct testbed *bed = found_on(a, "");

    testbed_use(bed, "b", b);
    run_sql(as_superuser(a), "ALTER SYSTEM SET IntervalStyle = iso_8601");
    run_sql(as_superuser(a), "ALTER SYSTEM SET DateStyle = 'SQL, MDY'");
    server_restart(a->server);
    configure(a,
              "REVOKE TEMP ON DATABASE THIS FROM PUBLIC; ALTER ROLE ALL SET bytea_output = escape;"
              "ALTER DATABASE THIS SET DateStyle = European;"
              "ALTER DATABASE THIS SET search_path = \"Odd, \"\"name\", public;"
              "ALTER DATABASE THIS SET default_text_search_config = 'public.own';"
              "ALTER DATABASE THIS SET standard_conforming_strings = no;"
              "ALTER DATABASE THIS SET app.flag = 'it''s';"
              "ALTER ROLE app_owner IN DATABASE THIS SET bytea_output = hex;"
              "ALTER ROLE app_user SET default_transaction_isolation = serializable;"
              "ALTER ROLE app_user IN DATABASE THIS SET extra_float_digits = -5;"
              "ALTER ROLE app_user SET statement_timeout = '1h';"
              "CREATE ROLE stranger LOGIN; ALTER ROLE stranger SET TimeZone = 'Europe/Oslo'");
    run_sql(as_superuser(b),
            "CREATE ROLE stranger LOGIN; ALTER ROLE app_user SET array_nulls = off;"
            "ALTER ROLE app_user SET app.flag = other");

    /* The operator may set neither another role's values nor custom ones. */
    const char *before = answers(b, AS_OPERATOR);
    const char *hint = expect_differences(
        findings_of(1, bed, "add", "b", b->dsn), "settings",
        "app.flag; app.flag of role app_user; app.region; app.tier; array_nulls of role app_user; "
        "default_transaction_isolation of role app_user; extra_float_digits of role app_user; ");
    assert_contains(hint, "app.region is '...' on \"a\", and not set on \"b\"");
    assert_lacks(hint, "north");
    assert_string_equal(answers(b, AS_OPERATOR), before);

    mend(b, hint, LIST("'it''s'", "'it''s'", "north", "gold"));
    hint = expect_differences(
        findings_of(1, bed, "add", "b", text_of("%s?options=-cTimeZone%%3DUTC", b->dsn)),
        "settings", "TimeZone; ");
    assert_contains(hint, "the options in the shard's address set it");
    testbed_add(bed, "b");
    assert_string_equal(answers(b, AS_OPERATOR), answers(a, AS_OPERATOR));
    assert_string_equal(answers(b, AS_APPLICATION), answers(a, AS_APPLICATION));
    assert_true(query_bool(as_operator(b), "SELECT date = '2000-01-02' FROM day"));
    assert_string_equal(query_text(database_connect(b, AS_OPERATOR), "SHOW work_mem"), "4MB");

    /* Other spellings are no difference. */
    configure(
        b,
        "ALTER DATABASE THIS SET TimeZone = japan; ALTER DATABASE THIS SET lc_numeric = 'C.UTF-8';"
        "ALTER DATABASE THIS SET DateStyle = 'dmy, sql';"
        "ALTER DATABASE THIS SET extra_float_digits = 3;"
        "ALTER DATABASE THIS SET standard_conforming_strings = false;"
        "SET search_path = PUBLIC; SELECT set_config('search_path', '\"Odd, \"\"name\",PUBLIC', "
        "false);"
        "ALTER DATABASE THIS SET search_path FROM CURRENT");
    shardctl_ok(bed, "verify");

    /* The operator's own values hide the server's, and a difference stops the next change. */
    run_sql(as_superuser(a), "ALTER ROLE app_owner SET transform_null_equals = off");
    run_sql(as_superuser(b), "ALTER ROLE app_user SET TimeZone = 'Asia/Seoul';"
                             "ALTER ROLE ALL SET app.more = 1");
    const char *drift = "TimeZone of role app_user; app.more; transform_null_equals; ";
    hint = expect_differences(findings_of(1, bed, "verify"), "settings", drift);
    assert_contains(hint, "ALTER ROLE ALL RESET app.more;");
    assert_contains(hint, "transform_null_equals is unknown on \"a\"");
    expect_differences(findings_of(1, bed, "weight", "b", "2"), "settings", drift);
    shardctl_ok(bed, "weight", "b", "2", "--accept", "settings", "--yes");
    shardctl_ok(bed, "verify");

    const struct launch launch = {.arguments = LIST("verify"),
                                  .environment = LIST("PGOPTIONS=-c intervalstyle=iso_8601")};
    assert_contains(process_expect(shardctl_launch(bed, launch), 1)->out,
                    "IntervalStyle is unknown");
}

static void collations_are_compared_by_what_they_do(void **state)
{
    (void)state;
    static const struct {
        const char *clause, *detail;
    } databases[] = {
        {"LOCALE_PROVIDER icu ICU_LOCALE 'de-DE-u-co-phonebk' LOCALE 'POSIX'", NULL},
        {"LOCALE_PROVIDER icu ICU_LOCALE 'de-DE'", "ICU_LOCALE 'de-DE'"},
        {"LOCALE_PROVIDER icu ICU_LOCALE 'de-DE-u-co-phonebk' LC_CTYPE 'C.UTF-8'", "LC_CTYPE 'C.U"},
        {"", "libc"},
    };
    static const char blind[] =
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level%d',"
        "                        deterministic = false);";
    struct testbed *bed = found_on(
        database_new_with(NULL, "LOCALE_PROVIDER icu ICU_LOCALE 'de_DE@collation=phonebook'"),
        text_of(blind, 2));
    struct database *b = NULL;

    for (size_t i = 0; i < sizeof databases / sizeof *databases; i++) {
        b = testbed_use(bed, "b", database_new_with(NULL, databases[i].clause));
        if (databases[i].detail)
            expect_problems(findings_of(1, bed, "add", "b", b->dsn, "--dry-run"),
                            CAUSES({"collations differ", databases[i].detail, "template0"}));
        else
            shardctl_ok(bed, "add", "b", b->dsn, "--dry-run");
    }
    shardctl_ok(bed, "add", "b", b->dsn, "--accept", "collation");
    shardctl_ok(bed, "verify");

    run_sql(as_operator(b), "DROP COLLATION blind; %s ALTER TABLE notes ALTER body TYPE text",
            text_of(blind, 1));
    expect_problems(findings_of(1, bed, "verify"),
                    CAUSES({"collations differ", "level1", "public.blind"},
                           {"schemas of shards", "collation of public.notes.body", NULL}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(settings_are_copied_or_refused_wherever_they_are_set),
        TEST(collations_are_compared_by_what_they_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
