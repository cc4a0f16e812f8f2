/* Shards that are behind the cluster, as after a failover or a restore from an older backup. */
#pragma once

#include "migrations/cluster/journal.h"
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
 * Makes each shard claim what the ring gives it, and sets its other rows aside. No move may be
 * under way. Fails if a shard lacks tokens, since it then lacks their rows too.
 */
MUST_CHECK bool behind_mend(struct cluster *cluster, shardring_error **error);
