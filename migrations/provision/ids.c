/*
 * Choosing the range of a refill, and recording each step in shardring.id_grants. A record commits
 * with its ALTER SEQUENCE, so that no step is done twice.
 *
 * A refill has a negative number, and three steps. The receiver records the range that it will give
 * up, under the shard name "". Every other shard records the new range, and shortens its own. Then
 * the receiver restarts.
 *
 * So a kill leaves at worst a range that no shard uses, and the next run hands that over.
 */
#include "migrations/provision/ids.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "migrations/shard/inspect.h"
#include "schema/sql.h"

enum { MARGIN_FRACTION = 16 };
enum { RECORD_NUMBER, RECORD_SHARD, RECORD_FIRST, RECORD_LAST };

/* One shard's side of the sequence. */
struct part {
    struct session *session;
    struct sequence *sequence;
    const PGresult *records;
    bool overlaps; /* and has yet to get a range of its own */
};

/* The dividing of one sequence. */
struct division {
    struct cluster *cluster;
    struct arena *arena;
    const char *name;
    int64_t number; /* of the latest refill; 0 if there is none */
    struct part *parts;
    size_t count;
    int64_t highest; /* of all ids that are known to have been in some shard's range */
    int64_t ceiling;
    struct refill **refills;
};

static struct id_range range_in(const PGresult *records, int row)
{
    return (struct id_range){result_integer(records, row, RECORD_FIRST),
                             result_integer(records, row, RECORD_LAST)};
}

/* Finds the record that has the division's number and names `shard`. */
static bool find_record(const struct division *division, const PGresult *records, const char *shard,
                        struct id_range *range)
{
    for (int row = 0; row < PQntuples(records); row++)
        if (result_integer(records, row, RECORD_NUMBER) == division->number &&
            strcmp(PQgetvalue(records, row, RECORD_SHARD), shard) == 0) {
            *range = range_in(records, row);
            return true;
        }
    return false;
}

static bool find_record_anywhere(const struct division *division, const char *shard,
                                 struct id_range *range)
{
    for (size_t i = 0; i < division->count; i++)
        if (find_record(division, division->parts[i].records, shard, range))
            return true;
    return false;
}

/* Runs `statement`, which may be empty, and records a range, in one transaction. */
static bool record(struct division *division, struct session *session, const char *statement,
                   const char *shard, struct id_range range, shardring_error **error)
{
    struct arena *arena = division->arena;
    const char *sql =
        format(arena, "%s; %s ON CONFLICT DO NOTHING", statement,
               sequence_record(arena, session, division->number, division->name, shard, range));

    return division->cluster->access == ACCESS_READ ||
           wait_and_run_ddl(session, sql, division->name, cluster_blocker_sink(division->cluster),
                            error);
}

static bool read_parts(struct division *division, const struct sequences *all,
                       shardring_error **error)
{
    const size_t shard_count = division->cluster->map->shard_count;
    struct part *parts = arena_array(division->arena, shard_count, sizeof *parts);

    division->parts = parts;
    for (size_t i = 0; i < shard_count; i++) {
        struct sequence *sequence = sequences_find(&all[i], division->name);
        if (!sequence)
            continue;

        const PGresult *records =
            session_rows(all[i].session, division->arena, sql_provision_id_records,
                         PARAMS(division->name), error);
        if (!records)
            return false;

        /* In order of value: if a kill leaves the last in a shared range, it is past the others. */
        size_t place = division->count++;
        for (; place > 0 && parts[place - 1].sequence->value > sequence->value; place--)
            parts[place] = parts[place - 1];
        parts[place] = (struct part){all[i].session, sequence, records,
                                     sequence_overlaps(all, shard_count, sequence)};
    }
    return true;
}

/* Every shard's type must hold the range, since any of them may be cloned for a new shard. */
static const char *wider_type(struct division *division, struct session *session,
                              struct id_range range, shardring_error **error)
{
    const char *type =
        session_value(session, sql_provision_wider_type,
                      PARAMS(division->name, format_integer(division->arena, range.last)), error);

    return type ? format(division->arena, "%s", type) : NULL;
}

