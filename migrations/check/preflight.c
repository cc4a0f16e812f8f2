/* The checks of the existing shards, and of what a plan does to their rows. */
#include "migrations/check/preflight.h"

#include "migrations/check/leaving_shard.h"
#include "migrations/check/unique_conflicts.h"
#include "migrations/provision/grants.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

bool preflight_run(struct session *session, const struct map *map, const char *check,
                   const char *const *params, enum severity move, struct findings *findings,
                   shardring_error **error)
{
    struct arena arena = {0};
    const bool done = findings_collect(
        findings, session, inspect(session, &arena, map, check, params, error), move, error);

    arena_free(&arena);
    return done;
}

void preflight_explain(struct findings *findings)
{
    findings_add(
        findings,
        (struct finding){
            .severity = SEVERITY_NOTE,
            .message = "what a second shard changes for the application",
            .detail = "Every program must route. One that does not gets an error when it "
                      "inserts a moved key,\nand its SELECT, UPDATE and DELETE just find no row.\n"
                      "Uniqueness holds per shard, unless the index includes the key.\n"
                      "Ids stay unique, but are no longer in order.\n"
                      "Reference tables take writes only through shardctl sql --reference, or the "
                      "library."});
}

/* What one run of the checks looks at, and how gravely it takes what it finds. */
struct scope {
    const struct map *tables; /* the map's tables from `first_id` on */
    int64_t first_id;
    const struct ring *after; /* if given, only the rows that it parts count */
    enum severity move, parted;
};

static bool check_shard(struct cluster *cluster, struct session *session, uint32_t index,
                        const struct scope *scope, struct findings *findings,
                        shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const struct map *map = cluster->map, *tables = scope->tables;
    const char *first_id = format_integer(arena, scope->first_id);
    const char *max_pause = format_integer(arena, cluster->config->max_pause);
    const struct ring_arrays ring =
        scope->after ? ring_as_arrays(arena, scope->after) : (struct ring_arrays){"", ""};
    const enum severity move = scope->move;

    return (scope->first_id > 0 ||
            preflight_run(session, map, sql_check_database, NULL, move, findings, error)) &&
           preflight_run(session, tables, sql_check_tables, NULL, move, findings, error) &&
           preflight_run(session, tables, sql_check_keys, NULL, move, findings, error) &&
           preflight_run(session, tables, sql_check_dependents, NULL, move, findings, error) &&
           preflight_run(session, tables, sql_check_identity, PARAMS(max_pause), move, findings,
                         error) &&
           preflight_run(session, map, sql_check_foreign_keys, PARAMS(first_id), move, findings,
                         error) &&
           preflight_run(
               session, map, sql_check_crossings,
               PARAMS(ring.firsts, ring.owners, shard_tokens(arena, map->ring, index), first_id),
               scope->parted, findings, error);
}

bool preflight_compare_tables(struct session *one, struct session *other, const struct map *map,
                              enum severity severity, struct findings *findings,
                              shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const char *differences = inspect_differences(one, other, arena, map, false, error);

    if (differences && *differences)
        findings_add(findings, (struct finding){
                                   severity,
                                   format(arena, "the schemas of shards \"%s\" and \"%s\" differ",
                                          one->shard, other->shard),
                                   differences, "Make them the same.", NULL});
    return differences != NULL;
}

bool preflight_compare(struct session *one, struct session *other, const struct map *map,
                       enum severity severity, struct findings *findings, shardring_error **error)
{
    return preflight_compare_tables(one, other, map, severity, findings, error) &&
           access_compare(one, other, GIFT_NONE, severity, findings, error);
}

static bool check_shards(struct cluster *cluster, const struct scope *scope,
                         struct findings *findings, shardring_error **error)
{
    const struct map *map = cluster->map;
    struct session *first = NULL;

    for (uint32_t i = 0; i < map->shard_count; i++) {
        if (shard_is_joining(map, &map->shards[i]))
            continue;

        struct session *session = cluster_session(cluster, map->shards[i].name, error);
        if (!session || !check_shard(cluster, session, i, scope, findings, error) ||
            (first &&
             !preflight_compare(first, session, scope->tables, scope->move, findings, error)))
            return false;
        first = first ? first : session;
    }
    return true;
}

