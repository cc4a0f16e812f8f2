/* A lost shard: winding down the moves that were under way, and passing its ranges on. */
#include "migrations/change/lost_shard.h"

#include <stdlib.h>
#include <string.h>

#include "migrations/change/change.h"
#include "migrations/cluster/gone.h"
#include "migrations/move/internal.h"
#include "migrations/placement/placement.h"
#include "migrations/shard/salvage.h"
#include "schema/sql.h"

static bool is_lost(const struct change *change, const char *shard)
{
    return json_object_get(json_object_get(change->plan, "lost"), shard) != NULL;
}

static bool reach_survivors(struct cluster *cluster, const struct change *change,
                            shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count; i++)
        if (!is_lost(change, cluster->map->shards[i].name) &&
            !cluster_session(cluster, cluster->map->shards[i].name, error))
            return false;
    return true;
}

/* An armed target may hold acknowledged writes, if the lost source cut over unheard. */
static bool honour_armed_targets(struct cluster *cluster, const struct change *change,
                                 struct map *map, shardring_error **error)
{
    for (size_t i = 0; i < change->move_count; i++) {
        const struct change_move *move = &change->moves[i];
        struct session *target = cluster_member(cluster, move->target);
        if (!is_lost(change, move->source) || is_lost(change, move->target) || !target)
            continue;

        const char *set = ownership_of(target, move->tokens, error);
        if (!set)
            return false;
        if (*set)
            map_set_ring(map, must(ring_assign(map->ring, &move->ranges,
                                               shard_index(map, map_shard(map, move->target)))));
    }
    return true;
}

/* The weights to place by: only the lost shards' change. A filled newcomer is the last resort. */
static double *weigh_survivors(const struct change *change, struct map *map, struct arena *arena)
{
    double *weights = arena_array(arena, map->shard_count, sizeof *weights);
    bool any_owner = false;

    for (uint32_t i = 0; i < map->shard_count; i++)
        any_owner |= !is_lost(change, map->shards[i].name) && ring_share(map->ring, i) > 0;
    for (uint32_t i = 0; i < map->shard_count; i++) {
        struct shard *shard = &map->shards[i];

        if (shard->weight == 0 &&
            (ring_share(map->ring, i) > 0 || (!any_owner && change_is_filled(change))))
            shard->weight = change_weight(change, shard->name);
        weights[i] = is_lost(change, shard->name) ? 0 : shard->weight;
    }
    return weights;
}

/* Sets the target and the plan. Hashed placement would mend other ranges too; those stay. */
static bool find_heirs(struct proposal *proposal, const struct change *change,
                       shardring_error **error)
{
    struct map *map = proposal->target = must(map_copy(proposal->cluster->map));

    if (!honour_armed_targets(proposal->cluster, change, map, error))
        return false;
    for (size_t i = map->pin_count; i-- > 0;)
        if (is_lost(change, map->pins[i].shard))
            map_remove_pin(map, &map->pins[i]);

    const double *weights = weigh_survivors(change, map, &proposal->arena);
    struct ring *placed = placement_place(map, weights, NULL, error);
    if (!placed)
        return false;

    struct plan *plan = proposal->plan = plan_between(map->ring, placed);
    size_t kept = 0;
    for (size_t i = 0; i < plan->move_count; i++) {
        struct plan_move move = plan->moves[i];

        if (is_lost(change, map->shards[move.source].name)) {
            map_set_ring(map, must(ring_assign(map->ring, &move.ranges, move.target)));
            plan->moves[kept++] = move;
        } else {
            ranges_free(&move.ranges);
        }
    }
    plan->move_count = kept;
    ring_free(placed);
    return true;
}

/* The ranges that an armed target has kept may not be in any ring yet. */
static bool is_history(const struct change_move *move)
{
    return *move_outcome(move) && strcmp(move_outcome(move), "kept") != 0;
}

/* It takes over what an open change has left unfinished. */
static struct change *change_for(const struct map *map, const struct change *previous,
                                 const char *const *names, size_t count)
{
    const bool open = change_is_open(previous) && previous->plan;
    json_t *plan = open ? must(json_deep_copy(previous->plan)) : change_plan_for(map);
    struct arena arena = {0};
    struct lines command = {.separator = " "};

    for (size_t i = open ? previous->move_count : 0; i-- > 0;)
        if (is_history(&previous->moves[i]) || !change_is_filled(previous))
            json_array_remove(json_object_get(plan, "moves"), i);
    if (!json_object_get(plan, "lost"))
        json_object_set_new(plan, "lost", json_object());
    lines_add(&command, "remove");
    for (size_t i = 0; i < count; i++) {
        json_object_set_new(json_object_get(plan, "lost"), names[i], json_true());
        lines_add(&command, "%s", names[i]);
    }
    lines_add(&command, "--lost");

    struct change *change =
        change_create(CHANGE_LOST, change_id(previous) + 1, lines_finish(&command, &arena), plan);
    change_set_state(change, CHANGE_ABORTING);
    json_object_set_new(change->entry, "filled", json_boolean(open && change_is_filled(previous)));
    arena_free(&arena);
    return change;
}

struct proposal *lost_propose(struct cluster *cluster, const char *const *names, size_t count,
                              struct change **change, shardring_error **error)
{
    struct proposal *proposal = must(calloc(1, sizeof *proposal));
    bool done = cluster_sync(cluster, error) && journal_read(cluster, &proposal->previous, error);

    proposal->cluster = cluster;
    for (size_t i = 0; done && i < count; i++) {
        const struct shard *shard = require_shard(cluster->map, names[i], error);

        done = shard && gone_check(cluster, shard, error);
    }
    if (done)
        *change = change_for(cluster->map, proposal->previous, names, count);
    if (done && reach_survivors(cluster, *change, error) && find_heirs(proposal, *change, error))
        return proposal;
    proposal_free(proposal);
    return NULL;
}

