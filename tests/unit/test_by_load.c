/* Placing by load, on seeded random clusters: even, with few moves, and none in a second run. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/placement/by_load.h"
#include "tests/support/harness.h"

struct scene {
    struct map *map;
    struct slice *slices;
    size_t count;
};

struct outcome {
    double worst;        /* the furthest that a shard ends from its fair load */
    double moved, least; /* `least` would bring every shard within the aim */
    size_t new_ranges;
};

static void release_map(void *map)
{
    map_free(map);
}

/* Keys of Zipf sizes in random order, and four ranges for each shard whatever its weight. */
static struct scene zipf_scene(unsigned short seed, size_t shards, size_t keys, double exponent,
                               bool weighted)
{
    unsigned short random[3] = {1, seed, seed};
    const struct scene scene = {test_defer(release_map, map_new()),
                                test_memory(keys * sizeof(struct slice)), keys};

    for (size_t i = 0; i < shards; i++)
        assert_true(map_add_shard(scene.map, text_of("s%zu", i), "", NULL,
                                  weighted ? 1 + 2 * erand48(random) : 1));
    for (size_t i = 0; i < keys; i++) {
        const size_t other = (size_t)nrand48(random) % (i + 1);

        scene.slices[i] = (struct slice){.last = (uint32_t)((i + 1) * TOKEN_COUNT / keys - 1),
                                         .shard = (uint32_t)(i * 4 * shards / keys % shards),
                                         .load = scene.slices[other].load};
        scene.slices[other].load = ceil(1e7 / pow((double)i + 1, exponent));
    }
    return scene;
}

static double load_of(struct scene scene, uint32_t shard)
{
    double load = 0;

    for (size_t i = 0; i < scene.count; i++)
        load += scene.slices[i].shard == shard ? scene.slices[i].load : 0;
    return load;
}

static struct outcome place(struct scene scene)
{
    const size_t shards = scene.map->shard_count, size = scene.count * sizeof(struct slice);
    const struct slice *old = memcpy(test_memory(size), scene.slices, size);
    double *before = test_memory(shards * sizeof(double));
    double *after = test_memory(shards * sizeof(double));
    double total = 0, weight = 0, over = 0, under = 0, squares_shed = 0;
    struct ring *ring = by_load_place(scene.map, scene.slices, scene.count, COUNTED_TOLERANCE);
    struct outcome outcome = {.new_ranges =
                                  ring->count > 4 * shards ? ring->count - 4 * shards : 0};

    for (size_t i = 0; i < scene.count; i++) {
        const uint32_t shard = ring_lookup(ring, old[i].last);

        assert_true(shard == scene.slices[i].shard && (shard == old[i].shard || !old[i].pinned));
        before[old[i].shard] += old[i].load;
        after[shard] += old[i].load;
        total += old[i].load;
        outcome.moved += shard == old[i].shard ? 0 : old[i].load;
    }
    ring_free(ring);
    for (size_t i = 0; i < shards; i++)
        weight += scene.map->shards[i].weight;
    for (size_t i = 0; i < shards; i++) {
        const double fair = total * scene.map->shards[i].weight / weight;

        outcome.worst = fmax(outcome.worst, fabs(after[i] / fair - 1));
        squares_shed += (before[i] - after[i]) * (before[i] + after[i]) / fair;
        over += fmax(0, before[i] - fair * (1 + COUNTED_TOLERANCE.aim));
        under += fmax(0, fair * (1 - COUNTED_TOLERANCE.aim) - before[i]);
    }
    /* Whatever moves leaves the shards more even. */
    assert_true(outcome.moved == 0 || squares_shed > 0);
    outcome.least = fmax(over, under);
    return outcome;
}

static void zipf_tenants_end_even_for_nearly_the_least_movement(void **state)
{
    (void)state;
    double moved = 0, least = 0;

    for (unsigned short seed = 0; seed < 200; seed++) {
        const struct scene scene = zipf_scene(seed, 4, 2000, 1, seed % 2);
        const struct outcome outcome = place(scene);

        assert_true(outcome.worst <= 0.04);
        assert_in_range(outcome.new_ranges, 0, 24);
        assert_true(place(scene).moved == 0);
        moved += outcome.moved;
        least += outcome.least;
    }
    print_message("moved %.3f of the least possible\n", moved / least);
    assert_true(moved <= 1.1 * least);
}

