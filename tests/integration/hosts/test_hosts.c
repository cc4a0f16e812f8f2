/* Many hosts on one cluster: joining it, taking over a change, and a catalog that is only read. */
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/stages/router_stage.h"
#include "tests/support/stages/timing_stage.h"

static struct testbed *notes_cluster(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, plain_notes);
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner", "--accept", "unique");
    return bed;
}

/* The same databases, and no catalog. */
static struct testbed *another_host(const struct testbed *bed)
{
    struct testbed *host = testbed_new();

    for (size_t i = 0; i < bed->count; i++)
        testbed_use(host, bed->names[i], bed->databases[i]);
    return host;
}

static const char *routes(const struct testbed *bed)
{
    return shardctl_ok(bed, "route", "1", "2", "3", "4", "5", "6", "7", "8")->out;
}

static void application_role_joins_from_a_removed_shard_and_writes(void **state)
{
    (void)state;
    struct testbed *bed = notes_cluster();

    testbed_add(bed, "b");
    shardctl_ok(bed, "remove", "a");
    testbed_add(bed, "c");

    struct testbed *host = another_host(bed);
    const char *before = testbed_state(bed), *passwords = text_of("%s.passwords", host->catalog);
    json_t *joined =
        shardctl_json(host, "join", database_dsn(testbed_shard(bed, "a"), AS_APPLICATION));
    struct stat file;

    assert_string_equal(json_text_at(joined, "shards.1.name"), "c");
    assert_int_equal(json_array_size(json_at(joined, "findings")), 0);
    assert_string_equal(testbed_state(bed), before);
    assert_string_equal(routes(host), routes(bed));
    assert_int_equal(stat(passwords, &file), 0);
    assert_int_equal(file.st_mode & 0777, 0600);

    shardring *router = open_router(host->catalog, NULL);
    for (int key = NOTES + 1; key <= NOTES + 8; key++)
        assert_string_equal(
            exec_ok(router, shardring_key_int(key),
                    text_of("INSERT INTO notes VALUES (%d, %d) RETURNING user", key, key)),
            APPLICATION_USER);
    assert_int_equal(testbed_assert_placed(host, "notes", "owner"), NOTES + 8);

    /* With no password, it can only be the catalog that tells. */
    assert_int_equal(unlink(passwords), 0);
    assert_int_equal(json_array_size(json_at(shardctl_json(host, "history"), "changes")), 4);
}

static void join_refuses_what_is_no_shard_or_no_catalog_of_its_cluster(void **state)
{
    (void)state;
    struct testbed *bed = notes_cluster(), *host = testbed_new(), *other = notes_cluster();
    struct database *a = testbed_shard(bed, "a");
    const char *guess = server_dsn(a->server, a->name, OPERATOR_USER, "wrong-s3cret");
    const char *refusal = shardctl_fails(host, "join", guess)->err;

    assert_contains(refusal, "password");
    assert_lacks(refusal, "wrong-s3cret");
    assert_contains(shardctl_fails(host, "join", database_new(NULL)->dsn)->err, "is not a shard");
    run_sql(as_operator(a), "UPDATE shardring.cluster SET format = 99");
    assert_contains(shardctl_fails(host, "join", a->dsn)->err, "newer");
    run_sql(as_operator(a), "UPDATE shardring.cluster SET format = 1");
    assert_string_equal(testbed_state(host), "");

    file_write(host->catalog, "a shopping list\n");
    assert_contains(shardctl_fails(host, "join", a->dsn)->err, "not a shardring catalog");
    assert_string_equal(file_read(host->catalog, NULL), "a shopping list\n");

    const char *before = file_digest(other->catalog);
    assert_contains(shardctl_fails(other, "join", a->dsn)->err, "another cluster");
    assert_string_equal(file_digest(other->catalog), before);
}