/* Copies of lost ranges are neither served nor deleted: they go into tables of their own. */
static bool set_aside(struct move *move, struct session *session, shardring_error **error)
{
    const struct salvage salvage = {move->cluster->map, move->plan->tokens, move->plan->name,
                                    "from a lost shard"};

    return session_run(session, "BEGIN", NULL, error) && salvage_take(&salvage, session, error) &&
           move_forget(session, move->plan, error) && session_run(session, "COMMIT", NULL, error);
}

static const char *wind_down_target(struct move *move, shardring_error **error)
{
    const char *set = move_connect_target(move, error) && move_raise_fence(move, error)
                          ? ownership_of(move->target, move->plan->tokens, error)
                          : NULL;

    if (set && *set)
        return settle_target(move, error) ? "kept" : NULL;
    return set && set_aside(move, move->target, error) ? "lost" : NULL;
}

static const char *wind_down_source(struct move *move, shardring_error **error)
{
    bool cut_over = false;

    if (!move_connect_source(move, error) || !undo_source(move, &cut_over, error))
        return NULL;
    if (!cut_over)
        return "undone";
    return log_retire(move->source, false, move_blockers(move), error) &&
                   set_aside(move, move->source, error)
               ? "lost"
               : NULL;
}

static bool wind_down(void *context, shardring_error **error)
{
    struct move *move = context;
    const bool source_lost = is_lost(move->crew->change, move->plan->source);
    const bool target_lost = is_lost(move->crew->change, move->plan->target);

    if (!source_lost && !target_lost)
        return move_undo(move, error);

    move_announce(move, "wind-down", "ending the move");
    const char *outcome = !target_lost   ? wind_down_target(move, error)
                          : !source_lost ? wind_down_source(move, error)
                                         : "lost";
    move_disconnect(move);
    if (outcome)
        journal_set(move->cluster, move->plan->note, "outcome", json_string(outcome));
    return outcome != NULL;
}

static bool wind_down_moves(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct crew crew = {.cluster = cluster, .change = change, .end = STEP_COUNT};
    bool done = true;

    for (size_t i = 0; done && i < change->move_count; i++) {
        struct move move = move_of(&crew, &change->moves[i]);

        done = *move_outcome(move.plan) || cluster_retry(cluster, wind_down, &move, error);
        move_release(&move);
    }
    return done;
}

/* Two steps past the highest seen, since the lost shard may have published the next one. */
static bool drop_from_map(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct proposal *proposal = must(calloc(1, sizeof *proposal));
    json_t *lost = json_array();

    proposal->cluster = cluster;
    bool done = find_heirs(proposal, change, error);
    for (size_t i = 0; done && i < proposal->plan->move_count; i++) {
        const struct plan_move *move = &proposal->plan->moves[i];

        json_array_append_new(lost, json_pack("{ss ss so}", "source",
                                              cluster->map->shards[move->source].name, "target",
                                              cluster->map->shards[move->target].name, "ranges",
                                              ranges_to_json(&move->ranges)));
    }
    journal_set(cluster, change->entry, "lost", lost);
    done = done && journal_write(cluster, change, false, error);
    if (done) {
        struct map *map = proposal->target;

        for (size_t i = map->shard_count; i-- > 0;)
            if (is_lost(change, map->shards[i].name))
                map_remove_shard(map, &map->shards[i]);
        map->epoch += 2;
        map->revision += 2;
        proposal->target = cluster->map;
        cluster->map = map;
    }
    proposal_free(proposal);
    return done;
}

/* Each heir takes its ranges together with the map, so whoever goes on finds the same ring. */
static bool hand_out(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct arena arena = {0};
    const char *map = json_text(&arena, map_to_json(cluster->map));
    json_t *salvage = json_array();
    bool done = true;

    for (uint32_t i = 0; done && i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];
        if (shard_is_joining(cluster->map, shard) && !cluster_member(cluster, shard->name))
            continue;

        struct session *session = cluster_session(cluster, shard->name, error);
        done = session && session_run(session, "BEGIN", NULL, error) &&
               ownership_assign(session, shard_tokens(&arena, cluster->map->ring, i), "settled",
                                error) &&
               session_run(session, "CALL shardring.store($1)", PARAMS(map), error) &&
               session_run(session, "COMMIT", NULL, error) &&
               session_run(session, sql_shard_inspect_salvage, NULL, error);
        for (int row = 0; done && row < PQntuples(session->result); row++)
            json_array_append_new(salvage, json_pack("{ss ss ss}", "shard", shard->name, "table",
                                                     PQgetvalue(session->result, row, 0), "holds",
                                                     PQgetvalue(session->result, row, 1)));
    }
    journal_set(cluster, change->entry, "salvage", salvage);
    arena_free(&arena);
    return done;
}

bool lost_finish(struct cluster *cluster, struct change *change, shardring_error **error)
{
    /* Winding down waits for any cutover in flight, so the map is read again after it. */
    if (!reach_survivors(cluster, change, error) || !journal_write(cluster, change, false, error) ||
        !wind_down_moves(cluster, change, error) || !cluster_sync(cluster, error))
        return false;

    bool listed = false;
    for (size_t i = 0; i < cluster->map->shard_count; i++)
        listed |= is_lost(change, cluster->map->shards[i].name);
    return (!listed || drop_from_map(cluster, change, error)) && hand_out(cluster, change, error) &&
           change_close(cluster, change, CHANGE_DONE, error);
}
