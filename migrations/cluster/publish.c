/* The one way in which a map reaches the shards and the catalog. */
#include "migrations/cluster/publish.h"

#include "migrations/shard/install.h"

struct publishing {
    const struct map *map;
    enum publish_rule rule;
    shard_work *store;
    void *context;
    const struct session *done; /* the first shard's, once it has the map */
};

static bool publish_on(void *context, struct session *session, uint32_t index,
                       shardring_error **error)
{
    const struct publishing *job = context;
    shardring_error **failure = job->rule == PUBLISH_BEST_EFFORT ? NULL : error;

    return session == job->done ||
           (job->store ? job->store(job->context, session, index, failure)
                       : install_map(session, job->map, failure)) ||
           job->rule == PUBLISH_BEST_EFFORT;
}

bool publish_map(struct cluster *cluster, enum publish_rule rule, shard_work *store, void *context,
                 shardring_error **error)
{
    const enum shard_set set = rule == PUBLISH_TO_ALL ? SHARDS_MEMBERS : SHARDS_CONNECTED_MEMBERS;
    struct publishing job = {cluster->map, rule, store, context, NULL};
    struct shard_walk first = each_shard(cluster, set);

    if (each_shard_next(&first, error) ? !publish_on(&job, first.session, first.index, error)
                                       : first.failed)
        return false;
    job.done = first.session;
    return each_shard_work(cluster, set, publish_on, &job, error) &&
           catalog_write_map(cluster->catalog, cluster->map, error);
}

bool publish_guards(struct cluster *cluster, enum shard_set set, shardring_error **error)
{
    struct shard_walk walk = each_shard(cluster, set);

    while (each_shard_next(&walk, error))
        if (!install_guards(walk.session, cluster->map, cluster_blocker_sink(cluster), error))
            return false;
    return !walk.failed;
}
