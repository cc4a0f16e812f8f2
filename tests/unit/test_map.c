/* Editing a map, and reading one from rows that cannot be trusted. */
#include "router/map/map_rows.h"
#include "tests/support/harness.h"

static struct map *three_shards(void)
{
    struct map *map = map_new();

    assert_true(map_add_shard(map, "a", "host=a", "ann", 1) &&
                map_add_shard(map, "b", "host=b", NULL, 1) &&
                map_add_shard(map, "c", "host=c", "cy", 2));
    map_set_ring(map, ring_build((struct vnode[]){{10, 0}, {UINT32_MAX, 2}}, 2));
    return map;
}

static void removing_a_shard_keeps_every_owner(void **state)
{
    (void)state;
    struct map *map = three_shards();

    map_remove_shard(map, map_shard(map, "b"));
    assert_null(map_shard(map, "b"));
    assert_string_equal(map->shards[ring_lookup(map->ring, 10)].name, "a");
    assert_string_equal(map->shards[ring_lookup(map->ring, 11)].name, "c");
    map_free(map);
}

static void copy_outlives_its_original(void **state)
{
    (void)state;
    struct map *map = three_shards();

    assert_true(map_add_replica(&map->shards[2], "host=r") &&
                map_add_pin(map, shardring_key_int(7), "7", "a") &&
                map_add_table(map, 4, "t", TABLE_SHARDED, "k", SHARDRING_KEY_INT));
    struct map *copy = map_copy(map);
    map_remove_pin(map, &map->pins[0]);
    map_remove_table(map, map_table(map, "t"));
    assert_int_equal(map->pin_count + map->table_count, 0);
    map_free(map);

    assert_string_equal(copy->shards[2].replicas[0], "host=r");
    assert_string_equal(map_table(copy, "t")->key, "k");
    assert_string_equal(copy->pins[0].shard, "a");
    assert_int_equal(ring_lookup(copy->ring, 11), 2);
    map_free(copy);
}

static void only_unknown_shards_inherit_the_fallback_user(void **state)
{
    (void)state;
    struct map *known = three_shards(), *map = three_shards();

    assert_true(map_add_shard(map, "d", "host=d", NULL, 1) && map_inherit_users(map, known, "dee"));
    assert_string_equal(map->shards[0].user, "ann");
    assert_null(map->shards[1].user);
    assert_string_equal(map->shards[3].user, "dee");
    map_free(known);
    map_free(map);
}

static void invalid_rows_are_refused(void **state)
{
    (void)state;
    static const char *const rows[][MAP_ROW_WIDTH] = {
        {NULL},
        {"6"},
        {"0", "1", "too short", "1", "balanced", "256"},
        {"1", "4", "gap", "host=x", NULL, "1"},
        {"1", "3", "d", "host=x", NULL, "NaN"},
        {"2", "3", "host=x"},
        {"3", "1", "4294967295 3"},
        {"3", "1", "4294967296 0"},
        {"3", "1", "7 0"},
        {"3", "2", "4294967295 0"},
        {"3", "3", "9 0 8 1 4294967295 0"},
        {"4", "1", "t", "sharded", "k", "float"},
        {"5", "-1", "7", "int", "a"},
    };
    struct map *map = three_shards();

    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_false(map_read_row(map, rows[i], NULL));
    assert_true(
        map_read_row(map, (const char *[MAP_ROW_WIDTH]){"3", "2", "9 1 4294967295 0"}, NULL));
    assert_int_equal(ring_lookup(map->ring, 9), 1);
    assert_false(map_read_end(map, NULL)); /* no row named the cluster */
    map_free(map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(removing_a_shard_keeps_every_owner),
        TEST(copy_outlives_its_original),
        TEST(only_unknown_shards_inherit_the_fallback_user),
        TEST(invalid_rows_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
