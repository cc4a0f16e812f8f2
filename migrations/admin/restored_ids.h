/* A failover or a restore takes sequences back, while their ids live on in other shards' rows. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Takes the sequences at the shard's new address past the ids that rows have on the connected
 * shards. It gives up after a few seconds, and what it could not do is a warning. The cluster's
 * sessions are not used.
 */
void restored_ids_pass(struct cluster *cluster, const struct shard *shard,
                       struct findings *warnings);
