/* Reading sequences, and dividing their ranges. */
#include "migrations/provision/sequences.h"

#include <inttypes.h>
#include <string.h>

#include "migrations/shard/inspect.h"
#include "migrations/shard/waiting.h"
#include "schema/sql.h"

#define EXACT_IN_JSON ((INT64_C(1) << 53) - 1)

enum { LEAST_TO_DIVIDE = 4 };

static int64_t mirror(int sign, int64_t value)
{
    return sign > 0 ? value : value == INT64_MIN ? INT64_MAX : -value;
}

static struct sequence read_sequence(const PGresult *rows, int row, int64_t value)
{
    const int sign = result_integer(rows, row, 1) > 0 ? 1 : -1;
    struct sequence sequence = {
        .name = PQgetvalue(rows, row, 0),
        .sign = sign,
        .step = mirror(sign, result_integer(rows, row, 1)),
        .first = mirror(sign, result_integer(rows, row, sign > 0 ? 2 : 3)),
        .last = mirror(sign, result_integer(rows, row, sign > 0 ? 3 : 2)),
        .value = mirror(sign, value),
        .ceiling = result_integer(rows, row, 4),
    };

    if (PQgetisnull(rows, row, 4))
        sequence.ceiling = sequence.value < INT32_MAX ? INT32_MAX : INT64_MAX;
    if (sequence.ceiling > EXACT_IN_JSON && sequence.value < EXACT_IN_JSON)
        sequence.ceiling = EXACT_IN_JSON;
    return sequence;
}

bool sequences_read(struct session *session, struct arena *arena, const struct map *map,
                    struct sequences *sequences, shardring_error **error)
{
    const PGresult *rows = inspect(session, arena, map, sql_provision_sequences, NULL, error);

    *sequences = (struct sequences){
        session, arena_array(arena, (size_t)PQntuples(rows), sizeof *sequences->items), 0};
    for (int row = 0; row < PQntuples(rows); row++) {
        if (!session_runf(session, error, "SELECT last_value FROM %s", PQgetvalue(rows, row, 0)))
            return false;
        sequences->items[sequences->count++] =
            read_sequence(rows, row, result_integer(session->result, 0, 0));
    }
    return rows != NULL;
}

struct sequences *sequences_read_all(struct cluster *cluster, struct arena *arena,
                                     shardring_error **error)
{
    const struct map *map = cluster->map;
    struct sequences *all = arena_array(arena, map->shard_count, sizeof *all);

    for (size_t i = 0; i < map->shard_count; i++) {
        struct session *session = cluster_member(cluster, map->shards[i].name);

        if (session && !shard_is_joining(map, &map->shards[i]) &&
            !sequences_read(session, arena, map, &all[i], error))
            return NULL;
    }
    return all;
}

struct sequence *sequences_find(const struct sequences *sequences, const char *name)
{
    for (size_t i = 0; i < sequences->count; i++)
        if (strcmp(sequences->items[i].name, name) == 0)
            return &sequences->items[i];
    return NULL;
}

int64_t sequence_actual(const struct sequence *sequence, int64_t mirrored)
{
    return mirror(sequence->sign, mirrored);
}

int64_t sequence_end(const struct sequence *sequence)
{
    return sequence->last < sequence->ceiling ? sequence->last : sequence->ceiling;
}

int64_t sequence_room(const struct sequence *sequence)
{
    const int64_t end = sequence_end(sequence);

    if (end <= sequence->value)
        return 0;
    const uint64_t room = ((uint64_t)end - (uint64_t)sequence->value) / (uint64_t)sequence->step;
    return room > INT64_MAX ? INT64_MAX : (int64_t)room;
}

/* A MINVALUE far below zero is no sign of ids that were ever there to be used. */
bool sequence_is_low(const struct sequence *sequence)
{
    const int64_t first = sequence->value >= 0 && sequence->first < 0 ? 0 : sequence->first;
    const double size = ((double)sequence_end(sequence) - (double)first) / (double)sequence->step;

    return sequence_room(sequence) == 0 || (double)sequence_room(sequence) < size / 10;
}

