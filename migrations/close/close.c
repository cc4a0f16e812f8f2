/* Closing a change: the map that it leaves, whether it went all the way or not. */
#include "migrations/change/change.h"

#include <string.h>

#include "migrations/check/leaving_shard.h"
#include "migrations/close/behind.h"
#include "migrations/cluster/reference.h"

struct closing {
    struct cluster *cluster;
    struct change *change;
    struct map *map;
    const char *holder; /* the shard that has the reference lock, while others leave */
};

static bool ring_agrees(const struct map *map, const struct pin *pin)
{
    return strcmp(map->shards[ring_lookup(map->ring, pin->key.token)].name, pin->shard) == 0;
}

/* Of the old pins and the planned ones, those that the ring bears out. */
static void settle_pins(struct map *map, const struct change *change, bool whole)
{
    while (whole && map->pin_count > 0)
        map_remove_pin(map, &map->pins[0]);
    /* The ring bears out a pin to the key's own shard from the start, aborted or not. */
    if (whole || change->move_count > 0 || change->kind == CHANGE_LOST)
        pins_from_json(map, json_object_get(change->plan, "pins"));

    for (size_t i = map->pin_count; i-- > 0;) {
        bool keep = ring_agrees(map, &map->pins[i]);

        for (size_t j = 0; keep && j < i; j++)
            keep = map->pins[j].key.token != map->pins[i].key.token ||
                   !ring_agrees(map, &map->pins[j]);
        if (!keep)
            map_remove_pin(map, &map->pins[i]);
    }
}

/* After an abort, a shard that came or went halfway stays, with the weight that it has or was to
 * have. */
static struct map *final_map(const struct map *open, const struct change *change, bool whole)
{
    struct map *map = must(map_copy(open));

    for (size_t i = map->shard_count; i-- > 0;) {
        struct shard *shard = &map->shards[i];
        const double planned = change_weight(change, shard->name);
        const bool empty = ring_share(map->ring, (uint32_t)i) == 0;

        if (empty && (planned == 0 || (!whole && shard->weight == 0)))
            map_remove_shard(map, shard);
        else if (whole || shard->weight == 0)
            shard->weight = planned;
    }
    settle_pins(map, change, whole);
    map->revision++;
    return map;
}

/* A lost shard takes its pins with it, and the history says which. */
static void note_dropped_pins(struct cluster *cluster, struct change *change)
{
    const json_t *pins = json_object_get(change->plan, "pins");
    json_t *dropped = json_array();

    for (size_t i = 0; i < json_array_size(pins); i++)
        if (!map_shard(cluster->map, json_get_string(json_array_get(pins, i), "shard")))
            json_array_append(dropped, json_array_get(pins, i));
    journal_set(cluster, change->entry, "dropped_pins", dropped);
}

static void release_reference(struct closing *closing)
{
    struct session *session =
        closing->holder ? cluster_member(closing->cluster, closing->holder) : NULL;

    if (session)
        reference_release(session);
    closing->holder = NULL;
}

/* A leaver may be the only shard with the last reference write, which moved rows may refer to. */
static bool quiet_reference(void *context, shardring_error **error)
{
    struct closing *closing = context;
    struct cluster *cluster = closing->cluster;

    if (closing->map->shard_count == cluster->map->shard_count ||
        closing->change->state != CHANGE_RUNNING || closing->change->kind == CHANGE_LOST)
        return true;

    struct session *first = cluster_any(cluster, error);
    if (!first)
        return false;
    closing->holder = map_shard(cluster->map, first->shard)->name;
    if (reference_hold(first, error) && reference_finish(cluster, error))
        return true;
    release_reference(closing);
    return false;
}

/* Rows may have reached a leaver's other tables since the preflight. */
static bool check_leavers(void *context, shardring_error **error)
{
    const struct closing *closing = context;
    const struct change *change = closing->change;

    return change->kind != CHANGE_MOVES || change->state != CHANGE_RUNNING ||
           json_object_get(change->plan, "leave_unregistered") ||
           leaver_require_empty(closing->cluster, closing->map, error);
}

/*
 * Whoever goes on after a crash may adopt the final map from a leaver, and so forget that shard.
 * The others must be able to say that no move needs it any more.
 */
static bool record_outcomes(void *context, shardring_error **error)
{
    const struct closing *closing = context;
    struct cluster *cluster = closing->cluster;

    if (closing->map->shard_count == cluster->map->shard_count)
        return true;
    for (size_t i = 0; i < closing->map->shard_count; i++) {
        struct session *session = cluster_session(cluster, closing->map->shards[i].name, error);

        if (!session || !journal_store(cluster->map, closing->change, session, error))
            return false;
    }
    return true;
}

/* They are told first, since whoever sees the new map no longer knows of them. */
static bool tell_leavers(void *context, shardring_error **error)
{
    const struct closing *closing = context;
    struct cluster *cluster = closing->cluster;

    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const char *name = cluster->map->shards[i].name;

        /* An unfilled newcomer has never been armed, and is not worth waiting for. */
        if (map_shard(closing->map, name) ||
            (!change_is_filled(closing->change) && !cluster_member(cluster, name)))
            continue;

        struct session *session = cluster_session(cluster, name, error);
        if (!session || !journal_store(closing->map, closing->change, session, error))
            return false;
    }
    return true;
}

/* Each shard has the open change by now. One that has joined has no earlier one. */
static bool share_history(void *cluster, shardring_error **error)
{
    return journal_share(cluster, error);
}

static bool tell_members(void *context, shardring_error **error)
{
    const struct closing *closing = context;

    return journal_write(closing->cluster, closing->change, true, error);
}

bool change_close(struct cluster *cluster, struct change *change, enum change_state state,
                  shardring_error **error)
{
    if (state == CHANGE_ABORTED)
        change_set_state(change, CHANGE_ABORTING);

    const enum change_state before = change->state;
    const bool whole = before == CHANGE_RUNNING && state == CHANGE_DONE;
    struct closing closing = {cluster, change, final_map(cluster->map, change, whole), NULL};

    if (change->kind == CHANGE_LOST)
        note_dropped_pins(cluster, change);
    cluster_announce(cluster, "close", "recording the change on every shard");
    bool done =
        (change->move_count == 0 ||
         (behind_mend(cluster, error) && cluster_retry(cluster, share_history, cluster, error))) &&
        cluster_retry(cluster, quiet_reference, &closing, error) &&
        cluster_retry(cluster, check_leavers, &closing, error) &&
        cluster_retry(cluster, record_outcomes, &closing, error);
    change_set_state(change, state);
    done = done && cluster_retry(cluster, tell_leavers, &closing, error);
    release_reference(&closing);
    if (done) {
        struct map *open = cluster->map;

        cluster->map = closing.map;
        closing.map = open;
        done = cluster_retry(cluster, tell_members, &closing, error);
        for (size_t i = 0; done && i < open->shard_count; i++)
            if (!map_shard(cluster->map, open->shards[i].name))
                done = keyring_set(cluster->keyring, open->shards[i].name, NULL, NULL, error);
    }
    if (!done)
        change_set_state(change, before);
    map_free(closing.map);
    return done && keyring_save(cluster->keyring, error);
}
