/* shardctl rebalance. */
#include <math.h>

#include "migrations/plan/measure_load.h"
#include "tools/shardctl/commands/change.h"
#include "tools/shardctl/output/output.h"

enum { BY_RING, BY_ROWS, BY_BYTES };
static const char *const by_names[] = {"ring", "rows", "bytes", NULL};

/* A shard further than this from its fair load is not even. */
static const double even_within = 0.05;

struct rebalance {
    struct proposal *proposal;
    enum measure measure;
    struct weighing weighing;
};

static const char *format_load(const struct rebalance *rebalance, double load)
{
    struct arena *arena = &rebalance->proposal->arena;

    return rebalance->measure == MEASURE_ROWS ? format_some(arena, llround(load), "row")
                                              : format_bytes(arena, llround(load));
}

static const struct shard *owner(const struct map *map, const struct heavy_key *key)
{
    return &map->shards[ring_lookup(map->ring, key->token)];
}

static double fair_load(const struct rebalance *rebalance, const struct shard *shard)
{
    const struct map *map = rebalance->proposal->target;
    double weight = 0;

    for (size_t i = 0; i < map->shard_count; i++)
        weight += map->shards[i].weight;
    return rebalance->weighing.total * shard->weight / weight;
}

/* Spelt out here, since a finding takes a key's line break for one of its own. */
static const char *name_key(struct arena *arena, const struct heavy_key *key)
{
    return format(arena, "\"%s\"%s", printable(arena, key->text),
                  key->shared ? " (with the other keys of its token)" : "");
}

static void note_heaviest(const struct rebalance *rebalance)
{
    struct proposal *proposal = rebalance->proposal;
    const struct weighing *weighing = &rebalance->weighing;
    struct arena *arena = &proposal->arena;
    struct lines keys = {0};

    for (size_t i = 0; i < weighing->heavy_count; i++) {
        const struct heavy_key *key = &weighing->heaviest[i];
        const struct shard *now = owner(proposal->cluster->map, key);
        const struct shard *then = owner(proposal->target, key);
        const bool moves =
            shard_index(proposal->cluster->map, now) != shard_index(proposal->target, then);

        lines_add(&keys, "%s: %s (%s), on %s%s%s", name_key(arena, key),
                  format_load(rebalance, key->load),
                  format_share(arena, key->load / weighing->total), now->name,
                  moves ? ", moving to " : "", moves ? then->name : "");
    }
    findings_add(&proposal->findings,
                 (struct finding){.severity = SEVERITY_NOTE,
                                  .message = weighing->sampled ? "the heaviest keys, from a sample"
                                                               : "the heaviest keys",
                                  .detail = lines_finish(&keys, arena)});
}

/* Returns whether there was any. */
static bool warn_of_oversized_keys(const struct rebalance *rebalance)
{
    struct proposal *proposal = rebalance->proposal;
    struct arena *arena = &proposal->arena;
    bool any = false;

    for (size_t i = 0; i < rebalance->weighing.heavy_count; i++) {
        const struct heavy_key *key = &rebalance->weighing.heaviest[i];
        const struct shard *shard = owner(proposal->target, key);
        const double fair = fair_load(rebalance, shard);

        if (key->load <= fair * (1 + even_within))
            continue;
        any = true;
        findings_add(
            &proposal->findings,
            (struct finding){
                .severity = SEVERITY_WARNING,
                .message =
                    format(arena, "key %s alone makes evenness impossible", name_key(arena, key)),
                .detail = format(arena,
                                 "It has %s, and the fair share of shard \"%s\" is %s.\n"
                                 "A key cannot be split, so the rest is evened out without it.",
                                 format_load(rebalance, key->load), shard->name,
                                 format_load(rebalance, fair)),
                .hint = "Give that shard a server to match, and say so: shardctl weight NAME W"});
    }
    return any;
}

