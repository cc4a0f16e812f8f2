/* Reading sequences, and the arithmetic and the SQL that divide their ranges. */
#include "migrations/provision/sequences.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

#define EXACT_IN_JSON ((INT64_C(1) << 53) - 1)

/* The columns of schema/provision/sequences.sql. */
enum {
    COLUMN_NAME,
    COLUMN_INCREMENT,
    COLUMN_MIN,
    COLUMN_MAX,
    COLUMN_START,
    COLUMN_CEILING,
    COLUMN_IS_COMPUTED,
    COLUMN_IS_READ
};

static int64_t with_sign(int sign, int64_t value)
{
    return sign > 0 ? value : value == INT64_MIN ? INT64_MAX : -value;
}

const PGresult *sequences_inspect(struct session *session, struct arena *arena,
                                  const struct map *map, const char *query,
                                  const char *const *params, shardring_error **error)
{
    return inspect(session, arena, map, format(arena, "%s%s", sql_provision_id_uses, query), params,
                   error);
}

static struct sequence read_sequence(const PGresult *rows, int row)
{
    const int sign = result_integer(rows, row, COLUMN_INCREMENT) > 0 ? 1 : -1;

    return (struct sequence){
        .name = PQgetvalue(rows, row, COLUMN_NAME),
        .sign = sign,
        .step = with_sign(sign, result_integer(rows, row, COLUMN_INCREMENT)),
        .range = {with_sign(sign, result_integer(rows, row, sign > 0 ? COLUMN_MIN : COLUMN_MAX)),
                  with_sign(sign, result_integer(rows, row, sign > 0 ? COLUMN_MAX : COLUMN_MIN))},
        .start = with_sign(sign, result_integer(rows, row, COLUMN_START)),
        .ceiling = result_integer(rows, row, COLUMN_CEILING),
        .is_computed = result_bool(rows, row, COLUMN_IS_COMPUTED),
        .is_read = result_bool(rows, row, COLUMN_IS_READ),
    };
}

static void limit_ceiling(struct sequence *sequence, bool is_known)
{
    if (!is_known)
        sequence->ceiling =
            sequence->value < INT32_MAX && !sequence->is_computed ? INT32_MAX : INT64_MAX;
    if (sequence->ceiling > EXACT_IN_JSON && sequence->value < EXACT_IN_JSON)
        sequence->ceiling = EXACT_IN_JSON;

    /* So that once it is divided, its highest bound still shows that someone has chosen it. */
    while (sequence->is_computed && sequence_is_type_limit(sequence_end(sequence)))
        sequence->ceiling = sequence_end(sequence) - 1;
}

bool sequences_refresh(struct sequences *sequences, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct lines query = {.separator = ", "};

    if (sequences->count == 0)
        return true;
    for (size_t i = 0; i < sequences->count; i++)
        lines_add(&query, "((SELECT ARRAY[is_called::int, last_value] FROM %s))",
                  sequences->items[i].name);
    if (!session_runf(sequences->session, error, "SELECT a[1] = 1, a[2] FROM (VALUES %s) AS v(a)",
                      lines_finish(&query, &arena)))
        return false;
    for (size_t i = 0; i < sequences->count; i++) {
        struct sequence *sequence = &sequences->items[i];
        const PGresult *rows = sequences->session->result;

        sequence->has_given = result_bool(rows, (int)i, 0);
        sequence->value = with_sign(sequence->sign, result_integer(rows, (int)i, 1));
    }
    return true;
}

bool sequences_read(struct session *session, struct arena *arena, const struct map *map,
                    struct sequences *sequences, shardring_error **error)
{
    const char *query = format(arena, "%s%s", sql_provision_id_uses, sql_provision_sequences);
    const PGresult *rows = inspect_if(session, arena, map, ANY_SEQUENCE, query, NULL, error);
    const int count = PQntuples(rows);

    *sequences = (struct sequences){
        session, arena_array(arena, (size_t)count, sizeof *sequences->items), (size_t)count};
    for (int row = 0; row < count; row++)
        sequences->items[row] = read_sequence(rows, row);
    if (!rows || !sequences_refresh(sequences, error))
        return false;
    for (int row = 0; row < count; row++)
        limit_ceiling(&sequences->items[row], !PQgetisnull(rows, row, COLUMN_CEILING));
    return true;
}

struct reading {
    struct arena *arena;
    const struct map *map;
    struct sequences *all;
};

static bool read_shard(void *context, struct session *session, uint32_t index,
                       shardring_error **error)
{
    const struct reading *reading = context;

    return sequences_read(session, reading->arena, reading->map, &reading->all[index], error);
}

struct sequences *sequences_read_all(struct cluster *cluster, struct arena *arena,
                                     shardring_error **error)
{
    struct sequences *all = arena_array(arena, cluster->map->shard_count, sizeof *all);
    struct reading reading = {arena, cluster->map, all};

    const bool done =
        each_shard_work(cluster, SHARDS_CONNECTED_OWNERS, read_shard, &reading, error);

    return done ? all : NULL;
}

static int compare_name(const void *name, const void *sequence)
{
    return strcmp(name, ((const struct sequence *)sequence)->name);
}

