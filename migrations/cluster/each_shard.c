/* Choosing shards by one rule, and working on them with a thread for each. */
#include "migrations/cluster/each_shard.h"

struct shard_walk each_shard(struct cluster *cluster, enum shard_set set)
{
    return (struct shard_walk){.cluster = cluster, .set = set};
}

bool each_shard_next(struct shard_walk *walk, shardring_error **error)
{
    const struct map *map = walk->cluster->map;
    const enum shard_set set = walk->set;

    while (!walk->failed && (walk->index = walk->next++) < map->shard_count) {
        const struct shard *shard = &map->shards[walk->index];

        if (shard_is_new(map, shard) ? set == SHARDS_OWNERS || set == SHARDS_CONNECTED_OWNERS
                                     : set == SHARDS_NEW)
            continue;
        if (set < SHARDS_CONNECTED_MEMBERS)
            walk->failed = !(walk->session = cluster_session(walk->cluster, shard->name, error));
        if (set != SHARDS_ALL && set != SHARDS_NEW)
            walk->session = cluster_member(walk->cluster, shard->name);
        if (walk->session)
            return true;
    }
    return false;
}

struct part {
    shard_work *work;
    void *context;
    struct session *session;
    uint32_t index;
    pthread_t thread;
    bool has_thread, done;
    shardring_error *failure;
};

static void *run_part(void *argument)
{
    struct part *part = argument;

    pthread_mutex_lock(part->session->turn);
    part->done = part->work(part->context, part->session, part->index, &part->failure);
    pthread_mutex_unlock(part->session->turn);
    return NULL;
}

bool each_shard_work(struct cluster *cluster, enum shard_set set, shard_work *work, void *context,
                     shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct part *parts = arena_array(&arena, cluster->map->shard_count, sizeof *parts);
    struct shard_walk walk = each_shard(cluster, set);
    pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    size_t count = 0;

    while (each_shard_next(&walk, error))
        parts[count++] = (struct part){work, context, walk.session, .index = walk.index};

    bool done = !walk.failed;
    struct part *const end = done ? parts + count : parts;

    /* This thread takes the last part, and any for which there is no other thread. */
    for (struct part *part = parts; part < end; part++) {
        part->session->turn = &turn;
        part->has_thread =
            part + 1 < end && pthread_create(&part->thread, NULL, run_part, part) == 0;
        if (!part->has_thread)
            run_part(part);
    }
    for (struct part *part = parts; part < end; part++) {
        if (part->has_thread)
            pthread_join(part->thread, NULL);
        part->session->turn = NULL;
        if (!part->done)
            done = error_pass(done ? error : NULL, part->failure);
    }
    return done;
}

struct query {
    struct arena *arena;
    const char *sql, *const *params;
    const PGresult **results;
};

static bool run_query(void *context, struct session *session, uint32_t index,
                      shardring_error **error)
{
    const struct query *query = context;

    query->results[index] = session_rows(session, query->arena, query->sql, query->params, error);
    return query->results[index] != NULL;
}

const PGresult **each_shard_query(struct cluster *cluster, enum shard_set set, struct arena *arena,
                                  const char *sql, const char *const *params,
                                  shardring_error **error)
{
    struct query query = {
        arena, sql, params,
        (const PGresult **)arena_array(arena, cluster->map->shard_count, sizeof(PGresult *))};

    return each_shard_work(cluster, set, run_query, &query, error) ? query.results : NULL;
}

bool each_shard_run(struct cluster *cluster, enum shard_set set, const char *sql,
                    const char *const *params, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    return each_shard_query(cluster, set, &arena, sql, params, error);
}
