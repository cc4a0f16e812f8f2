/* Keeping a restored shard from giving ids again, without holding up its recovery. */
#include "migrations/admin/restored_ids.h"

#include "migrations/provision/taken_ids.h"
#include "router/base/clock.h"

enum { PATIENCE_MS = 5000 };

struct work {
    struct arena arena;
    struct cluster *cluster;
    struct sequences *all; /* by shard, each with a session of its own */
    struct sequences *restored;
    int64_t deadline;
};

static bool check_time(void *context, shardring_error **error)
{
    const struct work *work = context;

    return clock_now() < work->deadline ||
           fail(error, SHARDRING_TIMEOUT, "the shards took more than %d s", PATIENCE_MS / 1000);
}

static bool read_sequences(struct work *work, const struct shard *restored, shardring_error **error)
{
    struct cluster *cluster = work->cluster;

    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];
        struct sequences *own = &work->all[i];

        if (shard_is_new(cluster->map, shard) || !cluster_member(cluster, shard->name))
            continue;
        own->session = login_open(cluster, own == work->restored ? restored : shard, false,
                                  (struct stop_check){check_time, work}, error);
        if (!own->session || !sequences_read(own->session, &work->arena, cluster->map, own, error))
            return false;
    }
    return true;
}

static bool pass(struct work *work, enum taken_columns columns, shardring_error **error)
{
    const struct map *map = work->cluster->map;
    const struct sequences *restored = work->restored;
    struct taken_ids *list = NULL;

    for (size_t i = 0; i < restored->count; i++)
        if (!sequence_overlaps(work->all, map->shard_count, &restored->items[i]))
            taken_ids_new(&work->arena, &list, work->restored, &restored->items[i],
                          sequence_unused(&restored->items[i]));
    if (!taken_ids_read(&work->arena, map, work->all, map->shard_count, columns, list, error))
        return false;
    for (; list; list = list->next)
        if (list->column && !taken_ids_avoid(work->cluster, list, error))
            return false;
    return true;
}

void restored_ids_pass(struct cluster *cluster, const struct shard *shard,
                       struct findings *warnings)
{
    const struct map *map = cluster->map;
    struct work work = {.cluster = cluster, .deadline = clock_now() + PATIENCE_MS};
    shardring_error *error = NULL;

    if (map->shard_count == 1)
        return;
    work.all = arena_array(&work.arena, map->shard_count, sizeof *work.all);
    work.restored = &work.all[shard_index(map, map_shard(map, shard->name))];

    /* Unique columns come first. They matter most, and the others may have no index. */
    if (!read_sequences(&work, shard, &error) || !pass(&work, TAKEN_IF_UNIQUE, &error) ||
        !pass(&work, TAKEN_ANYWHERE, &error))
        findings_put(
            warnings, SEVERITY_WARNING,
            format(&work.arena, "shard \"%s\" may give ids that rows already have", shard->name),
            shardring_error_message(error),
            "Run this command again, or `shardctl ids refill`, which has no time limit.");
    shardring_error_free(error);
    for (size_t i = 0; i < map->shard_count; i++)
        session_close(work.all[i].session);
    arena_free(&work.arena);
}