static void join_fills_an_empty_catalog_and_follows_the_shards_both_ways(void **state)
{
    (void)state;
    struct testbed *bed = notes_cluster(), *host = testbed_new();
    struct database *a = testbed_shard(bed, "a");
    const char *backup = query_text(as_operator(a), "SELECT map FROM shardring.cluster");
    const char *unsplit = routes(bed);

    shardctl_ok(host, "init");
    shardctl_ok(host, "join", a->dsn);
    testbed_add(bed, "b");
    shardctl_ok(host, "join", a->dsn);
    assert_string_equal(routes(host), routes(bed));

    /* Shard a as a restore would leave it, had the catalog been ahead of it all along. */
    run_sql(as_operator(a),
            "CALL shardring.define('revision', 0::int8); CALL shardring.store($m$%s$m$);"
            "DELETE FROM shardring.journal WHERE id > 1",
            backup);
    assert_contains(shardctl_ok(host, "join", a->dsn)->err, "newer than every shard");
    assert_string_equal(routes(host), unsplit);
    assert_int_equal(json_array_size(json_at(shardctl_json(host, "history"), "changes")), 1);
}

static void another_host_takes_over_a_change(void **state)
{
    const bool resuming = *state != NULL;
    const struct split split = split_begin(NULL, plain_notes, "cut-over");
    struct testbed *host = another_host(split.bed);

    mover_kill(split.mover);
    assert_int_equal(unlink(split.bed->catalog), 0);
    shardctl_ok(host, "join", split.b->dsn);
    shardctl_ok(host, resuming ? "resume" : "abort");
    assert_at_rest(host);
    assert_int_equal(testbed_assert_placed(host, "notes", "owner"), NOTES);
    assert_int_equal(count_moving_notes(&split, split.b) > 0, resuming);
}

static void be_root_again(void *unused)
{
    (void)unused;
    assert_int_equal(seteuid(getuid()), 0);
}

/* No permission binds root. To undo it, use test_release. */
static void *be_unprivileged(void)
{
    assert_true(getuid() != 0 || seteuid(getpwnam("nobody")->pw_uid) == 0);
    return test_defer(be_root_again, test_memory(1));
}

static void unlock_directory(void *path)
{
    chmod(path, 0700);
}

static void read_only_catalog_serves_through_a_move(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, plain_notes, "cut-over");
    const int key = moving_key(&split, 0);
    const char *write = text_of("UPDATE notes SET body = body || '+' WHERE owner = %d", key);
    struct testbed *host = testbed_new();
    const char *program = text_of("%s/shardctl", host->directory);

    shardctl_ok(host, "join", database_dsn(split.a, AS_APPLICATION));
    file_copy(build_path("shardctl"), program);
    assert_int_equal(
        chmod(program, 0555) | chmod(host->catalog, 0444) | chmod(host->directory, 0555), 0);
    test_defer(unlock_directory, text_of("%s", host->directory));
    const char *before = testbed_state(host);

    void *disguise = be_unprivileged();
    shardring *router = testbed_router(host, NULL);
    exec_ok(router, shardring_key_int(key), write);
    test_release(disguise);
    mover_finish(split.mover);
    disguise = be_unprivileged();
    exec_ok(router, shardring_key_int(key), write);
    test_release(disguise);
    assert_string_equal(body_on(split.b, key), "old++");

    struct launch launch = {.arguments = LIST(program, "--catalog", host->catalog, "route", "1"),
                            .environment = LIST("PGPASSWORD=" APPLICATION_PASSWORD),
                            .directory = host->directory,
                            .unprivileged = true};
    assert_contains(process_expect(process_start(launch), 0)->out, "\ta\n");
    launch.arguments = LIST(program, "--catalog", host->catalog, "status", "--json");
    assert_int_equal(
        json_integer_at(process_json(process_expect(process_start(launch), 0)), "epoch"), 2);
    assert_string_equal(testbed_state(host), before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(application_role_joins_from_a_removed_shard_and_writes),
        TEST(join_refuses_what_is_no_shard_or_no_catalog_of_its_cluster),
        TEST(join_fills_an_empty_catalog_and_follows_the_shards_both_ways),
        TEST_CASE("another_host_resumes_a_change", another_host_takes_over_a_change, "resume"),
        TEST_CASE("another_host_aborts_a_change", another_host_takes_over_a_change, NULL),
        TEST(read_only_catalog_serves_through_a_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
