/* The purge: deleting a move's rows from a shard that does not own them. */
#include "migrations/move/internal.h"

#include "schema/sql.h"

struct purge {
    struct move *move;
    struct session *session;
    bool reports; /* its progress */
    int64_t blocks_done, blocks;
};

static bool purge_chunk(struct purge *purge, const struct partition *partition,
                        const struct chunks *chunks, shardring_error **error)
{
    struct move *move = purge->move;
    struct session *session = purge->session;

    /*
     * On the target, a mover that has lost the fence would be deleting its successor's copy. On the
     * source, the purge stops as soon as the server that showed the receipt is gone.
     */
    const bool begun = session == move->target
                           ? sessions_begin_target(move, error)
                           : session_run(move->target, "SELECT", NULL, error) &&
                                 session_run(session, "BEGIN; " AS_MOVER, NULL, error);

    /* The assertion takes a lock, so the shard cannot get the tokens before the commit. */
    if (!begun || !session_runf(session, error,
                                "CALL shardring.assert_disowned('%s');"
                                "DELETE FROM ONLY %s t WHERE %s AND %s <@ '%s'::int8multirange",
                                move->plan->tokens, partition->name, chunks->condition,
                                partition->shape->token, move->plan->tokens))
        return false;
    const int64_t deleted = session_affected(session);

    /* Commit first: reporting waits for other moves, and one may be waiting for that lock. */
    if (!session_run(session, "COMMIT", NULL, error))
        return false;
    if (purge->reports) {
        move->meter.rows += deleted;
        progress_update(move,
                        (double)(purge->blocks_done + chunks->next) / (double)(purge->blocks + 1));
    }
    return true;
}

/*
 * No one can update these rows, so only a rewrite can put one into a block that is already done. A
 * rewrite gives the partition a new file, and then it is purged again.
 */
static bool purge_partition(struct purge *purge, const struct partition *partition,
                            shardring_error **error)
{
    struct session *session = purge->session;
    int64_t file = -1;

    while (
        session_run(session, "SELECT pg_relation_filenode($1)", PARAMS(partition->name), error)) {
        if (file == result_integer(session->result, 0, 0))
            return true;
        file = result_integer(session->result, 0, 0);

        struct chunks chunks = {.end = chunks_count_blocks(session, partition->name, error)};
        if (chunks.end < 0)
            return false;
        while (chunks_next(&chunks))
            if (!purge_chunk(purge, partition, &chunks, error))
                return false;
        purge->blocks_done += chunks.end;
    }
    return false;
}

bool purge_target_partition(struct move *move, const struct partition *partition,
                            shardring_error **error)
{
    return purge_partition(&(struct purge){.move = move, .session = move->target}, partition,
                           error);
}

bool purge_shard(struct move *move, struct session *session, shardring_error **error)
{
    const struct map *map = move->cluster->map;
    struct purge purge = {.move = move, .session = session, .reports = true};
    struct shapes shapes;

    /* The partitions as they are now, since some may be newer than the mark. */
    const PGresult *rows = inspect(session, &move->arena, map, sql_move_partitions, NULL, error);
    if (!rows || !inspect_shapes(session, &move->arena, map, TABLE_SHARDED, "", &shapes, error))
        return false;

    for (int i = 0; i < PQntuples(rows); i++) {
        const int64_t blocks =
            chunks_count_blocks(session, PQgetvalue(rows, i, PARTITION_NAME), error);

        if (blocks < 0)
            return false;
        purge.blocks += blocks;
    }
    for (int i = 0; i < PQntuples(rows); i++) {
        const struct partition partition = {
            .name = PQgetvalue(rows, i, PARTITION_NAME),
            .shape = inspect_find_shape(&shapes, result_integer(rows, i, PARTITION_TABLE))};

        if (!purge_partition(&purge, &partition, error))
            return false;
    }
    progress_update(move, 1);

    /* Only now: while the shard lists the strays, fan-outs leave them out and `resume` purges. */
    bool done = ownership_forget(move, session, error);

    /* Giving pages back to the file system would lock the application out of the table. */
    for (size_t i = 0; done && move->meter.rows > 0 && i < shapes.count; i++)
        done = session_maintain(session, "VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false)",
                                shapes.items[i].table->name, error);
    return done;
}

bool purge_step(struct move *move, shardring_error **error)
{
    /* A failover to a standby that has not seen the cutover would undo it, and need these rows. */
    if (!wait_for_standbys(move->target, progress_sink(move), error) ||
        !wait_for_standbys(move->source, progress_sink(move), error))
        return false;

    /* Before the first delete, so that a later mover knows that the source may lack rows. */
    if (!session_run(move->source, "UPDATE shardring.receipts SET purging = true WHERE move = $1",
                     PARAMS(move->plan->name), error))
        return false;
    return purge_shard(move, move->source, error);
}