/* Has one shard record the receiver's new range, and keep out of it. */
static bool keep_out(struct division *division, const struct part *part,
                     const struct part *receiver, struct id_range range, shardring_error **error)
{
    struct sequence *sequence = part->sequence;
    const bool touches = sequence_touches(sequence, range), receives = part == receiver;
    const char *type = wider_type(division, part->session, range, error);
    SCOPED(error_clear) shardring_error *failure = NULL;

    if (!type)
        return false;

    const char *bounds = sequence_shorten(
        division->arena, sequence, touches ? range.first - sequence->step : sequence->range.last);
    if (record(division, part->session,
               touches || *type ? format(division->arena, "%s %s", bounds, type) : "",
               receives ? "" : receiver->session->shard,
               receives ? (struct id_range){sequence->range.first, sequence_end(sequence)} : range,
               &failure))
        return true;
    if (!error_has_sqlstate(failure, "22023"))
        return error_repeat(error, failure);
    fail(error, SHARDRING_SQL, "shard \"%s\" drew from %s while its range was being divided",
         part->session->shard, division->name);
    error_detail(error, "%s", shardring_error_message(failure));
    return error_hint(error, "Run the command again.");
}

static bool hand_over(struct division *division, struct part *receiver, struct id_range range,
                      shardring_error **error)
{
    struct sequence *sequence = receiver->sequence;

    if (!keep_out(division, receiver, receiver, range, error))
        return false;

    /* Those that could give ids of the range go first, so that a record proves it was free. */
    bool *told = arena_array(division->arena, division->count, sizeof *told);
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < division->count; i++) {
            const struct part *part = &division->parts[i];

            if (part == receiver || told[i] ||
                (pass == 0 && !sequence_touches(part->sequence, range)))
                continue;
            if (!keep_out(division, part, receiver, range, error))
                return false;
            told[i] = true;
        }

    receiver->overlaps = false;
    division->highest = MAX(division->highest, range.last);

    struct refill *refill = arena_array(division->arena, 1, sizeof *refill);
    *refill = (struct refill){NULL, division->name, receiver->session->shard,
                              sequence_actual(sequence, range.first),
                              sequence_actual(sequence, range.last)};
    if (!record(division, receiver->session, sequence_restart(division->arena, sequence, range),
                refill->shard, range, error))
        return false;
    while (*division->refills)
        division->refills = &(*division->refills)->next;
    *division->refills = refill;
    return true;
}

/*
 * The range that a killed refill set aside for this shard. The receiver must have its own first
 * record: otherwise the range was for an earlier shard of the same name, which may have used it.
 */
static bool find_set_aside(const struct division *division, const struct part *receiver,
                           struct id_range *range)
{
    const char *shard = receiver->session->shard;

    if (!find_record(division, receiver->records, "", range) ||
        find_record(division, receiver->records, shard, range) ||
        !find_record_anywhere(division, shard, range))
        return false;
    for (size_t i = 0; i < division->count; i++)
        if (sequence_touches(division->parts[i].sequence, *range))
            return false;
    return true;
}

/* The highest id of the receiver's range that any shard, even a removed one, may have given. */
static int64_t highest_given(const struct division *division, const struct sequence *sequence)
{
    int64_t highest = sequence->value;

    for (const struct part *part = division->parts; part < division->parts + division->count;
         part++) {
        if (sequence_touches(part->sequence, sequence->range))
            highest = MAX(highest, part->sequence->value);
        for (int row = 0; row < PQntuples(part->records); row++) {
            const char *shard = PQgetvalue(part->records, row, RECORD_SHARD);

            if (*shard && !map_shard(division->cluster->map, shard) &&
                sequence_touches(sequence, range_in(part->records, row)))
                highest = MAX(highest, range_in(part->records, row).last);
        }
    }
    return highest;
}

/* An equal part of a range that several share, less a margin for the ids they give meanwhile. */
static bool find_equal_share(const struct division *division, const struct part *receiver,
                             struct id_range *range)
{
    struct sequence unused = *receiver->sequence;
    int64_t sharers = 0;

    for (size_t i = 0; i < division->count; i++)
        sharers += division->parts[i].overlaps;
    if (!receiver->overlaps || sharers == 0)
        return false;
    unused.value = highest_given(division, receiver->sequence);

    const int64_t room = sequence_room(&unused);
    if (room < SEQUENCE_LEAST_ROOM * sharers)
        return false;
    *range = sequence_top(&unused, (room - room / MARGIN_FRACTION - 1) / sharers);
    return true;
}

/*
 * Ids that the columns could not hold before they were widened. A removed shard takes its records
 * with it, so all ids of the narrower type count as used, whatever the other records say.
 */
static bool find_widened(const struct division *division, const struct part *receiver,
                         struct id_range *range)
{
    struct sequence widened = *receiver->sequence;

    if (division->highest > INT32_MAX)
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

static bool find_half(const struct division *division, const struct part *receiver,
                      struct id_range *range)
{
    int64_t most = MAX(receiver->overlaps ? 0 : sequence_room(receiver->sequence), 1);
    bool found = false;