static void second_run_moves_nothing_however_lumpy_the_keys(void **state)
{
    (void)state;
    for (unsigned short seed = 0; seed < 1500; seed++) {
        const struct scene scene =
            zipf_scene(seed, 2 + seed % 11, 1 + seed * 7U % 300, seed % 7 * 0.4, seed % 2);

        for (size_t i = 0; seed % 3 == 0 && i < scene.count; i += 5)
            scene.slices[i].pinned = true;
        place(scene);
        assert_true(place(scene).moved == 0);
    }
}

static void whale_stays_and_the_rest_is_evened_out(void **state)
{
    (void)state;
    for (unsigned short seed = 0; seed < 50; seed++) {
        const struct scene scene = zipf_scene(seed, 4, 2000, 0.8, false);

        scene.slices[0].load = 1e9;
        place(scene);
        assert_int_equal(scene.slices[0].shard, 0);

        const double mean = (load_of(scene, 1) + load_of(scene, 2) + load_of(scene, 3)) / 3;
        assert_true(load_of(scene, 0) - 1e9 <= 0.04 * mean);
        for (uint32_t shard = 1; shard < 4; shard++)
            assert_true(fabs(load_of(scene, shard) / mean - 1) <= 0.05);
    }
}

static void whales_part_and_take_the_shard_that_can_hold_them(void **state)
{
    (void)state;
    const struct scene scene = zipf_scene(0, 4, 2000, 0.8, false);

    scene.map->shards[2].weight = 2;
    scene.slices[0].load = 2e9;
    scene.slices[1].load = 1e9;
    place(scene);
    assert_int_equal(scene.slices[0].shard, 2);
    assert_int_equal(scene.slices[1].shard, 0);
}

static void shards_within_the_trigger_are_left_alone(void **state)
{
    (void)state;
    const struct scene scene = zipf_scene(0, 2, 2000, 0, false);

    scene.map->shards[0].weight = 1.07;
    assert_true(place(scene).moved == 0);
    scene.map->shards[0].weight = 1.1;
    assert_true(place(scene).moved > 0);
}

static void second_sample_that_errs_anew_moves_nothing(void **state)
{
    (void)state;
    for (unsigned short seed = 0; seed < 50; seed++) {
        const struct scene scene = zipf_scene(seed, 4, 2000, 1, true);
        struct ring *first = by_load_place(scene.map, scene.slices, scene.count, SAMPLED_TOLERANCE);

        for (size_t i = 0; i < scene.count; i++)
            scene.slices[i].load *= scene.slices[i].shard % 2 ? 1.02 : 0.98;

        struct ring *second =
            by_load_place(scene.map, scene.slices, scene.count, SAMPLED_TOLERANCE);
        assert_int_equal(second->count, first->count);
        assert_memory_equal(second->vnodes, first->vnodes, first->count * sizeof(struct vnode));
        ring_free(first);
        ring_free(second);
    }
}

static void key_a_little_heavier_than_needed_still_moves(void **state)
{
    (void)state;
    const struct scene scene = zipf_scene(0, 2, 64, 0, false);

    scene.map->shards[0].weight = 1.09;
    assert_true(place(scene).worst <= 0.025);
}

static void one_shard_that_is_off_among_many_even_ones_is_mended(void **state)
{
    (void)state;
    for (int heavier = 0; heavier < 2; heavier++) {
        const struct scene scene = zipf_scene(0, 64, 1 << 15, 0, false);

        scene.map->shards[0].weight = heavier ? 1.1 : 0.9;
        assert_true(place(scene).worst <= 0.03);
    }
}

static void a_thousand_shards_end_even(void **state)
{
    (void)state;
    const struct scene scene = zipf_scene(0, 1024, 1 << 19, 0.5, true);
    const struct outcome outcome = place(scene);

    print_message("moved %.3f of the least possible, with %zu new ranges\n",
                  outcome.moved / outcome.least, outcome.new_ranges);
    assert_true(outcome.worst <= 0.04);
    assert_true(outcome.moved <= 1.1 * outcome.least);
    assert_in_range(outcome.new_ranges, 0, 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(zipf_tenants_end_even_for_nearly_the_least_movement),
        TEST(second_run_moves_nothing_however_lumpy_the_keys),
        TEST(whale_stays_and_the_rest_is_evened_out),
        TEST(whales_part_and_take_the_shard_that_can_hold_them),
        TEST(shards_within_the_trigger_are_left_alone),
        TEST(second_sample_that_errs_anew_moves_nothing),
        TEST(key_a_little_heavier_than_needed_still_moves),
        TEST(one_shard_that_is_off_among_many_even_ones_is_mended),
        TEST(a_thousand_shards_end_even),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
