/* What must not grow with a cluster's age: a router's memory, and the journal that is read. */
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/text.h"
#include "router/route/router.h"
#include "tests/support/stages/router_stage.h"

/* The sanitizers have their own allocator. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
size_t __sanitizer_get_current_allocated_bytes(void);
#define bytes_in_use __sanitizer_get_current_allocated_bytes
#else
static size_t bytes_in_use(void)
{
    return mallinfo2().uordblks;
}
#endif

/* Each has another ring, in which LOW and HIGH keep their owners, and another address for b. */
static void take_maps(shardring *router, struct stage *stage, uint32_t count)
{
    const char *address = text_of("%s", stage->map->shards[1].address);

    for (uint32_t n = 0; n < count; n++) {
        struct map *map = map_copy(stage->map);
        struct vnode vnodes[64];
        const uint32_t middle = 2 * (n % 31), last = LENGTH(vnodes) - 1;

        /* Narrow ones at both ends, so that the two wide ones change their places. */
        for (uint32_t i = 0; i <= last; i++)
            vnodes[i] = (struct vnode){i < middle ? i : UINT32_MAX - (last - i), i % 2};
        vnodes[middle].token = INT32_MAX;
        map_set_ring(map, ring_build(vnodes, LENGTH(vnodes)));
        free(map->shards[1].address);
        map->shards[1].address = text_format("%s application_name=map%u", address, n);
        map->revision = ++stage->map->revision;
        assert_true(view_adopt(router, map));
    }
}

static bool take_row(void *rows, const char *shard, const PGresult *row)
{
    (void)shard;
    (void)row;
    return ++*(int *)rows;
}

/* Some of them fail, which is as good here. */
static void make_every_call(shardring *router)
{
    const shardring_statement statements[] = {{.key = LOW, .sql = "SELECT 1"},
                                              {.key = HIGH, .sql = "SELECT 1/0"}};
    PGresult *results[LENGTH(statements)];
    shardring_key key;
    int64_t id;
    int rows = 0;

    PQclear(shardring_run(router, statements, NULL));
    PQclear(shardring_read_reference(router, statements, NULL));
    PQclear(shardring_write_reference(router, &statements[1], NULL));
    assert_false(shardring_batch(router, statements, LENGTH(statements), results, NULL));
    PQclear(results[0]);
    assert_true(shardring_fanout(router, statements, take_row, &rows, NULL));
    assert_true(shardring_key_parse(router, "items", "1", &key, NULL));
    assert_false(shardring_next_id(router, "items", &id, NULL));
    assert_null(shardring_begin_on(router, "z", 0, NULL));
    shardring_rollback(router, begin_ok(router, HIGH, 0));
    assert_string_equal(shardring_shard(router, 1), "b");
}

static size_t count_views(const shardring *router)
{
    size_t count = 0;

    for (const struct view *view = router->views; view; view = view->next)
        count++;
    return count;
}

static void memory_stays_flat_through_ten_thousand_maps(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    const char *located = shardring_locate(router, HIGH), *listed = shardring_shard(router, 0);

    make_every_call(router);
    take_maps(router, stage, 100);
    assert_int_equal(count_views(router), 1);

    /* A loan outlasts its pool's address, and keeps no other map than its own. */
    PGconn *loan = begin_ok(router, HIGH, 0);
    const uint64_t statements = shardring_count(router, "b", SHARDRING_STATEMENTS);
    const size_t before = bytes_in_use();

    take_maps(router, stage, 10000);
    assert_in_range(bytes_in_use(), 1, before + 50000);
    assert_int_equal(count_views(router), 2);
    run_sql(loan, "INSERT INTO items VALUES (1, 1)");
    assert_true(shardring_commit(router, loan, NULL));
    assert_int_equal(count_views(router), 1);

    assert_string_equal(located, "b");
    assert_string_equal(listed, "a");
    assert_int_equal(shardring_count(router, "b", SHARDRING_STATEMENTS), statements);
    assert_string_equal(exec_ok(router, HIGH, "SELECT count(*) FROM items"), "1");
}

struct readers {
    shardring *router;
    atomic_bool stop;
    atomic_int wrong;
};

static void *read_until_stopped(void *context)
{
    struct readers *readers = context;

    while (!readers->stop) {
        for (int i = 0; i < 10000; i++)
            readers->wrong += strcmp(shardring_locate(readers->router, LOW), "a") != 0 ||
                              strcmp(shardring_locate(readers->router, HIGH), "b") != 0;
        readers->wrong += strcmp(shardring_shard(readers->router, 1), "b") != 0;
    }
    return NULL;
}

static void threads_read_while_maps_are_freed(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct readers readers = {.router = stage_router(stage, NULL)};
    pthread_t threads[3];

    for (size_t i = 0; i < LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, read_until_stopped, &readers), 0);
    take_maps(readers.router, stage, 10000);
    readers.stop = true;
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(readers.wrong, 0);
    take_maps(readers.router, stage, 1);
    assert_int_equal(count_views(readers.router), 1);
}

static void big_ring_gives_the_same_owners_everywhere(void **state)
{
    (void)state;
    enum { COUNT = 5000 };
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    struct vnode *vnodes = test_memory(COUNT * sizeof *vnodes);

    /* Crowded at the low end. */
    for (uint32_t i = 0; i < COUNT; i++)
        vnodes[i] = (struct vnode){i * i * 170, i % 2};
    map_set_ring(stage->map, ring_build(vnodes, COUNT));
    stage->map->revision++;
    stage_tell(stage, stage->a);
    stage_tell(stage, stage->b);
    exec_ok(router, LOW, "SELECT 1");

    for (uint32_t i = 0; i < 2 * COUNT; i++) {
        const uint32_t token = vnodes[i / 2].token + i % 2;
        const char *owner = stage->map->shards[ring_lookup(stage->map->ring, token)].name;

        assert_string_equal(shardring_locate(router, (shardring_key){token, 1}), owner);
        if (i % 999 == 0 || i == 2 * COUNT - 1)
            assert_string_equal(
                query_text(as_application(stage->a), "SELECT shardring.owner_of(%u)", token),
                owner);
    }
}

/* An old entry that cannot be parsed shows who reads it. */
static void only_history_reads_every_past_change(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (owner bigint PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "owner");
    shardctl_ok(bed, "ddl", "ALTER TABLE notes ADD one int");
    run_sql(as_operator(testbed_shard(bed, "a")),
            "INSERT INTO shardring.journal (id, entry, summary)"
            "SELECT n, entry || jsonb_build_object('id', n), summary || jsonb_build_object('id', n)"
            "  FROM (SELECT * FROM shardring.journal ORDER BY id DESC LIMIT 1) AS newest,"
            "       generate_series(id + 1, 1000) AS n;"
            "UPDATE shardring.journal SET entry = '7' WHERE id = 500");

    shardctl_ok(bed, "status");
    shardctl_ok(bed, "ddl", "ALTER TABLE notes ADD two int");
    assert_int_equal(query_integer(as_operator(testbed_shard(bed, "a")),
                                   "SELECT max(id) FROM shardring.journal"),
                     1001);
    assert_contains(shardctl_fails(bed, "history")->err, "change 500");
    assert_contains(
        query_text(as_application(testbed_shard(bed, "a")),
                   "EXPLAIN SELECT entry FROM shardring.history ORDER BY id DESC LIMIT 1"),
        "Index Scan Backward");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(memory_stays_flat_through_ten_thousand_maps),
        TEST(threads_read_while_maps_are_freed),
        TEST(big_ring_gives_the_same_owners_everywhere),
        TEST(only_history_reads_every_past_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