    for (const struct part *giver = division->parts; giver < division->parts + division->count;
         giver++) {
        const int64_t half = sequence_room(giver->sequence) / 2;

        if (!giver->overlaps && half > most) {
            most = half;
            *range = sequence_top(giver->sequence, half);
            found = true;
        }
    }
    return found;
}

static bool report_shortage(struct division *division, const struct part *receiver,
                            struct findings *findings, shardring_error **error)
{
    struct arena *arena = division->arena;
    struct lines narrow = {.separator = ", "};

    /* The lowest ceiling limits all shards; it may be on one that a migration missed. */
    const struct part *narrowest = receiver;
    for (size_t i = 0; i < division->count; i++)
        if (division->parts[i].sequence->ceiling < narrowest->sequence->ceiling)
            narrowest = &division->parts[i];

    const PGresult *columns = inspect(narrowest->session, arena, division->cluster->map,
                                      sql_provision_id_columns, NULL, error);
    for (int row = 0; row < PQntuples(columns); row++)
        if (strcmp(PQgetvalue(columns, row, ID_SEQUENCE), division->name) == 0 &&
            result_bool(columns, row, ID_IS_NARROW))
            lines_add(&narrow, "%s", PQgetvalue(columns, row, ID_COLUMN));

    const char *names = lines_finish(&narrow, arena);
    findings_problem(
        findings, receiver->session->shard,
        format(arena, "sequence %s has no ids to spare", division->name),
        format(arena, "No shard has enough to share, and ids end at %" PRId64 ".",
               sequence_actual(receiver->sequence, division->ceiling)),
        *names ? format(arena, "With `shardctl ddl`, change these to bigint, and refill again: %s",
                        names)
               : "Make it OWNED BY a bigint column and refill again, or use a new sequence.");
    return columns != NULL;
}

/* Finds the latest refill, the highest id in any range, and the lowest ceiling. */
static void sum_up(struct division *division)
{
    for (const struct part *part = division->parts; part < division->parts + division->count;
         part++) {
        for (int row = 0; row < PQntuples(part->records); row++) {
            division->number =
                MIN(division->number, result_integer(part->records, row, RECORD_NUMBER));
            division->highest = MAX(division->highest, range_in(part->records, row).last);
        }
        division->highest = MAX(division->highest, sequence_end(part->sequence));
        division->highest = MAX(division->highest, part->sequence->value);
        division->ceiling = MIN(division->ceiling, part->sequence->ceiling);
    }
}

bool ids_refill(struct cluster *cluster, struct sequences *all, const char *name,
                struct refill **refills, struct findings *findings, shardring_error **error)
{
    struct division division = {.cluster = cluster,
                                .arena = &findings->arena,
                                .name = name,
                                .ceiling = INT64_MAX,
                                .refills = refills};
    struct id_range range = {0};
    bool done = read_parts(&division, all, error);

    sum_up(&division);
    for (size_t i = 0; done && i < division.count; i++)
        if (find_set_aside(&division, &division.parts[i], &range))
            done = hand_over(&division, &division.parts[i], range, error);

    for (size_t i = 0; done && i < division.count; i++) {
        struct part *part = &division.parts[i];

        if (!part->overlaps && !sequence_is_low(part->sequence))
            continue;
        division.number--;
        done = find_equal_share(&division, part, &range) || find_widened(&division, part, &range) ||
                       find_half(&division, part, &range)
                   ? hand_over(&division, part, range, error)
                   : report_shortage(&division, part, findings, error);
    }
    return done;
}

/* A sequence is typed as `ids list` shows it, with or without its schema. */
static bool is_named(const char *name, const char *typed)
{
    const size_t length = strlen(name), typed_length = strlen(typed);

    return length >= typed_length && strcmp(name + length - typed_length, typed) == 0 &&
           (length == typed_length || name[length - typed_length - 1] == '.');
}

bool ids_refill_chosen(struct cluster *cluster, struct sequences *all, const char *const *chosen,
                       struct refill **refills, struct findings *findings, shardring_error **error)
{
    const size_t shard_count = cluster->map->shard_count;
    const char *const *names = sequences_names(&findings->arena, all, shard_count);

    for (const char *const *typed = chosen; *typed; typed++) {
        bool known = false;

        for (const char *const *name = names; *name; name++)
            known |= is_named(*name, *typed);
        if (!known) {
            fail(error, SHARDRING_MISUSE, "no shard has a sequence %s", *typed);
            return error_hint(error, "`shardctl ids list` shows their names.");
        }
    }
    for (const char *const *name = names; *name; name++) {
        bool wanted = !*chosen;

        for (const char *const *typed = chosen; *typed; typed++)
            wanted |= is_named(*name, *typed);
        if (wanted && !ids_refill(cluster, all, *name, refills, findings, error))
            return false;
    }
    return true;
}
