/* Tables that cannot be sharded or moved are refused all at once, and each hint mends its cause. */
#include "tests/support/stages/refusals.h"

static void unfit_keys_are_refused_together(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE EXTENSION citext; CREATE DOMAIN code AS char(4);"
                       "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2',"
                       "                        deterministic = false);"
                       "CREATE TABLE \"Null Keys\" (k int); CREATE TABLE no_nulls (k int);"
                       "INSERT INTO \"Null Keys\" VALUES (1), (NULL), (NULL);"
                       "CREATE TABLE padded (k char(4) NOT NULL);"
                       "CREATE TABLE coded (k code NOT NULL);"
                       "CREATE TABLE caseless (k citext NOT NULL);"
                       "CREATE TABLE collated (k text COLLATE blind NOT NULL);"
                       "CREATE TABLE decimals (k numeric NOT NULL);"
                       "CREATE TABLE dated (k date NOT NULL)");
    struct database *a = testbed_shard(bed, "a");
    const char *before = testbed_state(bed);
#define ADD_ALL                                                                             \
    "table", "add", "\"Null Keys\"", "no_nulls", "padded", "coded", "caseless", "collated", \
        "decimals", "dated", "--key", "k"
    json_t *findings = findings_of(1, bed, ADD_ALL);

    expect_problems(findings, CAUSES({"\"Null Keys\"", "2 rows have it", "SET NOT NULL"},
                                     {"no_nulls", "no row has it", "SET NOT NULL"},
                                     {"padded", "trailing spaces", "TYPE text"},
                                     {"coded", "trailing spaces", "TYPE text"},
                                     {"caseless", "ignores case", "TYPE text"},
                                     {"collated", "nondeterministic", "COLLATE"},
                                     {"decimals", "numeric", "TYPE bigint"},
                                     {"dated", "Only integers", "another column"}));
    assert_string_equal(testbed_state(bed), before);

    run_sql(as_operator(a), "UPDATE \"Null Keys\" SET k = 2");
    follow_hints(as_operator(a), findings);
    shardctl_ok(bed, ADD_ALL);
    shardctl_ok(bed, "check");
}

static void wrong_names_are_refused_together(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed,
                  "CREATE TABLE good (k int NOT NULL PRIMARY KEY); CREATE TABLE \"Caps\" (k int);"
                  "CREATE TABLE keyless (other int REFERENCES good);"
                  "CREATE VIEW seen AS SELECT 1 AS other;"
                  "CREATE TABLE whole (k int NOT NULL) PARTITION BY LIST (k);"
                  "CREATE TABLE piece PARTITION OF whole DEFAULT");
    run_sql(as_superuser(testbed_shard(bed, "a")),
            "CREATE SCHEMA closed; CREATE TABLE closed.off (k int NOT NULL);"
            "ALTER TABLE closed.off OWNER TO " OPERATOR_USER);

    expect_problems(findings_of(1, bed, "table", "add", "good", "Caps", "two words", "keyless",
                                "seen", "piece", "closed.off", "--key", "k"),
                    CAUSES({"Caps does not exist", NULL, "double quotes"},
                           {"two words does not exist", NULL, "double quotes"},
                           {"keyless has no column", "other", NULL},
                           {"seen is not an ordinary table", NULL, NULL},
                           {"piece is a partition", NULL, "public.whole"},
                           {"may not use schema closed", NULL, "GRANT USAGE"}));
    assert_int_equal(json_array_size(json_at(shardctl_json(bed, "table", "list"), "tables")), 0);
}

/* Each table is sound when it is registered, and is spoilt afterwards. */
static const char sound_tables[] =
    "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';"
    "CREATE TABLE fleeting (k int NOT NULL); CREATE TABLE elder (k int NOT NULL);"
    "CREATE TABLE blobs (k int NOT NULL); CREATE TABLE ruled (k int NOT NULL);"
    "CREATE TABLE always (k int NOT NULL) PARTITION BY LIST (k);"
    "CREATE TABLE always_rest PARTITION OF always DEFAULT;"
    "CREATE TABLE replica (k int NOT NULL); CREATE TABLE secret (k int NOT NULL);"
    "CREATE TABLE taken (k int NOT NULL, id serial); CREATE TABLE revoked (k int NOT NULL);"
    "CREATE TABLE published (k int NOT NULL); CREATE TABLE loosened (k int NOT NULL);"
    "INSERT INTO secret SELECT generate_series(1, 100);"
    "INSERT INTO published SELECT generate_series(1, 100)";

