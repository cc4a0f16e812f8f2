/*
 * A write that reaches every shard or none, without prepared transactions.
 *
 * It is a change in the journal, whose plan holds all that is needed to do the work again. Each
 * shard commits a mark with its part, and none commits until all have done theirs. While no shard
 * has a mark the change can be undone. From then on it can only be finished, on those without one.
 */
#pragma once

#include "migrations/cluster/journal.h"
#include "router/api/reference.h"
#include "router/wire/coordinator.h"

struct part {
    const char *shard;
    struct session *session; /* while the part has a transaction; else NULL */
    int64_t rows;            /* that it wrote, or -1 if the server does not say */
    enum outcome outcome;
    const PGresult *result; /* of its work, or the server's report of its failure; or NULL */
};

struct lockstep;

/* What one kind of change does. Each function works in the parts that have a session. */
struct lockstep_work {
    bool (*run)(struct lockstep *lockstep, shardring_error **error);
    /* Instead of `run`, for a shard that is given up: keeps what would be lost. May be NULL. */
    bool (*set_aside)(struct lockstep *lockstep, shardring_error **error);
    const char *discard; /* SQL for every shard once the change is undone, or NULL */
};

struct lockstep {
    struct cluster *cluster;
    struct arena *arena;
    int64_t id;            /* of the change */
    struct change *change; /* NULL until it is planned */
    struct part *parts;    /* by the shard's index */
    size_t count;
    PQnoticeReceiver notices; /* gets the shard's name; may be NULL */

    const struct lockstep_work *work;
    bool committing; /* a COMMIT has been sent */
    bool decided;    /* some shard has a mark */
};

/* Syncs the cluster, and fails if a shard is out of reach or a change is open. */
MUST_CHECK bool lockstep_prepare(struct lockstep *lockstep, struct cluster *cluster,
                                 struct arena *arena, const char *action, shardring_error **error);
/*
 * Sets the change, for the caller to free. It takes `members`, which go into the plan. `settings`
 * may be NULL, or an object of those that differ from the database's own.
 */
MUST_CHECK bool lockstep_plan(struct lockstep *lockstep, enum change_kind kind, const char *command,
                              json_t *members, json_t *settings, shardring_error **error);
/* Opens the change and makes it. After a failure it is either undone, or open for `resume`. */
MUST_CHECK bool lockstep_run(struct lockstep *lockstep, const struct lockstep_work *work,
                             shardring_error **error);
/* For the table of kinds. */
MUST_CHECK bool lockstep_finish(struct cluster *cluster, struct change *change,
                                const struct lockstep_work *work, shardring_error **error);

/* Before shards are given up as lost: all that are connected get the write, or none. */
MUST_CHECK bool lockstep_finish_on_survivors(struct cluster *cluster, struct change *change,
                                             const struct lockstep_work *work,
                                             shardring_error **error);

/*
 * Running and finishing a reference write, which `work` makes on one shard. Only that shard gets a
 * mark, since the others can have the rows from it.
 */
MUST_CHECK bool lockstep_run_reference(struct lockstep *lockstep, shardring *router,
                                       reference_work *work, void *context,
                                       shardring_error **error);
MUST_CHECK bool lockstep_finish_reference(struct cluster *cluster, struct change *change,
                                          shardring_error **error);

/* lockstep_round.c */

/* Connects to every shard, and reads the marks. For cluster_retry, as is the next. */
bool lockstep_read_marks(void *lockstep, shardring_error **error);
/* One try on the shards that have no mark: begins, works, checks, and commits. */
bool lockstep_round(void *lockstep, shardring_error **error);
/* The same on one shard, with `set_aside` as its work. */
MUST_CHECK bool lockstep_leave_out(struct lockstep *lockstep, struct part *part,
                                   shardring_error **error);
/* In the session's transaction: writes the mark, and takes on the plan's settings. */
MUST_CHECK bool lockstep_mark(const struct lockstep *lockstep, struct session *session,
                              shardring_error **error);

/* The next part that has a session, after `part` or from the start; NULL at the end. */
struct part *lockstep_next(const struct lockstep *lockstep, struct part *part);
/* Keeps the last result of the part's session. */
void part_keep_result(struct lockstep *lockstep, struct part *part);
/* Notes that this part is the one that failed. Returns false. */
bool part_fail(struct lockstep *lockstep, struct part *part);

#define FOR_EACH_PART(part, lockstep) \
    for (struct part * (part) = NULL; ((part) = lockstep_next(lockstep, part));)
