/*
 * The shardring schema that a dump of a shard's schema brings along. It belongs to no cluster, yet
 * its constants claim that shard's tokens, and it may be of an older format.
 */
#pragma once

#include "migrations/shard/findings.h"

MUST_CHECK bool dumped_find(struct session *session, bool *found, shardring_error **error);

/* Of a database that has one: finds what would be lost with it. */
MUST_CHECK bool dumped_check(struct session *session, struct findings *findings,
                             shardring_error **error);

/*
 * In the caller's transaction, puts a fresh schema in its place, if there is one. The guards go
 * with it, and the users' objects that call its functions then call the new ones.
 */
MUST_CHECK bool dumped_replace(struct session *session, shardring_error **error);
