/* The mark: from here on, the source logs every write to the move's ranges. */
#include "migrations/move/internal.h"

#include "migrations/shard/install.h"

enum { MAX_MARKS = 3 };

bool move_forget_copy(struct move *move, shardring_error **error)
{
    return session_run(move->target, "DELETE FROM shardring.copies WHERE move = $1",
                       PARAMS(move->plan->name), error);
}

/* A write that overlapped the end of an earlier arrival has left its token behind. */
static bool forget_writes(struct move *move, shardring_error **error)
{
    return session_run(move->target,
                       "DELETE FROM shardring.arrival_writes WHERE token <@ $1::int8multirange",
                       PARAMS(move->plan->tokens), error);
}

/* Forgets any earlier copy before the source forgets its log. */
bool move_announce_arrival(struct move *move, shardring_error **error)
{
    move->mark = format(&move->arena, "%.8s", move->fence);
    return move_forget_copy(move, error) && forget_writes(move, error) &&
           session_run(move->target,
                       "INSERT INTO shardring.arrivals VALUES ($1, $2, $3, $4, $5)"
                       "    ON CONFLICT (move) DO UPDATE"
                       "   SET fence = $2, mark = $3, source_started = $4, target_started = $5",
                       PARAMS(move->plan->name, move->fence, move->mark,
                              format_integer(&move->arena, move->source_started),
                              format_integer(&move->arena, move->target_started)),
                       error) &&
           strays_add(move->target, move->plan, error);
}

static bool prepare_target(struct move *move, shardring_error **error)
{
    return session_run(move->target, "BEGIN", NULL, error) && move_announce_arrival(move, error) &&
           session_run(move->target, "COMMIT", NULL, error);
}

static bool start_logging(struct move *move, shardring_error **error)
{
    const char *set = ownership_ask_source(move, error);

    if (set && !*set)
        return fail(error, SHARDRING_MISUSE, "another operator has cut the move over");
    return set && move_check_tenure(move, move->source, error) && log_create(move, error) &&
           ownership_assign(move->source, move->plan->tokens, "leaving", error) &&
           strays_add(move->source, move->plan, error) &&
           session_run(move->source, "COMMIT", NULL, error);
}

static bool record_leaves(struct move *move, shardring_error **error)
{
    bool done = move_begin_target(move, error);

    for (size_t i = 0; done && i < move->leaf_count; i++)
        done = leaf_rewind(move, &move->leaves[i], error);
    return done && session_run(move->target, "COMMIT", NULL, error);
}

bool move_mark(struct move *move, shardring_error **error)
{
    const struct map *map = move->cluster->map;
    const struct blocker_sink sink = move_blockers(move);

    if (move->marks >= MAX_MARKS) {
        fail(error, SHARDRING_SQL,
             "the tables changed %d times during the move from \"%s\" to \"%s\"", move->marks,
             move->plan->source, move->plan->target);
        return error_hint(error, "Hold back schema changes and TRUNCATE until the move is over.");
    }

    /*
     * A transaction that is older than the mark may have written without logging. Once those are
     * over, a row is either in a block that exists now, or in the log.
     */
    const bool done = move_check_tenure(move, move->source, error) &&
                      guards_fit(move->source, map, sink, error) &&
                      guards_fit(move->target, map, sink, error) && prepare_target(move, error) &&
                      leaves_survey(move, error) && start_logging(move, error) &&
                      wait_for_writers(move->source, sink, error) && record_leaves(move, error);
    move->marks += done;
    return done;
}
