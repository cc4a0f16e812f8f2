/* Measuring the load, placing it, and judging the result. */
#include "migrations/plan/rebalance.h"

#include <math.h>

/* A shard further than this from its fair load is not even. */
static const double even_within = 0.05;

static void judge(struct rebalance *rebalance, const struct map *target, struct arena *arena)
{
    const struct cluster_load *loads = &rebalance->loads;
    double *fair = rebalance->fair = arena_array(arena, target->shard_count, sizeof *fair);
    double *after = rebalance->after = arena_array(arena, target->shard_count, sizeof *after);
    double weight = 0, worst = even_within;

    for (size_t i = 0; i < loads->slice_count; i++)
        after[loads->slices[i].shard] += loads->slices[i].load;
    for (size_t i = 0; i < target->shard_count; i++)
        weight += target->shards[i].weight;
    for (size_t i = 0; i < target->shard_count; i++) {
        fair[i] = loads->total * target->shards[i].weight / weight;
        if (fabs(after[i] / fair[i] - 1) > worst) {
            worst = fabs(after[i] / fair[i] - 1);
            rebalance->uneven = &target->shards[i];
        }
    }
    for (size_t i = 0; i < loads->heavy_count; i++) {
        const struct heavy_key *key = &loads->heaviest[i];

        rebalance->too_heavy[i] =
            key->load > fair[ring_lookup(target->ring, key->token)] * (1 + even_within);
        if (rebalance->too_heavy[i])
            rebalance->uneven = NULL;
    }
}

static bool nothing_to_move(struct proposal *proposal, const char *reason)
{
    findings_put(&proposal->findings, SEVERITY_NOTE,
                 format(&proposal->arena, "nothing to move: %s", reason), NULL, NULL);
    return true;
}

bool rebalance_place(struct proposal *proposal, enum measure measure, struct rebalance *rebalance,
                     shardring_error **error)
{
    struct cluster_load *loads = &rebalance->loads;
    struct map *target = proposal->target;

    if (target->placement == PLACEMENT_HASHED) {
        fail(error, SHARDRING_MISUSE, "cannot rebalance by rows or bytes under hashed placement");
        error_detail(error, "There, a shard's name and weight alone fix its tokens.");
        return error_hint(error, "Shift load with `shardctl weight NAME W`, or place a heavy key "
                                 "with `shardctl pin KEY SHARD`.");
    }
    if (target->shard_count == 1)
        return nothing_to_move(proposal, "the cluster has one shard");
    if (!measure_load(proposal->cluster, measure, proposal->options.exact, &proposal->arena, loads,
                      error))
        return false;
    if (loads->total == 0)
        return nothing_to_move(proposal, "no sharded table has rows");

    map_set_ring(target, by_load_place(target, loads->slices, loads->slice_count,
                                       loads->sampled ? SAMPLED_TOLERANCE : COUNTED_TOLERANCE));
    judge(rebalance, target, &proposal->arena);
    return true;
}
