/* Rows that stand in the way of a plan, and the damage that `verify` finds. */
#include "tests/support/stages/refusals.h"

#define AS_MOVER "SET LOCAL session_replication_role = replica; SET LOCAL shardring.mover = on;"

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

static void parted_rows_are_listed_and_a_flag_lets_them_go(struct testbed *bed)
{
    testbed_found(
        bed, "CREATE TABLE posts (id int PRIMARY KEY, k int NOT NULL, quotes int REFERENCES posts);"
             "INSERT INTO posts SELECT i, i, nullif(i - 1, 0) FROM generate_series(1, 40) i");
    const struct cause crossing = {"point through (quotes)", "39 in all", "--allow-parted-rows"};
    expect_finding(findings_of(0, bed, "table", "add", "posts", "--key", "k"), "warning", crossing);
    shardctl_ok(bed, "index", "add", "posts_pkey", "--per-shard");

    json_t *findings = refused_add(bed, "b", testbed_dsn(bed, "b"));
    expect_problems(findings, CAUSES(crossing, {"do not pair", "posts_quotes_fkey", NULL}));
    expect_finding(findings, "problem", (struct cause){"posts", "this plan parts it", NULL});

    findings = findings_of(0, bed, "add", "b", testbed_dsn(bed, "b"), "--allow-parted-rows");
    expect_finding(findings, "warning", crossing);
    assert_int_equal(testbed_assert_placed(bed, "posts", "k"), 40);
}

static void unregistered_rows_hold_a_shard_until_a_flag_lets_it_go(struct testbed *bed)
{
    shardctl_ok(bed, "ddl",
                "ALTER TABLE posts DROP quotes; CREATE TABLE blank (line text);"
                "CREATE TABLE \"Jottings\" (line int)");
    run_sql(on(bed, "a"), "INSERT INTO \"Jottings\" VALUES (1)");
    const struct cause left = {"\"Jottings\" has rows", "left behind", "--leave-unregistered"};
    const char *before = testbed_state(bed);

    expect_problems(findings_of(1, bed, "remove", "a"), CAUSES(left));
    assert_string_equal(testbed_state(bed), before);
    expect_finding(findings_of(0, bed, "remove", "a", "--leave-unregistered"), "warning", left);
    assert_int_equal(query_integer(on(bed, "a"), "TABLE \"Jottings\""), 1);
}

static void equal_unique_values_are_named_however_they_are_spelled(struct testbed *bed)
{
    const int one = key_on(bed, "a", 1), other = key_on(bed, "b", 1);
    run_sql(on(bed, "a"),
            "INSERT INTO users VALUES (%d, 'Al', 'A@x', 'glad', 1.0, 2, NULL, 7, true)", one);
    run_sql(on(bed, "b"),
            "INSERT INTO users VALUES (%d, 'AL', 'a@X', 'glad', 1.00, 2, NULL, 7, false)", other);

    const char *before = testbed_state(bed);
    expect_problems(findings_of(1, bed, "remove", "b"),
                    CAUSES({"users_nick_key", text_of("(Al) with k %d on shard \"a\"", one), NULL},
                           {"lower_email", text_of("with k %d on shard \"b\"", other), NULL},
                           {"users_mood_key", "glad", NULL}, {"users_amount_key", "1.00", NULL},
                           {"users_cost_key", NULL, NULL}, {"users_lone_key", NULL, NULL}));
    assert_string_equal(testbed_state(bed), before);
}

static struct testbed *two_shards_of_users(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE users (k int PRIMARY KEY, email text UNIQUE);"
                       "INSERT INTO users SELECT i, i FROM generate_series(1, 60) i");
    shardctl_ok(bed, "table", "add", "users", "--key", "k");
    shardctl_ok(bed, "index", "add", "users_email_key", "--per-shard");
    testbed_add(bed, "b");
    run_sql(on(bed, "a"), "SET shardring.per_shard = on");
    run_sql(on(bed, "b"), "SET shardring.per_shard = on");
    return bed;
}

/* The least key of `users` that the plan takes from `source`. */
static int64_t leaving_key(struct testbed *bed, json_t *plan, size_t move)
{
    json_t *ranges = json_at(plan, text_of("moves.%zu.ranges", move));

    return query_integer(on(bed, json_text_at(plan, text_of("moves.%zu.source", move))),
                         "SELECT min(k) FROM users WHERE shardring.token(k) BETWEEN %lld AND %lld",
                         (long long)json_integer_at(ranges, "0.0"),
                         (long long)json_integer_at(ranges, "0.1"));
}

