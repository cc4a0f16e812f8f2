/*
 * The steps of a refill, each recorded in shardring.id_grants. A record commits
 * with its ALTER SEQUENCE, so that no step is done twice.
 *
 * A refill has a negative number, and three steps. The receiver records the range that it will give
 * up, under the shard name "". Every other shard records the new range, and shortens its own. Then
 * the receiver restarts.
 *
 * So a kill leaves at worst a range that no shard uses, and the next run hands that over.
 */
#include "migrations/provision/division.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "schema/sql.h"

enum { RECORD_NUMBER, RECORD_SHARD, RECORD_FIRST, RECORD_LAST };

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

static bool read_parts(struct division *division, shardring_error **error)
{
    const struct sequences *all = division->all;
    const size_t shard_count = division->cluster->map->shard_count;
    struct division_part *parts = arena_array(division->arena, shard_count, sizeof *parts);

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
        parts[place] = (struct division_part){all[i].session, sequence, records,
                                              sequence_overlaps(all, shard_count, sequence)};
    }
    return true;
}

/* Finds the latest refill, the highest id in any range, and the lowest ceiling. */
static void sum_up(struct division *division)
{
    division->ceiling = INT64_MAX;
    for (const struct division_part *part = division->parts;
         part < division->parts + division->count; part++) {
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

bool division_read(struct division *division, shardring_error **error)
{
    if (!read_parts(division, error))
        return false;
    sum_up(division);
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
static bool keep_out(struct division *division, const struct division_part *part,
                     const struct division_part *receiver, struct id_range range,
                     shardring_error **error)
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

void division_note(struct arena *arena, struct refill **refills, const char *shard,
                   const struct sequence *sequence, struct id_range range)
{
    while (*refills)
        refills = &(*refills)->next;
    *refills = arena_array(arena, 1, sizeof **refills);
    **refills = (struct refill){NULL, sequence->name, shard, sequence_actual(sequence, range.first),
                                sequence_actual(sequence, range.last)};
}

bool division_hand_over(struct division *division, struct division_part *receiver,
                        struct id_range range, shardring_error **error)
{
    struct sequence *sequence = receiver->sequence;

    if (!keep_out(division, receiver, receiver, range, error))
        return false;

    /* Those that could give ids of the range go first, so that a record proves it was free. */
    bool *told = arena_array(division->arena, division->count, sizeof *told);
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < division->count; i++) {
            const struct division_part *part = &division->parts[i];

            if (part == receiver || told[i] ||
                (pass == 0 && !sequence_touches(part->sequence, range)))
                continue;
            if (!keep_out(division, part, receiver, range, error))
                return false;
            told[i] = true;
        }

    receiver->overlaps = false;
    division->highest = MAX(division->highest, range.last);

    const char *shard = receiver->session->shard;
    if (!record(division, receiver->session, sequence_restart(division->arena, sequence, range),
                shard, range, error))
        return false;
    division_note(division->arena, division->refills, shard, sequence, range);
    return true;
}

/*
 * The receiver must have its own first
 * record: otherwise the range was for an earlier shard of the same name, which may have used it.
 */
bool division_find_set_aside(const struct division *division, const struct division_part *receiver,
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

int64_t division_highest_given(const struct division *division, const struct sequence *sequence)
{
    int64_t highest = sequence->value;

    for (const struct division_part *part = division->parts;
         part < division->parts + division->count; part++) {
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
