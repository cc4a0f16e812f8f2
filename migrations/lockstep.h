/* A transaction on every shard, of which none commits until all have done their work. */
#pragma once

#include "migrations/cluster.h"

enum outcome { OUTCOME_ROLLED_BACK, OUTCOME_FAILED, OUTCOME_IN_DOUBT, OUTCOME_COMMITTED };
extern const char *const outcome_names[];

struct part {
    struct session *session;
    int64_t rows; /* that it wrote, or -1 if the server does not say */
    enum outcome outcome;
};

struct lockstep {
    struct part *parts; /* by the shard's index */
    size_t count;
};

/* Syncs the cluster, and fails if a shard is out of reach or a change is open. */
MUST_CHECK bool lockstep_prepare(struct cluster *cluster, const char *action,
                                 shardring_error **error);
/* From here on, the cluster's sessions have the database's own settings. */
MUST_CHECK bool lockstep_begin(struct lockstep *lockstep, struct cluster *cluster,
                               struct arena *arena, shardring_error **error);
/* Runs the deferred constraints, which would otherwise fail one COMMIT after another succeeded. */
MUST_CHECK bool lockstep_check(struct lockstep *lockstep, shardring_error **error);
/* Tries every shard, whatever becomes of the others. The error tells of each. */
MUST_CHECK bool lockstep_commit(struct lockstep *lockstep, shardring_error **error);
void lockstep_rollback(struct lockstep *lockstep);

/* Notes that this part is the one that failed. Returns false. */
bool part_fail(struct part *part);