static void warn_if_uneven(const struct rebalance *rebalance)
{
    struct proposal *proposal = rebalance->proposal;
    const struct map *map = proposal->target;
    double *loads = arena_array(&proposal->arena, map->shard_count, sizeof *loads);
    double worst = even_within;
    const char *detail = NULL;

    for (size_t i = 0; i < rebalance->weighing.slice_count; i++)
        loads[rebalance->weighing.slices[i].shard] += rebalance->weighing.slices[i].load;
    for (size_t i = 0; i < map->shard_count; i++) {
        const double fair = fair_load(rebalance, &map->shards[i]), off = fabs(loads[i] / fair - 1);

        if (off <= worst)
            continue;
        worst = off;
        detail = format(&proposal->arena,
                        "Shard \"%s\" will have %s, and its fair share is %s.\n"
                        "The keys that are free to move are too few or too heavy to do better.",
                        map->shards[i].name, format_load(rebalance, loads[i]),
                        format_load(rebalance, fair));
    }
    if (detail)
        findings_add(&proposal->findings,
                     (struct finding){.severity = SEVERITY_WARNING,
                                      .message = "the shards will not be even",
                                      .detail = detail,
                                      .hint = map->pin_count > 0
                                                  ? "To free a pinned key: shardctl unpin KEY"
                                                  : NULL});
}

static bool nothing_to_move(struct proposal *proposal, const char *reason)
{
    findings_add(
        &proposal->findings,
        (struct finding){.severity = SEVERITY_NOTE,
                         .message = format(&proposal->arena, "nothing to move: %s", reason)});
    return true;
}

static bool place_by_load(struct rebalance *rebalance, shardring_error **error)
{
    struct proposal *proposal = rebalance->proposal;
    struct weighing *weighing = &rebalance->weighing;

    if (proposal->target->placement == PLACEMENT_HASHED) {
        fail(error, SHARDRING_MISUSE, "cannot rebalance by rows or bytes under hashed placement");
        error_detail(error, "There, a shard's name and weight alone fix its tokens.");
        return error_hint(error, "Shift load with `shardctl weight NAME W`, or place a heavy key "
                                 "with `shardctl pin KEY SHARD`.");
    }
    if (proposal->target->shard_count == 1)
        return nothing_to_move(proposal, "the cluster has one shard");
    if (!weigh_cluster(proposal->cluster, rebalance->measure, proposal->options.exact,
                       &proposal->arena, weighing, error))
        return false;
    if (weighing->total == 0)
        return nothing_to_move(proposal, "no sharded table has rows");

    map_set_ring(proposal->target,
                 level_slices(proposal->target, weighing->slices, weighing->slice_count,
                              weighing->sampled ? SAMPLED_TOLERANCE : COUNTED_TOLERANCE));
    note_heaviest(rebalance);
    if (!warn_of_oversized_keys(rebalance))
        warn_if_uneven(rebalance);
    return true;
}

static json_t *heaviest_to_json(const struct rebalance *rebalance)
{
    json_t *keys = json_array();

    for (size_t i = 0; i < rebalance->weighing.heavy_count; i++) {
        const struct heavy_key *key = &rebalance->weighing.heaviest[i];

        json_array_append_new(
            keys, json_pack("{so sI sI sI ss ss}", "key", json_any_string(key->text), "token",
                            (json_int_t)key->token, "rows", (json_int_t)key->amount.rows, "bytes",
                            (json_int_t)key->amount.bytes, "shard",
                            owner(rebalance->proposal->cluster->map, key)->name, "shard_after",
                            owner(rebalance->proposal->target, key)->name));
    }
    return keys;
}

int run_rebalance(struct invocation *invocation)
{
    int by = BY_RING;

    if (!option_choice(invocation, OPTION_BY, by_names, &by))
        return EXIT_USAGE;

    const char *command = format(&invocation->arena, "rebalance --by %s", by_names[by]);
    struct proposal *proposal = propose(invocation);
    bool ready = proposal && cluster_require_all(proposal->cluster, &invocation->error);
    if (by == BY_RING)
        return carry_out(invocation, proposal,
                         ready && proposal_place(proposal, NULL, &invocation->error), command);

    struct rebalance rebalance = {.proposal = proposal,
                                  .measure = by == BY_ROWS ? MEASURE_ROWS : MEASURE_BYTES};
    ready = ready && place_by_load(&rebalance, &invocation->error);

    json_t *heaviest = ready ? heaviest_to_json(&rebalance) : NULL;
    const int status = carry_out(invocation, proposal, ready, command);
    if (heaviest && invocation->document)
        json_object_set(invocation->document, "heaviest_keys", heaviest);
    json_decref(heaviest);
    return status;
}
