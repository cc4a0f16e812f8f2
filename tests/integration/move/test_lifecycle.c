/* A small database grows to three shards and loses its first, with its application running. */
#include <inttypes.h>
#include <string.h>

#include "router/base/error.h"
#include "tests/support/cluster/workload.h"

static const char side_tables[] =
    "CREATE TABLE currencies (code text PRIMARY KEY, rate numeric NOT NULL);"
    "INSERT INTO currencies VALUES ('EUR', 1), ('CHF', 1.07), ('JPY', 0.0062);"
    "CREATE TABLE schema_versions (version int PRIMARY KEY);"
    "INSERT INTO schema_versions VALUES (1), (2);"
    "CREATE TABLE scribbles (line text);"
    "INSERT INTO scribbles VALUES ('unregistered');";

static void register_side_tables(struct testbed *bed)
{
    database_define(testbed_shard(bed, "a"), side_tables);
    shardctl_ok(bed, "table", "add", "currencies", "--reference");
    shardctl_ok(bed, "table", "add", "schema_versions", "--local");
}

static int64_t rows_on(struct testbed *bed, const char *shard, const char *table)
{
    return query_integer(as_superuser(testbed_shard(bed, shard)), "SELECT count(*) FROM %s", table);
}

static const char *shard_names(struct testbed *bed)
{
    json_t *status = shardctl_json(bed, "status");
    const char *names = "";

    for (size_t i = 0; i < json_array_size(json_at(status, "shards")); i++)
        names = text_of("%s%s", names, json_text_at(status, text_of("shards.%zu.name", i)));
    return names;
}

static int64_t key_owned_by(struct testbed *bed, const char *shard)
{
    shardring *router = testbed_router(bed, NULL);
    int64_t key = 1000;

    while (strcmp(shardring_locate(router, shardring_key_int(key)), shard) != 0)
        assert_true(++key < 2000);
    return key;
}

static void no_write_is_lost_on_the_journey_of_a_hashed_ring(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init", "--placement", "hashed");
    database_define(testbed_shard(bed, "a"), workload_schema);
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "accounts", "entries", "--key", "account_id");
    struct workload *workload =
        workload_start(bed, (struct workload_options){.writers = 4, .entries = 100});

    testbed_add(bed, "b");
    workload_await(workload, 20);
    workload_check(workload);
    assert_true(rows_on(bed, "a", "entries") > 0 && rows_on(bed, "b", "entries") > 0);

    workload_continue(workload);
    testbed_add(bed, "c");
    workload_await(workload, 20);
    assert_string_equal(shard_names(bed), "abc");
    shardctl_ok(bed, "remove", "a");
    workload_await(workload, 20);

    workload_check(workload);
    assert_string_equal(shard_names(bed), "bc");
    assert_int_equal(rows_on(bed, "a", "entries"), 0);
    assert_true(rows_on(bed, "b", "entries") > 0 && rows_on(bed, "c", "entries") > 0);
    shardctl_ok(bed, "verify");
}

static void removed_shard_can_be_added_again(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    struct workload *workload = workload_start(bed, (struct workload_options){0});
    testbed_add(bed, "b");
    shardctl_ok(bed, "remove", "a");
    workload_await(workload, 20);
    testbed_add(bed, "a");
    workload_await(workload, 20);

    workload_check(workload);
    assert_true(rows_on(bed, "a", "entries") > 0);
}

static void rows_move_to_a_newer_major_version(void **state)
{
    (void)state;
    const char *newer = postgres_bin_newer();
    struct testbed *bed = testbed_new();

    testbed_use(bed, "b", database_new(server_new(newer, NULL)));
    workload_found(bed);
    struct workload *workload = workload_start(bed, (struct workload_options){0});
    testbed_add(bed, "b");
    shardctl_ok(bed, "remove", "a");
    workload_await(workload, 20);

    workload_check(workload);
    assert_int_equal(rows_on(bed, "b", "accounts"), 64);
}

