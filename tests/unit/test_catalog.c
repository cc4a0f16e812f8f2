/* The catalog file: what it keeps, and what it refuses. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "router/base/text.h"
#include "router/host/catalog.h"
#include "tests/support/files.h"

static void free_map(void *map)
{
    map_free(map);
}

static struct map *sample_map(void)
{
    struct map *map = test_defer(free_map, map_new());
    struct vnode vnodes[500];

    snprintf(map->cluster, sizeof map->cluster, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11");
    map->epoch = 3;
    map->revision = 5;
    for (uint32_t i = 0; i < LENGTH(vnodes); i++)
        vnodes[i] = (struct vnode){i * 8000000, i % 2};
    map_set_ring(map, ring_build(vnodes, LENGTH(vnodes)));
    assert_true(
        map_add_shard(map, "a", "host=a", "ann", 1.0 / 3) && map_add_shard(map, "b", "", NULL, 2) &&
        map_add_replica(&map->shards[1], "host=z") && map_add_replica(&map->shards[1], "host=y") &&
        map_add_table(map, 1, "public.\"T\"", TABLE_SHARDED, "k", SHARDRING_KEY_UUID) &&
        map_add_table(map, 2, "public.r", TABLE_REFERENCE, NULL, 0) &&
        map_add_pin(map, shardring_key_int(1), "1", "b"));
    return map;
}

static const char *new_catalog(const struct map *map)
{
    const char *path = text_of("%s/catalog.db", scratch_directory());

    assert_true(catalog_create(path, map, NULL));
    return path;
}

static struct map *try_read(const char *path, shardring_error **error)
{
    struct catalog *catalog = catalog_open(path, false, error);
    struct map *map = catalog ? catalog_read_map(catalog, error) : NULL;

    catalog_close(catalog);
    return map ? test_defer(free_map, map) : NULL;
}

static void edit(const char *path, const char *sql)
{
    sqlite3 *db = NULL;

    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

static void assert_refused(const char *path, const char *complaint)
{
    const char *before = file_exists(path) ? file_digest(path) : "none";
    shardring_error *error = NULL;

    assert_null(try_read(path, &error));
    assert_contains(shardring_error_message(error), complaint);
    assert_string_equal(file_exists(path) ? file_digest(path) : "none", before);
    shardring_error_free(error);
}

static void assert_same_ring(const struct map *map, const struct map *expected)
{
    assert_int_equal(map->ring->count, expected->ring->count);
    assert_memory_equal(map->ring->vnodes, expected->ring->vnodes,
                        map->ring->count * sizeof(struct vnode));
    assert_string_equal(map->shards[0].name, expected->shards[0].name);
    assert_string_equal(map->shards[1].name, expected->shards[1].name);
}

static void map_comes_back_as_it_was_stored(void **state)
{
    (void)state;
    const struct map *stored = sample_map(), *map = try_read(new_catalog(stored), NULL);

    assert_same_ring(map, stored);
    assert_string_equal(map->cluster, stored->cluster);
    assert_true(map->epoch == 3 && map->revision == 5 && map->shards[0].weight == 1.0 / 3);
    assert_string_equal(map->shards[0].user, "ann");
    assert_null(map->shards[1].user);
    assert_string_equal(map->shards[1].replicas[0], "host=z");
    assert_int_equal(map_table(map, "public.\"T\"")->kind, SHARDRING_KEY_UUID);
    assert_null(map_table(map, "public.r")->key);
    assert_int_equal(map->pins[0].key.token, shardring_key_int(1).token);
}

static void router_refuses_a_catalog_with_no_shard(void **state)
{
    (void)state;
    struct map *map = test_defer(free_map, map_new());
    shardring_error *error = NULL;

    memcpy(map->cluster, sample_map()->cluster, sizeof map->cluster);
    assert_null(shardring_open(new_catalog(map), NULL, &error));
    assert_contains(shardring_error_message(error), "no shard yet");
    shardring_error_free(error);
}

static void existing_file_is_never_replaced(void **state)
{
    (void)state;
    const char *path = text_of("%s/notes", scratch_directory());

    file_write(path, "mine");
    assert_false(catalog_create(path, sample_map(), NULL));
    assert_string_equal(file_read(path, NULL), "mine");
}

static void missing_foreign_and_newer_files_are_refused_untouched(void **state)
{
    (void)state;
    const char *path = text_of("%s/other.db", scratch_directory());

    assert_refused(path, "does not exist");
    file_write(path, "");
    assert_refused(path, "not a shardring catalog");
    edit(path, "CREATE TABLE cluster (id)");
    assert_refused(path, "not a shardring catalog");
    file_write(path, "[router]\npool_size = 4\n");
    assert_refused(path, "not a shardring catalog");

    path = new_catalog(sample_map());
    edit(path, "PRAGMA user_version = 2");
    assert_refused(path, "newer version");
}

static void damaged_catalog_is_refused_untouched(void **state)
{
    (void)state;
    static const char *const damage[] = {
        "DELETE FROM vnodes WHERE token = 8000000",
        "UPDATE vnodes SET token = 8000001 WHERE token = 8000000",
        "UPDATE shards SET name = 'c' WHERE name = 'a'",
        "DELETE FROM shards WHERE name = 'b'",
        "DELETE FROM cluster",
        "DROP TABLE pins",
    };

    for (size_t i = 0; i < LENGTH(damage); i++) {
        const char *path = new_catalog(sample_map());

        edit(path, damage[i]);
        assert_refused(path, "is damaged");
    }

    const char *path = new_catalog(sample_map());
    assert_int_equal(truncate(path, 8192), 0);
    assert_refused(path, "is damaged");
}

static void changed_byte_never_gives_a_wrong_ring(void **state)
{
    (void)state;
    const struct map *stored = sample_map();
    const char *path = new_catalog(stored);
    size_t size = 0;
    char *bytes = file_read(path, &size);
    int refused = 0;

    for (size_t i = 0; i < size; i += 97) {
        bytes[i] ^= 1;
        file_write_bytes(path, bytes, size);
        bytes[i] ^= 1;

        const struct map *map = try_read(path, NULL);
        if (map)
            assert_same_ring(map, stored);
        refused += !map;
    }
    assert_true(refused > 0);
}

static void only_this_clusters_present_or_later_map_is_written(void **state)
{
    (void)state;
    struct map *map = sample_map();
    const char *path = new_catalog(map);
    struct catalog *catalog = catalog_open(path, true, NULL);

    map->epoch = 4;
    assert_true(catalog_write_map(catalog, map, NULL));
    map->epoch = 2;
    map->revision--;
    assert_true(catalog_write_map(catalog, map, NULL));
    map->revision = 9;
    map->cluster[0] = 'b';
    assert_false(catalog_write_map(catalog, map, NULL));
    catalog_close(catalog);
    assert_int_equal(try_read(path, NULL)->epoch, 4);
}

static void offered_map_leaves_the_catalogs_users(void **state)
{
    (void)state;
    struct map *map = sample_map();
    const char *path = new_catalog(map);

    assert_true(text_set(&map->shards[0].user, "guess"));
    map->revision++;
    catalog_offer_map(path, map);
    map = try_read(path, NULL);
    assert_int_equal(map->revision, 6);
    assert_string_equal(map->shards[0].user, "ann");
}

static void reader_recovers_from_a_writer_that_was_killed(void **state)
{
    (void)state;
    const struct map *stored = sample_map();
    const char *path = new_catalog(stored), *before = file_digest(path);
    const pid_t writer = fork();

    if (writer == 0) {
        struct catalog *catalog = catalog_open(path, true, NULL);

        sqlite3_exec(catalog->db, "BEGIN; DELETE FROM vnodes", NULL, NULL, NULL);
        _exit(sqlite3_db_cacheflush(catalog->db));
    }
    assert_int_equal(waitpid(writer, NULL, 0), writer);
    assert_string_not_equal(file_digest(path), before);

    const struct map *map = try_read(path, NULL);
    assert_non_null(map);
    assert_same_ring(map, stored);
}

/* The pause is the scene being tested: a writer that takes a while. */
static void *close_after_a_while(void *catalog)
{
    usleep(100 * 1000);
    catalog_close(catalog);
    return NULL;
}

static void reader_waits_for_a_writer(void **state)
{
    (void)state;
    const char *path = new_catalog(sample_map());
    struct catalog *catalog = catalog_open(path, true, NULL);
    pthread_t writer;

    assert_int_equal(sqlite3_exec(catalog->db, "BEGIN EXCLUSIVE", NULL, NULL, NULL), SQLITE_OK);
    assert_int_equal(pthread_create(&writer, NULL, close_after_a_while, catalog), 0);
    assert_non_null(try_read(path, NULL));
    pthread_join(writer, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(map_comes_back_as_it_was_stored),
        TEST(router_refuses_a_catalog_with_no_shard),
        TEST(existing_file_is_never_replaced),
        TEST(missing_foreign_and_newer_files_are_refused_untouched),
        TEST(damaged_catalog_is_refused_untouched),
        TEST(changed_byte_never_gives_a_wrong_ring),
        TEST(only_this_clusters_present_or_later_map_is_written),
        TEST(offered_map_leaves_the_catalogs_users),
        TEST(reader_recovers_from_a_writer_that_was_killed),
        TEST(reader_waits_for_a_writer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
