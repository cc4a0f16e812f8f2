/*
 * Refilling a shard's range of a sequence.
 *
 * A refill has a negative number in shardring.id_grants, where a change has a positive one, and
 * takes three steps. The receiver notes the range that it will give up, under the shard name "".
 * Every other shard records the grant, and cuts it off its own range. Then the receiver restarts,
 * and records the grant in the same transaction. So a kill leaves at worst a stretch that nobody
 * draws from, and the next refill hands that over.
 */
#include "migrations/provision/refill.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/shard/inspect.h"
#include "migrations/shard/waiting.h"
#include "schema/sql.h"

enum { LEAST_ROOM = 4, MARGIN_FRACTION = 16 };
enum { GRANT_NUMBER, GRANT_SHARD, GRANT_FIRST, GRANT_LAST };

struct stretch {
    int64_t first, last;
};

/* One shard's side of the sequence. */
struct holder {
    struct session *session;
    struct sequence *sequence;
    const PGresult *grants;
    bool overlaps; /* and has yet to get a range of its own */
};

struct supply {
    struct cluster *cluster;
    struct arena *arena;
    const char *name;
    struct holder *holders;
    size_t count;
    int64_t number;  /* of the latest refill */
    int64_t highest; /* of all ids that are known to have been granted */
    int64_t ceiling;
    struct refill **refills;
};

static int64_t greater(int64_t one, int64_t other)
{
    return one > other ? one : other;
}

static int64_t lesser(int64_t one, int64_t other)
{
    return one < other ? one : other;
}

static bool touches(const struct sequence *sequence, struct stretch stretch)
{
    return sequence_touches(sequence, stretch.first, stretch.last);
}

static struct stretch range_of(const struct sequence *sequence)
{
    return (struct stretch){sequence->first, sequence->last};
}

static struct stretch granted(const PGresult *grants, int row)
{
    return (struct stretch){result_integer(grants, row, GRANT_FIRST),
                            result_integer(grants, row, GRANT_LAST)};
}

/* The row of the latest refill that names `shard`, or -1. */
static int find_latest(const struct supply *supply, const PGresult *grants, const char *shard)
{
    for (int row = 0; supply->number < 0 && row < PQntuples(grants); row++)
        if (result_integer(grants, row, GRANT_NUMBER) == supply->number &&
            strcmp(PQgetvalue(grants, row, GRANT_SHARD), shard) == 0)
            return row;
    return -1;
}

/* A bound that is left out would follow the type, and so reach into another shard's range. */
static const char *bounds(struct supply *supply, const struct sequence *sequence, const char *type)
{
    const int64_t first = sequence_actual(sequence, sequence->first),
                  last = sequence_actual(sequence, sequence->last);

    return format(supply->arena, "ALTER SEQUENCE %s %s MINVALUE %" PRId64 " MAXVALUE %" PRId64,
                  supply->name, type, lesser(first, last), greater(first, last));
}

/* Every shard's type must hold the stretch, since any of them may be cloned for a new shard. */
static const char *wider_type(struct supply *supply, struct session *session,
                              struct stretch stretch, shardring_error **error)
{
    const char *type = session_value(
        session,
        "SELECT CASE WHEN $2::int8 > 2147483647 AND seqtypid <> 'int8'::regtype THEN 'AS bigint'"
        "            WHEN $2 > 32767 AND seqtypid = 'int2'::regtype THEN 'AS integer' END"
        "  FROM pg_sequence WHERE seqrelid = $1::regclass",
        PARAMS(supply->name, format_integer(supply->arena, stretch.last)), error);

    return type ? format(supply->arena, "%s", type) : NULL;
}

/* Runs `statement`, which may be empty, and records a range, in one transaction. */
static bool record(struct supply *supply, struct session *session, const char *statement,
                   const char *shard, struct stretch range, shardring_error **error)
{
    struct arena *arena = supply->arena;

    return supply->cluster->access == ACCESS_READ ||
           run_gently(session,
                      format(arena,
                             "%s; INSERT INTO shardring.id_grants VALUES (%" PRId64
                             ", %s, %s, %" PRId64 ", %" PRId64 ") ON CONFLICT DO NOTHING",
                             statement, supply->number,
                             session_literal(session, arena, supply->name),
                             session_literal(session, arena, shard), range.first, range.last),
                      supply->name, blocker_notices(supply->cluster), error);
}

/* The server refuses the cut if the application has drawn beyond it meanwhile. */
static bool stand_back(struct supply *supply, const struct holder *holder,
                       const struct holder *receiver, struct stretch stretch,
                       shardring_error **error)
{
    struct sequence *sequence = holder->sequence;
    const bool cut = touches(sequence, stretch), receives = holder == receiver;
    const char *type = wider_type(supply, holder->session, stretch, error);
    shardring_error *failure = NULL;

    if (!type)
        return false;
    if (cut)
        sequence->last = stretch.first - sequence->step;
    if (record(supply, holder->session, cut || *type ? bounds(supply, sequence, type) : "",
               receives ? "" : receiver->session->shard,
               receives ? (struct stretch){sequence->first, sequence_end(sequence)} : stretch,
               &failure))
        return true;
    if (!error_has_sqlstate(failure, "22023"))
        return error_pass(error, failure);
    fail(error, SHARDRING_SQL, "shard \"%s\" drew from %s while its range was being divided",
         holder->session->shard, supply->name);
    error_detail(error, "%s", shardring_error_message(failure));
    shardring_error_free(failure);
    return error_hint(error, "Run the command again.");
}

