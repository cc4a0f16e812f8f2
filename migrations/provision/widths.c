/* Trying the uses of each sequence with its highest ids, and saying which bound would do. */
#include "migrations/provision/widths.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "migrations/base/map_json.h"
#include "schema/sql.h"

/* The columns of schema/provision/id_widths.sql. A use without a trial needs a stated width. */
enum { USE_SEQUENCE, USE_LABEL, USE_TRIAL, USE_IS_NEW };

/* One sequence on all shards together. */
struct extent {
    const struct sequence *top; /* on the shard with the highest range; NULL if none has it */
    const char *top_shard;
    bool is_divided;
    int64_t first;   /* the lowest id that it may have given */
    int64_t present; /* an id that works today */
    int64_t last;    /* the highest that it will give */
};

static struct extent extent_of(const struct sequences *all, size_t count, const char *name)
{
    enum { FEW_IDS = 99 };
    struct extent extent = {.first = INT64_MAX, .present = INT64_MAX};
    size_t shards = 0;

    for (size_t i = 0; i < count; i++) {
        const struct sequence *sequence = sequences_find(&all[i], name);

        if (!sequence)
            continue;
        shards++;
        extent.first = MIN(extent.first, MIN(sequence->start, sequence->value));
        extent.present = MIN(extent.present, sequence->value);
        if (!extent.top || sequence->range.last > extent.top->range.last) {
            extent.top = sequence;
            extent.top_shard = all[i].session->shard;
        }
    }
    if (!extent.top)
        return extent;
    extent.is_divided = shards > 1 && !sequences_overlap(all, count, name);
    extent.last = extent.is_divided ? extent.top->range.last : sequence_end(extent.top);
    if (extent.first < extent.last - FEW_IDS)
        extent.present = MAX(extent.present, extent.first + FEW_IDS);
    return extent;
}

struct check {
    const struct sequences *all;
    size_t count;
    struct session *session;
    struct findings *findings;
    const PGresult *uses;
    bool *wanted;    /* by use */
    int64_t *limits; /* by use: the highest id that it works with, or INT64_MAX */
};

static bool run_trials(struct check *check, shardring_error **error)
{
    struct arena *arena = &check->findings->arena;
    json_auto_t *trials = json_array();

    for (int use = 0; use < PQntuples(check->uses); use++) {
        const struct extent extent =
            extent_of(check->all, check->count, PQgetvalue(check->uses, use, USE_SEQUENCE));

        check->limits[use] = INT64_MAX;
        check->wanted[use] &= extent.top != NULL;
        if (check->wanted[use] && extent.top && !PQgetisnull(check->uses, use, USE_TRIAL))
            json_array_append_new(
                trials,
                must(json_pack("{si ss si sI sI sI}", "place", use, "sql",
                               PQgetvalue(check->uses, use, USE_TRIAL), "sign", extent.top->sign,
                               "first", (json_int_t)extent.first, "present",
                               (json_int_t)extent.present, "top", (json_int_t)extent.last)));
    }
    if (json_array_size(trials) == 0)
        return true;
    if (!session_runf(check->session, error, "SET LOCAL shardring.trials = %s; %s",
                      session_literal(check->session, arena, json_text(arena, json_incref(trials))),
                      sql_provision_try_widths))
        return false;

    const PGresult *failures = check->session->result;
    for (int row = 0; row < PQntuples(failures); row++)
        check->limits[result_integer(failures, row, 0)] = result_integer(failures, row, 1);
    return true;
}

static const char *bounding(struct arena *arena, const struct sequence *sequence, int64_t last)
{
    return format(arena, "ALTER SEQUENCE %s %s %" PRId64 ";", sequence->name,
                  sequence->sign > 0 ? "MAXVALUE" : "MINVALUE", sequence_actual(sequence, last));
}

/* The shards of a divided sequence may be past the limit already. */
static const char *mending(struct arena *arena, const struct extent *extent, int64_t limit)
{
    if (extent->is_divided)
        return format(
            arena,
            "Make room for ids up to %" PRId64 ", or use a new sequence that ends at %" PRId64 ".",
            sequence_actual(extent->top, extent->last), sequence_actual(extent->top, limit));
    return format(arena, "Make room for wider ids, or: %s", bounding(arena, extent->top, limit));
}

static void ask_for_width(struct findings *findings, const struct extent *extent, const char *user,
                          int64_t limit)
{
    enum { EXAMPLE = 999999 };
    struct arena *arena = &findings->arena;
    const struct sequence *top = extent->top;
    const char *any = bounding(arena, top, sequence_end(top));
    const char *hint;

    if (!extent->is_divided)
        hint = format(arena, "If %s, give %" PRId64 ". If not, give the last id that fits%s:\n%s",
                      limit < INT64_MAX ? "you make room for any width" : "any width will do",
                      sequence_actual(top, sequence_end(top)), limit < INT64_MAX ? "" : ", such as",
                      bounding(arena, top, limit < INT64_MAX ? limit : EXAMPLE));
    else if (limit < INT64_MAX)
        hint = format(arena, "%s\nOnce any width will do, with psql on shard \"%s\" alone: %s",
                      mending(arena, extent, limit), extent->top_shard, any);
    else
        hint = format(arena,
                      "Use a new sequence that has a bound. Or, if any width will do, with psql on "
                      "shard \"%s\" alone: %s",
                      extent->top_shard, any);
    findings_put(findings, SEVERITY_PROBLEM,
                 format(arena, "sequence %s needs a %s that says how wide its ids may be",
                        top->name, top->sign > 0 ? "MAXVALUE" : "MINVALUE"),
                 format(arena,
                        "They go through %s, and on some shard they would reach %" PRId64 ".", user,
                        sequence_actual(top, sequence_end(top))),
                 hint);
}

