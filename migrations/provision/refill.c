/* Choosing a new range for each shard that needs one. */
#include "migrations/provision/refill.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "migrations/provision/division.h"
#include "migrations/provision/taken_ids.h"
#include "schema/sql.h"

enum { MARGIN_FRACTION = 16 };

/* An equal part of a range that several share, less a margin for the ids they give meanwhile. */
static bool find_equal_share(const struct division *division, const struct division_part *receiver,
                             struct id_range *range)
{
    struct sequence unused = *receiver->sequence;
    int64_t sharers = 0;

    for (size_t i = 0; i < division->count; i++)
        sharers += division->parts[i].overlaps;
    if (!receiver->overlaps || sharers == 0)
        return false;
    unused.value = division_highest_given(division, receiver->sequence);

    const int64_t room = sequence_room(&unused);
    if (room < SEQUENCE_LEAST_ROOM * sharers)
        return false;
    *range = sequence_top(&unused, (room - room / MARGIN_FRACTION - 1) / sharers);
    return true;
}

/*
 * Ids that the columns could not hold before they were widened. A removed shard takes its records
 * with it, so all ids of the narrower type count as used, whatever the other records say.
 * An expression that takes the ids has not been widened with the columns.
 */
static bool find_widened(const struct division *division, const struct division_part *receiver,
                         struct id_range *range)
{
    struct sequence widened = *receiver->sequence;

    if (division->highest > INT32_MAX || widened.is_computed)
        return false;

    const int64_t limit = division->highest > INT16_MAX ? INT32_MAX : INT16_MAX;
    widened.value =
        limit + (widened.value % widened.step - limit % widened.step + widened.step) % widened.step;
    widened.range.last = widened.ceiling = division->ceiling;
    if (sequence_room(&widened) < SEQUENCE_LEAST_ROOM)
        return false;
    *range = sequence_top(&widened, sequence_room(&widened));
    return true;
}

static bool find_half(const struct division *division, const struct division_part *receiver,
                      struct id_range *range)
{
    int64_t most = MAX(receiver->overlaps ? 0 : sequence_room(receiver->sequence), 1);
    bool found = false;

    for (const struct division_part *giver = division->parts;
         giver < division->parts + division->count; giver++) {
        const int64_t half = sequence_room(giver->sequence) / 2;

        if (!giver->overlaps && half > most) {
            most = half;
            *range = sequence_top(giver->sequence, half);
            found = true;
        }
    }
    return found;
}

static bool report_shortage(struct division *division, const struct division_part *receiver,
                            struct findings *findings, shardring_error **error)
{
    struct arena *arena = division->arena;
    struct lines narrow = {.separator = ", "};

    /* The lowest ceiling limits all shards; it may be on one that a migration missed. */
    const struct division_part *narrowest = receiver;
    for (size_t i = 0; i < division->count; i++)
        if (division->parts[i].sequence->ceiling < narrowest->sequence->ceiling)
            narrowest = &division->parts[i];

    const PGresult *columns = sequences_inspect(narrowest->session, arena, division->cluster->map,
                                                sql_provision_id_holders, NULL, error);
    for (int row = 0; row < PQntuples(columns); row++)
        if (strcmp(PQgetvalue(columns, row, HOLDER_SEQUENCE), division->name) == 0 &&
            result_bool(columns, row, HOLDER_IS_NARROW))
            lines_add(&narrow, "%s", PQgetvalue(columns, row, HOLDER_LABEL));

    const char *names = lines_finish(&narrow, arena);
    findings_problem(
        findings, receiver->session->shard,
        format(arena, "sequence %s has no ids to spare", division->name),
        format(arena, "No shard has enough to share, and ids end at %" PRId64 ".",
               sequence_actual(receiver->sequence, division->ceiling)),
        receiver->sequence->is_computed
            ? "Use a new sequence that starts past that, and make room for its ids."
        : *names
            ? format(arena, "With `shardctl ddl`, change these to bigint, and refill again: %s",
                     names)
            : "Make it OWNED BY a bigint column and refill again, or use a new sequence.");
    return columns != NULL;
}

/* Rows may have ids of a range that no shard has drawn from, as after a load. */
static bool hand_over_free_part(struct division *division, struct division_part *receiver,
                                struct id_range range, struct findings *findings,
                                shardring_error **error)
{
    const struct map *map = division->cluster->map;
    struct taken_ids *taken = NULL;

    taken_ids_new(division->arena, &taken, NULL, receiver->sequence, range);
    if (!taken_ids_read(division->arena, map, division->all, map->shard_count, TAKEN_ANYWHERE,
                        taken, error))
        return false;
    range = taken_ids_free_part(taken);
    return range.first < range.last ? division_hand_over(division, receiver, range, error)
                                    : report_shortage(division, receiver, findings, error);
}

bool refill_sequence(struct cluster *cluster, struct sequences *all, const char *name,
                     struct refill **refills, struct findings *findings, shardring_error **error)
{
    struct division division = {cluster, &findings->arena, all, name, .refills = refills};
    struct id_range range = {0};
    bool done = division_read(&division, error);

    for (size_t i = 0; done && i < division.count; i++)
        if (division_find_set_aside(&division, &division.parts[i], &range))
            done = hand_over_free_part(&division, &division.parts[i], range, findings, error);

    for (size_t i = 0; done && i < division.count; i++) {
        struct division_part *part = &division.parts[i];

        if (!part->overlaps && !sequence_is_low(part->sequence))
            continue;
        division.number--;
        done = find_equal_share(&division, part, &range) || find_widened(&division, part, &range) ||
                       find_half(&division, part, &range)
                   ? hand_over_free_part(&division, part, range, findings, error)
                   : report_shortage(&division, part, findings, error);
    }
    return done;
}
