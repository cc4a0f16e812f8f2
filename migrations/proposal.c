/* From what the operator asks for to a plan. */
#include "migrations/proposal.h"

#include <stdlib.h>
#include <string.h>

#include "migrations/inspect.h"
#include "migrations/placement.h"
#include "migrations/preflight.h"
#include "router/address.h"

bool cluster_require_idle(struct cluster *cluster, struct change **newest, shardring_error **error)
{
    struct change *change = NULL;
    bool idle = cluster_sync(cluster, error) && journal_read(cluster, &change, error);

    if (idle && change_is_open(change)) {
        idle = fail(error, SHARDRING_MISUSE, "the change \"%s\" is still open",
                    json_get_string(change->entry, "command"));
        error_hint(error, "Finish it with `shardctl resume`, or undo it with `shardctl abort`.");
    }
    idle = idle && cluster_require_all(cluster, error) && cluster_follow_renames(cluster, error);
    if (newest)
        *newest = change;
    else
        change_free(change);
    return idle;
}

struct shard *require_shard(const struct map *map, const char *name, shardring_error **error)
{
    struct shard *shard = map_shard(map, name);

    if (!shard) {
        struct arena arena = {0};
        struct lines names = {.separator = ", "};

        for (size_t i = 0; i < map->shard_count; i++)
            lines_add(&names, "%s", map->shards[i].name);
        fail(error, SHARDRING_MISUSE, "there is no shard \"%s\"", name);
        if (map->shard_count > 0)
            error_hint(error, "The shards are: %s.", lines_finish(&names, &arena));
        else
            error_hint(error, "The cluster has no shard yet. Add one: shardctl add NAME DSN");
        arena_free(&arena);
    }
    return shard;
}

struct proposal *proposal_begin(struct cluster *cluster, struct proposal_options options,
                                shardring_error **error)
{
    struct proposal *proposal = must(calloc(1, sizeof *proposal));

    proposal->cluster = cluster;
    proposal->options = options;
    if (cluster->map->ring && !cluster_require_idle(cluster, &proposal->previous, error)) {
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
    change_free(proposal->previous);
    map_free(proposal->target);
    plan_free(proposal->plan);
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
    if (map->shard_count >= MAX_SHARDS)
        return fail(error, SHARDRING_MISUSE, "a cluster can have at most %d shards", MAX_SHARDS);
    return true;
}

bool proposal_add(struct proposal *proposal, const char *name, const char *dsn, double weight,
                  shardring_error **error)
{
    struct cluster *cluster = proposal->cluster;
    struct address address = {0};
    struct session *session = NULL;

    if (check_new_name(cluster->map, name, error) && placement_check_weight(name, weight, error) &&
        address_parse(dsn, &address, error) &&
        keyring_set(cluster->keyring, name, address.user, address.secrets, error)) {
        must_succeed(map_add_shard(cluster->map, name, address.place, address.user, 0));
        session = cluster_session(cluster, name, error);
    }
    if (session) {
        struct shard *shard = map_shard(cluster->map, name);

        free(shard->address);
        shard->address = must(address_complete(address.place, session->connection));
        must_succeed(map_add_shard(proposal->target, name, shard->address, shard->user, weight));
    }
    address_free(&address);
    return session != NULL;
}

bool proposal_remove(struct proposal *proposal, const char *name, shardring_error **error)
{
    struct shard *shard = require_shard(proposal->target, name, error);

    if (shard)
        shard->weight = 0;
    return shard != NULL;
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

bool proposal_examine(struct proposal *proposal, shardring_error **error)
{
    proposal->plan = plan_between(proposal->cluster->map->ring, proposal->target->ring);
    if (!preflight_proposal(proposal, error))
        return false;
    return findings_count(&proposal->findings, SEVERITY_PROBLEM) > 0 ||
           estimate_plan(proposal->cluster, proposal->target->ring, proposal->plan,
                         proposal->options.exact, &proposal->arena, &proposal->estimate, error);
}