static bool hand_over(struct supply *supply, struct holder *receiver, struct stretch stretch,
                      shardring_error **error)
{
    struct sequence *sequence = receiver->sequence;

    if (!stand_back(supply, receiver, receiver, stretch, error))
        return false;

    /* Those that could draw from the stretch go first, so that a record proves it was free. */
    bool *told = arena_array(supply->arena, supply->count, sizeof *told);
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < supply->count; i++) {
            const struct holder *holder = &supply->holders[i];

            if (holder == receiver || told[i] || (pass == 0 && !touches(holder->sequence, stretch)))
                continue;
            if (!stand_back(supply, holder, receiver, stretch, error))
                return false;
            told[i] = true;
        }

    sequence->first = sequence->value = stretch.first;
    sequence->last = stretch.last;
    receiver->overlaps = false;
    supply->highest = greater(supply->highest, stretch.last);

    struct refill *refill = arena_array(supply->arena, 1, sizeof *refill);
    *refill = (struct refill){NULL, supply->name, receiver->session->shard,
                              sequence_actual(sequence, stretch.first),
                              sequence_actual(sequence, stretch.last)};
    if (!record(supply, receiver->session,
                format(supply->arena, "%s START %" PRId64 " RESTART", bounds(supply, sequence, ""),
                       refill->first),
                refill->shard, stretch, error))
        return false;
    while (*supply->refills)
        supply->refills = &(*supply->refills)->next;
    *supply->refills = refill;
    return true;
}

/*
 * The stretch that a killed refill set aside for this shard. Its own note tells it from an earlier
 * shard of the same name, which may have used the stretch.
 */
static bool find_set_aside(const struct supply *supply, const struct holder *receiver,
                           struct stretch *stretch)
{
    const char *shard = receiver->session->shard;
    bool found = false;

    if (find_latest(supply, receiver->grants, "") < 0 ||
        find_latest(supply, receiver->grants, shard) >= 0)
        return false;
    for (size_t i = 0; !found && i < supply->count; i++) {
        const int row = find_latest(supply, supply->holders[i].grants, shard);

        if ((found = row >= 0))
            *stretch = granted(supply->holders[i].grants, row);
    }
    for (size_t i = 0; found && i < supply->count; i++)
        found = !touches(supply->holders[i].sequence, *stretch);
    return found;
}

/* The highest id of the receiver's range that any shard, even a removed one, may have given. */
static int64_t highest_drawn(const struct supply *supply, const struct sequence *sequence)
{
    int64_t highest = sequence->value;

    for (const struct holder *holder = supply->holders; holder < supply->holders + supply->count;
         holder++) {
        if (touches(holder->sequence, range_of(sequence)))
            highest = greater(highest, holder->sequence->value);
        for (int row = 0; row < PQntuples(holder->grants); row++) {
            const char *shard = PQgetvalue(holder->grants, row, GRANT_SHARD);

            if (*shard && !map_shard(supply->cluster->map, shard) &&
                touches(sequence, granted(holder->grants, row)))
                highest = greater(highest, granted(holder->grants, row).last);
        }
    }
    return highest;
}

/* The last `count` ids of a sequence's room. They lie on its grid, as its other ids do. */
static struct stretch top_of(const struct sequence *sequence, int64_t count)
{
    const int64_t kept = sequence_room(sequence) - count;

    return (struct stretch){sequence->value + (kept + 1) * sequence->step, sequence_end(sequence)};
}

/* An equal part of a range that several share, less a margin for what they draw meanwhile. */
static bool find_own_part(const struct supply *supply, const struct holder *receiver,
                          struct stretch *stretch)
{
    struct sequence unused = *receiver->sequence;
    int64_t sharers = 0;

    for (size_t i = 0; i < supply->count; i++)
        sharers += supply->holders[i].overlaps;
    if (!receiver->overlaps || sharers == 0)
        return false;
    unused.value = highest_drawn(supply, receiver->sequence);

    const int64_t room = sequence_room(&unused);
    if (room < LEAST_ROOM * sharers)
        return false;
    *stretch = top_of(&unused, (room - room / MARGIN_FRACTION - 1) / sharers);
    return true;
}

/*
 * Ids that the columns could not hold before. Records leave with removed shards, so all of the
 * narrower type counts as granted, whatever the records that are left may say.
 */
static bool find_fresh(const struct supply *supply, const struct holder *receiver,
                       struct stretch *stretch)
{
    struct sequence fresh = *receiver->sequence;

    if (supply->highest > INT32_MAX)
        return false;

