/* Finding the ids that are taken in a range, and keeping its sequence away from them. */
#include "migrations/provision/taken_ids.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "migrations/shard/script.h"
#include "schema/sql.h"

enum { MUCH_WIDER = 10 };

/* From `low` up to `high`, which may be more than an int64_t holds. */
static uint64_t distance(int64_t low, int64_t high)
{
    return low < high ? (uint64_t)high - (uint64_t)low : 0;
}

static uint64_t slot_width(const struct taken_ids *taken)
{
    return distance(taken->range.first, taken->range.last) / TAKEN_SLOTS + 1;
}

struct taken_ids *taken_ids_new(struct arena *arena, struct taken_ids **list,
                                struct sequences *shard, struct sequence *sequence,
                                struct id_range range)
{
    struct taken_ids *taken = arena_array(arena, 1, sizeof *taken);

    *taken = (struct taken_ids){*list, shard, sequence, .range = range};
    return *list = taken;
}

void taken_ids_add(struct taken_ids *taken, int64_t id)
{
    if (id < taken->range.first || id > taken->range.last)
        return;

    const uint64_t slot = distance(taken->range.first, id) / slot_width(taken);
    struct id_range *ids = &taken->slots[slot].ids;

    *ids = taken->slots[slot].any ? (struct id_range){MIN(ids->first, id), MAX(ids->last, id)}
                                  : (struct id_range){id, id};
    taken->slots[slot].any = true;
}

/* The ids of the range above `id`, from the first that keeps to the step. */
static struct id_range part_above(const struct taken_ids *taken, int64_t id)
{
    const uint64_t step = (uint64_t)taken->sequence->step;
    const uint64_t ahead = step - distance(taken->range.first, id) % step;

    return ahead > distance(id, taken->range.last)
               ? (struct id_range){1, 0}
               : (struct id_range){id + (int64_t)ahead, taken->range.last};
}

struct id_range taken_ids_free_part(const struct taken_ids *taken)
{
    struct id_range rest = taken->range, widest = {1, 0};

    for (size_t i = 0; i < TAKEN_SLOTS && rest.first <= rest.last; i++) {
        const struct id_range ids = taken->slots[i].ids;

        if (!taken->slots[i].any)
            continue;
        if (distance(rest.first, ids.first) > distance(widest.first, widest.last) + 1)
            widest = (struct id_range){rest.first, ids.first - taken->sequence->step};
        rest = part_above(taken, ids.last);
    }
    return distance(widest.first, widest.last) / MUCH_WIDER > distance(rest.first, rest.last)
               ? widest
               : rest;
}

static bool is_asked_for(const PGresult *holders, int row, const struct taken_ids *taken,
                         enum taken_columns columns)
{
    return taken->range.first <= taken->range.last &&
           strcmp(PQgetvalue(holders, row, HOLDER_SEQUENCE), taken->sequence->name) == 0 &&
           result_bool(holders, row, HOLDER_IS_NUMBER) &&
           result_bool(holders, row, HOLDER_IS_READABLE) &&
           (columns == TAKEN_ANYWHERE || result_bool(holders, row, HOLDER_MUST_DIFFER));
}

/* A query for the lowest and the highest id in each slot. An index on the column serves it. */
static void ask(struct script *script, const PGresult *holders, int row,
                const struct taken_ids *taken)
{
    const struct sequence *sequence = taken->sequence;

    script_add(script, PQgetvalue(holders, row, HOLDER_LABEL),
               "SELECT min(id)::int8, max(id)::int8 FROM (SELECT %s FROM %s) AS t(id)"
               " WHERE id BETWEEN SYMMETRIC %" PRId64 " AND %" PRId64
               " GROUP BY div(id::numeric - (%" PRId64 "), %" PRIu64 ")",
               PQgetvalue(holders, row, HOLDER_QUOTED), PQgetvalue(holders, row, HOLDER_TABLE),
               sequence_actual(sequence, taken->range.first),
               sequence_actual(sequence, taken->range.last),
               sequence_actual(sequence, taken->range.first), slot_width(taken));
}

static bool hear(struct script *script, struct arena *arena, const PGresult *holders, int row,
                 struct taken_ids *taken, shardring_error **error)
{
    const PGresult *slots = script_await(script, PGRES_TUPLES_OK, error);

