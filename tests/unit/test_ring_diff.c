/* The moves are exactly the difference between two rings. */
#include <stdlib.h>

#include "migrations/placement/ring_diff.h"
#include "tests/support/harness.h"

/* On a coarse grid, so that two rings share many boundaries. */
static struct ring *random_ring(void)
{
    struct vnode vnodes[40];

    for (uint32_t i = 0; i < LENGTH(vnodes); i++)
        vnodes[i] =
            (struct vnode){i * 100000000 + (uint32_t)lrand48() % 3, (uint32_t)lrand48() % 5};
    return ring_build(vnodes, LENGTH(vnodes));
}

static void nothing_moves_between_equal_rings_or_to_the_first_shard(void **state)
{
    struct ring *ring = random_ring();
    struct ring_diff *diffs[] = {ring_diff_between(ring, ring), ring_diff_between(NULL, ring)};

    (void)state;
    for (size_t i = 0; i < LENGTH(diffs); i++) {
        assert_int_equal(diffs[i]->move_count, 0);
        assert_true(ring_diff_fraction(diffs[i]) == 0);
        ring_diff_free(diffs[i]);
    }
    ring_free(ring);
}

static void replacing_the_only_shard_moves_everything(void **state)
{
    struct ring *before = ring_build(&(struct vnode){0, 0}, 1);
    struct ring *after = ring_build(&(struct vnode){0, 1}, 1);
    struct ring_diff *diff = ring_diff_between(before, after);

    (void)state;
    assert_int_equal(diff->move_count, 1);
    assert_int_equal(diff->moves[0].source, 0);
    assert_int_equal(diff->moves[0].target, 1);
    assert_true(ring_diff_fraction(diff) == 1);
    ring_diff_free(diff);
    ring_free(after);
    ring_free(before);
}

/* Frees `ring`, and checks that the move's source owned all that the move takes. */
static struct ring *apply(struct ring *ring, const struct ring_diff_move *move)
{
    struct ring *next = ring_assign(ring, &move->ranges, move->target);

    assert_true(ring_share(ring, move->source) - ring_share(next, move->source) ==
                (double)ranges_width(&move->ranges) / (double)TOKEN_COUNT);
    ring_free(ring);
    return next;
}

static void moves_are_ordered_and_lead_to_the_target_ring(void **state)
{
    (void)state;
    srand48(2);
    for (int round = 0; round < 200; round++) {
        struct ring *ring = random_ring(), *target = random_ring();
        struct ring_diff *diff = ring_diff_between(ring, target);
        uint32_t previous = 0;

        for (size_t i = 0; i < diff->move_count; i++) {
            const struct ring_diff_move *move = &diff->moves[i];
            const uint32_t pair = move->source << 16 | move->target;

            assert_true(pair > previous && move->ranges.count > 0);
            previous = pair;
            ring = apply(ring, move);
        }
        assert_int_equal(ring->count, target->count);
        assert_memory_equal(ring->vnodes, target->vnodes, ring->count * sizeof *ring->vnodes);
        ring_diff_free(diff);
        ring_free(target);
        ring_free(ring);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(nothing_moves_between_equal_rings_or_to_the_first_shard),
        TEST(replacing_the_only_shard_moves_everything),
        TEST(moves_are_ordered_and_lead_to_the_target_ring),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
