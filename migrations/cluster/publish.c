/* The one way in which a map reaches the shards and the catalog. */
#include "migrations/cluster/publish.h"

#include "migrations/shard/install.h"

bool publish_map(struct cluster *cluster, enum publish_rule rule, shard_work *store, void *context,
                 shardring_error **error)
{
    struct shard_walk walk =
        each_shard(cluster, rule == PUBLISH_TO_ALL ? SHARDS_MEMBERS : SHARDS_CONNECTED_MEMBERS);
    shardring_error **failure = rule == PUBLISH_BEST_EFFORT ? NULL : error;

    while (each_shard_next(&walk, error)) {
        const bool stored = store ? store(context, walk.session, walk.index, failure)
                                  : install_map(walk.session, cluster->map, failure);

        if (!stored && rule != PUBLISH_BEST_EFFORT)
            return false;
    }
    return !walk.failed && catalog_write_map(cluster->catalog, cluster->map, error);
}

bool publish_guards(struct cluster *cluster, enum shard_set set, shardring_error **error)
{
    struct shard_walk walk = each_shard(cluster, set);

    while (each_shard_next(&walk, error))
        if (!install_guards(walk.session, cluster->map, cluster_blocker_sink(cluster), error))
            return false;
    return !walk.failed;
}