/* Takes the uses of one sequence, from `first` to just before `end`. */
static void judge(const struct check *check, int first, int end)
{
    struct arena *arena = &check->findings->arena;
    const char *name = PQgetvalue(check->uses, first, USE_SEQUENCE), *computer = NULL;
    const struct extent extent = extent_of(check->all, check->count, name);
    int64_t limit = INT64_MAX;

    for (int use = first; use < end; use++) {
        limit = MIN(limit, check->limits[use]);
        if (check->wanted[use] && PQgetisnull(check->uses, use, USE_TRIAL))
            computer = PQgetvalue(check->uses, use, USE_LABEL);
    }
    if (computer && extent.top && sequence_is_type_limit(extent.top->range.last)) {
        ask_for_width(check->findings, &extent, computer, limit);
        return;
    }
    for (int use = first; extent.top && use < end; use++)
        if (check->limits[use] < INT64_MAX)
            differences_add(&check->findings->differences,
                            (struct difference){DIFFERENCE_WIDTH, .object = name,
                                                .detail = PQgetvalue(check->uses, use, USE_LABEL),
                                                .hint = mending(arena, &extent, limit)});
}

/* Most sequences fill plain columns, within whose types their ranges stay. */
static bool may_be_too_wide(const struct sequences *all, size_t count, const char *const *names)
{
    for (const struct sequences *shard = all; shard < all + count; shard++)
        for (size_t i = 0; i < shard->count; i++) {
            const struct sequence *one = &shard->items[i];

            if ((!names || name_index(names, one->name) >= 0) &&
                (one->is_computed || one->is_read ||
                 (count > 1 && one->range.last > one->ceiling &&
                  extent_of(all, count, one->name).is_divided)))
                return true;
        }
    return false;
}

static bool check_uses(const struct map *map, const struct sequences *all, size_t count,
                       const char *const *names, bool only_new, struct findings *findings,
                       shardring_error **error)
{
    struct arena *arena = &findings->arena;
    struct check check = {all, count, .findings = findings};

    for (size_t i = count; i-- > 0;)
        if (all[i].count > 0)
            check.session = all[i].session;
    if (!may_be_too_wide(all, count, names))
        return true;
    check.uses = sequences_inspect(check.session, arena, map, sql_provision_id_widths, NULL, error);

    const int uses = PQntuples(check.uses);
    check.wanted = arena_array(arena, (size_t)uses, sizeof *check.wanted);
    check.limits = arena_array(arena, (size_t)uses, sizeof *check.limits);
    for (int use = 0; use < uses; use++)
        check.wanted[use] =
            (!names || name_index(names, PQgetvalue(check.uses, use, USE_SEQUENCE)) >= 0) &&
            (!only_new || result_bool(check.uses, use, USE_IS_NEW));
    if (!check.uses || !run_trials(&check, error))
        return false;

    for (int first = 0, end = 1; end <= uses; end++)
        if (end == uses || strcmp(PQgetvalue(check.uses, first, USE_SEQUENCE),
                                  PQgetvalue(check.uses, end, USE_SEQUENCE)) != 0) {
            judge(&check, first, end);
            first = end;
        }
    return true;
}

bool widths_check(const struct map *map, const struct sequences *all, size_t count,
                  const char *const *names, struct findings *findings, shardring_error **error)
{
    return check_uses(map, all, count, names, false, findings, error);
}

bool widths_check_new(const struct map *map, const struct sequences *all, size_t count,
                      struct findings *findings, shardring_error **error)
{
    return check_uses(map, all, count, NULL, true, findings, error);
}

bool widths_require_stated(struct cluster *cluster, struct session *session, const char *cut,
                           shardring_error **error)
{
    if (!*cut)
        return true;

    SCOPED(findings_free) struct findings findings = {0};
    const PGresult *names = sequences_inspect(session, &findings.arena, cluster->map,
                                              sql_provision_cut_ids, PARAMS(cut), error);
    if (PQntuples(names) == 0)
        return names != NULL;

    const struct sequences *all = sequences_read_all(cluster, &findings.arena, error);
    for (int row = 0; all && row < PQntuples(names); row++) {
        struct extent extent = extent_of(all, cluster->map->shard_count, PQgetvalue(names, row, 0));

        if (!extent.top || !sequence_is_type_limit(extent.top->range.last))
            continue;

        /* The bound in the hint must show that someone has chosen it. */
        struct sequence top = *extent.top;
        while (sequence_is_type_limit(sequence_end(&top)))
            top.ceiling = sequence_end(&top) - 1;
        extent.top = &top;
        ask_for_width(&findings, &extent, "an expression in the statement", INT64_MAX);
        fail(error, SHARDRING_MISUSE, "%s", findings.items[0].message);
        error_detail(error, "%s", findings.items[0].detail);
        return error_hint(error, "%s", findings.items[0].hint);
    }
    return all != NULL;
}
