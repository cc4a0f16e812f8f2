/*
 * Whether what is computed from ids works with the wide ones that a division gives. Most shards
 * start in the billions, where lpad(nextval('s')::text, 6, '0') gives every row the same number.
 */
#pragma once

#include "migrations/provision/sequences.h"
#include "migrations/shard/findings.h"

/*
 * It is a problem if something computes on a sequence's ids, and its bound does not say how wide
 * they may be. An expression that is tried with the highest ids, and fails, is a difference.
 * It looks at the sequences in `names`, which ends in NULL, or with NULL at all.
 */
MUST_CHECK bool widths_check(const struct map *map, const struct sequences *all, size_t count,
                             const char *const *names, struct findings *findings,
                             shardring_error **error);
/* The same for what the open transaction of the first of the shards has made or altered. */
MUST_CHECK bool widths_check_new(const struct map *map, const struct sequences *all, size_t count,
                                 struct findings *findings, shardring_error **error);

/*
 * Refuses a statement that computes on the ids of a sequence whose width is not stated. `cut` is
 * for schema/provision/cut_ids.sql, and has the oids of the session's shard.
 */
MUST_CHECK bool widths_require_stated(struct cluster *cluster, struct session *session,
                                      const char *cut, shardring_error **error);
