/* The ring's normal form, and its lookup against a linear scan. */
#include <stdlib.h>

#include "router/map/ring.h"
#include "tests/support/harness.h"

static void assert_vnodes(const struct ring *ring, const struct vnode *expected, size_t count)
{
    assert_int_equal(ring->count, count);
    assert_memory_equal(ring->vnodes, expected, count * sizeof *expected);
}

static uint32_t scan(const struct vnode *vnodes, size_t count, uint32_t token)
{
    for (size_t i = 0; i < count; i++)
        if (vnodes[i].token >= token)
            return vnodes[i].shard;
    return vnodes[0].shard;
}

static void one_virtual_node_owns_everything(void **state)
{
    static const uint32_t tokens[] = {0, 12345, UINT32_MAX};

    (void)state;
    for (size_t i = 0; i < LENGTH(tokens); i++) {
        struct ring *ring = ring_build(&(struct vnode){tokens[i], 7}, 1);

        assert_vnodes(ring, &(struct vnode){UINT32_MAX, 7}, 1);
        assert_int_equal(ring_lookup(ring, 0), 7);
        assert_int_equal(ring_lookup(ring, UINT32_MAX), 7);
        assert_true(ring_share(ring, 7) == 1 && ring_share(ring, 0) == 0);
        ring_free(ring);
    }
}

static void building_joins_neighbours_settles_ties_and_unwraps(void **state)
{
    static const struct vnode given[] = {{0, 0}, {10, 1}, {20, 1}, {20, 2}, {21, 2}};
    static const struct vnode normal[] = {{0, 0}, {20, 1}, {21, 2}, {UINT32_MAX, 0}};
    struct ring *ring = ring_build(given, LENGTH(given));
    struct ranges ranges = {0};

    (void)state;
    assert_vnodes(ring, normal, LENGTH(normal));
    assert_true(ring_ranges(ring, 0, &ranges));

    char *text = ranges_format(&ranges);
    assert_string_equal(text, "{[0,1),[22,4294967296)}");
    free(text);
    ranges_free(&ranges);
    ring_free(ring);
}

/* Small gaps crowd the virtual nodes into one bucket, at either end of the ring or inside it. */
static void lookup_agrees_with_a_linear_scan(void **state)
{
    struct vnode vnodes[300];

    (void)state;
    srand48(1);
    for (int round = 0; round < 300; round++) {
        const size_t count = 1 + (size_t)lrand48() % LENGTH(vnodes);
        const uint32_t gap = (uint32_t)(UINT32_MAX / count) >> round % 23;
        const uint32_t start = (UINT32_MAX - gap * (uint32_t)count) / 2 * (uint32_t)(round % 3);

        for (size_t i = 0; i < count; i++) {
            vnodes[i].token = (i ? vnodes[i - 1].token : start) + (uint32_t)(drand48() * gap);
            vnodes[i].shard = (uint32_t)lrand48() % 9;
        }

        struct ring *ring = ring_build(vnodes, count);
        for (size_t i = 0; i < count; i++) {
            const uint32_t at = vnodes[i].token;
            const uint32_t tokens[] = {at - 1, at, at + 1, (uint32_t)mrand48(), 0, UINT32_MAX};

            for (size_t j = 0; j < LENGTH(tokens); j++)
                assert_int_equal(ring_lookup(ring, tokens[j]), scan(vnodes, count, tokens[j]));
        }
        ring_free(ring);
    }
}

/* Four tokens at each end of the ring, and all those between as one. */
static const uint32_t cell_ends[] = {
    0, 1, 2, 3, UINT32_MAX - 4, UINT32_MAX - 3, UINT32_MAX - 2, UINT32_MAX - 1, UINT32_MAX};

static void assert_assigned(unsigned owners, unsigned chosen)
{
    struct vnode before[LENGTH(cell_ends)], after[LENGTH(cell_ends)];
    struct ranges ranges = {0};

    for (size_t i = 0; i < LENGTH(cell_ends); i++) {
        before[i] = after[i] = (struct vnode){cell_ends[i], owners >> i & 1};
        if (chosen >> i & 1) {
            assert_true(ranges_append(&ranges, i ? cell_ends[i - 1] + 1 : 0, cell_ends[i]));
            after[i].shard = 1;
        }
    }

    struct ring *ring = ring_build(before, LENGTH(before));
    struct ring *expected = ring_build(after, LENGTH(after));
    struct ring *assigned = ring_assign(ring, &ranges, 1);

    assert_vnodes(assigned, expected->vnodes, expected->count);
    ring_free(assigned);
    ring_free(expected);
    ring_free(ring);
    ranges_free(&ranges);
}

static void cuts_on_and_beside_boundaries_leave_no_gap_or_empty_range(void **state)
{
    (void)state;
    for (unsigned owners = 0; owners < 1U << LENGTH(cell_ends); owners += 7)
        for (unsigned chosen = 0; chosen < 1U << LENGTH(cell_ends); chosen++)
            assert_assigned(owners, chosen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_virtual_node_owns_everything),
        TEST(building_joins_neighbours_settles_ties_and_unwraps),
        TEST(lookup_agrees_with_a_linear_scan),
        TEST(cuts_on_and_beside_boundaries_leave_no_gap_or_empty_range),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
