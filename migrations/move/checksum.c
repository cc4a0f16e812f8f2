/* The checksum: proof that the target holds what the source does, taken with no pause. */
#include "migrations/move/internal.h"

/* Under a round's snapshot, which is all that the target has been told of. */
static bool compare_leaf(struct move *move, struct leaf *leaf, shardring_error **error)
{
    struct arena arena = {0};
    const char *query = checksum_query(&arena, leaf->shape,
                                       format(&arena, "ONLY %s t WHERE %s <@ '%s'::int8multirange",
                                              leaf->name, leaf->shape->token, move->plan->tokens));
    const PGresult *ours = NULL, *theirs = NULL;

    const bool done = session_send(move->source, query, NULL, error) &&
                      (theirs = session_query(move->target, query, NULL, error)) &&
                      (ours = session_receive(move->source, error));
    if (done) {
        leaf->verified = checksums_agree(ours, theirs);
        leaf->rows = result_integer(ours, 0, CHECKSUM_ROWS);
        leaf->bytes = result_integer(ours, 0, CHECKSUM_BYTES);
        move->meter.rows += leaf->rows;
        move->meter.bytes += leaf->bytes;
    }
    arena_free(&arena);
    return done;
}

/* Compares the leaves not yet verified, and points `differing` at one that still is not. */
static bool compare_leaves(struct move *move, const struct leaf **differing,
                           shardring_error **error)
{
    struct round round;
    bool done = round_begin(move, &round, error) &&
                session_run(move->source, "SET LOCAL enable_seqscan = on", NULL, error);

    *differing = NULL;
    for (size_t i = 0; done && i < move->leaf_count; i++) {
        struct leaf *leaf = &move->leaves[i];

        done = leaf->verified || compare_leaf(move, leaf, error);
        if (!leaf->verified)
            *differing = leaf;
        move_progress(move, (double)(i + 1) / (double)move->leaf_count);
    }
    return done && round_end(move, &round, error);
}

static bool copy_again(struct move *move, shardring_error **error)
{
    for (size_t i = 0; i < move->leaf_count; i++) {
        struct leaf *leaf = &move->leaves[i];

        if (leaf->verified)
            continue;
        cluster_notice(move->cluster,
                       "the checksums of %s differ on \"%s\" and \"%s\"; copying it again",
                       leaf->name, move->plan->source, move->plan->target);
        if (!move_begin_target(move, error) || !leaf_rewind(move, leaf, error) ||
            !session_run(move->target, "COMMIT", NULL, error) || !copy_leaf(move, leaf, error))
            return false;
    }
    return true;
}

static void note_size(struct move *move)
{
    int64_t rows = 0, bytes = 0;

    for (size_t i = 0; i < move->leaf_count; i++) {
        rows += move->leaves[i].rows;
        bytes += move->leaves[i].bytes;
    }
    journal_set(move->cluster, move->plan->note, "rows", json_integer(rows));
    journal_set(move->cluster, move->plan->note, "bytes", json_integer(bytes));
}

bool move_verify(struct move *move, shardring_error **error)
{
    const struct leaf *differing = NULL;

    if (!leaves_follow(move, error) || !compare_leaves(move, &differing, error))
        return false;

    /* A changed table would explain the difference, and needs a new mark rather than a new copy. */
    if (differing && (!leaves_follow(move, error) || !copy_again(move, error) ||
                      !compare_leaves(move, &differing, error)))
        return false;
    if (!differing) {
        note_size(move);
        return true;
    }
    if (!leaves_follow(move, error))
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
