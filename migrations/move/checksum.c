/* The checksum: proof that the target holds what the source does, taken with no pause. */
#include "migrations/move/internal.h"

/* Under a round's snapshot, since the target equals that snapshot and no later one. */
static bool compare_partition(struct move *move, struct partition *partition,
                              shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *query = inspect_checksum_query(
        &arena, partition->shape,
        format(&arena, "ONLY %s t WHERE %s <@ '%s'::int8multirange", partition->name,
               partition->shape->token, move->plan->tokens));
    const PGresult *source = NULL, *target = NULL;

    if (!session_send(move->source, query, NULL, error) ||
        !(target = session_query(move->target, query, NULL, error)) ||
        !(source = session_receive(move->source, error)))
        return false;
    partition->proven = inspect_checksums_agree(source, target);
    partition->rows = result_integer(source, 0, CHECKSUM_ROWS);
    partition->bytes = result_integer(source, 0, CHECKSUM_BYTES);
    move->meter.rows += partition->rows;
    move->meter.bytes += partition->bytes;
    return true;
}

/* Compares the partitions not yet proven, and points `differing` at one that still is not. */
static bool compare_partitions(struct move *move, const struct partition **differing,
                               shardring_error **error)
{
    bool done = catch_up_begin_round(move, error) &&
                session_run(move->source, "SET LOCAL enable_seqscan = on", NULL, error);

    *differing = NULL;
    for (size_t i = 0; done && i < move->partition_count; i++) {
        struct partition *partition = &move->partitions[i];

        done = partition->proven || compare_partition(move, partition, error);
        if (!partition->proven)
            *differing = partition;
        progress_update(move, (double)(i + 1) / (double)move->partition_count);
    }
    return done && catch_up_end_round(move, error);
}

static bool copy_again(struct move *move, shardring_error **error)
{
    for (size_t i = 0; i < move->partition_count; i++) {
        struct partition *partition = &move->partitions[i];

        if (partition->proven)
            continue;
        cluster_notice(move->cluster,
                       "the checksums of %s differ on \"%s\" and \"%s\"; copying it again",
                       partition->name, move->plan->source, move->plan->target);
        if (!sessions_begin_target(move, error) || !partitions_rewind(move, partition, error) ||
            !session_run(move->target, "COMMIT", NULL, error) ||
            !copy_partition(move, partition, error))
            return false;
    }
    return true;
}

static void note_size(struct move *move)
{
    int64_t rows = 0, bytes = 0;

    for (size_t i = 0; i < move->partition_count; i++) {
        rows += move->partitions[i].rows;
        bytes += move->partitions[i].bytes;
    }
    JOURNAL_SET(move->cluster, move->plan->rows, rows);
    JOURNAL_SET(move->cluster, move->plan->bytes, bytes);
}

bool checksum_step(struct move *move, shardring_error **error)
{
    const struct partition *differing = NULL;

    if (!partitions_follow(move, error) || !compare_partitions(move, &differing, error))
        return false;

    /* A changed table would explain the difference, and needs a new mark rather than a new copy. */
    if (differing && (!partitions_follow(move, error) || !copy_again(move, error) ||
                      !compare_partitions(move, &differing, error)))
        return false;
    if (!differing) {
        note_size(move);
        return true;
    }
    if (!partitions_follow(move, error))
        return false;
    fail(error, SHARDRING_SQL, "the copy of %s on shard \"%s\" differs from its source again",
         differing->name, move->plan->target);
    error_detail(error,
                 "The checksums disagreed twice. Shard \"%s\" still serves these rows, and "
                 "nothing has been deleted.",
                 move->plan->source);
    return error_hint(error, "Look for what changes rows on the target: a trigger, a rule, a job, "
                             "or a type that prints differently there.");
}
