/* Both placements: fair shares, the least movement, pins, and what is refused. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/placement/placement.h"
#include "migrations/placement/ring_diff.h"
#include "tests/support/harness.h"

enum { MANY = 256 };

#define WEIGHTS(...) ((const double[]){__VA_ARGS__})

/* Shards s1, s2 and so on, none of which has joined yet. */
static struct map *new_cluster(enum placement placement, size_t count)
{
    struct map *map = map_new();
    char name[32];

    map->placement = placement;
    map->vnodes = DEFAULT_VNODES;
    for (size_t i = 0; i < count; i++) {
        snprintf(name, sizeof name, "s%zu", i + 1);
        assert_true(map_add_shard(map, name, "", NULL, 0));
    }
    return map;
}

/* A balanced cluster of equal weights with these shares. A share of -1 has yet to join. */
static struct map *uneven_cluster(const double *shares, size_t count)
{
    struct map *map = new_cluster(PLACEMENT_BALANCED, count);
    struct vnode vnodes[MANY];
    double sum = 0;

    for (uint32_t i = 0; i < count; i++) {
        map->shards[i].weight = shares[i] < 0 ? 0 : 1;
        sum += fmax(0, shares[i]);
        vnodes[i] = (struct vnode){(uint32_t)(sum * UINT32_MAX), i};
    }
    map_set_ring(map, ring_build(vnodes, count));
    return map;
}

/* Returns the fraction that moved, having checked that only shards with weight own tokens. */
static double change(struct map *map, const double *weights, const bool *partners)
{
    struct ring *ring = placement_place(map, weights, partners, NULL);

    assert_non_null(ring);
    for (size_t i = 0; i < ring->count; i++)
        assert_true(ring->vnodes[i].shard < map->shard_count && weights[ring->vnodes[i].shard] > 0);

    struct ring_diff *diff = ring_diff_between(map->ring, ring);
    const double moved = ring_diff_fraction(diff);

    ring_diff_free(diff);
    map_set_ring(map, ring);
    for (size_t i = 0; i < map->shard_count; i++)
        map->shards[i].weight = weights[i];
    return moved;
}

static double total_weight(const struct map *map)
{
    double total = 0;

    for (size_t i = 0; i < map->shard_count; i++)
        total += map->shards[i].weight;
    return total;
}

static void measure(const struct map *map, double shares[MANY])
{
    memset(shares, 0, MANY * sizeof *shares);
    for (size_t i = 0; i < map->ring->count; i++)
        shares[map->ring->vnodes[i].shard] +=
            ldexp((double)range_width(ring_range(map->ring, i)), -32);
}

static void assert_within_one_percent(const struct map *map)
{
    const double total = total_weight(map);
    double shares[MANY];

    measure(map, shares);
    for (size_t i = 0; i < map->shard_count; i++)
        assert_true(fabs(shares[i] * total - map->shards[i].weight) <= map->shards[i].weight / 100);
}

static void assert_shares(const struct map *map, const double *expected)
{
    for (uint32_t i = 0; i < map->shard_count; i++)
        assert_true(fabs(ring_share(map->ring, i) - expected[i]) < 1e-6);
}

static void assert_refused(const struct map *map, const double *weights, const bool *partners,
                           const char *message, const char *hint)
{
    shardring_error *error = NULL;

    assert_null(placement_place(map, weights, partners, &error));
    assert_int_equal(shardring_error_code(error), SHARDRING_MISUSE);
    assert_non_null(strstr(shardring_error_message(error), message));
    assert_non_null(strstr(shardring_error_hint(error), hint));
    shardring_error_free(error);
}