bool sequence_touches(const struct sequence *sequence, int64_t first, int64_t last)
{
    return sequence->first <= last && first <= sequence->last;
}

bool sequence_overlaps(const struct sequences *all, size_t count, const struct sequence *sequence)
{
    for (size_t i = 0; i < count; i++) {
        const struct sequence *other = sequences_find(&all[i], sequence->name);

        if (other && other != sequence && sequence_touches(other, sequence->first, sequence->last))
            return true;
    }
    return false;
}

/* The shard on which the sequence has the most room; NULL if none has the sequence. */
static const struct sequences *roomiest(const struct sequences *all, size_t count, const char *name)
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

bool sequences_check_room(struct cluster *cluster, struct findings *findings,
                          shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const struct sequences *all = sequences_read_all(cluster, arena, error);

    for (size_t i = 0; all && i < all[0].count; i++) {
        const char *name = all[0].items[i].name;
        const struct sequences *donor = roomiest(all, cluster->map->shard_count, name);

        if (sequence_room(sequences_find(donor, name)) < LEAST_TO_DIVIDE)
            findings_add(findings,
                         (struct finding){
                             SEVERITY_PROBLEM,
                             format(arena, "sequence %s has no ids to spare", name),
                             "A new shard needs a range of its own.",
                             "Widen the columns that hold its ids, and raise its MAXVALUE.", NULL});
    }
    return all != NULL;
}

bool sequences_audit(struct cluster *cluster, struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const struct sequences *all = sequences_read_all(cluster, arena, error);

    for (size_t i = 0; all && i < cluster->map->shard_count; i++)
        for (const struct sequence *one = all[i].items; one && one < all[i].items + all[i].count;
             one++)
            if (sequence_overlaps(all, i, one))
                findings_add(findings,
                             (struct finding){
                                 SEVERITY_PROBLEM,
                                 format(arena, "sequence %s gives the same ids on several shards",
                                        one->name),
                                 "Rows with equal ids cannot move to one shard.",
                                 "Give each shard a range of its own: shardctl ids refill",
                                 all[i].session->shard});
    return all != NULL;
}

struct grant {
    const char *key; /* the first columns of its row in shardring.id_grants */
    int64_t first, last;
    bool found;
};

static bool find_grant(struct session *session, struct grant *grant, shardring_error **error)
{
    if (!session_runf(
            session, error,
            "SELECT first, last FROM shardring.id_grants WHERE (change, sequence, shard) = (%s)",
            grant->key))
        return false;
    grant->found = PQntuples(session->result) == 1;
    if (grant->found) {
        grant->first = result_integer(session->result, 0, 0);
        grant->last = result_integer(session->result, 0, 1);
    }
    return true;
}

/* Alters the sequence and records the grant in one transaction, so that neither is done twice. */
static bool alter(struct cluster *cluster, struct session *session, const struct sequence *sequence,
                  const char *options, const struct grant *grant, struct arena *arena,
                  shardring_error **error)
{
    return run_gently(session,
                      format(arena,
                             "ALTER SEQUENCE %s %s;"
                             "INSERT INTO shardring.id_grants VALUES (%s, %" PRId64 ", %" PRId64
                             ")",
                             sequence->name, options, grant->key, grant->first, grant->last),
                      sequence->name, blocker_notices(cluster), error);
}

static const char *end_of_range(const struct sequence *sequence, struct arena *arena)
{
    return format(arena, "%s %" PRId64, sequence->sign > 0 ? "MAXVALUE" : "MINVALUE",
                  sequence_actual(sequence, sequence->last));
}

/* The cut falls on the sequence's own grid, for programs that take a block of ids at each step. */
static bool shrink_donor(struct cluster *cluster, const struct sequences *donor, const char *name,
                         struct grant *grant, struct arena *arena, shardring_error **error)
{
    struct sequence *sequence = sequences_find(donor, name);

