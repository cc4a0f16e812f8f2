/* The preflight: refusing, before anything changes, all that can be known to fail. */
#pragma once

#include "migrations/plan/proposal.h"
#include "migrations/shard/findings.h"

/*
 * Checks every shard's database and the map's tables. What only a move would trip over is
 * reported as `move`. Where that is a mere warning, as in registering tables, only the tables that
 * are new to the shards are checked, if there are any.
 *
 * These functions fail only if they cannot look; what they see is in `findings`.
 */
MUST_CHECK bool preflight_cluster(struct cluster *cluster, enum severity move,
                                  struct findings *findings, shardring_error **error);

/* Checks all of the above, the new shards, and the rows that the plan parts or brings together. */
MUST_CHECK bool preflight_proposal(struct proposal *proposal, shardring_error **error);

/* Says what sharding changes for the application. */
void preflight_explain(struct findings *findings);

/* For the preflight's own files. */
MUST_CHECK bool preflight_run(struct session *session, const struct map *map, const char *check,
                              const char *const *params, enum severity move,
                              struct findings *findings, shardring_error **error);
MUST_CHECK bool preflight_newcomer(struct cluster *cluster, const struct shard *shard,
                                   struct findings *findings, shardring_error **error);
MUST_CHECK bool preflight_compare_tables(struct session *one, struct session *other,
                                         const struct map *map, enum severity severity,
                                         struct findings *findings, shardring_error **error);
/* That, and who may do what. */
MUST_CHECK bool preflight_compare(struct session *one, struct session *other, const struct map *map,
                                  enum severity severity, struct findings *findings,
                                  shardring_error **error);
