/*
 * The journal: what each change is meant to do, and how far it has come. Every shard keeps it, so
 * that any host can go on. It does not decide where a move stands; the move's two shards do.
 *
 * Entries and plans may quote users' data, so only the operator can read them. Other roles, and
 * the catalog, get an entry's summary, and no plan.
 */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/journal/entry.h"

/*
 * The newest change that a connected shard or the catalog knows; NULL if there has been none. Gives
 * the pins of the cluster's map their keys, if this role may read them. Refuses a damaged journal.
 */
MUST_CHECK bool journal_read(struct cluster *cluster, struct change **change,
                             shardring_error **error);

/* Stores the change and a map on one shard, in one transaction. */
MUST_CHECK bool journal_store(const struct map *map, struct change *change, struct session *session,
                              shardring_error **error);
/*
 * Stores the change and the cluster's map on each shard in turn, then in the catalog. With `all`,
 * fails if a shard is out of reach. A new shard that lacks the schema is passed over.
 */
MUST_CHECK bool journal_write(struct cluster *cluster, struct change *change, bool all,
                              shardring_error **error);
/* The same with `all`, repeated by cluster_retry. */
MUST_CHECK bool journal_record(struct cluster *cluster, struct change *change,
                               shardring_error **error);

/* Sets a field of the change while workers run. `value` is computed under the same lock. */
#define JOURNAL_SET(cluster, field, value)                     \
    (pthread_mutex_lock(&(cluster)->mutex), (field) = (value), \
     (void)pthread_mutex_unlock(&(cluster)->mutex))

/* Lets `status` see the entry as it is now. Best effort. */
void journal_note(struct cluster *cluster, struct change *change);
/* Notes why the change stopped, in the catalog too, since the shards may be the reason. */
void journal_note_error(struct cluster *cluster, struct change *change,
                        const shardring_error *error);

/* The context of a callback that works on a change. */
struct journal_work {
    struct cluster *cluster;
    struct change *change;
};

/* Some work on an open change: one phase, or all that is left to do. */
typedef bool change_work(struct cluster *cluster, struct change *change, shardring_error **error);
/*
 * Calls `work` under the change's limits; a new change first gets those of this host. If the work
 * stops, notes why.
 */
MUST_CHECK bool journal_run(struct cluster *cluster, struct change *change, change_work *work,
                            shardring_error **error);
