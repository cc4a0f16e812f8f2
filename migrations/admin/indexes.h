/* Accepting, by name, that unique indexes and exclusion constraints hold on each shard only. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/*
 * Each takes names as SQL spells them, and changes nothing: it sets the `accepted` of `findings`,
 * for accept_store_all. A name that will not do is a problem.
 */
MUST_CHECK bool indexes_accept(struct cluster *cluster, const char *const *names, size_t count,
                               struct findings *findings, shardring_error **error);
MUST_CHECK bool indexes_forget(struct cluster *cluster, const char *const *names, size_t count,
                               struct findings *findings, shardring_error **error);
