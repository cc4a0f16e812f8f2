/* Sending steps together while their locks are free, and one alone when it has to wait. */
#include "migrations/shard/batch.h"

#include <string.h>

enum { STEPS_AT_ONCE = 200, LOCK_WAIT_MS = 5 };

void batch_add(struct batch *batch, struct arena *arena, const char *sql, const char *relation)
{
    struct batch_step *step = arena_array(arena, 1, sizeof *step);

    *step = (struct batch_step){NULL, sql, relation};
    *(batch->first ? &batch->last->next : &batch->first) = step;
    batch->last = step;
}

/* Sets `stopped` if a step failed. */
static bool run_together(struct batch *batch, struct session *session, bool *stopped,
                         shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    SCOPED(error_clear) shardring_error *failure = NULL;
    struct lines script = {0};

    for (const struct batch_step *step = batch->first; step && script.count < STEPS_AT_ONCE;
         step = step->next)
        lines_add(&script, "BEGIN; SET LOCAL lock_timeout = %d; %s; COMMIT;", LOCK_WAIT_MS,
                  step->sql);
    if (!session_send(session, lines_finish(&script, &arena), NULL, error))
        return false;
    while (session_next(session, &failure) && session->result)
        if (batch->first && strcmp(PQcmdStatus(session->result), "COMMIT") == 0)
            batch->first = batch->first->next;
    *stopped = failure != NULL;
    return session->connection || error_repeat(error, failure);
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
