/* shardctl rebalance. */
#include <math.h>
#include <string.h>

#include "migrations/plan/rebalance.h"
#include "tools/shardctl/commands/change.h"
#include "tools/shardctl/output/output.h"

enum { BY_RING, BY_ROWS, BY_BYTES };
static const char *const by_names[] = {"ring", "rows", "bytes", NULL};

static const char *format_load(struct arena *arena, enum measure measure, double load)
{
    return measure == MEASURE_ROWS ? format_some(arena, llround(load), "row")
                                   : format_bytes(arena, llround(load));
}

static const char *owner(const struct map *map, const struct heavy_key *key)
{
    return map->shards[ring_lookup(map->ring, key->token)].name;
}

/* Made printable here, since a finding would take a key's line break for one of its own. */
static const char *name_key(struct arena *arena, const struct heavy_key *key)
{
    return format(arena, "\"%s\"%s", printable(arena, key->text),
                  key->shared ? " (with the other keys of its token)" : "");
}

static void note_heaviest(struct proposal *proposal, enum measure measure,
                          const struct cluster_load *loads)
{
    struct arena *arena = &proposal->arena;
    struct lines keys = {0};

    for (size_t i = 0; i < loads->heavy_count; i++) {
        const struct heavy_key *key = &loads->heaviest[i];
        const char *now = owner(proposal->cluster->map, key), *then = owner(proposal->target, key);
        const bool moves = strcmp(now, then) != 0;

        lines_add(&keys, "%s: %s (%s), on %s%s%s", name_key(arena, key),
                  format_load(arena, measure, key->load),
                  format_share(arena, key->load / loads->total), now, moves ? ", moving to " : "",
                  moves ? then : "");
    }
    findings_put(&proposal->findings, SEVERITY_NOTE,
                 loads->sampled ? "the heaviest keys, from a sample" : "the heaviest keys",
                 lines_finish(&keys, arena), NULL);
}

static void warn_if_uneven(struct proposal *proposal, enum measure measure,
                           const struct rebalance *rebalance)
{
    const struct map *map = proposal->target;
    struct arena *arena = &proposal->arena;

    for (size_t i = 0; i < rebalance->loads.heavy_count; i++) {
        const struct heavy_key *key = &rebalance->loads.heaviest[i];
        const double fair = rebalance->fair[ring_lookup(map->ring, key->token)];

        if (rebalance->too_heavy[i])
            findings_put(
                &proposal->findings, SEVERITY_WARNING,
                format(arena, "key %s alone makes evenness impossible", name_key(arena, key)),
                format(arena,
                       "It has %s, and the fair share of shard \"%s\" is %s.\n"
                       "A key cannot be split, so the rest is evened out without it.",
                       format_load(arena, measure, key->load), owner(map, key),
                       format_load(arena, measure, fair)),
                "Give that shard a server to match, and say so: shardctl weight NAME W");
    }
    if (!rebalance->uneven)
        return;

    const uint32_t index = shard_index(map, rebalance->uneven);
    findings_put(&proposal->findings, SEVERITY_WARNING, "the shards will not be even",
                 format(arena,
                        "Shard \"%s\" will have %s, and its fair share is %s.\n"
                        "The keys that are free to move are too few or too heavy to do better.",
                        rebalance->uneven->name,
                        format_load(arena, measure, rebalance->after[index]),
                        format_load(arena, measure, rebalance->fair[index])),
                 map->pin_count > 0 ? "To free a pinned key: shardctl unpin KEY" : NULL);
}

static json_t *heaviest_to_json(const struct proposal *proposal, const struct cluster_load *loads)
{
    json_t *keys = json_array();

    for (size_t i = 0; i < loads->heavy_count; i++) {
        const struct heavy_key *key = &loads->heaviest[i];

        json_array_append_new(
            keys,
            json_pack("{so sI sI sI ss ss}", "key", json_any_string(key->text), "token",
                      (json_int_t)key->token, "rows", (json_int_t)key->amount.rows, "bytes",
                      (json_int_t)key->amount.bytes, "shard", owner(proposal->cluster->map, key),
                      "shard_after", owner(proposal->target, key)));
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

    const enum measure measure = by == BY_ROWS ? MEASURE_ROWS : MEASURE_BYTES;
    struct rebalance rebalance = {0};
    ready = ready && rebalance_place(proposal, measure, &rebalance, &invocation->error);
    if (ready && rebalance.loads.total > 0) {
        note_heaviest(proposal, measure, &rebalance.loads);
        warn_if_uneven(proposal, measure, &rebalance);
    }

    json_t *heaviest = ready ? heaviest_to_json(proposal, &rebalance.loads) : NULL;
    const int status = carry_out(invocation, proposal, ready, command);
    if (heaviest && invocation->document)
        json_object_set(invocation->document, "heaviest_keys", heaviest);
    json_decref(heaviest);
    return status;
}
