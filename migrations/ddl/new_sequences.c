/* The sequences of a schema change get their ranges before anyone else can see them. */
#include "migrations/ddl/internal.h"

#include <inttypes.h>

#include "schema/sql.h"

/* The columns of schema/ddl/sequences.sql. */
enum { TOUCHED_NAME, TOUCHED_IS_NEW, TOUCHED_WAS_USED, TOUCHED_RENUMBERING };
enum { LEAST_IDS = 2 }; /* MINVALUE must be less than MAXVALUE */

static bool check_disjoint(const struct ddl *ddl, const struct sequences *all,
                           const struct sequence *one, shardring_error **error)
{
    if (!sequence_overlaps(all, ddl->write.count, one))
        return true;
    fail(error, SHARDRING_SQL, "sequence %s would give the same ids on several shards", one->name);
    return error_hint(error, "Leave its MINVALUE and MAXVALUE alone: they are each shard's "
                             "range. `shardctl ids refill` gives a shard more ids.");
}

/* Equal parts of what lies beyond the furthest shard. Returns [base, width], or NULL. */
static const json_t *division_of(struct ddl *ddl, const struct sequences *all,
                                 const struct sequence *furthest, shardring_error **error)
{
    json_t *divisions = json_object_get(ddl->effect, "ids");
    const char *name = furthest->name;

    if (json_object_get(divisions, name))
        return json_object_get(divisions, name);
    for (size_t i = 0; i < ddl->write.count; i++) {
        const struct sequence *sequence = sequences_find(&all[i], name);

        if (!sequence || ddl->parts[i].committed) {
            fail(error, SHARDRING_SQL, "sequence %s is not new on every shard", name);
            error_hint(error, "`shardctl verify` shows how the shards differ.");
            return NULL;
        }
        if (sequence->value > furthest->value)
            furthest = sequence;
    }

    const int64_t each = sequence_room(furthest) / (int64_t)ddl->write.cluster->map->shard_count;
    if (each < LEAST_IDS) {
        fail(error, SHARDRING_SQL, "sequence %s has too few ids to give each shard a range", name);
        error_hint(error, "Widen the columns that hold its ids, and raise its MAXVALUE.");
        return NULL;
    }
    json_object_set_new(
        divisions, name,
        json_pack("[II]", (json_int_t)furthest->value, (json_int_t)each * furthest->step));
    return json_object_get(divisions, name);
}

/* The first shard keeps the beginning of the range, and with it the ids that it has given. */
static const char *range_sql(struct arena *arena, size_t shard, struct sequence sequence,
                             const json_t *division)
{
    const int64_t width = json_integer_value(json_array_get(division, 1));
    const int64_t base = json_integer_value(json_array_get(division, 0)) + (int64_t)shard * width;
    const struct id_range range = {base + sequence.step, base + width};
    const char *sql = shard > 0 ? sequence_restart(arena, &sequence, range)
                                : sequence_shorten(arena, &sequence, range.last);

    if (shard == 0 && sequence.value != base)
        sql = format(arena, "%s RESTART %" PRId64, sql, sequence_actual(&sequence, range.first));
    return sql;
}

/* A new serial column has counted from 1 on every shard. No trigger fires for this. */
static bool renumber(struct ddl *ddl, struct session *session, const char *statements,
                     shardring_error **error)
{
    return attempt_apply_settings(&ddl->write, session, error) &&
           session_runf(session, error, "SET LOCAL session_replication_role = replica; %s",
                        statements) &&
           attempt_restore_settings(session, error);
}

static bool divide_or_check(struct ddl *ddl, size_t shard, int row, shardring_error **error)
{
    struct ddl_part *part = &ddl->parts[shard];
    const PGresult *touched = part->touched;
    const struct sequences *all = ddl->sequences;
    const struct sequence *sequence =
        sequences_find(&all[shard], PQgetvalue(touched, row, TOUCHED_NAME));
    const char *renumbering = PQgetvalue(touched, row, TOUCHED_RENUMBERING);

    if (!sequence) /* an extension's, which shardring leaves alone */
        return true;
    if (!result_bool(touched, row, TOUCHED_IS_NEW))
        return check_disjoint(ddl, all, sequence, error);
    if (result_bool(touched, row, TOUCHED_WAS_USED)) {
        fail(error, SHARDRING_SQL, "cannot write sharded rows with ids from the new sequence %s",
             sequence->name);
        error_detail(error, "Until the change is made, it gives the same ids on every shard.");
        return error_hint(error,
                          "Make the sequence in one `shardctl ddl`, and write the rows after.");
    }

    const json_t *division = division_of(ddl, all, sequence, error);
    if (!division)
        return false;
    lines_add(&part->ranges, "%s;", range_sql(&ddl->arena, shard, *sequence, division));
    if (shard > 0 && *renumbering)
        lines_add(&part->renumbering, "%s;", renumbering);
    return true;
}

static bool read_touched(struct write *write, struct write_part *shard, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;
    struct ddl_part *part = ddl_part_of(write, shard);

    if (part->committed || !effect_has_changed(part, SURVEY_SEQUENCES))
        return true;
    part->touched =
        session_rows(part->session, &ddl->arena, sql_ddl_sequences,
                     PARAMS(effect_document(part->before), effect_document(part->after)), error);
    return part->touched != NULL;
}

static bool read_sequences(struct write *write, struct write_part *shard, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;

    return sequences_read(shard->session, &ddl->arena, write->cluster->map,
                          &ddl->sequences[shard - write->parts], error);
}

static bool take_ranges(struct write *write, struct write_part *shard, shardring_error **error)
{
    struct ddl *ddl = (struct ddl *)write;
    struct ddl_part *part = ddl_part_of(write, shard);
    const char *ranges = lines_finish(&part->ranges, &ddl->arena);
    const char *renumbering = lines_finish(&part->renumbering, &ddl->arena);

    return (!*ranges || session_run(part->session, ranges, NULL, error)) &&
           (!*renumbering || renumber(ddl, part->session, renumbering, error));
}

bool new_sequences_divide(struct ddl *ddl, shardring_error **error)
{
    struct write *write = &ddl->write;
    bool any = false;

    if (!attempt_work(write, read_touched, error))
        return false;
    for (size_t i = 0; i < write->count; i++)
        any |= PQntuples(ddl->parts[i].touched) > 0;
    if (!any)
        return true;

    ddl->sequences = arena_array(&ddl->arena, write->count, sizeof *ddl->sequences);
    if (!attempt_work(write, read_sequences, error))
        return false;
    for (size_t i = 0; i < write->count; i++)
        for (int row = 0; row < PQntuples(ddl->parts[i].touched); row++)
            if (!divide_or_check(ddl, i, row, error))
                return false;
    return attempt_work(write, take_ranges, error);
}