static const char spoilage[] =
    "ALTER TABLE fleeting SET UNLOGGED; CREATE TABLE heir () INHERITS (elder);"
    "ALTER TABLE heir OWNER TO " OPERATOR_USER "; ALTER TABLE blobs ADD picture oid;"
    "CREATE RULE keep AS ON DELETE TO ruled DO INSTEAD NOTHING;"
    "ALTER TABLE ruled ENABLE ALWAYS RULE keep;"
    "CREATE TRIGGER stamp BEFORE INSERT ON always FOR EACH ROW EXECUTE FUNCTION pass();"
    "ALTER TABLE always ENABLE ALWAYS TRIGGER stamp;"
    "CREATE TRIGGER echo BEFORE INSERT ON replica FOR EACH ROW EXECUTE FUNCTION pass();"
    "ALTER TABLE replica ENABLE REPLICA TRIGGER echo;"
    "ALTER TABLE secret ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
    "ALTER TABLE taken OWNER TO " SUPERUSER "; REVOKE INSERT, DELETE ON revoked FROM " OPERATOR_USER
    "; CREATE PUBLICATION feed FOR TABLE published; ALTER PUBLICATION feed OWNER TO " OPERATOR_USER
    "; ALTER TABLE loosened ALTER k DROP NOT NULL;"
    "REVOKE SET ON PARAMETER session_replication_role FROM " OPERATOR_USER;

static const struct cause spoilt[] = {
    {"fleeting is unlogged", NULL, "SET LOGGED"},
    {"heir inherits from public.elder", NULL, "NO INHERIT"},
    {"blobs.picture refers to large objects", NULL, "lo_get"},
    {"rule keep on public.ruled is ENABLE ALWAYS", NULL, NULL},
    {"trigger stamp on public.always is ENABLE ALWAYS", NULL, NULL},
    {"trigger echo on public.replica is ENABLE REPLICA", NULL, NULL},
    {"row-level security hides rows of public.secret", NULL, "BYPASSRLS"},
    {"does not own table public.taken", NULL, "OWNER TO"},
    {"does not own sequence public.taken_id_seq", NULL, "ALTER TABLE public.taken OWNER"},
    {"lacks privileges on table public.revoked", NULL, "GRANT INSERT, DELETE"},
    {"cannot be deleted from table public.published", "replica identity", NULL},
    {"cannot shard table public.loosened", "allows NULL", NULL},
    {"may not set session_replication_role", NULL, "GRANT SET ON PARAMETER"},
    {"would not be registered", "public.heir", NULL},
    {"publications would cover one shard", "feed", NULL},
    {0},
};

static void spoilt_tables_stop_a_move_until_the_hints_are_followed(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct server *server = server_new(NULL, NULL); /* the operator's role will change */
    struct database *a = testbed_use(bed, "a", database_new(server));
    struct database *b = testbed_use(bed, "b", database_new(server));

    testbed_found(bed, sound_tables);
    shardctl_ok(bed, "table", "add", "fleeting", "elder", "blobs", "ruled", "always", "replica",
                "secret", "taken", "revoked", "published", "loosened", "--key", "k");
    run_sql(as_superuser(a), "%s", spoilage);

    json_t *checked = findings_of(1, bed, "check");
    expect_problems(checked, spoilt);
    json_t *refused = findings_of(1, bed, "add", "b", b->dsn);
    for (const struct cause *cause = spoilt; cause->message; cause++)
        expect_finding(refused, "problem", *cause);
    assert_false(testbed_has_table(bed, 1, "secret"));

    follow_hints(as_superuser(a), checked);
    shardctl_ok(bed, "add", "b", b->dsn, "--accept", "unregistered,publication");
    assert_int_equal(testbed_assert_placed(bed, "secret", "k"), 100);
    assert_int_equal(testbed_assert_placed(bed, "published", "k"), 100);
}

static void deferrable_unique_constraint_needs_the_key(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE seats (k int NOT NULL, n int, UNIQUE (k, n) DEFERRABLE,"
                       "    CONSTRAINT bare UNIQUE (n) DEFERRABLE,"
                       "    CONSTRAINT carried UNIQUE (n) INCLUDE (k) DEFERRABLE)");
    expect_problems(findings_of(1, bed, "table", "add", "seats", "--key", "k"),
                    CAUSES({"bare on public.seats is DEFERRABLE", NULL, "add k"},
                           {"carried on public.seats is DEFERRABLE", NULL, "add k"}));
}

