/* Upgrading every shard. It keeps no state: each shard says which schema it has. */
#include "migrations/admin/upgrade.h"

#include <stdlib.h>

#include "migrations/journal/history.h"

static bool plan_shard(struct cluster *cluster, struct shard_upgrade *part, shardring_error **error)
{
    const shardring_error *failure = cluster_failure(cluster, part->shard);
    struct session *session = cluster_member(cluster, part->shard);
    struct installed installed;

    if (failure) {
        part->state = UPGRADE_LEFT;
        error_repeat(&part->failure, failure);
    } else if (!session) {
        part->state = UPGRADE_NO_SCHEMA;
    } else if (formats_read_for_upgrade(session, &installed, error)) {
        part->state = installed.age == AGE_OLDER ? UPGRADE_DUE : UPGRADE_NOT_NEEDED;
        part->format = installed.format;
    } else {
        return false;
    }
    return true;
}

bool upgrade_plan(struct cluster *cluster, struct upgrade *upgrade, shardring_error **error)
{
    *upgrade = (struct upgrade){
        .cluster = cluster,
        .catalog = history_catalog_is_old(cluster->catalog) ? UPGRADE_DUE : UPGRADE_NOT_NEEDED,
    };

    /*
     * Format 1 kept TLS settings and the paths of credentials in the map. They become this host's
     * own. The stored map keeps them too, since routers of that release may log in with them.
     */
    if (!keyring_take_from_map(cluster->keyring, cluster->map, &(bool){false}, error))
        return false;

    /* The catalog may not know all shards. This takes the operator's lock on each that answers. */
    cluster->any_format = true;
    if (!cluster_sync(cluster, error))
        return false;

    upgrade->shards = must(calloc(cluster->map->shard_count + 1, sizeof *upgrade->shards));
    while (upgrade->count < cluster->map->shard_count) {
        struct shard_upgrade *part = &upgrade->shards[upgrade->count];

        part->shard = cluster->map->shards[upgrade->count++].name;
        if (!plan_shard(cluster, part, error))
            return false;
    }
    return true;
}

bool upgrade_run(struct upgrade *upgrade, shardring_error **error)
{
    struct cluster *cluster = upgrade->cluster;

    if (!keyring_save(cluster->keyring, error))
        return false;
    for (size_t i = 0; i < upgrade->count; i++) {
        struct shard_upgrade *part = &upgrade->shards[i];

        if (part->state != UPGRADE_DUE)
            continue;
        part->state =
            cluster_upgrade_shard(cluster, cluster_member(cluster, part->shard), &part->failure)
                ? UPGRADE_DONE
                : UPGRADE_LEFT;
        if (!cluster_stop_check(cluster).check(cluster, error))
            return false;
    }

    /* Even if it seems done: an upgrade that was killed may have left old text in the file. */
    if (!history_upgrade_catalog(cluster, error))
        return false;
    if (upgrade->catalog == UPGRADE_DUE)
        upgrade->catalog = UPGRADE_DONE;
    return true;
}

size_t upgrade_count(const struct upgrade *upgrade, enum upgrade_state state)
{
    size_t count = 0;

    for (size_t i = 0; i < upgrade->count; i++)
        count += upgrade->shards[i].state == state;
    return count;
}

void upgrade_free(struct upgrade *upgrade)
{
    for (size_t i = 0; i < upgrade->count; i++)
        shardring_error_free(upgrade->shards[i].failure);
    free(upgrade->shards);
}
