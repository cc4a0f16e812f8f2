/* Taking back a move that has not been cut over. */
#include "migrations/move/internal.h"

bool undo_source(struct move *move, bool *cut_over, shardring_error **error)
{
    const char *set = ownership_ask_source(move, error);

    if (!set)
        return false;
    *cut_over = !*set;
    if (*cut_over)
        return session_run(move->source, "ROLLBACK", NULL, error);
    return ownership_assign(move->source, move->plan->tokens, "settled", error) &&
           session_run(move->source, "COMMIT", NULL, error) &&
           log_retire(move->source, true, move_blockers(move), error) &&
           move_forget(move->source, move->plan, error);
}

/* Deletes what was copied to the target, which is disarmed. */
static bool undo_target(struct move *move, shardring_error **error)
{
    const char *began =
        session_value(move->target, "SELECT move FROM shardring.strays WHERE move = $1",
                      PARAMS(move->plan->name), error);

    return began && (!*began || purge_shard(move, move->target, error));
}

/* It may be down, or have failed over to before it had the schema. */
static bool reach_target(struct move *move, shardring_error **error)
{
    struct session *session = cluster_session(move->cluster, move->plan->target, error);

    return session && session_run(session, "SELECT", NULL, error) &&
           cluster_member(move->cluster, move->plan->target);
}

/*
 * The source settles even if the target does not answer. Once it has, the target can never be cut
 * over to, and its copy can go.
 */
bool move_undo(void *context, shardring_error **error)
{
    struct move *move = context;
    shardring_error *absence = NULL;
    bool cut_over = false;

    move_announce(move, "undo", "taking the move back");
    const bool reached = reach_target(move, &absence);
    bool done = (reached ? move_locate(move, error) : move_connect_source(move, error)) &&
                undo_source(move, &cut_over, error) &&
                (cut_over || !reached || undo_target(move, error));
    move_disconnect(move);
    if (done && absence)
        done = error_repeat(error, absence);
    shardring_error_free(absence);
    if (done && cut_over)
        return move_run(move, error);
    if (done)
        journal_set(move->cluster, move->plan->note, "outcome", json_string("undone"));
    return done;
}
