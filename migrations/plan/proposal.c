/* From what the operator asks for to a plan. */
#include "migrations/plan/proposal.h"

#include <stdlib.h>
#include <string.h>

#include "migrations/check/preflight.h"
#include "migrations/journal/idle.h"
#include "migrations/placement/pins.h"
#include "migrations/placement/placement.h"
#include "migrations/plan/duration.h"
#include "migrations/provision/clone.h"
#include "router/map/token.h"

struct proposal *proposal_begin(struct cluster *cluster, struct proposal_options options,
                                shardring_error **error)
{
    struct proposal *proposal = must(calloc(1, sizeof *proposal));

    proposal->cluster = cluster;
    proposal->options = options;
    if (cluster->map->ring && !idle_require(cluster, &proposal->previous, error)) {
        proposal_free(proposal);
        return NULL;
    }
    proposal->target = must(map_copy(cluster->map));
    return proposal;
}

void proposal_free(struct proposal *proposal)
{
    if (!proposal)
        return;
    clone_drop_trial(proposal->cluster);
    change_free(proposal->previous);
    map_free(proposal->target);
    ring_diff_free(proposal->plan);
    findings_free(&proposal->findings);
    arena_free(&proposal->arena);
    free(proposal);
}

static bool check_new_name(const struct map *map, const char *name, shardring_error **error)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    const size_t length = strlen(name);

    /* The name is not quoted back, in case it is a DSN in the wrong place. */
    if (length == 0 || length > MAX_NAME_LENGTH || strspn(name, letters) < length || *name == '-') {
        fail(error, SHARDRING_MISUSE, "that is not a valid name for a shard");
        return error_hint(error,
                          "Use up to %d letters, digits, \"_\", \"-\" and \".\", as in: "
                          "shardctl add db2 postgres://db2/app",
                          MAX_NAME_LENGTH);
    }
    if (map_shard(map, name)) {
        fail(error, SHARDRING_MISUSE, "shard \"%s\" already exists", name);
        return error_hint(error, "Choose another name; `shardctl status` lists those in use.");
    }
    return true;
}

bool proposal_has_room(const struct proposal *proposal, size_t new_shards, shardring_error **error)
{
    if (proposal->target->shard_count + new_shards <= MAX_SHARDS)
        return true;
    fail(error, SHARDRING_MISUSE, "a cluster can have at most %d shards", MAX_SHARDS);
    return error_hint(error, "Use fewer and bigger shards.");
}

bool proposal_add(struct proposal *proposal, const char *name, const char *dsn, double weight,
                  shardring_error **error)
{
    struct cluster *cluster = proposal->cluster;
    SCOPED(address_free) struct address address = {0};

    if (!check_new_name(cluster->map, name, error) ||
        !placement_check_weight(name, weight, error) || !address_parse(dsn, &address, error) ||
        !keyring_set(cluster->keyring, name, NULL, NULL,
                     error) || /* of an earlier shard so named */
        !keyring_take(cluster->keyring, name, address.user, &address, error) ||
        (cluster->map->shard_count == 0 &&
         !keyring_protect(cluster->keyring, KEYRING_ANY_SHARD, address.protections, error)))
        return false;
    must_succeed(map_add_shard(cluster->map, name, address.place, address.user, 0));

    struct session *session = cluster_session(cluster, name, error);
    struct shard *shard = map_shard(cluster->map, name);
    if (!session)
        return false;
    free(shard->address);
    shard->address = must(address_complete(address.place, session->connection));
    must_succeed(map_add_shard(proposal->target, name, shard->address, shard->user, weight));
    return true;
}

bool proposal_remove(struct proposal *proposal, const char *name, shardring_error **error)
{
    struct shard *shard = shard_named(proposal->target, name, error);

    if (shard)
        shard->weight = 0;
    return shard != NULL;
}

bool proposal_set_weight(struct proposal *proposal, const char *name, double weight,
                         shardring_error **error)
{
    struct shard *shard = shard_named(proposal->target, name, error);

    if (!shard)
        return false;
    if (!placement_check_weight(name, weight, error))
        return weight == 0 &&
               error_hint(error, "To move all its rows to the others: shardctl remove %s", name);
    shard->weight = weight;
    return true;
}

/* A key of a kind that no table has would move other keys' rows, and none of its own. */
static bool check_kind(const struct map *map, uint32_t kind, shardring_error **error)
{
    bool any_sharded = false;

    for (size_t i = 0; i < map->table_count; i++) {
        if (map->tables[i].kind == kind)
            return true;
        any_sharded |= map->tables[i].role == TABLE_SHARDED;
    }
    if (!any_sharded)
        return true;
    fail(error, SHARDRING_MISUSE, "no table has a key of the kind %s", key_kind_name(kind));
    return error_hint(error, "Name the key's table with --table, instead of --type.");
}

