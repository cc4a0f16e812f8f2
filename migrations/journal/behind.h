/* Finding shards that are behind the cluster, as after a failover or a restore. */
#pragma once

#include "migrations/journal/journal.h"
#include "migrations/shard/findings.h"

/*
 * Fails if the shard at `index` claims other tokens than the ring gives it, or has missed a change.
 * `newest` is the cluster's newest change, or NULL. A shard that does not answer passes.
 */
MUST_CHECK bool behind_check(struct cluster *cluster, const struct change *newest, size_t index,
                             shardring_error **error);
MUST_CHECK bool behind_check_all(struct cluster *cluster, const struct change *newest,
                                 shardring_error **error);
/* Fails as those do, for a shard that is known to lack tokens. */
bool behind_fail_lacking(const char *shard, shardring_error **error);
/* The checks as findings, by the journal as it is now. */
MUST_CHECK bool behind_find(struct cluster *cluster, struct findings *findings,
                            shardring_error **error);

/*
 * While no move is under way: sets `due` if the shard claims too much, or has missed the end of a
 * move. Fails if it lacks tokens, since it then lacks their rows too.
 */
MUST_CHECK bool behind_needs_repair(const struct map *map, struct session *session, uint32_t index,
                                    bool *due, shardring_error **error);