static void foreign_keys_warn_at_registration_and_stop_a_move(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed,
                  "CREATE TABLE countries (id int PRIMARY KEY);"
                  "CREATE TABLE \"Old Cities\" (id int PRIMARY KEY, c int REFERENCES countries);"
                  "CREATE TABLE plans (id int PRIMARY KEY);"
                  "CREATE TABLE users (k int PRIMARY KEY, city int REFERENCES \"Old Cities\","
                  "                    plan int REFERENCES plans);"
                  "CREATE TABLE posts (k int PRIMARY KEY REFERENCES users);"
                  "CREATE TABLE likes (k int NOT NULL REFERENCES posts);"
                  "CREATE TABLE prizes (winner int REFERENCES users)");
    const struct cause upward = {
        "lead to unregistered", "users_plan_fkey",
        "add 'public.\"Old Cities\"' public.countries public.plans --reference"};
    const struct cause downward = {"lead from unregistered", "posts_k_fkey",
                                   "add public.likes public.posts public.prizes --key"};

    json_t *findings = findings_of(0, bed, "table", "add", "users", "--key", "k");
    assert_int_equal(count_findings(findings, "warning"), 2);
    expect_finding(findings, "warning", upward);
    expect_finding(findings, "warning", downward);
    expect_problems(refused_add(bed, "b", testbed_dsn(bed, "b")),
                    CAUSES(upward, downward, {"would not be registered", "public.likes", NULL}));

    shardctl_ok(bed, "table", "add", "posts", "likes", "--key", "k");
    shardctl_ok(bed, "table", "add", "public.\"Old Cities\"", "countries", "prizes", "--reference");
    shardctl_ok(bed, "table", "add", "plans", "--local");
    findings = findings_of(1, bed, "check");
    expect_problems(findings, CAUSES({"from reference table public.prizes to sharded", NULL, NULL},
                                     {"to local table public.plans", NULL, "a reference table"}));
    follow_hints(as_operator(testbed_shard(bed, "a")), findings);
    shardctl_ok(bed, "check");
}

static void weak_identity_is_refused_with_its_index(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed,
                  "CREATE TABLE heap AS SELECT i AS k FROM generate_series(1, 30000) i;"
                  "CREATE TABLE crowd AS SELECT 1 AS k, i AS n FROM generate_series(1, 3000) i;"
                  "ALTER TABLE heap ALTER k SET NOT NULL; CREATE INDEX ON crowd (k);"
                  "ALTER TABLE crowd ALTER k SET NOT NULL, ALTER n SET NOT NULL");
    shardctl_ok(bed, "table", "add", "heap", "crowd", "--key", "k");
    shardctl_ok(bed, "check");

    json_t *findings = findings_of(1, bed, "check", "--max-pause", "4ms");
    expect_problems(findings, CAUSES({"heap has no index", "30000", "ON public.heap (k)"},
                                     {"crowd tells its rows apart", "3000", "(k, n)"}));
    follow_hints(as_operator(testbed_shard(bed, "a")), findings);
    shardctl_ok(bed, "check", "--max-pause", "4ms");
}

static void warnings_concern_only_the_tables_named(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE users (k int PRIMARY KEY, email text UNIQUE);"
                       "CREATE VIEW known AS TABLE users;"
                       "CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM known;"
                       "CREATE TABLE colours (name text PRIMARY KEY)");
    json_t *registered = findings_of(0, bed, "table", "add", "users", "--key", "k");
    assert_int_equal(json_array_size(findings_of(0, bed, "table", "add", "colours", "--reference")),
                     0);

    expect_finding(registered, "warning", (struct cause){"unique", "users_email_key", NULL});
    expect_finding(registered, "warning", (struct cause){"materialized", "public.totals", NULL});
    expect_finding(registered, "note", (struct cause){"application", "must route", NULL});
}

static void another_roles_overloads_never_run(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE EXTENSION citext; CREATE DOMAIN nick AS citext;"
                       "CREATE TABLE users (k int NOT NULL, name nick UNIQUE,"
                       "                    friend nick REFERENCES users (name));"
                       "INSERT INTO users VALUES (1, 'a', NULL), (2, 'b', 'a')");
    run_sql(as_operator(testbed_shard(bed, "a")),
            "CREATE FUNCTION format(text, name, name) RETURNS text RETURN 1 / (random() * 0);"
            "CREATE FUNCTION same(nick, nick) RETURNS bool RETURN 1 / (random() * 0) = 1;"
            "CREATE OPERATOR = (LEFTARG = nick, RIGHTARG = nick, FUNCTION = same)");
    expect_finding(findings_of(0, bed, "table", "add", "users", "--key", "k"), "warning",
                   (struct cause){"point through (friend)", "1 in all", NULL});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(another_roles_overloads_never_run),
        TEST(unfit_keys_are_refused_together),
        TEST(wrong_names_are_refused_together),
        TEST(spoilt_tables_stop_a_move_until_the_hints_are_followed),
        TEST(deferrable_unique_constraint_needs_the_key),
        TEST(foreign_keys_warn_at_registration_and_stop_a_move),
        TEST(weak_identity_is_refused_with_its_index),
        TEST(warnings_concern_only_the_tables_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
