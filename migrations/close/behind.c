/* Noticing a shard that has gone back in time, and bringing it into line with the ring. */
#include "migrations/close/behind.h"

#include <string.h>

#include "migrations/move/internal.h"
#include "migrations/shard/salvage.h"
#include "schema/sql.h"

#define ALL_TOKENS "'{[0,4294967296)}'::int8multirange"

/* The columns of schema/close/standing.sql. */
struct standing {
    bool lacks_tokens, claims_tokens, in_mid_move;
    int64_t newest_change;
};

static const char *moving_tokens(const struct change *change, struct arena *arena)
{
    struct lines ranges = {.separator = ","};

    /* A multirange's ranges may come in any order. */
    for (size_t i = 0; change && change_is_open(change) && i < change->move_count; i++)
        lines_add(&ranges, "%.*s", (int)strlen(change->moves[i].tokens) - 2,
                  change->moves[i].tokens + 1);
    return format(arena, "{%s}", lines_finish(&ranges, arena));
}

/* A shard whose map is newer than ours has seen a change that began since we looked. */
static bool read_standing(const struct map *map, const struct change *change, size_t index,
                          struct session *session, struct standing *standing,
                          shardring_error **error)
{
    struct arena arena = {0};
    const PGresult *row = session_query(
        session, sql_close_standing,
        PARAMS(format_integer(&arena, map->revision), format_integer(&arena, map->epoch),
               shard_tokens(&arena, map->ring, (uint32_t)index), moving_tokens(change, &arena)),
        error);

    *standing = (struct standing){.newest_change = INT64_MAX};
    if (PQntuples(row) == 1)
        *standing = (struct standing){result_bool(row, 0, 0), result_bool(row, 0, 1),
                                      result_bool(row, 0, 2), result_integer(row, 0, 3)};
    arena_free(&arena);
    return row != NULL;
}

static bool fail_behind(const char *shard, const struct standing *standing, shardring_error **error)
{
    fail(
        error, SHARDRING_MISUSE,
        "shard \"%s\" is behind the cluster, as after a failover or a restore from an older backup",
        shard);
    error_shard(error, shard);
    error_detail(error, "%s",
                 standing->lacks_tokens    ? "It lacks keys that the ring gives it, and their rows."
                 : standing->claims_tokens ? "It claims keys that the ring gives another shard."
                 : standing->in_mid_move   ? "It has missed the end of a move."
                                           : "It has missed a change.");
    if (standing->lacks_tokens)
        return error_hint(error,
                          "Bring back its newer state. If that is gone, stop this server, run "
                          "`shardctl remove %s --lost`, and load the rows from backups.",
                          shard);
    return error_hint(error,
                      "Bring back its newer state. If that is gone, `shardctl resume` brings "
                      "this one into line; then run `shardctl verify`.");
}

bool behind_fail_lacking(const char *shard, shardring_error **error)
{
    return fail_behind(shard, &(struct standing){.lacks_tokens = true}, error);
}

bool behind_check(struct cluster *cluster, const struct change *newest, size_t index,
                  shardring_error **error)
{
    const struct shard *shard = &cluster->map->shards[index];
    struct session *session = cluster_member(cluster, shard->name);
    const bool open = change_is_open(newest);
    struct standing standing;

    /* Giving up a shard hands out tokens that no move names. */
    if (!session || shard->weight == 0 || (open && (!newest->plan || newest->kind == CHANGE_LOST)))
        return true;
    if (!read_standing(cluster->map, newest, index, session, &standing, error))
        return false;
    if (standing.lacks_tokens || standing.claims_tokens || standing.in_mid_move ||
        (!open && standing.newest_change < change_id(newest)))
        return fail_behind(shard->name, &standing, error);
    return true;
}

bool behind_check_all(struct cluster *cluster, const struct change *newest, shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count; i++)
        if (!behind_check(cluster, newest, i, error))
            return false;
    return true;
}

