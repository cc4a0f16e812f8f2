/* Sending steps together while their locks are free, and one alone when it has to wait. */
#include "migrations/shard/batch.h"

enum { STEPS_AT_ONCE = 200, LOCK_WAIT_MS = 5 };

void batch_add(struct batch *batch, struct arena *arena, const char *sql, const char *relation)
{
    struct batch_step *step = arena_array(arena, 1, sizeof *step);

    *step = (struct batch_step){NULL, sql, relation};
    *(batch->first ? &batch->last->next : &batch->first) = step;
    batch->last = step;
}

/* Sets `stopped` if a step failed. A setting, which commits with each step, tells which. */
static bool run_together(struct batch *batch, struct session *session, bool *stopped,
                         shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    SCOPED(error_clear) shardring_error *failure = NULL;
    struct lines script = {0};
    int64_t count = 0;

    /* Apart, since the script may fail before its first statement. */
    if (!session_run(session, "SET shardring.steps = 0", NULL, error))
        return false;
    for (const struct batch_step *step = batch->first; step && count < STEPS_AT_ONCE;
         step = step->next)
        lines_add(&script,
                  "BEGIN; SET LOCAL lock_timeout = %d; %s; SET shardring.steps = %d; COMMIT;",
                  LOCK_WAIT_MS, step->sql, (int)++count);

    *stopped = !session_run(session, lines_finish(&script, &arena), NULL, &failure);
    if (*stopped) {
        if (!session->connection)
            return error_repeat(error, failure);
        if (!session_run(session, "SHOW shardring.steps", NULL, error))
            return false;
        count = result_integer(session->result, 0, 0);
    }
    for (; batch->first && count > 0; count--)
        batch->first = batch->first->next;
    return true;
}

bool batch_run(struct batch *batch, struct session *session, struct blocker_sink sink,
               shardring_error **error)
{
    for (bool stopped = false; batch->first;) {
        if (!stopped && batch->first->next) {
            if (!run_together(batch, session, &stopped, error))
                return false;
            continue;
        }
        if (!wait_and_run_ddl(session, batch->first->sql, batch->first->relation, sink, error))
            return false;
        batch->first = batch->first->next;
        stopped = false;
    }
    return true;
}
