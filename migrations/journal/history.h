/* The entries of all changes, on the shards and in the catalog. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/journal/change.h"

/* Oldest first, and without plans. Starts as {0}. */
struct history {
    struct change **changes;
    size_t count;
};

/* What the connected shards and the catalog know. After a failure, `history` is empty. */
MUST_CHECK bool history_read(struct cluster *cluster, struct history *history,
                             shardring_error **error);
/* The same for the last `count` changes, at a cost that the older ones do not add to. */
MUST_CHECK bool history_read_newest(struct cluster *cluster, int64_t count, struct history *history,
                                    shardring_error **error);
void history_free(struct history *history);

/* Stores the change's summary in the catalog. */
MUST_CHECK bool history_keep(struct catalog *catalog, struct change *change,
                             shardring_error **error);
/*
 * Copies into the catalog the entries of the connected shards, and the (entry, id) rows of `more`.
 * With `rewind`, the catalog first forgets all from the newest of these on.
 */
MUST_CHECK bool history_fetch(struct cluster *cluster, const PGresult *more, bool rewind,
                              shardring_error **error);
/*
 * Gives each connected shard the past changes that it lacks, so that they outlast the others. For
 * cluster_retry.
 */
MUST_CHECK bool history_share(void *cluster, shardring_error **error);

/* Whether the catalog has whole entries, as in format 1. */
bool history_catalog_is_old(struct catalog *catalog);
/*
 * Leaves only summaries in the catalog, and no pinned key. The connected shards of this format
 * first get the entries that they lack. It can be run again.
 */
MUST_CHECK bool history_upgrade_catalog(struct cluster *cluster, shardring_error **error);

/* Reports that a member of one column of a shard's journal is wrong. Returns false. */
bool history_fail_damaged(const char *shard, int64_t id, const char *column, const char *member,
                          shardring_error **error);