bool behind_find(struct cluster *cluster, struct findings *findings, shardring_error **error)
{
    struct change *newest = NULL;
    const bool done = journal_read(cluster, &newest, error);

    for (size_t i = 0; done && i < cluster->map->shard_count; i++) {
        shardring_error *failure = NULL;

        if (!behind_check(cluster, newest, i, &failure))
            findings_add(findings,
                         (struct finding){SEVERITY_PROBLEM, shardring_error_message(failure),
                                          shardring_error_detail(failure),
                                          shardring_error_hint(failure), NULL});
        shardring_error_free(failure);
    }
    change_free(newest);
    return done;
}

/* The tokens that it gives up are noted as strays, so that a kill cannot leave their rows behind.
 */
static bool correct_claims(struct cluster *cluster, struct session *session, const char *owned,
                           struct arena *arena, shardring_error **error)
{
    /* As in any move, an older snapshot would read the arrived rows as they used to be. */
    return wait_for_transactions(session, blocker_notices(cluster), error) &&
           session_runf(session, error,
                        "BEGIN; CALL shardring.assign('%s', 'settled');"
                        "CALL shardring.assign(" ALL_TOKENS " - '%s', '');"
                        "INSERT INTO shardring.strays VALUES ('behind', " ALL_TOKENS " - '%s')"
                        "    ON CONFLICT DO NOTHING",
                        owned, owned, owned) &&
           session_run(session, "CALL shardring.store($1)",
                       PARAMS(json_text(arena, map_to_json(cluster->map))), error) &&
           session_run(session, "COMMIT", NULL, error);
}

static bool set_strays_aside(struct cluster *cluster, struct session *session, const char *owned,
                             struct arena *arena, shardring_error **error)
{
    const PGresult *strays =
        session_rows(session, arena, "SELECT " ALL_TOKENS " - $1, left(gen_random_uuid()::text, 8)",
                     PARAMS(owned), error);
    if (!strays)
        return false;

    const struct salvage salvage = {
        cluster->map, PQgetvalue(strays, 0, 0), PQgetvalue(strays, 0, 1),
        "that this shard held without owning them after a failover or a restore (not served)"};
    struct lines kept = {.separator = " "};
    const bool done = session_run(session, "BEGIN", NULL, error) &&
                      salvage_take(&salvage, session, error) &&
                      session_run(session,
                                  "DELETE FROM shardring.copies; DELETE FROM shardring.arrivals;"
                                  "DELETE FROM shardring.arrival_writes;"
                                  "DELETE FROM shardring.strays; COMMIT",
                                  NULL, error) &&
                      salvage_describe(session, salvage.label, &kept, error);
    const char *sentences = lines_finish(&kept, arena);

    if (done)
        cluster_notice(cluster,
                       "shard \"%s\" was behind the cluster, and has been brought into line; run "
                       "`shardctl verify`. %s",
                       session->shard, sentences);
    return done;
}

static bool mend(struct cluster *cluster, size_t index, struct session *session,
                 shardring_error **error)
{
    struct standing standing;

    if (!read_standing(cluster->map, NULL, index, session, &standing, error))
        return false;
    if (standing.lacks_tokens)
        return fail_behind(session->shard, &standing, error);
    if (!standing.claims_tokens && !standing.in_mid_move)
        return true;

    struct arena arena = {0};
    const char *owned = shard_tokens(&arena, cluster->map->ring, (uint32_t)index);
    const struct blocker_sink sink = blocker_notices(cluster);
    const bool done = correct_claims(cluster, session, owned, &arena, error) &&
                      wait_for_writers(session, sink, error) &&
                      log_retire(session, true, sink, error) &&
                      set_strays_aside(cluster, session, owned, &arena, error);

    arena_free(&arena);
    return done;
}

static bool mend_all(void *context, shardring_error **error)
{
    struct cluster *cluster = context;

    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];

        /* A shard that never had tokens is not worth waiting for. */
        if (shard_is_joining(cluster->map, shard))
            continue;

        struct session *session = cluster_session(cluster, shard->name, error);
        if (!session || !mend(cluster, i, session, error))
            return false;
    }
    return true;
}

bool behind_mend(struct cluster *cluster, shardring_error **error)
{
    return cluster_retry(cluster, mend_all, cluster, error);
}
