/* Turning what may give an id twice into findings. */
#include "migrations/provision/id_checks.h"

#include "migrations/provision/taken_ids.h"
#include "migrations/provision/widths.h"

static void find_overlaps(const struct sequences *all, size_t count, struct findings *findings)
{
    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < all[i].count; s++)
            if (sequence_overlaps(all, i, &all[i].items[s]))
                findings_problem(findings, all[i].session->shard,
                                 format(&findings->arena,
                                        "sequence %s gives the same ids on several shards",
                                        all[i].items[s].name),
                                 "Rows with equal ids cannot move to one shard.",
                                 "Give each shard a range of its own: shardctl ids refill");
}

static void find_full(const struct sequences *all, size_t count, struct findings *findings)
{
    for (const char *const *name = sequences_names(&findings->arena, all, count); *name; name++)
        if (sequence_room(sequences_find(sequences_most_room(all, count, *name), *name)) <
            SEQUENCE_LEAST_ROOM)
            findings_put(findings, SEVERITY_PROBLEM,
                         format(&findings->arena, "sequence %s has no ids to spare", *name),
                         "A new shard needs a range of its own.",
                         "Widen the columns that hold its ids, and raise its MAXVALUE.");
}

bool id_checks_plan(struct cluster *cluster, bool will_be_split, struct findings *findings,
                    shardring_error **error)
{
    const struct map *map = cluster->map;
    const struct sequences *all = sequences_read_all(cluster, &findings->arena, error);
    bool grows = false;

    if (!all)
        return false;
    for (size_t i = 0; i < map->shard_count; i++)
        grows |= shard_is_new(map, &map->shards[i]);
    if (grows)
        find_full(all, map->shard_count, findings);
    find_overlaps(all, map->shard_count, findings);
    return !will_be_split || widths_check(map, all, map->shard_count, NULL, findings, error);
}

bool id_checks_audit(struct cluster *cluster, struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const struct map *map = cluster->map;
    struct taken_ids *list;

    if (map->shard_count == 1)
        return true;

    struct sequences *all = sequences_read_all(cluster, arena, error);
    if (!all ||
        !taken_ids_find(arena, map, all, map->shard_count, NULL, TAKEN_IF_UNIQUE, &list, error))
        return false;
    find_overlaps(all, map->shard_count, findings);
    for (const struct taken_ids *taken = list; taken; taken = taken->next)
        findings_problem(findings, taken->shard->session->shard,
                         format(arena, "sequence %s will give ids that %s has already",
                                taken->sequence->name, taken->column),
                         "It was set back, or rows were written with ids of their own.",
                         "Have it pass them: shardctl ids refill");
    return widths_check(map, all, map->shard_count, NULL, findings, error);
}