/* Tables that are being registered have higher ids than any that the shards know. */
static bool find_first_new_id(struct cluster *cluster, int64_t *id, shardring_error **error)
{
    struct session *session = cluster_any(cluster, error);
    const PGresult *next =
        session ? session_query(session, "SELECT max(id) + 1 FROM shardring.tables", NULL, error)
                : NULL;

    for (size_t i = 0; next && i < cluster->map->table_count; i++)
        if (cluster->map->tables[i].id == result_integer(next, 0, 0))
            *id = cluster->map->tables[i].id;
    return next != NULL;
}

bool preflight_cluster(struct cluster *cluster, enum severity move, struct findings *findings,
                       shardring_error **error)
{
    struct map *tables = must(map_copy(cluster->map));
    struct scope scope = {.tables = tables, .move = move, .parted = move};
    bool done = move == SEVERITY_PROBLEM || find_first_new_id(cluster, &scope.first_id, error);

    for (size_t i = tables->table_count; i-- > 0;)
        if (tables->tables[i].id < scope.first_id)
            map_remove_table(tables, &tables->tables[i]);
    done = done && check_shards(cluster, &scope, findings, error);
    map_free(tables);
    return done;
}

/* The rows that `target` keeps, and those that each source sends it. */
static bool check_meeting(struct proposal *proposal, uint32_t target, shardring_error **error)
{
    struct cluster *cluster = proposal->cluster;
    const struct map *map = cluster->map;
    const struct plan *plan = proposal->plan;
    struct arena *arena = &proposal->arena;
    struct portion *portions = arena_array(arena, plan->move_count + 1, sizeof *portions);
    size_t count = 0;

    for (size_t i = 0; i < plan->move_count; i++)
        if (plan->moves[i].target == target)
            portions[count++] =
                (struct portion){cluster_member(cluster, map->shards[plan->moves[i].source].name),
                                 arena_keep(arena, ranges_format(&plan->moves[i].ranges))};
    if (count > 0 && !shard_is_joining(map, &map->shards[target]))
        portions[count++] = (struct portion){cluster_member(cluster, map->shards[target].name),
                                             shard_tokens(arena, map->ring, target)};
    return conflicts_find(map, portions, count, &proposal->findings, error);
}

static bool check_first_split(struct proposal *proposal, shardring_error **error)
{
    const struct map *map = proposal->cluster->map;
    struct findings *findings = &proposal->findings;
    bool sharded = false;

    if (map->ring->count > 1 || proposal->plan->move_count == 0)
        return true;
    for (size_t i = 0; i < map->table_count; i++)
        sharded |= map->tables[i].role == TABLE_SHARDED;
    if (!sharded)
        findings_add(findings, (struct finding){
                                   SEVERITY_WARNING, "no table is sharded, so no row will move",
                                   NULL, "First: shardctl table add TABLE... --key COLUMN", NULL});
    preflight_explain(findings);

    struct session *session = cluster_any(proposal->cluster, error);
    return session && preflight_run(session, map, sql_check_strangers, NULL, SEVERITY_WARNING,
                                    findings, error);
}

bool preflight_proposal(struct proposal *proposal, shardring_error **error)
{
    struct cluster *cluster = proposal->cluster;
    const struct map *map = cluster->map;
    struct findings *findings = &proposal->findings;
    const struct scope scope = {
        .tables = map,
        .after = proposal->target->ring,
        .move = SEVERITY_PROBLEM,
        .parted = proposal->options.allow_parted_rows ? SEVERITY_WARNING : SEVERITY_PROBLEM,
    };

    if (!check_shards(cluster, &scope, findings, error))
        return false;

    for (uint32_t i = 0; i < map->shard_count; i++) {
        const struct shard *shard = &map->shards[i];
        shardring_error *failure = NULL;

        if (shard_is_joining(map, shard) && !preflight_newcomer(cluster, shard, findings, error))
            return false;

        /* Tables that are amiss may not be fit to be read, and that has been reported. */
        if (!check_meeting(proposal, i, &failure) &&
            !(error_has_sqlstate(failure, "42") && findings_count(findings, SEVERITY_PROBLEM) > 0))
            return error_pass(error, failure);
        shardring_error_free(failure);
    }

    const enum severity left =
        proposal->options.leave_unregistered ? SEVERITY_WARNING : SEVERITY_PROBLEM;
    return !map->ring || (leaver_check(cluster, proposal->target, left, findings, error) &&
                          check_first_split(proposal, error));
}