static void ids_never_collide_between_shards(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    PGconn *judge = as_operator(database_new(NULL));

    /* A serial, an identity, a narrow column, and a wide sequence that no column owns. */
    testbed_found(bed,
                  "CREATE SEQUENCE loose;"
                  "CREATE TABLE things (owner int NOT NULL, wide bigserial, narrow smallserial,"
                  "    born int GENERATED ALWAYS AS IDENTITY, fed int DEFAULT nextval('loose'))");
    shardctl_ok(bed, "table", "add", "things", "--key", "owner");
    run_sql(judge,
            "CREATE TABLE seen (wide int8 UNIQUE CHECK (wide <= 2::int8 ^ 53), narrow int2 UNIQUE,"
            "                   born int UNIQUE, fed int UNIQUE)");

    /* "+b" adds b, "-a" removes a; and the shards that there are afterwards. */
    static const char *const steps[][2] = {
        {"", "a"}, {"+b", "ab"}, {"+c", "abc"}, {"-a", "bc"}, {"+a", "abc"}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        if (steps[i][0][0] == '+')
            testbed_add(bed, steps[i][0] + 1);
        if (steps[i][0][0] == '-')
            shardctl_ok(bed, "remove", steps[i][0] + 1);
        for (const char *letter = steps[i][1]; *letter; letter++) {
            const char *shard = text_of("%c", *letter);
            const char *ids = query_text(as_application(testbed_shard(bed, shard)),
                                         "WITH new AS (INSERT INTO things (owner) SELECT %" PRId64
                                         " FROM generate_series(1, 50)"
                                         "             RETURNING wide, narrow, born, fed) "
                                         "SELECT string_agg(new::text, ',') FROM new",
                                         key_owned_by(bed, shard));
            run_sql(judge, "INSERT INTO seen VALUES %s", ids);
        }
    }
    assert_int_equal(testbed_assert_placed(bed, "things", "owner"),
                     query_integer(judge, "SELECT count(*) FROM seen"));
}

static void rows_land_where_route_says(void **state)
{
    (void)state;
    static const struct {
        const char *table, *type, *from_integer;
    } kinds[] = {{"by_number", "int2", "i"},
                 {"by_text", "text", "'é ' || i"},
                 {"by_uuid", "uuid", "md5(i::text)::uuid"}};
    struct testbed *bed = testbed_new();
    const char *schema = "", *before[LENGTH(kinds)];

    for (size_t k = 0; k < LENGTH(kinds); k++)
        schema =
            text_of("%s CREATE TABLE %s (owner %s NOT NULL, body text);"
                    "INSERT INTO %s SELECT %s, i FROM generate_series(-150, 149) i;",
                    schema, kinds[k].table, kinds[k].type, kinds[k].table, kinds[k].from_integer);
    testbed_found(bed, schema);
    for (size_t k = 0; k < LENGTH(kinds); k++) {
        shardctl_ok(bed, "table", "add", kinds[k].table, "--key", "owner");
        before[k] = testbed_checksum(bed, kinds[k].table);
    }
    testbed_add(bed, "b");

    for (size_t k = 0; k < LENGTH(kinds); k++) {
        const char *table = kinds[k].table;

        assert_string_equal(testbed_checksum(bed, table), before[k]);
        for (size_t i = 0; i < bed->count; i++) {
            PGconn *shard = as_application(bed->databases[i]);
            struct launch route = {
                .arguments = LIST("route", "--table", table, "-"),
                .input =
                    text_of("%s\n", query_text(shard, "SELECT owner FROM %s ORDER BY 1", table)),
            };
            const char *expected =
                query_text(shard,
                           "SELECT concat_ws(E'\\t', owner, shardring.token(owner), "
                           "'%s') FROM %s ORDER BY owner",
                           bed->names[i], table);

            assert_string_equal(process_expect(shardctl_launch(bed, route), 0)->out,
                                text_of("%s\n", expected));
        }
    }
}

static void assert_program_that_does_not_route_works(struct testbed *bed)
{
    PGconn *program = as_application(testbed_shard(bed, "a"));

    run_sql(program,
            "INSERT INTO accounts SELECT generate_series(1, 500);"
            "UPDATE accounts SET account_id = -account_id, balance = 2 WHERE account_id <= 200;"
            "DELETE FROM accounts WHERE account_id > 400;"
            "INSERT INTO entries (account_id, number) SELECT account_id, 0 FROM accounts;"
            "INSERT INTO currencies VALUES ('GBP', 1.2);"
            "UPDATE currencies SET rate = 2 WHERE code = 'CHF';"
            "DELETE FROM currencies WHERE code = 'JPY'");
    run_sql(as_operator(testbed_shard(bed, "a")), "BEGIN; TRUNCATE currencies, entries; ROLLBACK");
    assert_string_equal(query_text(program, "SELECT count(*), sum(balance) FROM accounts"),
                        "400|400");
}

