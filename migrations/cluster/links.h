/* What cluster.c and upgrade.c need of the cluster's sessions, beyond what cluster.h offers to all.
 */
#pragma once

#include "migrations/cluster/cluster.h"

/* Connects to a shard, unless that has failed already at this address. Gives the failure, or NULL.
 */
const shardring_error *links_try(struct cluster *cluster, const struct shard *shard);
/* The same, whatever the format of its schema. */
const shardring_error *links_try_any_format(struct cluster *cluster, const struct shard *shard);
void links_forget_failures(struct cluster *cluster);
void links_close(struct cluster *cluster);
