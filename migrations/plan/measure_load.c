/* Asking each shard for its load, in slices of the ring, and for its heaviest keys. */
#include "migrations/plan/measure_load.h"

#include <math.h>
#include <stdlib.h>

#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* How finely a shard is cut: its part of the cluster's slices, but no more than is of use. */
enum { CLUSTER_SLICES = 1 << 19, SHARD_SLICES = 1 << 14 };
/* The columns of schema/plan/slices.sql. */
enum { COLUMN_TOKEN, COLUMN_LOAD, COLUMN_KEY, COLUMN_SHARED, COLUMN_ROWS, COLUMN_BYTES };

struct scales {
    const struct map *map;
    enum measure measure;
    bool exact;
    const char *firsts; /* of the ranges, which no slice may straddle */
    struct arena *arena;
    struct weighing *weighing;
    struct slice *found; /* in no order, and each ending at its last row's token */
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
static const char *parts_query(const struct scales *scales, struct session *session,
                               struct arena *arena, shardring_error **error)
{
    struct lines parts = {.separator = " UNION ALL "};
    struct shapes shapes;
    bool done = inspect_shapes(session, arena, scales->map, TABLE_SHARDED, "", &shapes, error);

    for (size_t i = 0; done && i < shapes.count; i++) {
        const struct shape *shape = &shapes.items[i];
        struct sample sample;

        done = estimate_sample(session, arena, shape->table, scales->exact, &sample, error);
        if (!done)
            break;
        lines_add(&parts,
                  "SELECT %s, %s::text COLLATE \"C\", count(*) * %.9f::float8,"
                  "       sum(%s) * %.9f::float8 FROM %s GROUP BY %s",
                  shape->token, shape->key, sample.scale, shape->size, sample.scale, sample.rows,
                  shape->key);
        scales->weighing->sampled |= sample.scale > 1;
    }

    const char *query = lines_finish(&parts, arena);
    return done ? query : NULL;
}

static void rank_key(const struct scales *scales, const PGresult *rows, int row)
{
    struct weighing *weighing = scales->weighing;
    const double load = (double)result_integer(rows, row, COLUMN_LOAD);
    size_t place = weighing->heavy_count;

    for (; place > 0 && weighing->heaviest[place - 1].load < load; place--)
        if (place < HEAVY_KEYS)
            weighing->heaviest[place] = weighing->heaviest[place - 1];
    if (place == HEAVY_KEYS)
        return;
    weighing->heavy_count += weighing->heavy_count < HEAVY_KEYS;
    weighing->heaviest[place] = (struct heavy_key){
        .text = format(scales->arena, "%s", PQgetvalue(rows, row, COLUMN_KEY)),
        .token = (uint32_t)result_integer(rows, row, COLUMN_TOKEN),
        .shared = result_bool(rows, row, COLUMN_SHARED),
        .amount = {result_integer(rows, row, COLUMN_ROWS), result_integer(rows, row, COLUMN_BYTES)},
        .load = load,
    };
}

static void book(struct scales *scales, const PGresult *rows)
{
    const size_t room = scales->found_count + (size_t)PQntuples(rows) + 1;

    scales->found = must(realloc(scales->found, room * sizeof *scales->found));
    for (int row = 0; row < PQntuples(rows); row++)
        if (PQgetisnull(rows, row, COLUMN_KEY))
            scales->found[scales->found_count++] =
                (struct slice){.last = (uint32_t)result_integer(rows, row, COLUMN_TOKEN),
                               .load = (double)result_integer(rows, row, COLUMN_LOAD)};
        else
            rank_key(scales, rows, row);
}

static bool weigh_shard(struct scales *scales, uint32_t shard, struct session *session,
                        shardring_error **error)
{
    struct arena arena = {0};
    const double slices = fmin(SHARD_SLICES, CLUSTER_SLICES / (double)scales->map->shard_count);
    const char *parts = parts_query(scales, session, &arena, error);
    bool done = parts != NULL;

    if (done && *parts) {
        done = session_run(
            session,
            format(&arena,
                   "WITH part (token, key, rows, bytes) AS (%s) SELECT * FROM (%s) AS found", parts,
                   sql_plan_slices),
            PARAMS(shard_tokens(&arena, scales->map->ring, shard),
                   scales->measure == MEASURE_BYTES ? "true" : "false",
                   format_integer(&arena, (int64_t)slices), scales->firsts,
                   format_integer(&arena, HEAVY_KEYS)),
            error);
        if (done)
            book(scales, session->result);
    }
    arena_free(&arena);
    return done;
}

static int compare_tokens(const void *left, const void *right)
{
    const struct slice *a = left, *b = right;

    return (a->last > b->last) - (a->last < b->last);
}

/* Stretches the slices found to fill their ranges. A range with no row is a slice of no load. */
static void cover_ring(const struct scales *scales, const struct ring *ranges)
{
    const uint32_t shard_count = (uint32_t)scales->map->shard_count;
    struct weighing *weighing = scales->weighing;
    struct slice *slices =
        arena_array(scales->arena, scales->found_count + ranges->count, sizeof *slices);
    size_t count = 0, next = 0;

    if (scales->found)
        qsort(scales->found, scales->found_count, sizeof *scales->found, compare_tokens);
    for (const struct vnode *end = ranges->vnodes; end < ranges->vnodes + ranges->count; end++) {
        const size_t first = count;

        while (next < scales->found_count && scales->found[next].last <= end->token)
            slices[count++] = scales->found[next++];
        count += count == first;
        slices[count - 1].last = end->token;
        for (size_t i = first; i < count; i++) {
            slices[i].pinned = end->shard >= shard_count;
            slices[i].shard = slices[i].pinned ? end->shard - shard_count : end->shard;
            weighing->total += slices[i].load;
        }
    }
    weighing->slices = slices;
    weighing->slice_count = count;
}

bool weigh_cluster(struct cluster *cluster, enum measure measure, bool exact, struct arena *arena,
                   struct weighing *weighing, shardring_error **error)
{
    const struct map *map = cluster->map;
    struct ring *ranges = set_pins_apart(map);
    struct scales scales = {.map = map,
                            .measure = measure,
                            .exact = exact,
                            .firsts = ring_as_arrays(arena, ranges).firsts,
                            .arena = arena,
                            .weighing = weighing};
    bool done = true;

    *weighing = (struct weighing){0};
    for (uint32_t i = 0; done && i < map->shard_count; i++) {
        struct session *session = cluster_session(cluster, map->shards[i].name, error);

        done = session && weigh_shard(&scales, i, session, error);
    }
    if (done)
        cover_ring(&scales, ranges);
    free(scales.found);
    ring_free(ranges);
    return done;
}
