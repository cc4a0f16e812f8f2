/* The helper that works on all shards at once. */
#include "migrations/cluster/each_shard.h"
#include "tests/support/cluster/testbed.h"

static struct cluster *open_two_shards(struct config *config)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (owner bigint PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    testbed_add(bed, "b");

    struct cluster *cluster =
        cluster_open(bed->catalog, config, ACCESS_READ, (struct observer){0}, NULL);
    assert_true(cluster && cluster_sync(cluster, NULL));
    return cluster;
}

/* Shard a waits until shard b has failed, and then fails too. */
static bool fail_last_shard_first(void *context, struct session *session, uint32_t index,
                                  shardring_error **error)
{
    bool *b_has_failed = context;

    for (int tries = 0; index == 0 && !*b_has_failed; tries++)
        if (tries == 1000 || !session_run(session, "SELECT pg_sleep(0.01)", NULL, NULL))
            return true;
    *b_has_failed = true;
    return session_run(session, "SELECT 1 / 0", NULL, error);
}

static void parts_run_at_once_and_the_first_shards_error_is_kept(void **state)
{
    struct config *config = config_load(NULL, NULL);
    struct cluster *cluster = open_two_shards(config);
    shardring_error *error = NULL;

    (void)state;
    assert_false(each_shard_work(cluster, SHARDS_ALL, DEADLINE_NONE, fail_last_shard_first,
                                 &(bool){false}, &error));
    assert_string_equal(shardring_error_shard(error), "a");
    shardring_error_free(error);
    cluster_close(cluster);
    config_free(config);
}

static void only_a_brief_question_has_a_deadline(void **state)
{
    static const char slow_on_b[] =
        "SELECT shard, pg_sleep(CASE shard WHEN 'b' THEN $1::int ELSE 0 END) FROM shardring.own";
    struct config *config = config_load(NULL, NULL);
    struct cluster *cluster = open_two_shards(config);
    struct arena arena = {0};
    shardring_error *error = NULL;

    (void)state;
    config->connect_timeout = 1000;
    assert_true(each_shard_run(cluster, SHARDS_ALL, slow_on_b, PARAMS("2"), NULL));
    assert_null(each_shard_query(cluster, SHARDS_ALL, DEADLINE_BRIEF, &arena, slow_on_b,
                                 PARAMS("60"), &error));
    assert_int_equal(shardring_error_code(error), SHARDRING_UNAVAILABLE);
    assert_string_equal(shardring_error_shard(error), "b");

    /* Shard b now counts as down. */
    const PGresult **rows = each_shard_query(cluster, SHARDS_CONNECTED_MEMBERS, DEADLINE_NONE,
                                             &arena, slow_on_b, PARAMS("0"), NULL);
    assert_true(rows && rows[0] && !rows[1]);

    shardring_error_free(error);
    arena_free(&arena);
    cluster_close(cluster);
    config_free(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(parts_run_at_once_and_the_first_shards_error_is_kept),
        TEST(only_a_brief_question_has_a_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
