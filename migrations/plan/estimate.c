/* Counting or sampling rows by where a ring puts them. */
#include "migrations/plan/estimate.h"

#include <math.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* The number of blocks in such a sample varies by 1.4% at most, as a standard deviation. */
enum { SAMPLE_BLOCKS = 5000 };

bool estimate_sample(struct session *session, struct arena *arena, const struct table *table,
                     bool exact, struct sample *sample, shardring_error **error)
{
    const PGresult *size = session_query(session, sql_plan_table_size, PARAMS(table->name), error);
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

struct counting {
    const struct map *map;
    const struct ring_diff *plan;
    struct ring_arrays after;
    bool exact;
    struct estimate *estimate;
};

/* Adds one table's rows on `source`, grouped by their next owner. */
static void add_groups(const struct counting *counting, uint32_t source, size_t table,
                       const PGresult *groups, const struct sample *sample)
{
    struct estimate *estimate = counting->estimate;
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
        for (size_t i = 0; i < counting->plan->move_count; i++)
            if (counting->plan->moves[i].source == source &&
                counting->plan->moves[i].target == owner) {
                add(&estimate->moves[i], amount);
                add(&estimate->tables[i * counting->map->table_count + table], amount);
                estimate->disk[owner] += llround(sample->disk * bytes / all_bytes);
            }
    }
    estimate->sampled |= sample->scale > 1;
}

static bool count_shard(void *context, struct session *session, uint32_t source,
                        shardring_error **error)
{
    const struct counting *counting = context;
    SCOPED_ARENA arena = {0};
    const char *owned = shard_tokens(&arena, counting->map->ring, source);
    struct shapes shapes;
    bool done = inspect_shapes(session, &arena, counting->map, TABLE_SHARDED, "", &shapes, error);

    for (size_t i = 0; done && i < shapes.count; i++) {
        const struct shape *shape = &shapes.items[i];
        struct sample sample;

        done = estimate_sample(session, &arena, shape->table, counting->exact, &sample, error) &&
               session_runf(session, error,
                            "%sSELECT ('%s'::int[])[width_bucket(%s, '%s'::int8[])], count(*),"
                            "       sum(%s) FROM %s WHERE %s <@ '%s'::int8multirange GROUP BY 1",
                            sql_shard_row_path, counting->after.owners, shape->token,
                            counting->after.firsts, shape->size, sample.rows, shape->token, owned);
        if (done)
            add_groups(counting, source, (size_t)(shape->table - counting->map->tables),
                       session->result, &sample);
    }
    return done;
}

/* A new shard also gets the reference and local tables, whole. */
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
        if (shard_is_new(map, &map->shards[i]))
            estimate->disk[i] += llround(disk);
    return true;
}

bool estimate_plan(struct cluster *cluster, const struct ring *after, const struct ring_diff *plan,
                   bool exact, struct arena *arena, struct estimate *estimate,
                   shardring_error **error)
{
    const struct map *map = cluster->map;
    struct counting counting = {map, plan, inspect_ring_arrays(arena, after), exact, estimate};

    *estimate = (struct estimate){
        .before = arena_array(arena, map->shard_count, sizeof(struct amount)),
        .after = arena_array(arena, map->shard_count, sizeof(struct amount)),
        .moves = arena_array(arena, plan->move_count, sizeof(struct amount)),
        .tables = arena_array(arena, plan->move_count * map->table_count, sizeof(struct amount)),
        .disk = arena_array(arena, map->shard_count, sizeof(int64_t)),
    };
    return each_shard_work(cluster, SHARDS_CONNECTED_OWNERS, DEADLINE_NONE, count_shard, &counting,
                           error) &&
           count_whole_tables(cluster, arena, estimate, error);
}
