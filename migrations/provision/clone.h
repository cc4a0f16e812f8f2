/* Making a new shard ready for its first rows. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/inspect.h"

/* The shard to copy from: of those that own tokens, one with the oldest server. */
struct session *clone_model(struct cluster *cluster, shardring_error **error);

struct schema_match {
    bool has_schema;          /* the new shard has some of the model's objects, so is not cloned */
    const char *missing;      /* the model's objects that it lacks */
    const char *unregistered; /* the model's tables whose rows nothing copies */
};

MUST_CHECK bool clone_compare(struct session *model, struct session *new_shard, struct arena *arena,
                              const struct map *map, struct schema_match *match,
                              shardring_error **error);

/*
 * Gives a new shard the shardring schema, the model's schema unless it has one, and the model's
 * grants. Repeatable.
 */
MUST_CHECK bool clone_schema(struct cluster *cluster, const char *shard, shardring_error **error);

/*
 * Copies tables whole, under one snapshot and in one transaction, and checksums them. Reference
 * tables replace what the target has; a local table that has rows there is left alone. From
 * then on the target gets every reference write.
 */
MUST_CHECK bool clone_tables(struct cluster *cluster, struct session *source,
                             struct session *target, const struct map *tables,
                             shardring_error **error);

/* pg_dump.c: getting a shard's schema from pg_dump. */

/* A pg_dump that can read `source` and write for `target`: its version lies between theirs. */
const char *pg_dump_find(struct arena *arena, const struct session *source,
                         const struct session *target, shardring_error **error);

/* The schema of `source`, without shardring's own, as plain SQL for `target`. */
const char *pg_dump_schema(struct arena *arena, struct session *source, struct session *target,
                           shardring_error **error);

/* fill.c: what a change does for its new shards before any move. Both calls can be repeated. */

MUST_CHECK bool fill_shards(struct cluster *cluster, int64_t change, shardring_error **error);
/* Fills them again if some shard has no record that they were filled, as after a failover. */
MUST_CHECK bool fill_confirm(struct cluster *cluster, int64_t change, shardring_error **error);
