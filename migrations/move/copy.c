/* The copy: every row that has not been written since the mark, a chunk at a time. */
#include "migrations/move/internal.h"

static double fraction_copied(const struct move *move)
{
    double copied = 0, all = 0;

    for (size_t i = 0; i < move->partition_count; i++) {
        copied += move->partitions[i].next_block > 0 ? (double)move->partitions[i].next_block : 0;
        all += (double)move->partitions[i].end_block;
    }
    return all > 0 ? copied / all : 1;
}

/* Commits the target's transaction together with the position that it has reached. */
static bool commit_position(struct move *move, struct partition *partition, int64_t next_block,
                            int64_t rows, struct arena *arena, shardring_error **error)
{
    if (!session_runf(move->target, error,
                      "UPDATE shardring.copies SET next_block = %" PRId64 ", rows = rows + %" PRId64
                      " WHERE move = '%s' AND relation = %s; COMMIT",
                      next_block, rows, move->plan->name,
                      session_literal(move->target, arena, partition->name)))
        return false;
    partition->next_block = next_block;
    partition->rows += rows;
    move->cluster->advances++;
    return true;
}

/*
 * A row that the log names is left to the catch-up. An UPDATE may have carried it from a block
 * already copied into this one, and it would come twice.
 */
static bool copy_chunk(struct move *move, struct partition *partition, const struct chunks *chunks,
                       struct arena *arena, shardring_error **error)
{
    const struct shape *shape = partition->shape;
    const int64_t before = move->meter.rows;
    const char *query =
        format(arena,
               "SELECT %s FROM ONLY %s t WHERE %s AND %s <@ '%s'::int8multirange"
               "   AND NOT EXISTS (SELECT FROM %s l WHERE (%s) = (%s))",
               shape->columns, partition->name, chunks->condition, shape->token, move->plan->tokens,
               shape->log, shape->identity.in_log, shape->identity.in_table);

    /* The planner knows nothing of the log, and would scan it for every row. */
    return session_run(move->source, "BEGIN; SET LOCAL enable_seqscan = off", NULL, error) &&
           sessions_begin_target(move, error) &&
           copy_pipe_rows(move->source, query, move->target, partition->name, shape, &move->meter,
                          error) &&
           session_run(move->source, "COMMIT", NULL, error) &&
           commit_position(move, partition, chunks->next, move->meter.rows - before, arena, error);
}

bool copy_partition(struct move *move, struct partition *partition, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    bool done = true;

    if (partition->next_block < 0)
        done = purge_target_partition(move, partition, error) &&
               sessions_begin_target(move, error) &&
               commit_position(move, partition, 0, 0, &arena, error);

    struct chunks chunks = {.next = partition->next_block, .end = partition->end_block};
    while (done && chunks_next(&chunks)) {
        done = copy_chunk(move, partition, &chunks, &arena, error);
        progress_update(move, fraction_copied(move));
        arena_free(&arena);
    }
    return done;
}

bool copy_step(struct move *move, shardring_error **error)
{
    const double begun = fraction_copied(move);

    if (begun > 0 && begun < 1)
        cluster_notice(move->cluster, "going on from %.0f%% of the copy", 100 * begun);
    move->fraction_before = begun;
    for (size_t i = 0; i < move->partition_count; i++)
        if (!copy_partition(move, &move->partitions[i], error))
            return false;

    /* The catch-up's queries and the application's first ones both need statistics. */
    for (size_t i = 0; move->meter.rows > 0 && i < move->shapes.count; i++)
        if (!session_maintain(move->target, "ANALYZE (SKIP_LOCKED)",
                              move->shapes.items[i].table->name, error))
            return false;
    return true;
}
