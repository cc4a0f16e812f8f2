/* Moves: handing tokens and their rows from one shard to another. */
#pragma once

#include "migrations/journal/journal.h"

/* Runs the unfinished moves, as many at a time as the settings allow and one from each source. */
MUST_CHECK bool workers_run(struct cluster *cluster, struct change *change,
                            shardring_error **error);
/* Takes back the moves that are not cut over, and finishes the others. */
MUST_CHECK bool workers_undo(struct cluster *cluster, struct change *change,
                             shardring_error **error);
/* The same for a change with lost shards. A move that involves one ends on its other shard. */
MUST_CHECK bool workers_wind_down(struct cluster *cluster, struct change *change,
                                  shardring_error **error);

/* Puts the tokens into the shard's set "settled", "leaving" or "arriving"; with "", into none. */
MUST_CHECK bool ownership_assign(struct session *session, const char *tokens, const char *set,
                                 shardring_error **error);
/* The set that holds all the tokens, or "". Valid until the session's next statement. */
const char *ownership_of(struct session *session, const char *tokens, shardring_error **error);

/* Drops a shard's logs, unless a move needs them. With `in_use`, first waits for their writers. */
MUST_CHECK bool row_log_retire(struct session *session, bool in_use, struct blocker_sink sink,
                               shardring_error **error);
