/* Counting or sampling rows by where a ring puts them. */
#include "migrations/plan/estimate.h"

#include <math.h>

#include "migrations/shard/inspect.h"

/* The number of blocks in such a sample varies by 1.4% at most, as a standard deviation. */
enum { SAMPLE_BLOCKS = 5000 };

bool estimate_sample(struct session *session, struct arena *arena, const struct table *table,
                     bool exact, struct sample *sample, shardring_error **error)
{
    const PGresult *size = session_query(
        session,
        "SELECT sum(pg_relation_size(relid)) / current_setting('block_size')::int,"
        "       sum(pg_total_relation_size(relid))"
        "  FROM (SELECT relid FROM pg_partition_tree($1) UNION SELECT $1::regclass) AS parts",
        PARAMS(table->name), error);
    if (!size)
        return false;

    const double blocks = (double)result_integer(size, 0, 0);
    *sample =
        (struct sample){format(arena, "%s t", table->name), 1, (double)result_integer(size, 0, 1)};
    if (!exact && blocks > SAMPLE_BLOCKS) {
        sample->scale = blocks / SAMPLE_BLOCKS;
        sample->rows = format(arena, "%s TABLESAMPLE SYSTEM (%.9f) REPEATABLE (0)", sample->rows,
                              100 / sample->scale);
    }
    return true;
}

static void add(struct amount *sum, struct amount amount)
{
    sum->rows += amount.rows;
    sum->bytes += amount.bytes;
}

struct census {
    const struct map *map;
    const struct plan *plan;
    struct ring_arrays after;
    bool exact;
    struct estimate *estimate;
};

/* Books one table's rows on `source`, grouped by their next owner. */
static void book(const struct census *census, uint32_t source, size_t table, const PGresult *groups,
                 const struct sample *sample)
{
    struct estimate *estimate = census->estimate;
    double all_bytes = 0;

    for (int row = 0; row < PQntuples(groups); row++)
        all_bytes += (double)result_integer(groups, row, 2);
    for (int row = 0; row < PQntuples(groups); row++) {
        const uint32_t owner = (uint32_t)result_integer(groups, row, 0);
        const double bytes = (double)result_integer(groups, row, 2);
        const struct amount amount = {
            llround((double)result_integer(groups, row, 1) * sample->scale),
            llround(bytes * sample->scale)};

        add(&estimate->before[source], amount);
        add(&estimate->after[owner], amount);
        for (size_t i = 0; i < census->plan->move_count; i++)
            if (census->plan->moves[i].source == source && census->plan->moves[i].target == owner) {
                add(&estimate->moves[i], amount);
                add(&estimate->tables[i * census->map->table_count + table], amount);
                estimate->disk[owner] += llround(sample->disk * bytes / all_bytes);
            }
    }
    estimate->sampled |= sample->scale > 1;
}

static bool count_shard(const struct census *census, uint32_t source, struct session *session,
                        shardring_error **error)
{
    struct arena arena = {0};
    const char *owned = shard_tokens(&arena, census->map->ring, source);
    struct shapes shapes;
    bool done = inspect_shapes(session, &arena, census->map, TABLE_SHARDED, "", &shapes, error);

    for (size_t i = 0; done && i < shapes.count; i++) {
        const struct shape *shape = &shapes.items[i];
        struct sample sample;

        done =
            estimate_sample(session, &arena, shape->table, census->exact, &sample, error) &&
            session_run(session,
                        format(&arena,
                               "SELECT ($1::int[])[width_bucket(%s, $2::int8[])], count(*), sum(%s)"
                               "  FROM %s WHERE %s <@ $3::int8multirange GROUP BY 1",
                               shape->token, shape->size, sample.rows, shape->token),
                        PARAMS(census->after.owners, census->after.firsts, owned), error);
        if (done)
            book(census, source, (size_t)(shape->table - census->map->tables), session->result,
                 &sample);
    }
    arena_free(&arena);
    return done;
}

/* A joining shard also gets the reference and local tables, whole. */
static bool count_whole_tables(struct cluster *cluster, struct arena *arena,
                               struct estimate *estimate, shardring_error **error)
{
    const struct map *map = cluster->map;
    double disk = 0;

    for (size_t i = 0; map->ring && i < map->table_count; i++) {
        if (map->tables[i].role == TABLE_SHARDED)
            continue;

        struct session *session = cluster_any(cluster, error);
        struct sample sample;
        if (!session || !estimate_sample(session, arena, &map->tables[i], true, &sample, error))
            return false;
        disk += sample.disk;
    }
    for (size_t i = 0; i < map->shard_count; i++)
        if (shard_is_joining(map, &map->shards[i]))
            estimate->disk[i] += llround(disk);
    return true;
}

bool estimate_plan(struct cluster *cluster, const struct ring *after, const struct plan *plan,
                   bool exact, struct arena *arena, struct estimate *estimate,
                   shardring_error **error)
{
    const struct map *map = cluster->map;
    const struct census census = {map, plan, ring_as_arrays(arena, after), exact, estimate};

    *estimate = (struct estimate){
        .before = arena_array(arena, map->shard_count, sizeof(struct amount)),
        .after = arena_array(arena, map->shard_count, sizeof(struct amount)),
        .moves = arena_array(arena, plan->move_count, sizeof(struct amount)),
        .tables = arena_array(arena, plan->move_count * map->table_count, sizeof(struct amount)),
        .disk = arena_array(arena, map->shard_count, sizeof(int64_t)),
    };
    for (uint32_t i = 0; i < map->shard_count; i++) {
        struct session *session = cluster_member(cluster, map->shards[i].name);

        if (session && !shard_is_joining(map, &map->shards[i]) &&
            !count_shard(&census, i, session, error))
            return false;
    }
    return count_whole_tables(cluster, arena, estimate, error);
}
