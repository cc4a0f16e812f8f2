/* The shards' ids, for the commands that show them. */
#pragma once

#include "migrations/base/map_json.h"
#include "migrations/cluster/cluster.h"

/* An entry for each sequence on each shard that answers. */
json_t *ids_to_json(struct cluster *cluster, shardring_error **error);
/* Warns of the entries that need a refill. */
void print_id_warnings(const json_t *ids);
