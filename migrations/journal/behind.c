/* Comparing what a shard claims and remembers with the ring and the newest change. */
#include "migrations/journal/behind.h"

#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "schema/sql.h"

/* The columns of schema/journal/behind.sql. */
struct comparison {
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

/* A shard whose map is newer than ours has seen a change that began since we looked, and passes. */
static bool compare(const struct map *map, const struct change *change, struct session *session,
                    uint32_t index, struct comparison *found, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *row = session_query(
        session, sql_journal_behind,
        PARAMS(format_integer(&arena, map->revision), format_integer(&arena, map->epoch),
               shard_tokens(&arena, map->ring, index), moving_tokens(change, &arena)),
        error);

    *found = (struct comparison){.newest_change = INT64_MAX};
    if (PQntuples(row) == 1)
        *found = (struct comparison){result_bool(row, 0, 0), result_bool(row, 0, 1),
                                     result_bool(row, 0, 2), result_integer(row, 0, 3)};
    return row != NULL;
}

static bool fail_behind(const char *shard, struct comparison found, shardring_error **error)
{
    fail(
        error, SHARDRING_MISUSE,
        "shard \"%s\" is behind the cluster, as after a failover or a restore from an older backup",
        shard);
    error_shard(error, shard);
    error_detail(error, "%s",
                 found.lacks_tokens    ? "It lacks keys that the ring gives it, and their rows."
                 : found.claims_tokens ? "It claims keys that the ring gives another shard."
                 : found.in_mid_move   ? "It has missed the end of a move."
                                       : "It has missed a change.");
    if (found.lacks_tokens)
        return error_hint(error,
                          "Bring back its newer state. If that is gone, stop this server, run "
                          "`shardctl remove %s --lost`, and load the rows from backups.",
                          shard);
    return error_hint(error, "Bring back its newer state. If that is gone, `shardctl resume` "
                             "repairs this one; then run `shardctl verify`.");
}

bool behind_fail_lacking(const char *shard, shardring_error **error)
{
    return fail_behind(shard, (struct comparison){.lacks_tokens = true}, error);
}

struct check {
    const struct map *map;
    const struct change *newest;
};

static bool check_shard(void *context, struct session *session, uint32_t index,
                        shardring_error **error)
{
    const struct map *map = ((const struct check *)context)->map;
    const struct change *newest = ((const struct check *)context)->newest;
    const bool open = change_is_open(newest);
    struct comparison found;

    /* Giving up a shard assigns tokens that no move names. */
    if (map->shards[index].weight == 0 ||
        (open && (!newest->has_plan || newest->kind == CHANGE_LOST)))
        return true;
    if (!compare(map, newest, session, index, &found, error))
        return false;
    if (found.lacks_tokens || found.claims_tokens || found.in_mid_move ||
        (!open && found.newest_change < change_id(newest)))
        return fail_behind(session->shard, found, error);
    return true;
}

bool behind_check(struct cluster *cluster, const struct change *newest, size_t index,
                  shardring_error **error)
{
    struct session *session = cluster_member(cluster, cluster->map->shards[index].name);

    return !session ||
           check_shard(&(struct check){cluster->map, newest}, session, (uint32_t)index, error);
}

bool behind_check_all(struct cluster *cluster, const struct change *newest, shardring_error **error)
{
    return each_shard_work(cluster, SHARDS_CONNECTED_MEMBERS, check_shard,
                           &(struct check){cluster->map, newest}, error);
}

bool behind_find(struct cluster *cluster, struct findings *findings, shardring_error **error)
{
    struct change *newest = NULL;
    const bool done = journal_read(cluster, &newest, error);

    for (size_t i = 0; done && i < cluster->map->shard_count; i++) {
        SCOPED(error_clear) shardring_error *failure = NULL;

        if (!behind_check(cluster, newest, i, &failure))
            findings_add_error(findings, SEVERITY_PROBLEM, failure, NULL);
    }
    change_free(newest);
    return done;
}

bool behind_needs_repair(const struct map *map, struct session *session, uint32_t index, bool *due,
                         shardring_error **error)
{
    struct comparison found;

    if (!compare(map, NULL, session, index, &found, error))
        return false;
    *due = found.claims_tokens || found.in_mid_move;
    return !found.lacks_tokens || fail_behind(session->shard, found, error);
}
