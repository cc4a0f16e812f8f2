/* Ending a move early: after `abort`, or because one of its shards is lost. */
#include "migrations/move/internal.h"

#include "migrations/shard/salvage.h"

static bool end_as(struct move *move, enum move_outcome outcome)
{
    JOURNAL_SET(move->cluster, move->plan->outcome, outcome);
    return true;
}

/* Makes the source keep the ranges, unless they have been cut over. */
static bool undo_source(struct move *move, bool *cut_over, shardring_error **error)
{
    const char *set = ownership_ask_source(move, error);

    if (!set)
        return false;
    *cut_over = !*set;
    if (*cut_over)
        return session_run(move->source, "ROLLBACK", NULL, error);

    /* In the transaction that asked. After this commit, no cutover can succeed. */
    if (!ownership_assign(move->source, move->plan->tokens, "settled", error) ||
        !session_run(move->source, "COMMIT", NULL, error))
        return false;

    /* Transactions that saw "leaving" may still write to the logs, so this waits for them. */
    if (!row_log_retire(move->source, true, progress_sink(move), error))
        return false;
    return ownership_forget(move, move->source, error);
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

/* `absence` is why the target did not answer, if that is the reason why it is not `reached`. */
static bool undo_both(struct move *move, bool reached, const shardring_error *absence,
                      shardring_error **error)
{
    bool cut_over = false;

    /* Locating the move raises the fence, and disarms the target. */
    if (!(reached ? move_locate(move, error) : sessions_open_source(move, error)))
        return false;

    /* The source comes first, and stops logging even if the target does not answer. */
    if (!undo_source(move, &cut_over, error))
        return false;
    if (absence)
        return error_repeat(error, absence);

    /* The target may have taken writes, so the only way is forward. */
    if (cut_over) {
        sessions_close(move);
        return move_run(move, error);
    }

    /* The target can never become the owner now, so its copy can go. */
    return (!reached || undo_target(move, error)) && end_as(move, MOVE_UNDONE);
}

bool undo_move(struct move *move, shardring_error **error)
{
    SCOPED(error_clear) shardring_error *absence = NULL;

    progress_announce(move, "undo", "taking the move back, unless it is cut over");
    const bool reached = reach_target(move, &absence);
    return undo_both(move, reached, absence, error);
}

/* Copies of lost ranges are neither served nor deleted: they go into tables of their own. */
static bool set_aside(struct move *move, struct session *session, shardring_error **error)
{
    const struct salvage salvage = {move->cluster->map, move->plan->tokens, move->plan->name,
                                    "from a lost shard"};

    return session_run(session, "BEGIN", NULL, error) && salvage_take(&salvage, session, error) &&
           ownership_forget(move, session, error) && session_run(session, "COMMIT", NULL, error) &&
           end_as(move, MOVE_LOST);
}

static bool end_without_source(struct move *move, shardring_error **error)
{
    /* The fence first, so that no earlier mover can change the answer below. */
    if (!sessions_open_target(move, error) || !sessions_raise_fence(move, error))
        return false;

    /* An armed target keeps the ranges, as it may hold acknowledged writes. */
    const char *set = ownership_of(move->target, move->plan->tokens, error);
    if (set && *set)
        return settle_target(move, error) && end_as(move, MOVE_KEPT);
    return set && set_aside(move, move->target, error);
}

static bool end_without_target(struct move *move, shardring_error **error)
{
    bool cut_over = false;

    if (!sessions_open_source(move, error) || !undo_source(move, &cut_over, error))
        return false;
    if (!cut_over)
        return end_as(move, MOVE_UNDONE);

    /* The source's rows may be out of date, so it cannot simply take the ranges back. */
    return row_log_retire(move->source, false, progress_sink(move), error) &&
           set_aside(move, move->source, error);
}

bool undo_wind_down(struct move *move, shardring_error **error)
{
    const bool source_lost = change_loses(move->workers->change, move->plan->source);
    const bool target_lost = change_loses(move->workers->change, move->plan->target);

    if (!source_lost && !target_lost)
        return undo_move(move, error);

    progress_announce(move, "wind-down", "ending the move");
    if (source_lost && target_lost)
        return end_as(move, MOVE_LOST);
    return source_lost ? end_without_source(move, error) : end_without_target(move, error);
}
