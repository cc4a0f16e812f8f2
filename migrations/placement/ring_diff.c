/* Comparing two rings, and grouping what differs into moves. */
#include "migrations/placement/ring_diff.h"

#include <stdlib.h>

#include "migrations/base/arena.h"

/* A range with one owner before and one other after. */
struct handover {
    uint32_t source, target;
    struct range range;
};

static size_t find_handovers(const struct ring *before, const struct ring *after,
                             struct handover *handovers)
{
    const struct vnode *source = before->vnodes, *target = after->vnodes;
    size_t count = 0;

    for (uint64_t first = 0; first < TOKEN_COUNT;) {
        const uint32_t last = source->token < target->token ? source->token : target->token;

        if (source->shard != target->shard)
            handovers[count++] =
                (struct handover){source->shard, target->shard, {(uint32_t)first, last}};
        source += source->token == last;
        target += target->token == last;
        first = (uint64_t)last + 1;
    }
    return count;
}

static int compare_handovers(const void *left, const void *right)
{
    const struct handover *a = left, *b = right;

    if (a->source != b->source)
        return a->source < b->source ? -1 : 1;
    if (a->target != b->target)
        return a->target < b->target ? -1 : 1;
    return (a->range.first > b->range.first) - (a->range.first < b->range.first);
}

struct plan *plan_between(const struct ring *before, const struct ring *after)
{
    struct plan *plan = must(calloc(1, sizeof *plan));

    if (!before)
        return plan;

    struct handover *handovers = must(calloc(before->count + after->count, sizeof *handovers));
    const size_t count = find_handovers(before, after, handovers);
    struct plan_move *move = NULL;

    qsort(handovers, count, sizeof *handovers, compare_handovers);
    plan->moves = must(calloc(count + 1, sizeof *plan->moves));
    for (const struct handover *next = handovers; next < handovers + count; next++) {
        if (!move || move->source != next->source || move->target != next->target) {
            move = &plan->moves[plan->move_count++];
            *move = (struct plan_move){.source = next->source, .target = next->target};
        }
        must_succeed(ranges_append(&move->ranges, next->range.first, next->range.last));
    }
    free(handovers);
    return plan;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->move_count; i++)
        ranges_free(&plan->moves[i].ranges);
    free(plan->moves);
    free(plan);
}

double plan_moved_fraction(const struct plan *plan)
{
    uint64_t width = 0;

    for (size_t i = 0; i < plan->move_count; i++)
        width += ranges_width(&plan->moves[i].ranges);
    return (double)width / (double)TOKEN_COUNT;
}