static void clash_between_two_sources_of_one_target_is_refused(struct testbed *bed)
{
    json_t *plan = shardctl_json(bed, "add", "c", testbed_dsn(bed, "c"), "--dry-run");

    for (size_t i = 0; i < 2; i++)
        run_sql(on(bed, json_text_at(plan, text_of("moves.%zu.source", i))),
                "UPDATE users SET email = 'twin' WHERE k = %d", (int)leaving_key(bed, plan, i));

    json_t *findings = refused_add(bed, "c", testbed_dsn(bed, "c"));
    expect_problems(findings, CAUSES({"users_email_key", "on shard \"a\"", "Change or delete"}));
    expect_finding(findings, "problem", (struct cause){"users_email_key", "on shard \"b\"", NULL});
    run_sql(on(bed, "a"), "UPDATE users SET email = k");
}

static void clash_in_mid_move_names_both_rows_and_can_be_resumed(struct testbed *bed)
{
    const int stays = key_on(bed, "a", 1), moves = key_on(bed, "b", 1);

    /* The preflight cannot see this write, and the mark must wait for it. */
    run_sql(on(bed, "b"), "BEGIN; UPDATE users SET email = '%d' WHERE k = %d", stays, moves);
    struct process *removal = shardctl_start(bed, "remove", "b");
    await_true(as_superuser(testbed_shard(bed, "b")), "SELECT NOT isempty(shardring.leaving())");
    run_sql(on(bed, "b"), "COMMIT");

    const char *refusal = process_expect(removal, 1)->err;
    assert_contains(refusal, text_of("with k %d on shard \"a\"", stays));
    assert_contains(refusal, text_of("with k %d on shard \"b\"", moves));

    run_sql(on(bed, "b"), "UPDATE users SET email = 'mended' WHERE k = %d", moves);
    shardctl_ok(bed, "resume");
    assert_int_equal(testbed_assert_placed(bed, "users", "k"), 60);
}

static void verify_finds_every_kind_of_damage(struct testbed *bed)
{
    assert_int_equal(json_array_size(findings_of(0, bed, "verify")), 0);

    const int stray = key_on(bed, "a", 1);
    run_sql(on(bed, "b"),
            AS_MOVER "INSERT INTO notes VALUES (%d); UPDATE units SET name = 'ft';"
                     "DROP TRIGGER shardring_insert ON tags;"
                     "ALTER TABLE notes DISABLE TRIGGER shardring_update;"
                     "CREATE INDEX ON tags (k); ALTER SEQUENCE notes_id_seq MINVALUE 1",
            stray);
    const char *tokens = query_text(on(bed, "b"), "SELECT shardring.settled()");
    run_sql(on(bed, "a"), "CALL shardring.assign('%s', 'settled')", tokens);
    run_sql(on(bed, "b"), "CALL shardring.assign('%s', NULL)", tokens);

    expect_problems(
        findings_of(1, bed, "verify"),
        CAUSES({"wrong shard", text_of("such as %d", stray), NULL},
               {"\"a\" claims tokens", NULL, NULL}, {"\"b\" refuses tokens", NULL, NULL},
               {"tags lacks the trigger", NULL, NULL}, {"disabled on public.notes", NULL, NULL},
               {"schemas of shards", "index on public.tags", NULL}, {"units differs", NULL, NULL},
               {"notes_id_seq gives the same ids", NULL, NULL}, {"\"a\" is behind", NULL, NULL},
               {"\"b\" is behind", NULL, NULL}));
}

static void unique_values_that_would_meet_are_named(void **state)
{
    (void)state;
    struct testbed *bed = two_shards_of_users();

    clash_between_two_sources_of_one_target_is_refused(bed);
    clash_in_mid_move_names_both_rows_and_can_be_resumed(bed);
}

static void rows_hold_a_plan_until_a_flag_lets_it_go(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    parted_rows_are_listed_and_a_flag_lets_them_go(bed);
    unregistered_rows_hold_a_shard_until_a_flag_lets_it_go(bed);
}

static void clashes_and_damage_are_found(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(
        bed,
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('glad');"
        "CREATE DOMAIN price AS money;"
        "CREATE TABLE users (k int PRIMARY KEY, nick citext UNIQUE, email text, mood mood UNIQUE,"
        "    amount numeric UNIQUE, cost price UNIQUE, unset int UNIQUE, code int, live bool,"
        "    lone int UNIQUE NULLS NOT DISTINCT);"
        "CREATE UNIQUE INDEX lower_email ON users (lower(email));"
        "CREATE UNIQUE INDEX live_code ON users (code) WHERE live;"
        "CREATE TABLE notes (k int NOT NULL, id serial);"
        "CREATE TABLE tags (k int NOT NULL);"
        "CREATE TABLE units AS SELECT 'm' AS name");
    shardctl_ok(bed, "table", "add", "users", "notes", "tags", "--key", "k", "--accept", "unique");
    shardctl_ok(bed, "table", "add", "units", "--reference");
    testbed_add(bed, "b");
    equal_unique_values_are_named_however_they_are_spelled(bed);
    verify_finds_every_kind_of_damage(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(clashes_and_damage_are_found),
        TEST(rows_hold_a_plan_until_a_flag_lets_it_go),
        TEST(unique_values_that_would_meet_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