static void assert_new_shard_has_reference_and_local_rows_but_no_others(struct testbed *bed)
{
    PGconn *b = as_application(testbed_shard(bed, "b"));

    assert_string_equal(query_text(b, "TABLE currencies ORDER BY 1"), "CHF|2\nEUR|1\nGBP|1.2");
    assert_string_equal(query_text(b, "TABLE schema_versions ORDER BY 1"), "1\n2");
    run_sql(b, "INSERT INTO schema_versions VALUES (3)");
    assert_int_equal(rows_on(bed, "b", "scribbles"), 0);
}

static void assert_dumps_restore_into_empty_databases(struct testbed *bed)
{
    for (size_t i = 0; i < bed->count; i++) {
        struct database *restored = database_new(NULL);
        const char *contents = "SELECT md5(string_agg(e::text, '' ORDER BY id)) FROM entries e";

        database_restore(restored, AS_OPERATOR, database_dump(bed->databases[i]));
        assert_string_equal(query_text(as_application(restored), "%s", contents),
                            query_text(as_application(bed->databases[i]), "%s", contents));
        expect_sqlstate(as_application(restored), "SR002",
                        "INSERT INTO accounts VALUES (%" PRId64 ")",
                        key_owned_by(bed, bed->names[1 - i]));
    }
}

static void assert_program_that_does_not_route_is_refused(struct testbed *bed)
{
    PGconn *program = as_application(testbed_shard(bed, "a"));
    const char *refusal = expect_sqlstate(
        program, "SR002", "INSERT INTO accounts VALUES (%" PRId64 ")", key_owned_by(bed, "b"));

    assert_contains(refusal, "shard \"b\"");
    run_sql(program, "INSERT INTO accounts VALUES (%" PRId64 ")", key_owned_by(bed, "a"));
    for (size_t i = 0; i < bed->count; i++) {
        struct database *shard = bed->databases[i];

        expect_sqlstate(as_application(shard), "SR003",
                        "INSERT INTO currencies VALUES ('USD', 0.9)");
        expect_sqlstate(as_application(shard), "SR003", "UPDATE currencies SET rate = 2");
        expect_sqlstate(as_application(shard), "SR003", "DELETE FROM currencies");
        expect_sqlstate(as_operator(shard), "SR003", "TRUNCATE currencies");
    }
}

static void assert_verify_finds_a_row_on_the_wrong_shard(struct testbed *bed)
{
    shardctl_ok(bed, "verify");
    run_sql(as_operator(testbed_shard(bed, "a")),
            "SET LOCAL session_replication_role = replica; SET LOCAL shardring.mover = on;"
            "INSERT INTO accounts VALUES (%" PRId64 ")",
            key_owned_by(bed, "b"));

    struct process *verify = shardctl_fails(bed, "verify");
    assert_contains(text_of("%s%s", verify->out, verify->err), "accounts");
}

static void first_split_copies_each_kind_of_table_and_turns_the_guards_on(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    register_side_tables(bed);
    assert_program_that_does_not_route_works(bed);

    assert_contains(shardctl_fails(bed, "add", "b", testbed_dsn(bed, "b"))->err, "scribbles");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "unregistered");
    assert_int_equal(testbed_assert_placed(bed, "accounts", "account_id"), 400);
    assert_new_shard_has_reference_and_local_rows_but_no_others(bed);
    assert_dumps_restore_into_empty_databases(bed);
    assert_program_that_does_not_route_is_refused(bed);
    assert_verify_finds_a_row_on_the_wrong_shard(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_write_is_lost_on_the_journey_of_a_hashed_ring),
        TEST(removed_shard_can_be_added_again),
        TEST(rows_move_to_a_newer_major_version),
        TEST(ids_never_collide_between_shards),
        TEST(rows_land_where_route_says),
        TEST(first_split_copies_each_kind_of_table_and_turns_the_guards_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
