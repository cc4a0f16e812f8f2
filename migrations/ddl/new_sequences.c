/* New sequences get their ranges before anyone can see them, and altered ones are checked. */
#include "migrations/ddl/internal.h"

#include <inttypes.h>

#include "migrations/check/accept.h"
#include "migrations/provision/taken_ids.h"
#include "migrations/provision/widths.h"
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

/*
 * The first shard keeps the beginning of the range, and with it the ids that it has given. The last
 * keeps the end, which says how wide the ids may be.
 */
static const char *range_sql(struct ddl *ddl, size_t shard, struct sequence sequence,
                             const json_t *division)
{
    struct arena *arena = &ddl->arena;
    const bool is_last = shard + 1 == ddl->write.cluster->map->shard_count;
    const int64_t width = json_integer_value(json_array_get(division, 1));
    const int64_t base = json_integer_value(json_array_get(division, 0)) + (int64_t)shard * width;
    const struct id_range range = {base + sequence.step,
                                   is_last ? sequence_end(&sequence) : base + width};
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
    lines_add(&part->ranges, "%s;", range_sql(ddl, shard, *sequence, division));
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
    part->touched = sequences_inspect(
        part->session, &ddl->arena, part->map, sql_ddl_sequences,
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

static bool store_accepted(const struct ddl *ddl, const char *accepted, shardring_error **error)
{
    for (size_t i = 0; i < ddl->write.count; i++)
        if (!session_run(ddl->parts[i].session, sql_journal_store_accepted, PARAMS(accepted),
                         error))
            return false;
    return true;
}

static bool check_widths(struct ddl *ddl, shardring_error **error)
{
    const struct write *write = &ddl->write;
    const struct accept_rules rules = {write->cluster->accept, .severity = SEVERITY_PROBLEM};
    SCOPED(findings_free) struct findings findings = {0};

    if (!widths_check_new(ddl->parts[0].map, ddl->sequences, write->count, &findings, error) ||
        (findings.differences.count > 0 &&
         !accept_judge_all(write->cluster, &rules, &findings, error)))
        return false;
    for (size_t i = 0; i < findings.count; i++) {
        const struct finding *finding = &findings.items[i];

        if (finding->severity != SEVERITY_PROBLEM)
            continue;
        fail(error, SHARDRING_SQL, "after the change, %s", finding->message);
        error_detail(error, "%s", finding->detail);
        return error_hint(error, "%s", finding->hint);
    }
    return !findings.accepted || store_accepted(ddl, findings.accepted, error);
}

/* As after RESTART. One database would refuse each such id; another shard cannot. */
static bool check_taken(struct ddl *ddl, shardring_error **error)
{
    const PGresult *touched = ddl->parts[0].touched;
    const char **names = arena_array(&ddl->arena, (size_t)PQntuples(touched) + 1, sizeof *names);
    struct taken_ids *taken;

    for (int row = 0; row < PQntuples(touched); row++)
        names[row] = PQgetvalue(touched, row, TOUCHED_NAME);
    if (!taken_ids_find(&ddl->arena, ddl->parts[0].map, ddl->sequences, ddl->write.count, names,
                        TAKEN_IF_UNIQUE, &taken, error))
        return false;
    if (!taken)
        return true;
    fail(error, SHARDRING_SQL, "sequence %s would give ids that %s has already",
         taken->sequence->name, taken->column);
    return error_hint(error, "Do not set a sequence back while its rows exist, and START a new one "
                             "past them. `shardctl ids refill` takes a sequence past them.");
}

/* Once some shard has committed the change, it is too late to refuse it. */
bool new_sequences_divide(struct ddl *ddl, shardring_error **error)
{
    struct write *write = &ddl->write;
    bool any = false, any_new = false;

    if (!attempt_work(write, read_touched, error))
        return false;
    for (size_t i = 0; i < write->count; i++)
        any |= ddl->parts[i].touched != NULL;
    if (!any)
        return true;

    ddl->sequences = arena_array(&ddl->arena, write->count, sizeof *ddl->sequences);
    if (!attempt_work(write, read_sequences, error) || !(ddl->repeats || check_widths(ddl, error)))
        return false;
    for (size_t i = 0; i < write->count; i++)
        for (int row = 0; row < PQntuples(ddl->parts[i].touched); row++) {
            if (!divide_or_check(ddl, i, row, error))
                return false;
            any_new |= result_bool(ddl->parts[i].touched, row, TOUCHED_IS_NEW);
        }
    if (any_new &&
        !(attempt_work(write, take_ranges, error) && attempt_work(write, read_sequences, error)))
        return false;
    return ddl->repeats || check_taken(ddl, error);
}