    if (sequence_room(sequence) < LEAST_TO_DIVIDE)
        return fail(error, SHARDRING_SQL, "sequence %s has no ids to spare", name);

    grant->last = sequence_end(sequence);
    sequence->last = sequence->value + sequence_room(sequence) / 2 * sequence->step;
    grant->first = sequence->last + sequence->step;
    return alter(cluster, donor->session, sequence, end_of_range(sequence, arena), grant, arena,
                 error);
}

static bool grant_one(struct cluster *cluster, int64_t change, const struct sequences *all,
                      struct session *target, const struct sequence *sequence, struct arena *arena,
                      shardring_error **error)
{
    const size_t count = cluster->map->shard_count;
    const struct sequences *donor = roomiest(all, count, sequence->name);
    struct grant grant = {.key = format(arena, "%" PRId64 ", %s, %s", change,
                                        session_literal(target, arena, sequence->name),
                                        session_literal(target, arena, target->shard))};

    /* A second RESTART would issue ids again. */
    if (!find_grant(target, &grant, error))
        return false;
    if (grant.found || !donor)
        return true;

    for (size_t i = 0; !grant.found && i < count; i++)
        if (all[i].session && !find_grant(all[i].session, &grant, error))
            return false;
    if (!grant.found && !shrink_donor(cluster, donor, sequence->name, &grant, arena, error))
        return false;

    const int64_t first = sequence_actual(sequence, grant.first),
                  last = sequence_actual(sequence, grant.last);
    return alter(cluster, target, sequence,
                 format(arena,
                        "MINVALUE %" PRId64 " MAXVALUE %" PRId64 " START %" PRId64 " RESTART",
                        first < last ? first : last, first < last ? last : first, first),
                 &grant, arena, error);
}

/* A donor that has failed over may have forgotten the cut, and still reach into the grant. */
static bool repeat_cut(struct cluster *cluster, const struct sequences *donor, const char *name,
                       int64_t first, struct arena *arena, shardring_error **error)
{
    struct sequence *sequence = sequences_find(donor, name);

    if (!sequence || sequence->value >= first || sequence->last < first)
        return true;
    sequence->last = first - sequence->step;
    return run_gently(donor->session,
                      format(arena, "ALTER SEQUENCE %s %s", name, end_of_range(sequence, arena)),
                      name, blocker_notices(cluster), error);
}

static bool repeat_cuts(struct cluster *cluster, int64_t change, const struct sequences *all,
                        struct session *receiver, struct arena *arena, shardring_error **error)
{
    const PGresult *grants = session_rows(
        receiver, arena,
        "SELECT sequence, first FROM shardring.id_grants WHERE change = $1 AND shard = $2",
        PARAMS(format_integer(arena, change), receiver->shard), error);

    for (int row = 0; row < PQntuples(grants); row++)
        for (size_t i = 0; i < cluster->map->shard_count; i++)
            if (!repeat_cut(cluster, &all[i], PQgetvalue(grants, row, 0),
                            result_integer(grants, row, 1), arena, error))
                return false;
    return grants != NULL;
}

bool sequences_grant(struct cluster *cluster, int64_t change, shardring_error **error)
{
    const struct map *map = cluster->map;
    struct arena arena = {0};
    struct sequences *all = sequences_read_all(cluster, &arena, error);
    bool done = all != NULL;

    for (size_t i = 0; done && i < map->shard_count; i++) {
        if (map->shards[i].weight > 0)
            continue;

        struct session *target = cluster_session(cluster, map->shards[i].name, error);
        done = target && repeat_cuts(cluster, change, all, target, &arena, error);
        if (!shard_is_joining(map, &map->shards[i]))
            continue;

        struct sequences wanted = {0};
        done = done && sequences_read(target, &arena, map, &wanted, error);
        for (size_t s = 0; done && s < wanted.count; s++)
            done = grant_one(cluster, change, all, target, &wanted.items[s], &arena, error);

        /* It can be a donor to the next. */
        done = done && sequences_read(target, &arena, map, &all[i], error);
    }
    arena_free(&arena);
    return done;
}
