/* Giving up shards that are gone for good. */
#pragma once

#include "migrations/plan/proposal.h"

/*
 * What giving up these shards would do; its moves are the lost ranges, and carry no rows. A change
 * may be open. Refused if one of the shards answers.
 */
struct proposal *lost_shard_propose(struct cluster *cluster, const char *const *names, size_t count,
                                    struct change **change, shardring_error **error);

/* Does it, for the change of lost_shard_propose or one that was stopped. */
MUST_CHECK bool lost_shard_finish(struct cluster *cluster, struct change *change,
                                  shardring_error **error);