    for (int slot = 0; slot < PQntuples(slots); slot++)
        for (int end = 0; end < 2; end++)
            taken_ids_add(taken,
                          sequence_actual(taken->sequence, result_integer(slots, slot, end)));
    if (PQntuples(slots) > 0)
        taken->column = format(arena, "%s", PQgetvalue(holders, row, HOLDER_LABEL));
    return slots != NULL;
}

static bool read_shard(struct arena *arena, struct taken_ids *list, const struct map *map,
                       struct session *session, enum taken_columns columns, shardring_error **error)
{
    SCOPED_ARENA scratch = {0};
    struct script script = {session, &scratch, .verb = "read the ids of"};
    const PGresult *holders =
        sequences_inspect(session, &scratch, map, sql_provision_id_holders, NULL, error);

    script_add(&script, NULL, "%s", sql_shard_row_path);
    for (int row = 0; row < PQntuples(holders); row++)
        for (const struct taken_ids *taken = list; taken; taken = taken->next)
            if (is_asked_for(holders, row, taken, columns))
                ask(&script, holders, row, taken);
    if (!script.first->next)
        return holders != NULL;
    script_add(&script, NULL, "SET LOCAL search_path = %s", session_path(session));

    bool done = script_send(&script, error);
    for (int row = 0; row < PQntuples(holders); row++)
        for (struct taken_ids *taken = list; done && taken; taken = taken->next)
            done = !is_asked_for(holders, row, taken, columns) ||
                   hear(&script, arena, holders, row, taken, error);
    return done && script_finish(&script, error);
}

bool taken_ids_read(struct arena *arena, const struct map *map, const struct sequences *all,
                    size_t count, enum taken_columns columns, struct taken_ids *list,
                    shardring_error **error)
{
    for (size_t i = 0; list && i < count; i++)
        if (all[i].count > 0 && !read_shard(arena, list, map, all[i].session, columns, error))
            return false;
    return true;
}

static bool lies_ahead(const struct taken_ids *taken)
{
    for (size_t i = 0; i < TAKEN_SLOTS; i++)
        if (taken->slots[i].any &&
            taken->slots[i].ids.last >= sequence_unused(taken->sequence).first)
            return true;
    return false;
}

bool taken_ids_find(struct arena *arena, const struct map *map, struct sequences *all, size_t count,
                    const char *const *names, enum taken_columns columns, struct taken_ids **list,
                    shardring_error **error)
{
    *list = NULL;
    for (struct sequences *shard = all; shard < all + count; shard++)
        for (struct sequence *one = shard->items; one && one < shard->items + shard->count; one++)
            if ((!names || name_index(names, one->name) >= 0) &&
                !sequence_overlaps(all, count, one))
                taken_ids_new(arena, list, shard, one, sequence_unused(one));
    if (!taken_ids_read(arena, map, all, count, columns, *list, error))
        return false;

    /* The application has gone on drawing meanwhile, and its new rows have been found too. */
    while (*list) {
        struct taken_ids *taken = *list;

        if (lies_ahead(taken) && !sequences_refresh(taken->shard, error))
            return false;
        if (lies_ahead(taken))
            list = &taken->next;
        else
            *list = taken->next;
    }
    return true;
}

/* ALTER SEQUENCE locks nextval out, so the value that setval is compared with stays true. */
static const char *avoiding(struct arena *arena, const struct taken_ids *taken)
{
    struct sequence *sequence = taken->sequence;
    const struct id_range part = taken_ids_free_part(taken);
    const bool is_empty = part.first > part.last;
    const char *bounds = sequence_shorten(
        arena, sequence,
        is_empty || part.last == taken->range.last ? sequence->range.last : part.last);

    if (taken->range.first > taken->range.last || (!is_empty && part.first == taken->range.first))
        return bounds;

    const int64_t passed = is_empty ? taken->range.last : part.first - sequence->step;
    sequence->value = MAX(sequence->value, passed);
    sequence->has_given = true;
    return format(arena,
                  "%s; SELECT setval(tableoid, %" PRId64 ") FROM %s WHERE last_value %s %" PRId64,
                  bounds, sequence_actual(sequence, passed), sequence->name,
                  sequence->sign > 0 ? "<=" : ">=", sequence_actual(sequence, passed));
}

bool taken_ids_avoid(struct cluster *cluster, const struct taken_ids *taken,
                     shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *sql = avoiding(&arena, taken);

    return cluster->access == ACCESS_READ ||
           wait_and_run_ddl(taken->shard->session, sql, taken->sequence->name,
                            cluster_blocker_sink(cluster), error);
}