    const int64_t limit = supply->highest > INT16_MAX ? INT32_MAX : INT16_MAX;
    fresh.value = limit + (fresh.value % fresh.step - limit % fresh.step + fresh.step) % fresh.step;
    fresh.last = fresh.ceiling = supply->ceiling;
    if (sequence_room(&fresh) < LEAST_ROOM)
        return false;
    *stretch = top_of(&fresh, sequence_room(&fresh));
    return true;
}

static bool find_half(const struct supply *supply, const struct holder *receiver,
                      struct stretch *stretch)
{
    int64_t most = greater(receiver->overlaps ? 0 : sequence_room(receiver->sequence), 1);
    bool found = false;

    for (const struct holder *donor = supply->holders; donor < supply->holders + supply->count;
         donor++) {
        const int64_t half = sequence_room(donor->sequence) / 2;

        if (!donor->overlaps && half > most) {
            most = half;
            *stretch = top_of(donor->sequence, half);
            found = true;
        }
    }
    return found;
}

static bool report_shortage(struct supply *supply, const struct holder *receiver,
                            struct findings *findings, shardring_error **error)
{
    struct arena *arena = supply->arena;
    struct lines narrow = {.separator = ", "};

    /* A shard that a migration missed holds all of them back. */
    const struct holder *narrowest = receiver;
    for (size_t i = 0; i < supply->count; i++)
        if (supply->holders[i].sequence->ceiling < narrowest->sequence->ceiling)
            narrowest = &supply->holders[i];

    const PGresult *columns = inspect(narrowest->session, arena, supply->cluster->map,
                                      sql_provision_id_columns, NULL, error);
    for (int row = 0; row < PQntuples(columns); row++)
        if (strcmp(PQgetvalue(columns, row, ID_SEQUENCE), supply->name) == 0 &&
            result_bool(columns, row, ID_IS_NARROW))
            lines_add(&narrow, "%s", PQgetvalue(columns, row, ID_COLUMN));

    const char *names = lines_finish(&narrow, arena);
    findings_add(
        findings,
        (struct finding){
            SEVERITY_PROBLEM, format(arena, "sequence %s has no ids to spare", supply->name),
            format(arena, "No shard has enough to share, and ids end at %" PRId64 ".",
                   sequence_actual(receiver->sequence, supply->ceiling)),
            *names
                ? format(arena, "With `shardctl ddl`, change these to bigint, and refill again: %s",
                         names)
                : "Make it OWNED BY a bigint column and refill again, or use a new sequence.",
            receiver->session->shard});
    return columns != NULL;
}

static bool survey(struct supply *supply, struct sequences *all, shardring_error **error)
{
    const size_t shard_count = supply->cluster->map->shard_count;

    supply->holders = arena_array(supply->arena, shard_count, sizeof *supply->holders);
    for (size_t i = 0; i < shard_count; i++) {
        struct sequence *sequence = sequences_find(&all[i], supply->name);
        if (!sequence)
            continue;

        const PGresult *grants = session_rows(
            all[i].session, supply->arena,
            "SELECT change, shard, first, last FROM shardring.id_grants WHERE sequence = $1",
            PARAMS(supply->name), error);
        if (!grants)
            return false;
        for (int row = 0; row < PQntuples(grants); row++) {
            supply->number = lesser(supply->number, result_integer(grants, row, GRANT_NUMBER));
            supply->highest = greater(supply->highest, granted(grants, row).last);
        }
        supply->highest =
            greater(supply->highest, greater(sequence_end(sequence), sequence->value));
        supply->ceiling = lesser(supply->ceiling, sequence->ceiling);

        /* In order of value: if a kill leaves the last in a shared range, it is past the others. */
        size_t place = supply->count++;
        for (; place > 0 && supply->holders[place - 1].sequence->value > sequence->value; place--)
            supply->holders[place] = supply->holders[place - 1];
        supply->holders[place] = (struct holder){all[i].session, sequence, grants,
                                                 sequence_overlaps(all, shard_count, sequence)};
    }
    return true;
}

bool ids_refill(struct cluster *cluster, struct sequences *all, const char *name,
                struct refill **refills, struct findings *findings, shardring_error **error)
{
    struct supply supply = {.cluster = cluster,
                            .arena = &findings->arena,
                            .name = name,
                            .ceiling = INT64_MAX,
                            .refills = refills};
    struct stretch stretch = {0};
    bool done = survey(&supply, all, error);

    for (size_t i = 0; done && i < supply.count; i++)
        if (find_set_aside(&supply, &supply.holders[i], &stretch))
            done = hand_over(&supply, &supply.holders[i], stretch, error);

    for (size_t i = 0; done && i < supply.count; i++) {
        struct holder *holder = &supply.holders[i];

        if (!holder->overlaps && !sequence_is_low(holder->sequence))
            continue;
        supply.number--;
        done = find_own_part(&supply, holder, &stretch) || find_fresh(&supply, holder, &stretch) ||
                       find_half(&supply, holder, &stretch)
                   ? hand_over(&supply, holder, stretch, error)
                   : report_shortage(&supply, holder, findings, error);
    }
    return done;
}
