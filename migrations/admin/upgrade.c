/* Upgrading every shard. It keeps no state: each shard says which schema it has. */
#include "migrations/admin/upgrade.h"

#include <stdlib.h>

#include "migrations/cluster/journal.h"
#include "migrations/cluster/links.h"
#include "router/map/map_rows.h"

/*
 * Format 1 kept TLS settings and the paths of credentials in the map. They become this host's own.
 * The stored map keeps them too, since routers of that release may log in with them.
 */
static bool take_logins(struct cluster *cluster, shardring_error **error)
{
    bool changed = false;

    return keyring_take_from_map(cluster->keyring, cluster->map, &changed, error);
}

/* Reads the map as a router does, which is the one way that every format has. */
static bool adopt_newer_map(struct cluster *cluster, const struct shard *shard,
                            struct session *session, shardring_error **error)
{
    const PGresult *rows = session_query(session, map_query, NULL, error);
    struct map *map = rows ? map_from_result(rows, error) : NULL;

    if (!map)
        return false;
    if (map->revision <= cluster->map->revision) {
        map_free(map);
        return true;
    }
    must_succeed(map_inherit_users(map, cluster->map, shard->user));
    map_free(cluster->map);
    cluster->map = map;
    return take_logins(cluster, error);
}

/* The catalog may not know all shards. This takes the operator's lock on each that answers. */
static bool find_shards(struct cluster *cluster, shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count;) {
        const int64_t revision = cluster->map->revision;
        const struct shard *shard = &cluster->map->shards[i++];
        const shardring_error *failure = links_try_any_format(cluster, shard);
        struct session *session = cluster_member(cluster, shard->name);

        if (failure && shardring_error_code(failure) == SHARDRING_MISUSE)
            return error_repeat(error, failure);
        if (session && !adopt_newer_map(cluster, shard, session, error))
            return false;
        if (cluster->map->revision != revision)
            i = 0;
    }
    return true;
}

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
    } else if (formats_read(session, &installed, error) &&
               formats_check_upgrade(session, installed, error)) {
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
        .catalog = journal_catalog_is_old(cluster->catalog) ? UPGRADE_DUE : UPGRADE_NOT_NEEDED,
    };
    if (!take_logins(cluster, error) || !find_shards(cluster, error))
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
    const struct watch watch = cluster_watch(cluster);

    if (!keyring_save(cluster->keyring, error))
        return false;
    for (size_t i = 0; i < upgrade->count; i++) {
        struct shard_upgrade *part = &upgrade->shards[i];

        if (part->state != UPGRADE_DUE)
            continue;
        part->state = formats_upgrade(cluster, cluster_member(cluster, part->shard), &part->failure)
                          ? UPGRADE_DONE
                          : UPGRADE_LEFT;
        if (!watch.check(watch.context, error))
            return false;
    }

    /* Even if it seems done: an upgrade that was killed may have left old text in the file. */
    if (!journal_upgrade_catalog(cluster, error))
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