struct sequence *sequences_find(const struct sequences *sequences, const char *name)
{
    if (sequences->count == 0)
        return NULL;
    return bsearch(name, sequences->items, sequences->count, sizeof *sequences->items,
                   compare_name);
}

const char **sequences_names(struct arena *arena, const struct sequences *all, size_t count)
{
    size_t total = 0, found = 0;

    for (size_t i = 0; i < count; i++)
        total += all[i].count;

    const char **names = arena_array(arena, total + 1, sizeof *names);
    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < all[i].count; s++)
            if (name_index(names, all[i].items[s].name) < 0)
                names[found++] = all[i].items[s].name;
    return names;
}

const struct sequences *sequences_most_room(const struct sequences *all, size_t count,
                                            const char *name)
{
    const struct sequences *best = NULL;
    int64_t most = -1;

    for (size_t i = 0; i < count; i++) {
        const struct sequence *sequence = sequences_find(&all[i], name);

        if (sequence && sequence_room(sequence) > most) {
            most = sequence_room(sequence);
            best = &all[i];
        }
    }
    return best;
}

int64_t sequence_actual(const struct sequence *sequence, int64_t id)
{
    return with_sign(sequence->sign, id);
}

int64_t sequence_end(const struct sequence *sequence)
{
    return sequence->range.last < sequence->ceiling ? sequence->range.last : sequence->ceiling;
}

int64_t sequence_room(const struct sequence *sequence)
{
    const int64_t end = sequence_end(sequence);

    if (end <= sequence->value)
        return 0;
    const uint64_t room = ((uint64_t)end - (uint64_t)sequence->value) / (uint64_t)sequence->step;
    return room > INT64_MAX ? INT64_MAX : (int64_t)room;
}

struct id_range sequence_unused(const struct sequence *sequence)
{
    if (!sequence->has_given)
        return (struct id_range){sequence->value, sequence_end(sequence)};
    if (sequence_room(sequence) == 0)
        return (struct id_range){1, 0};
    return (struct id_range){sequence->value + sequence->step, sequence_end(sequence)};
}

/* A type's lowest value is one further from zero than its highest. */
bool sequence_is_type_limit(int64_t id)
{
    return id == INT16_MAX || id == -INT16_MIN || id == INT32_MAX || id == -(int64_t)INT32_MIN ||
           id == EXACT_IN_JSON || id == INT64_MAX;
}

/* Once a sequence has reached zero, the negative part of its range does not count. */
bool sequence_is_low(const struct sequence *sequence)
{
    const int64_t first =
        sequence->value >= 0 && sequence->range.first < 0 ? 0 : sequence->range.first;
    const double size = ((double)sequence_end(sequence) - (double)first) / (double)sequence->step;

    return sequence_room(sequence) == 0 || (double)sequence_room(sequence) < size / 10;
}

bool sequence_touches(const struct sequence *sequence, struct id_range range)
{
    return sequence->range.first <= range.last && range.first <= sequence->range.last;
}

bool sequence_overlaps(const struct sequences *all, size_t count, const struct sequence *sequence)
{
    for (size_t i = 0; i < count; i++) {
        const struct sequence *other = sequences_find(&all[i], sequence->name);

        if (other && other != sequence && sequence_touches(other, sequence->range))
            return true;
    }
    return false;
}

bool sequences_overlap(const struct sequences *all, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        const struct sequence *sequence = sequences_find(&all[i], name);

        if (sequence && sequence_overlaps(all, count, sequence))
            return true;
    }
    return false;
}

struct id_range sequence_top(const struct sequence *sequence, int64_t count)
{
    const int64_t kept = sequence_room(sequence) - count;

    return (struct id_range){sequence->value + (kept + 1) * sequence->step, sequence_end(sequence)};
}

/*
 * Both bounds are named: one that is left out would follow a change of type, into another range.
 * START must lie between them.
 */
const char *sequence_shorten(struct arena *arena, struct sequence *sequence, int64_t last)
{
    const bool ascends = sequence->sign > 0;

    sequence->range.last = last;
    if (sequence->start > last)
        sequence->start = sequence->range.first;
    return format(arena,
                  "ALTER SEQUENCE %s MINVALUE %" PRId64 " MAXVALUE %" PRId64 " START %" PRId64,
                  sequence->name, sequence_actual(sequence, ascends ? sequence->range.first : last),
                  sequence_actual(sequence, ascends ? last : sequence->range.first),
                  sequence_actual(sequence, sequence->start));
}

const char *sequence_restart(struct arena *arena, struct sequence *sequence, struct id_range range)
{
    sequence->range.first = sequence->start = sequence->value = range.first;
    sequence->has_given = false;
    return format(arena, "%s RESTART", sequence_shorten(arena, sequence, range.last));
}

const char *sequence_record(struct arena *arena, const struct session *session, int64_t number,
                            const char *name, const char *shard, struct id_range range)
{
    return format(arena,
                  "INSERT INTO shardring.id_grants VALUES (%" PRId64 ", %s, %s, %" PRId64
                  ", %" PRId64 ")",
                  number, session_literal(session, arena, name),
                  session_literal(session, arena, shard), range.first, range.last);
}
