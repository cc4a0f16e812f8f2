/* Building this host's catalog from any shard. It changes nothing on the servers. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Makes the catalog at `path`, or brings it up to date. `cluster` comes from cluster_new, to read,
 * and is left as cluster_open and cluster_sync would leave it.
 */
MUST_CHECK bool join_host(struct cluster *cluster, const char *path, const char *dsn,
                          struct findings *warnings, shardring_error **error);
