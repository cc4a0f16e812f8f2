/* Taking back a move that has not been cut over. */
#include "migrations/move_parts.h"

bool undo_source(struct move *move, bool *cut_over, shardring_error **error)
{
    const char *set = ownership_ask_source(move, error);

    if (!set)
        return false;
    *cut_over = !*set;
    if (*cut_over)
        return session_run(move->source, "ROLLBACK", NULL, error);
    return ownership_assign(move->source, move->plan->tokens, "settled", error) &&
           session_run(move->source, "COMMIT", NULL, error) && log_retire(move, error) &&
           move_forget(move->source, move->plan, error);
}

/* Disarms the target, and deletes what was copied there. */
static bool undo_target(struct move *move, shardring_error **error)
{
    if (!move_raise_fence(move, error) ||
        !ownership_assign(move->target, move->plan->tokens, "", error))
        return false;

    const char *began =
        session_value(move->target, "SELECT move FROM shardring.strays WHERE move = $1",
                      PARAMS(move->plan->name), error);
    return began && (!*began || purge_shard(move, move->target, error));
}

/* The source comes first: once it has settled, the target can never be cut over to. */
bool move_undo(void *context, shardring_error **error)
{
    struct move *move = context;
    bool cut_over = false;

    move_announce(move, "undo", "taking the move back");
    const bool done = move_connect_source(move, error) && undo_source(move, &cut_over, error) &&
                      (cut_over || (move_connect_target(move, error) && undo_target(move, error)));
    move_disconnect(move);
    if (done && cut_over)
        return move_run(move, error);
    if (done)
        journal_set(move->cluster, move->plan->note, "outcome", json_string("undone"));
    return done;
}
