/* The purge: deleting a move's rows from a shard that does not own them. */
#include "migrations/move/internal.h"

#include <string.h>

#include "schema/sql.h"

/*
 * On the target, a mover that has lost the fence would be deleting its successor's copy. On the
 * source, the purge stops as soon as the server that showed the receipt is gone.
 */
static bool begin_purge(struct move *move, struct session *session, shardring_error **error)
{
    if (session == move->target)
        return move_begin_target(move, error);
    return session_run(move->target, "SELECT", NULL, error) &&
           session_run(session, "BEGIN; " AS_MOVER, NULL, error);
}

static bool purge_blocks(struct move *move, struct session *session, const char *leaf,
                         const struct shape *shape, struct tally *tally, shardring_error **error)
{
    struct arena arena = {0};
    int64_t end = 0;
    bool done = count_blocks(session, leaf, &end, error);
    struct walk walk = walk_between(0, end);

    for (const char *blocks; done && (blocks = walk_next(&walk, &arena)); arena_free(&arena)) {
        done = begin_purge(move, session, error) &&
               session_runf(session, error,
                            "CALL shardring.assert_disowned('%s');"
                            "DELETE FROM ONLY %s t WHERE %s AND %s <@ '%s'::int8multirange",
                            move->plan->tokens, leaf, blocks, shape->token, move->plan->tokens);
        const int64_t deleted = done ? session_affected(session) : 0;

        /* Reporting waits for other moves, and one of them may be waiting for this transaction. */
        done = done && session_run(session, "COMMIT", NULL, error);
        if (done && tally) {
            move->meter.rows += deleted;
            move_progress(move,
                          (double)(tally->blocks_done + walk.after) / (double)(tally->blocks + 1));
        }
    }
    if (tally)
        tally->blocks_done += end;
    arena_free(&arena);
    return done;
}

bool purge_leaf(struct move *move, struct session *session, const char *leaf,
                const struct shape *shape, struct tally *tally, shardring_error **error)
{
    static const char file_of[] = "SELECT pg_relation_filenode($1)";
    struct arena arena = {0};
    const PGresult *before = NULL,
                   *after = session_rows(session, &arena, file_of, PARAMS(leaf), error);

    /* No one can update these rows, so only a rewrite can carry one into a block already walked. */
    while (after && (!before || strcmp(PQgetvalue(before, 0, 0), PQgetvalue(after, 0, 0)) != 0)) {
        before = after;
        after = purge_blocks(move, session, leaf, shape, tally, error)
                    ? session_rows(session, &arena, file_of, PARAMS(leaf), error)
                    : NULL;
    }
    arena_free(&arena);
    return after != NULL;
}

bool purge_shard(struct move *move, struct session *session, shardring_error **error)
{
    struct arena arena = {0};
    const struct map *map = move->cluster->map;
    const PGresult *leaves = inspect(session, &arena, map, sql_move_leaves, NULL, error);
    struct shapes shapes = {0};
    struct tally tally = {0};
    bool done = leaves && inspect_shapes(session, &arena, map, TABLE_SHARDED, "", &shapes, error);

    for (int i = 0; done && i < PQntuples(leaves); i++) {
        int64_t blocks = 0;

        done = count_blocks(session, PQgetvalue(leaves, i, LEAF_NAME), &blocks, error);
        tally.blocks += blocks;
    }
    for (int i = 0; done && i < PQntuples(leaves); i++)
        done = purge_leaf(move, session, PQgetvalue(leaves, i, LEAF_NAME),
                          shape_of(&shapes, result_integer(leaves, i, LEAF_TABLE)), &tally, error);
    if (done)
        move_progress(move, 1);
    done = done && move_forget(session, move->plan, error);

    /* Giving pages back to the file system would lock the application out of the table. */
    for (size_t i = 0; done && move->meter.rows > 0 && i < shapes.count; i++)
        done = session_maintain(session, "VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false)",
                                shapes.items[i].table->name, error);
    arena_free(&arena);
    return done;
}

/* A failover to a standby that has not seen the cutover would undo it, and want these rows. */
bool move_purge(struct move *move, shardring_error **error)
{
    return wait_for_standbys(move->target, move_blockers(move), error) &&
           wait_for_standbys(move->source, move_blockers(move), error) &&
           session_run(move->source, "UPDATE shardring.receipts SET purging = true WHERE move = $1",
                       PARAMS(move->plan->name), error) &&
           purge_shard(move, move->source, error);
}
