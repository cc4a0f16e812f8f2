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
    assert_false(
        each_shard_work(cluster, SHARDS_ALL, fail_last_shard_first, &(bool){false}, &error));
    assert_string_equal(shardring_error_shard(error), "a");
    shardring_error_free(error);
    cluster_close(cluster);
    config_free(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(parts_run_at_once_and_the_first_shards_error_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
