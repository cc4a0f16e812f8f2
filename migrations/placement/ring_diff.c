/* Comparing two rings, and grouping what differs into moves. */
#include "migrations/placement/ring_diff.h"

#include <stdlib.h>

#include "migrations/base/arena.h"

/* A range with one owner before and another after. */
struct difference {
    uint32_t source, target;
    struct range range;
};

static size_t find_differences(const struct ring *before, const struct ring *after,
                               struct difference *differences)
{
    const struct vnode *source = before->vnodes, *target = after->vnodes;
    size_t count = 0;

    for (uint64_t first = 0; first < TOKEN_COUNT;) {
        const uint32_t last = source->token < target->token ? source->token : target->token;

        if (source->shard != target->shard)
            differences[count++] =
                (struct difference){source->shard, target->shard, {(uint32_t)first, last}};
        source += source->token == last;
        target += target->token == last;
        first = (uint64_t)last + 1;
    }
    return count;
}

static int compare_differences(const void *left, const void *right)
{
    const struct difference *a = left, *b = right;

    if (a->source != b->source)
        return a->source < b->source ? -1 : 1;
    if (a->target != b->target)
        return a->target < b->target ? -1 : 1;
    return (a->range.first > b->range.first) - (a->range.first < b->range.first);
}

struct ring_diff *ring_diff_between(const struct ring *before, const struct ring *after)
{
    struct ring_diff *diff = must(calloc(1, sizeof *diff));

    if (!before)
        return diff;

    struct difference *differences =
        must(calloc(before->count + after->count, sizeof *differences));
    const size_t count = find_differences(before, after, differences);
    struct ring_diff_move *move = NULL;

    qsort(differences, count, sizeof *differences, compare_differences);
    diff->moves = must(calloc(count + 1, sizeof *diff->moves));
    for (const struct difference *next = differences; next < differences + count; next++) {
        if (!move || move->source != next->source || move->target != next->target) {
            move = &diff->moves[diff->move_count++];
            *move = (struct ring_diff_move){.source = next->source, .target = next->target};
        }
        must_succeed(ranges_append(&move->ranges, next->range.first, next->range.last));
    }
    free(differences);
    return diff;
}

void ring_diff_free(struct ring_diff *diff)
{
    if (!diff)
        return;
    for (size_t i = 0; i < diff->move_count; i++)
        ranges_free(&diff->moves[i].ranges);
    free(diff->moves);
    free(diff);
}

double ring_diff_fraction(const struct ring_diff *diff)
{
    uint64_t width = 0;

    for (size_t i = 0; i < diff->move_count; i++)
        width += ranges_width(&diff->moves[i].ranges);
    return (double)width / (double)TOKEN_COUNT;
}