static void shared_hashed_point_goes_to_the_first_name_in_either_order(void **state)
{
    static const char *const names[] = {"s152", "s832"};
    const uint32_t token = shardring_key_text("s152#71", 7).token;
    struct map *maps[2];

    (void)state;
    assert_int_equal(shardring_key_text("s832#249", 8).token, token);
    for (size_t order = 0; order < 2; order++) {
        struct map *map = maps[order] = new_cluster(PLACEMENT_HASHED, MANY / 8);
        double weights[MANY];

        assert_true(map_add_shard(map, names[order], "", NULL, 0));
        assert_true(map_add_shard(map, names[!order], "", NULL, 0));
        for (size_t i = 0; i < MANY; i++)
            weights[i] = 1;
        for (size_t gone = 0; gone < 2; gone++) {
            const ptrdiff_t index = map_shard(map, names[gone]) - map->shards;

            weights[index] = 0;
            change(map, weights, NULL);
            assert_string_equal(map->shards[ring_lookup(map->ring, token)].name, names[!gone]);
            weights[index] = 1;
            change(map, weights, NULL);
            assert_string_equal(map->shards[ring_lookup(map->ring, token)].name, names[0]);
        }
    }
    assert_int_equal(maps[0]->ring->count, maps[1]->ring->count);
    for (size_t i = 0; i < maps[0]->ring->count; i++) {
        const struct vnode one = maps[0]->ring->vnodes[i], other = maps[1]->ring->vnodes[i];

        assert_int_equal(one.token, other.token);
        assert_string_equal(maps[0]->shards[one.shard].name, maps[1]->shards[other.shard].name);
    }
    map_free(maps[0]);
    map_free(maps[1]);
}

static void keys_move_only_to_a_new_shard(void **state)
{
    (void)state;
    for (enum placement placement = 0; placement <= PLACEMENT_HASHED; placement++) {
        struct map *map = new_cluster(placement, 3);

        change(map, WEIGHTS(1, 3, 0), NULL);
        const double moved = change(map, WEIGHTS(1, 3, 2), NULL);
        assert_true(moved == ring_share(map->ring, 2) && fabs(moved - 1.0 / 3) < 0.05);
        map_free(map);
    }
}

static void tiny_shard_owns_something(void **state)
{
    (void)state;
    for (enum placement placement = 0; placement <= PLACEMENT_HASHED; placement++) {
        struct map *map = new_cluster(placement, 2);

        map->vnodes = 4;
        change(map, WEIGHTS(10000, 1), NULL);
        assert_true(ring_share(map->ring, 1) > 0);
        change(map, WEIGHTS(10000, MIN_WEIGHT), NULL);
        assert_true(ring_share(map->ring, 1) > 0);
        map_free(map);
    }
}

static void impossible_changes_are_refused(void **state)
{
    static const double bad[] = {-1, NAN, INFINITY, MIN_WEIGHT / 2, MAX_WEIGHT * 2};
    struct map *map = new_cluster(PLACEMENT_BALANCED, 3);

    (void)state;
    change(map, WEIGHTS(1, 1, 0), NULL);
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_refused(map, WEIGHTS(1, 1, bad[i]), NULL, "\"s3\" the weight", "ratios");
    assert_false(placement_check_weight("s3", 0, NULL));
    assert_refused(map, WEIGHTS(0, 0, 0), NULL, "cannot remove the last shard", "shardctl add");
    assert_refused(map, WEIGHTS(0, 1, 0), (bool[]){0, 0, 1}, "only the shards named", "other");
    assert_refused(map, WEIGHTS(1, 1, 1), (bool[]){0, 0, 0}, "only the shards named", "other");

    map->placement = PLACEMENT_HASHED;
    assert_refused(map, WEIGHTS(1, 1, 1), (bool[]){1, 0, 0}, "cannot choose", "balanced");
    assert_refused(map, WEIGHTS(1, 1, MAX_WEIGHT), NULL, "too many virtual nodes", "smaller");
    map->shards[2].name[1] = '1';
    assert_refused(map, WEIGHTS(1, 1, 1), NULL, "already a shard named \"s1\"", "another");
    map_free(map);
}

static void change_one(struct map *map, double *weights, size_t shard, double weight)
{
    const double old = weights[shard], before = old > 0 ? old / total_weight(map) : 0;

    weights[shard] = weight;
    const double moved = change(map, weights, NULL);

    assert_within_one_percent(map);
    if (old == 0 || weight == 0)
        assert_true(moved <= 1.01 * fabs(weight / total_weight(map) - before));
}

