/* Asking each shard for its load, in slices of the ring, and for its heaviest keys. */
#include "migrations/plan/measure_load.h"

#include <math.h>
#include <stdlib.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* How finely a shard is cut: its part of the cluster's slices, but no more than is of use. */
enum { CLUSTER_SLICES = 1 << 19, SHARD_SLICES = 1 << 14 };
/* The columns of schema/plan/slices.sql. */
enum { COLUMN_TOKEN, COLUMN_LOAD, COLUMN_KEY, COLUMN_SHARED, COLUMN_ROWS, COLUMN_BYTES };

struct measuring {
    const struct map *map;
    enum measure measure;
    bool exact;
    const char *firsts; /* of the ranges, which no slice may cross */
    struct arena *arena, *scratch;
    struct cluster_load *loads;
    const PGresult **results; /* by shard */
    struct slice *found;      /* in no order, and each ending at its last row's token */
    size_t found_count;
};

/* The map's ring, with each pin as a range of its own, whose shard is raised by the shard count. */
static struct ring *set_pins_apart(const struct map *map)
{
    struct ring *ring = must(ring_build(map->ring->vnodes, map->ring->count));

    for (size_t i = 0; i < map->pin_count; i++) {
        struct range token = {map->pins[i].key.token, map->pins[i].key.token};
        const uint32_t owner = ring_lookup(map->ring, token.first);
        struct ring *next = must(
            ring_assign(ring, &(struct ranges){&token, 1, 1}, (uint32_t)map->shard_count + owner));

        ring_free(ring);
        ring = next;
    }
    return ring;
}

/* A query for the rows and bytes of each key in each table. */
static const char *parts_query(const struct measuring *measuring, struct session *session,
                               struct arena *arena, shardring_error **error)
{
    struct lines parts = {.separator = " UNION ALL "};
    struct shapes shapes;
    const struct sample *samples;

    if (!inspect_shapes(session, arena, measuring->map, TABLE_SHARDED, "", &shapes, error) ||
        !(samples =
              estimate_samples(session, arena, measuring->map, true, measuring->exact, error)))
        return NULL;
    for (size_t i = 0; i < shapes.count; i++) {
        const struct shape *shape = &shapes.items[i];
        const struct sample sample = samples[i];

        lines_add(&parts,
                  "SELECT %s, %s::text COLLATE \"C\", count(*) * %.9f::float8,"
                  "       sum(%s) * %.9f::float8 FROM %s GROUP BY %s",
                  shape->token, shape->key, sample.scale, shape->size, sample.scale, sample.rows,
                  shape->key);
        measuring->loads->sampled |= sample.scale > 1;
    }
    return lines_finish(&parts, arena);
}

static void rank_key(const struct measuring *measuring, const PGresult *rows, int row)
{
    struct cluster_load *loads = measuring->loads;
    const double load = (double)result_integer(rows, row, COLUMN_LOAD);
    size_t place = loads->heavy_count;

    for (; place > 0 && loads->heaviest[place - 1].load < load; place--)
        if (place < HEAVY_KEYS)
            loads->heaviest[place] = loads->heaviest[place - 1];
    if (place == HEAVY_KEYS)
        return;
    loads->heavy_count += loads->heavy_count < HEAVY_KEYS;
    loads->heaviest[place] = (struct heavy_key){
        .text = format(measuring->arena, "%s", PQgetvalue(rows, row, COLUMN_KEY)),
        .token = (uint32_t)result_integer(rows, row, COLUMN_TOKEN),
        .shared = result_bool(rows, row, COLUMN_SHARED),
        .amount = {result_integer(rows, row, COLUMN_ROWS), result_integer(rows, row, COLUMN_BYTES)},
        .load = load,
    };
}

static void add_result(struct measuring *measuring, const PGresult *rows)
{
    const size_t room = measuring->found_count + (size_t)PQntuples(rows) + 1;

    measuring->found = must(realloc(measuring->found, room * sizeof *measuring->found));
    for (int row = 0; row < PQntuples(rows); row++)
        if (PQgetisnull(rows, row, COLUMN_KEY))
            measuring->found[measuring->found_count++] =
                (struct slice){.last = (uint32_t)result_integer(rows, row, COLUMN_TOKEN),
                               .load = (double)result_integer(rows, row, COLUMN_LOAD)};
        else
            rank_key(measuring, rows, row);
}

static bool measure_shard(void *context, struct session *session, uint32_t shard,
                          shardring_error **error)
{
    const struct measuring *measuring = context;
    struct arena *arena = measuring->scratch;
    const double slices = fmin(SHARD_SLICES, CLUSTER_SLICES / (double)measuring->map->shard_count);
    const char *parts = parts_query(measuring, session, arena, error);

    if (!parts || !*parts)
        return parts != NULL;
    measuring->results[shard] = inspect_rows(
        session, arena,
        format(arena, "WITH part (token, key, rows, bytes) AS (%s) SELECT * FROM (%s) AS found",
               parts, sql_plan_slices),
        PARAMS(shard_tokens(arena, measuring->map->ring, shard),
               measuring->measure == MEASURE_BYTES ? "true" : "false",
               format_integer(arena, (int64_t)slices), measuring->firsts,
               format_integer(arena, HEAVY_KEYS)),
        error);
    return measuring->results[shard] != NULL;
}

static int compare_tokens(const void *left, const void *right)
{
    const struct slice *a = left, *b = right;

    return (a->last > b->last) - (a->last < b->last);
}

/* Widens the slices found to fill their ranges. A range with no row is a slice of no load. */
static void cover_ring(const struct measuring *measuring, const struct ring *ranges)
{
    const uint32_t shard_count = (uint32_t)measuring->map->shard_count;
    struct cluster_load *loads = measuring->loads;
    struct slice *slices =
        arena_array(measuring->arena, measuring->found_count + ranges->count, sizeof *slices);
    size_t count = 0, next = 0;

    if (measuring->found_count > 0)
        qsort(measuring->found, measuring->found_count, sizeof *measuring->found, compare_tokens);
    for (const struct vnode *end = ranges->vnodes; end < ranges->vnodes + ranges->count; end++) {
        const size_t first = count;

        while (next < measuring->found_count && measuring->found[next].last <= end->token)
            slices[count++] = measuring->found[next++];
        count += count == first;
        slices[count - 1].last = end->token;
        for (size_t i = first; i < count; i++) {
            slices[i].pinned = end->shard >= shard_count;
            slices[i].shard = slices[i].pinned ? end->shard - shard_count : end->shard;
            loads->total += slices[i].load;
        }
    }
    loads->slices = slices;
    loads->slice_count = count;
}

bool measure_load(struct cluster *cluster, enum measure measure, bool exact, struct arena *arena,
                  struct cluster_load *loads, shardring_error **error)
{
    const struct map *map = cluster->map;
    struct ring *ranges = set_pins_apart(map);
    SCOPED_ARENA scratch = {0};
    struct measuring measuring = {
        .map = map,
        .measure = measure,
        .exact = exact,
        .firsts = inspect_ring_arrays(arena, ranges).firsts,
        .arena = arena,
        .scratch = &scratch,
        .results = (const PGresult **)arena_array(&scratch, map->shard_count, sizeof(PGresult *)),
        .loads = loads};

    *loads = (struct cluster_load){0};

    const bool done = each_shard_work(cluster, SHARDS_ALL, measure_shard, &measuring, error);
    for (size_t i = 0; done && i < map->shard_count; i++)
        add_result(&measuring, measuring.results[i]);
    if (done)
        cover_ring(&measuring, ranges);
    free(measuring.found);
    ring_free(ranges);
    return done;
}
