/* From the names of indexes to the differences that the cluster remembers. */
#include "migrations/admin/indexes.h"

#include <string.h>

#include "migrations/admin/register.h"
#include "migrations/check/accept.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/journal/idle.h"

/* The full name on the first shard that has it; for a partition's index, that of its table's. */
static const char *resolve(struct cluster *cluster, struct arena *arena, const char *name,
                           shardring_error **error)
{
    struct shard_walk walk = each_shard(cluster, SHARDS_OWNERS);

    while (each_shard_next(&walk, error)) {
        const PGresult *row = register_resolve(walk.session, arena, name, NULL, error);

        if (!row || PQntuples(row) == 1)
            return row ? PQgetvalue(row, 0, RESOLVED_ROOT) : NULL;
    }
    return walk.failed ? NULL : name;
}

static bool is_index(const struct difference *difference, const char *name)
{
    return difference->kind == DIFFERENCE_UNIQUE && strcmp(difference->object, name) == 0;
}

/* Takes the index out of the list. Returns whether it was there. */
static bool take_out(struct differences *list, const char *name)
{
    const size_t count = list->count;

    list->count = 0;
    for (size_t i = 0; i < count; i++)
        if (!is_index(&list->items[i], name))
            list->items[list->count++] = list->items[i];
    return list->count < count;
}

bool indexes_accept(struct cluster *cluster, const char *const *names, size_t count,
                    struct findings *findings, shardring_error **error)
{
    SCOPED(differences_free) struct differences found = {0};
    SCOPED(differences_free) struct differences accepted = {0};
    struct arena *arena = &findings->arena;

    if (!idle_require(cluster, NULL, error) ||
        !accept_survey(cluster, cluster->map, &found, error) ||
        !accept_read_all(cluster, &accepted, error))
        return false;
    for (size_t n = 0; n < count; n++) {
        const char *name = resolve(cluster, arena, names[n], error);

        if (!name)
            return false;
        take_out(&accepted, name);

        const size_t others = accepted.count;
        for (size_t i = 0; i < found.count; i++)
            if (is_index(&found.items[i], name))
                differences_add(&accepted, found.items[i]);
        if (accepted.count == others)
            findings_put(findings, SEVERITY_PROBLEM,
                         format(arena, "%s is no unique index that lacks the key", name),
                         "Only a sharded table's unique index or exclusion constraint can be "
                         "accepted. One that has the key holds across the cluster already.",
                         "`shardctl check` names those that need a decision.");
    }
    findings->accepted = json_text(arena, differences_to_json(&accepted));
    return true;
}

bool indexes_forget(struct cluster *cluster, const char *const *names, size_t count,
                    struct findings *findings, shardring_error **error)
{
    SCOPED(differences_free) struct differences accepted = {0};
    struct arena *arena = &findings->arena;

    if (!idle_require(cluster, NULL, error) || !accept_read_all(cluster, &accepted, error))
        return false;
    for (size_t n = 0; n < count; n++) {
        const char *name = resolve(cluster, arena, names[n], error);

        if (!name)
            return false;
        if (!take_out(&accepted, name))
            findings_put(findings, SEVERITY_PROBLEM,
                         format(arena, "index %s has not been added", name), NULL,
                         "`shardctl index list` shows those that have.");
    }
    findings->accepted = json_text(arena, differences_to_json(&accepted));
    return true;
}