static void balanced_ring_stays_fair_through_growth_and_churn(void **state)
{
    struct map *map = new_cluster(PLACEMENT_BALANCED, MANY);
    double weights[MANY] = {0};

    (void)state;
    srand48(3);
    for (size_t shard = 0; shard < MANY; shard++)
        change_one(map, weights, shard, 1);
    assert_true(map->ring->count < 8000);
    for (int step = 0; step < 400; step++)
        change_one(map, weights, (size_t)lrand48() % MANY, step % 3 ? 0.25 + 4 * drand48() : 0);
    map_free(map);
}

static void small_changes_to_a_heavy_shard_keep_the_others_fair(void **state)
{
    struct map *map = new_cluster(PLACEMENT_BALANCED, 8);
    double weights[8] = {100};

    (void)state;
    srand48(4);
    change(map, weights, NULL);
    for (int step = 0; step < 1000; step++) {
        change_one(map, weights, 1 + (size_t)lrand48() % 7, step % 3 ? 0.1 + drand48() : 0);
        change_one(map, weights, 0, weights[0] * (0.995 + drand48() / 100));
    }
    map_free(map);
}

static void no_shard_both_gives_and_takes_when_several_change(void **state)
{
    struct map *map = new_cluster(PLACEMENT_BALANCED, 40);
    double weights[40] = {1}, before[MANY], after[MANY];

    (void)state;
    srand48(5);
    change(map, weights, NULL);
    for (int step = 0; step < 300; step++) {
        double least = 0;

        for (int i = 0; i < 6; i++)
            weights[1 + lrand48() % 39] = (double)(lrand48() % 4);
        measure(map, before);
        const double moved = change(map, weights, NULL);
        measure(map, after);
        for (size_t i = 0; i < map->shard_count; i++)
            least += fmax(0, after[i] - before[i]);
        assert_true(moved == least);
        assert_within_one_percent(map);
    }
    map_free(map);
}

static void only_partners_trade(void **state)
{
    struct map *map = new_cluster(PLACEMENT_BALANCED, 5);

    (void)state;
    change(map, WEIGHTS(1, 1, 1, 1, 0), NULL);
    assert_true(change(map, WEIGHTS(1, 1, 1, 1, 2), (bool[]){1, 0, 1, 0, 0}) == 0.25);
    assert_shares(map, WEIGHTS(0.125, 0.25, 0.125, 0.25, 0.25));
    assert_true(change(map, WEIGHTS(0, 1, 1, 1, 2), (bool[]){0, 1, 0, 0, 0}) == 0.125);
    assert_shares(map, WEIGHTS(0, 0.375, 0.125, 0.25, 0.25));
    map_free(map);
}

static void uneven_ring_is_levelled_as_far_as_the_change_reaches(void **state)
{
    struct map *map = uneven_cluster(WEIGHTS(0.5, 0.45, 0.05, -1), 4);

    (void)state;
    assert_true(change(map, WEIGHTS(1, 1, 1, 1), NULL) == 0.25);
    assert_shares(map, WEIGHTS(0.35, 0.35, 0.05, 0.25));
    map_free(map);

    map = uneven_cluster(WEIGHTS(0.7, 0.2, 0.1, 0), 4);
    change(map, WEIGHTS(1, 0, 1, 1), NULL);
    assert_shares(map, WEIGHTS(0.7, 0, 0.15, 0.15));
    map_free(map);
}

static void unchanged_weights_even_out_the_ring_and_then_move_nothing(void **state)
{
    struct map *map = uneven_cluster(WEIGHTS(0.75, 0.25, 0, 0), 4);

    (void)state;
    assert_true(change(map, WEIGHTS(1, 1, 1, 1), NULL) == 0.5);
    assert_shares(map, WEIGHTS(0.25, 0.25, 0.25, 0.25));
    assert_true(change(map, WEIGHTS(1, 1, 1, 1), NULL) == 0);
    map_free(map);
}