/* Takes the key's pin, if it has one, out of the target. Fails if another key holds the token. */
static bool release_token(struct proposal *proposal, const struct pin *pin, shardring_error **error)
{
    struct arena *arena = &proposal->arena;
    const struct pin *holder = pin_at(proposal->target, pin->key.token);

    if (holder && !pin_same_key(holder, pin)) {
        const char *other = pin_arguments(arena, proposal->target, holder);

        fail(error, SHARDRING_MISUSE, "key %s shares its token with the pinned key %s",
             pin_word(arena, pin), pin_word(arena, holder));
        error_detail(error, "Keys with one token (%u) cannot be parted; both are on shard \"%s\".",
                     pin->key.token, holder->shard);
        return error_hint(error, "`shardctl pin %s SHARD` and `shardctl unpin %s` act on both.",
                          other, other);
    }
    if (holder)
        map_remove_pin(proposal->target, holder);
    return true;
}

bool proposal_pin(struct proposal *proposal, const struct pin *pin, shardring_error **error)
{
    struct map *target = proposal->target;
    const struct shard *shard = shard_named(target, pin->shard, error);

    if (!shard || !check_kind(target, pin->key.kind, error) || !release_token(proposal, pin, error))
        return false;
    must_succeed(map_add_pin(target, pin->key, pin->text, pin->shard));
    map_set_ring(target, placement_pin(target, pin->key.token, shard_index(target, shard)));
    return true;
}

bool proposal_unpin(struct proposal *proposal, const struct pin *pin, shardring_error **error)
{
    if (!pin_at(proposal->target, pin->key.token)) {
        fail(error, SHARDRING_MISUSE, "key %s is not pinned", pin_word(&proposal->arena, pin));
        return error_hint(error, "`shardctl status` lists the pins.");
    }

    struct ring *ring = release_token(proposal, pin, error)
                            ? placement_unpin(proposal->cluster->map, pin->key.token, error)
                            : NULL;
    if (ring)
        map_set_ring(proposal->target, ring);
    return ring != NULL;
}

bool proposal_place(struct proposal *proposal, const bool *partners, shardring_error **error)
{
    struct map *target = proposal->target;
    double *weights = arena_array(&proposal->arena, target->shard_count, sizeof *weights);

    for (size_t i = 0; i < target->shard_count; i++)
        weights[i] = target->shards[i].weight;

    struct ring *ring = placement_place(proposal->cluster->map, weights, partners, error);
    if (ring)
        map_set_ring(target, ring);
    return ring != NULL;
}

/* Placing with no new weight would even out the ring, and so undo a rebalance by rows. */
bool proposal_place_weights(struct proposal *proposal, const struct shard **contrary,
                            shardring_error **error)
{
    const struct map *before = proposal->cluster->map, *after = proposal->target;
    uint32_t changed = 0, last = 0;

    for (uint32_t i = 0; i < after->shard_count; i++)
        if (after->shards[i].weight != before->shards[i].weight) {
            changed++;
            last = i;
        }
    if (changed > 0 && !proposal_place(proposal, NULL, error))
        return false;
    if (changed == 1 && (after->shards[last].weight - before->shards[last].weight) *
                                (ring_share(after->ring, last) - ring_share(before->ring, last)) <
                            0)
        *contrary = &after->shards[last];
    return true;
}

bool proposal_examine(struct proposal *proposal, shardring_error **error)
{
    proposal->plan = ring_diff_between(proposal->cluster->map->ring, proposal->target->ring);

    const struct preflight_plan planned = {
        .target = proposal->target,
        .plan = proposal->plan,
        .parted = proposal->options.allow_parted_rows ? SEVERITY_WARNING : SEVERITY_PROBLEM,
        .left_behind = proposal->options.leave_unregistered ? SEVERITY_WARNING : SEVERITY_PROBLEM,
    };
    if (!duration_measure(proposal, error) ||
        !preflight_plan(proposal->cluster, &planned, &proposal->findings, error))
        return false;
    duration_check_pause(proposal);
    return findings_count(&proposal->findings, SEVERITY_PROBLEM) > 0 ||
           estimate_plan(proposal->cluster, proposal->target->ring, proposal->plan,
                         proposal->options.exact, &proposal->arena, &proposal->estimate, error);
}
