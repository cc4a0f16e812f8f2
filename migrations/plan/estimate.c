/* Counting or sampling rows by where a ring puts them. */
#include "migrations/plan/estimate.h"

#include <math.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* The number of blocks in such a sample varies by 1.4% at most, as a standard deviation. */
enum { SAMPLE_BLOCKS = 5000 };

/* So many share a round trip. The server may have no room for the locks of all. */
enum { TABLES_IN_A_QUERY = 64 };

const struct sample *estimate_samples(struct session *session, struct arena *arena,
                                      const struct map *map, bool sharded, bool exact,
                                      shardring_error **error)
{
    struct sample *samples = arena_array(arena, map->table_count, sizeof *samples);
    json_t *names = json_array();

    for (size_t i = 0; i < map->table_count; i++)
        if ((map->tables[i].role == TABLE_SHARDED) == sharded) {
            samples[json_array_size(names)].rows = format(arena, "%s t", map->tables[i].name);
            json_array_append_new(names, json_string(map->tables[i].name));
        }

    const PGresult *sizes =
        session_query(session, sql_plan_table_size, PARAMS(json_text(arena, names)), error);
    for (int row = 0; row < PQntuples(sizes); row++) {
        const double blocks = (double)result_integer(sizes, row, 0);
        struct sample *sample = &samples[row];

        sample->disk = (double)result_integer(sizes, row, 1);
        sample->scale = !exact && blocks > SAMPLE_BLOCKS ? blocks / SAMPLE_BLOCKS : 1;
        if (sample->scale > 1)
            sample->rows = format(arena, "%s TABLESAMPLE SYSTEM (%.9f) REPEATABLE (0)",
                                  sample->rows, 100 / sample->scale);
    }
    return sizes ? samples : NULL;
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

/* Of one table's rows on one shard, those with the same next owner. */
enum { GROUP_SHAPE, GROUP_OWNER, GROUP_ROWS, GROUP_BYTES, GROUP_TABLE_BYTES };

static void add_group(const struct counting *counting, uint32_t source, size_t table,
                      const struct sample *sample, const PGresult *groups, int row)
{
    struct estimate *estimate = counting->estimate;
    const uint32_t owner = (uint32_t)result_integer(groups, row, GROUP_OWNER);
    const double bytes = (double)result_integer(groups, row, GROUP_BYTES);
    const double share = bytes / (double)result_integer(groups, row, GROUP_TABLE_BYTES);
    const struct amount amount = {
        llround((double)result_integer(groups, row, GROUP_ROWS) * sample->scale),
        llround(bytes * sample->scale)};

    add(&estimate->before[source], amount);
    add(&estimate->after[owner], amount);
    for (size_t i = 0; i < counting->plan->move_count; i++)
        if (counting->plan->moves[i].source == source && counting->plan->moves[i].target == owner) {
            add(&estimate->moves[i], amount);
            add(&estimate->tables[i * counting->map->table_count + table], amount);
            estimate->disk[owner] += llround(sample->disk * share);
        }
}

static bool count_shard(void *context, struct session *session, uint32_t source,
                        shardring_error **error)
{
    const struct counting *counting = context;
    const struct map *map = counting->map;
    SCOPED_ARENA arena = {0};
    const char *owned = shard_tokens(&arena, map->ring, source);
    const struct sample *samples;
    struct shapes shapes;

    if (!inspect_shapes(session, &arena, map, TABLE_SHARDED, "", &shapes, error) ||
        !(samples = estimate_samples(session, &arena, map, true, counting->exact, error)))
        return false;
    for (size_t next = 0; next < shapes.count;) {
        struct lines tables = {.separator = " UNION ALL "};

        for (; next < shapes.count && tables.count < TABLES_IN_A_QUERY; next++) {
            lines_add(&tables, "SELECT %zu, %s, %s FROM %s", next, shapes.items[next].token,
                      shapes.items[next].size, samples[next].rows);
            counting->estimate->sampled |= samples[next].scale > 1;
        }
        if (!session_runf(session, error,
                          "%sSELECT shape, ('%s'::int[])[width_bucket(token, '%s'::int8[])],"
                          "       count(*), sum(size), sum(sum(size)) OVER (PARTITION BY shape)"
                          "  FROM (%s) AS r(shape, token, size)"
                          " WHERE token <@ '%s'::int8multirange GROUP BY 1, 2",
                          sql_shard_row_path, counting->after.owners, counting->after.firsts,
                          lines_finish(&tables, &arena), owned))
            return false;
        for (int row = 0; row < PQntuples(session->result); row++) {
            const int64_t shape = result_integer(session->result, row, GROUP_SHAPE);

            add_group(counting, source, (size_t)(shapes.items[shape].table - map->tables),
                      &samples[shape], session->result, row);
        }
    }
    return true;
}

/* A new shard also gets the reference and local tables, whole. */
static bool count_whole_tables(struct cluster *cluster, struct arena *arena,
                               struct estimate *estimate, shardring_error **error)
{
    const struct map *map = cluster->map;
    double disk = 0;

    if (!map->ring)
        return true;

    const struct sample *samples =
        estimate_samples(cluster_any(cluster, error), arena, map, false, true, error);
    if (!samples)
        return false;
    for (size_t i = 0; i < map->table_count; i++)
        disk += samples[i].disk;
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
    return each_shard_work(cluster, SHARDS_CONNECTED_OWNERS, count_shard, &counting, error) &&
           count_whole_tables(cluster, arena, estimate, error);
}