static void pins_stay_and_hold_their_shard(void **state)
{
    static const uint32_t tokens[] = {UINT32_MAX, 1, 0, 2, 0x80000000, 0x7fffffff};

    (void)state;
    for (enum placement placement = 0; placement <= PLACEMENT_HASHED; placement++) {
        struct map *map = new_cluster(placement, 4);
        const double *steps[] = {WEIGHTS(1, 1, 0, 0), WEIGHTS(1, 1, 9, 0), WEIGHTS(1, 1, 0, 3),
                                 WEIGHTS(5, 0.1, 1, 1)};

        for (size_t i = 0; i < LENGTH(tokens); i++)
            assert_true(map_add_pin(map, (shardring_key){tokens[i], SHARDRING_KEY_INT}, "7",
                                    map->shards[i % 2].name));
        for (size_t step = 0; step < LENGTH(steps); step++) {
            change(map, steps[step], NULL);
            for (size_t i = 0; i < LENGTH(tokens); i++)
                assert_int_equal(ring_lookup(map->ring, tokens[i]), i % 2);
            if (placement == PLACEMENT_BALANCED)
                assert_within_one_percent(map);
        }
        assert_refused(map, WEIGHTS(1, 0, 1, 1), NULL, "cannot remove shard \"s2\"",
                       "unpin --type int 7");
        map_free(map);
    }
}

static void only_the_changed_shard_trades_on_an_uneven_ring(void **state)
{
    (void)state;
    srand48(6);
    for (int round = 0; round < 500; round++) {
        double shares[6] = {[5] = -1}, weights[MANY] = {1, 1, 1, 1, 1}, left = 1;
        const uint32_t shard = (uint32_t)(lrand48() % 6);

        for (size_t i = 0; i < 5; i++)
            left -= shares[i] = i < 4 ? left * (0.01 + 0.6 * drand48()) : left;

        struct map *map = uneven_cluster(shares, 6);
        const double before = ring_share(map->ring, shard);

        weights[shard] = round % 5 == 0 && shard < 5 ? 0 : 0.1 + 4 * drand48();
        const double moved = change(map, weights, NULL), after = ring_share(map->ring, shard);
        assert_true(moved == fabs(after - before));
        assert_true(fabs(after - weights[shard] / total_weight(map)) < 1e-6);
        map_free(map);
    }
}

static void unpinning_restores_the_ring(void **state)
{
    static const uint32_t tokens[] = {0, 12345, 0x90000000, UINT32_MAX};

    (void)state;
    for (size_t i = 0; i < 2 * LENGTH(tokens); i++) {
        struct map *map = new_cluster(i % 2 ? PLACEMENT_HASHED : PLACEMENT_BALANCED, 3);
        const uint32_t token = tokens[i / 2];
        const double weights[MANY] = {1, 1, 1};

        change(map, weights, NULL);
        const uint32_t home = ring_lookup(map->ring, token), away = (home + 1) % 3;
        const size_t ranges = map->ring->count;

        map_set_ring(map, placement_pin(map, token, away));
        assert_true(map_add_pin(map, (shardring_key){token, SHARDRING_KEY_INT}, "7",
                                map->shards[away].name));
        assert_int_equal(ring_lookup(map->ring, token), away);
        map_set_ring(map, placement_unpin(map, token, NULL));
        assert_int_equal(ring_lookup(map->ring, token), home);
        assert_int_equal(map->ring->count, ranges);
        map_free(map);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(shared_hashed_point_goes_to_the_first_name_in_either_order),
        TEST(keys_move_only_to_a_new_shard),
        TEST(tiny_shard_owns_something),
        TEST(impossible_changes_are_refused),
        TEST(balanced_ring_stays_fair_through_growth_and_churn),
        TEST(small_changes_to_a_heavy_shard_keep_the_others_fair),
        TEST(no_shard_both_gives_and_takes_when_several_change),
        TEST(only_partners_trade),
        TEST(uneven_ring_is_levelled_as_far_as_the_change_reaches),
        TEST(unchanged_weights_even_out_the_ring_and_then_move_nothing),
        TEST(pins_stay_and_hold_their_shard),
        TEST(only_the_changed_shard_trades_on_an_uneven_ring),
        TEST(unpinning_restores_the_ring),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
