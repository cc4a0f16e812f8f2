/* Which differences are refused, and how a list of them is told. */
#include "migrations/check/accept.h"

#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

enum { MOST_SHOWN = 5 };

struct survey {
    const struct map *map;
    struct arena *arena;
    const PGresult **results; /* by shard */
};

static bool survey_shard(void *context, struct session *session, uint32_t index,
                         shardring_error **error)
{
    const struct survey *survey = context;

    survey->results[index] =
        inspect(session, survey->arena, survey->map, sql_check_differences, NULL, error);
    return survey->results[index] != NULL;
}

bool accept_survey(struct cluster *cluster, const struct map *map, struct differences *found,
                   shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const size_t count = cluster->map->shard_count;
    struct survey survey = {map, &arena,
                            (const PGresult **)arena_array(&arena, count, sizeof(PGresult *))};

    if (!each_shard_work(cluster, SHARDS_OWNERS, survey_shard, &survey, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (survey.results[i])
            differences_read(found, PQgetvalue(survey.results[i], 0, 0));

    /* One oid means different things on different shards. */
    for (size_t i = 0; i < found->count; i++)
        found->items[i].oid = found->items[i].code = 0;
    return true;
}

bool accept_read(struct session *session, struct differences *accepted, shardring_error **error)
{
    const char *json = session_value(session, sql_check_accepted, NULL, error);

    if (json)
        differences_read(accepted, json);
    return json != NULL;
}

static bool read_on_shard(void *accepted, struct session *session, uint32_t index,
                          shardring_error **error)
{
    (void)index;
    return accept_read(session, accepted, error);
}

bool accept_read_all(struct cluster *cluster, struct differences *accepted, shardring_error **error)
{
    return each_shard_work(cluster, SHARDS_CONNECTED_OWNERS, read_on_shard, accepted, error);
}

bool accept_store_all(struct cluster *cluster, const char *accepted, shardring_error **error)
{
    return each_shard_run(cluster, SHARDS_OWNERS, sql_journal_store_accepted, PARAMS(accepted),
                          error);
}

/* The first few, a line for each, and the count of the rest. */
static const char *describe(struct arena *arena, const struct differences *list)
{
    struct lines lines = {0};

    lines_add(&lines, "%s", difference_kinds[list->items[0].kind].consequence);
    for (size_t i = 0; i < list->count && i < MOST_SHOWN; i++)
        lines_add(&lines, "%s%s%s", list->items[i].object, *list->items[i].detail ? ": " : "",
                  list->items[i].detail);
    if (list->count > MOST_SHOWN)
        lines_add(&lines, "and %zu more", list->count - MOST_SHOWN);
    return lines_finish(&lines, arena);
}

static const char *ways_out(struct arena *arena, const struct differences *list)
{
    const struct difference_rules *kind = &difference_kinds[list->items[0].kind];
    struct lines lines = {0};

    for (size_t i = 0; i < list->count && i < MOST_SHOWN; i++)
        if (*list->items[i].hint &&
            (i == 0 || strcmp(list->items[i].hint, list->items[i - 1].hint) != 0))
            lines_add(&lines, "%s", list->items[i].hint);
    if (kind->remedy)
        lines_add(&lines, "%s", kind->remedy);
    lines_add(&lines, "To go on with %s, give the change --accept %s",
              list->count > 1 ? "them all" : "it", kind->name);
    return lines_finish(&lines, arena);
}

/* Adds a finding for each kind in the list. Those that are only a note have been accepted. */
static void report(const struct differences *list, enum severity severity,
                   struct findings *findings)
{
    struct arena *arena = &findings->arena;

    for (size_t k = 0; k < DIFFERENCE_KIND_COUNT; k++) {
        const struct difference_rules *kind = &difference_kinds[k];
        SCOPED(differences_free) struct differences some = {0};

        for (size_t i = 0; i < list->count; i++)
            if (&difference_kinds[list->items[i].kind] == kind)
                differences_add(&some, list->items[i]);
        if (some.count == 0)
            continue;

        const bool is_accepted = severity == SEVERITY_NOTE;
        findings_add(findings,
                     (struct finding){
                         severity,
                         is_accepted ? format(arena, "accepted (%s): %s", kind->name, kind->message)
                                     : kind->message,
                         describe(arena, &some), is_accepted ? NULL : ways_out(arena, &some),
                         .kind = kind->name,
                         .objects = json_text(arena, differences_to_json(&some))});
    }
}

static bool names_kind(const char *kinds, enum difference_kind kind)
{
    SCOPED_ARENA arena = {0};

    return kinds && strstr(format(&arena, ",%s,", kinds),
                           format(&arena, ",%s,", difference_kinds[kind].name));
}

/* What the difference was before the command, which may have renamed it; or NULL if it is new. */
static const struct difference *find_earlier(const struct differences *before,
                                             const struct difference *now)
{
    for (size_t i = 0; before && now->oid && i < before->count; i++)
        if (before->items[i].kind == now->kind && before->items[i].oid == now->oid)
            return &before->items[i];
    return before ? differences_find(before, now) : NULL;
}

void accept_judge(const struct differences *known, const struct accept_rules *rules,
                  struct findings *findings)
{
    SCOPED(differences_free) struct differences accepted = {0};
    SCOPED(differences_free) struct differences fresh = {0};
    SCOPED(differences_free) struct differences refused = {0};

    for (size_t i = 0; i < known->count; i++)
        if (!rules->is_surveyed || !difference_kinds[known->items[i].kind].is_surveyed)
            differences_add(&accepted, known->items[i]);

    for (size_t i = 0; i < findings->differences.count; i++) {
        const struct difference *now = &findings->differences.items[i];
        const struct difference *earlier = find_earlier(rules->before, now);
        const bool has_new_code = earlier && earlier->code != now->code;

        if (!has_new_code && differences_find(known, earlier ? earlier : now)) {
            differences_add(&accepted, *now);
        } else if (now->is_safe || (earlier && !earlier->is_safe && !has_new_code)) {
            continue;
        } else if (names_kind(rules->kinds, now->kind)) {
            differences_add(&accepted, *now);
            differences_add(&fresh, *now);
        } else {
            differences_add(&refused, *now);
        }
    }
    report(rules->shows_all ? &accepted : &fresh, SEVERITY_NOTE, findings);
    report(&refused, rules->severity, findings);
    findings->accepted = json_text(&findings->arena, differences_to_json(&accepted));
    differences_free(&findings->differences);
}

bool accept_judge_all(struct cluster *cluster, const struct accept_rules *rules,
                      struct findings *findings, shardring_error **error)
{
    SCOPED(differences_free) struct differences known = {0};

    if (!accept_read_all(cluster, &known, error))
        return false;
    accept_judge(&known, rules, findings);
    return true;
}
