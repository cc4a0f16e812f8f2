/* Giving the new shards of a change their schema, their ids, and their reference and local tables.
 */
#include "migrations/provision/fill.h"

#include <inttypes.h>

#include "migrations/provision/clone.h"
#include "migrations/provision/ids.h"
#include "migrations/shard/install.h"

static bool for_each_newcomer(struct cluster *cluster,
                              bool (*action)(struct cluster *, const char *, shardring_error **),
                              shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count; i++)
        if (shard_is_joining(cluster->map, &cluster->map->shards[i]) &&
            !action(cluster, cluster->map->shards[i].name, error))
            return false;
    return true;
}

static bool give_schema(struct cluster *cluster, const char *shard, shardring_error **error)
{
    cluster_announce(cluster, "schema", "giving shard \"%s\" its schema", shard);
    return clone_schema(cluster, shard, error);
}

/* The map with a second shard has closed the reference tables, but only to newer transactions. */
static bool give_tables(struct cluster *cluster, const char *shard, shardring_error **error)
{
    struct session *donor = clone_donor(cluster, error);
    struct session *target = donor ? cluster_session(cluster, shard, error) : NULL;

    cluster_announce(cluster, "reference", "copying reference and local tables to shard \"%s\"",
                     shard);
    return target && wait_for_writers(donor, blocker_notices(cluster), error) &&
           clone_tables(cluster, donor, target, cluster->map, error);
}

/* A shard that has failed over may have missed the map that lists the new shards. */
static bool prepare_members(struct cluster *cluster, shardring_error **error)
{
    if (!cluster_publish(cluster, error))
        return false;
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];
        struct session *session = cluster_session(cluster, shard->name, error);

        if (!session || (!shard_is_joining(cluster->map, shard) &&
                         !guards_fit(session, cluster->map, blocker_notices(cluster), error)))
            return false;
    }
    return true;
}

/* A new shard that the ring gives tokens was passed over. If it needs filling, it loses them. */
static bool record_fill(struct cluster *cluster, int64_t change, shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];
        if (shard->weight == 0 && !shard_is_joining(cluster->map, shard))
            continue;

        struct session *session = cluster_session(cluster, shard->name, error);
        if (!session || !session_runf(session, error,
                                      "INSERT INTO shardring.fills VALUES (%" PRId64 ")"
                                      "    ON CONFLICT DO NOTHING",
                                      change))
            return false;
    }
    return true;
}

bool fill_shards(struct cluster *cluster, int64_t change, shardring_error **error)
{
    return prepare_members(cluster, error) && for_each_newcomer(cluster, give_schema, error) &&
           ids_give_first(cluster, change, error) &&
           for_each_newcomer(cluster, give_tables, error) && record_fill(cluster, change, error);
}

bool fill_confirm(struct cluster *cluster, int64_t change, shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const char *name = cluster->map->shards[i].name;
        struct session *session = cluster_session(cluster, name, error);
        const bool member = cluster_member(cluster, name);

        if (!session ||
            (member &&
             !session_runf(session, error, "SELECT FROM shardring.fills WHERE change = %" PRId64,
                           change)))
            return false;
        if (!member || PQntuples(session->result) == 0)
            return fill_shards(cluster, change, error);
    }
    return true;
}
