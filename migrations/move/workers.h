/* Running all the moves of a change. */
#pragma once

#include "migrations/cluster/journal.h"

/* Runs the unfinished moves, as many at a time as the settings allow and one from each source. */
MUST_CHECK bool crew_run(struct cluster *cluster, struct change *change, shardring_error **error);

/* Takes back the moves that are not cut over, and finishes the others. */
MUST_CHECK bool crew_undo(struct cluster *cluster, struct change *change, shardring_error **error);
