/* Making a new shard ready for its first rows. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"
#include "migrations/shard/inspect.h"

/* The shard to copy from: of those that own tokens, one with the oldest server. */
struct session *clone_model(struct cluster *cluster, shardring_error **error);

struct schema_match {
    bool has_schema;     /* the new shard has some of the model's tables, so is not cloned */
    const char *missing; /* the model's objects that it lacks, as a JSON array */
    const char *facts;   /* the JSON that ends schema/provision/objects.sql */
};

MUST_CHECK bool clone_compare(struct session *model, struct session *new_shard, struct arena *arena,
                              const struct map *map, struct schema_match *match,
                              shardring_error **error);

/*
 * Does what clone_schema would do, as far as `match` calls for, and leaves the transaction open as
 * cluster->trial. Unless the caller drops that, clone_schema commits it.
 */
MUST_CHECK bool clone_try(struct cluster *cluster, struct session *model, const char *shard,
                          const struct schema_match *match, shardring_error **error);
/* Rolls that back, if it is still open. */
void clone_drop_trial(struct cluster *cluster);

/*
 * Gives a new shard the shardring schema, the model's schema unless it has one, the model's grants,
 * its extensions' configuration rows and its settings. Repeatable.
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

/* The schema of `source`, without shardring's own or a provider's, as a script for `target`. */
const char *pg_dump_schema(struct arena *arena, struct session *source, struct session *target,
                           const struct schema_match *match, shardring_error **error);

/* restore.c: making the schema, in the caller's transaction. An error names the object. */

/* A dump as a JSON array of pieces, each with its `header` and its `sql`. */
const char *restore_split_dump(struct arena *arena, const char *dump);
MUST_CHECK bool restore_dump(struct session *session, const char *dump,
                             const struct schema_match *match, shardring_error **error);
/* Copies extensions' configuration rows, and notes the positions of undivided sequences. */
MUST_CHECK bool restore_contents(struct session *model, struct session *session,
                                 const struct schema_match *match, shardring_error **error);
/* Sets those positions, just before the commit: no rollback undoes that. */
MUST_CHECK bool restore_positions(struct session *session, shardring_error **error);

/* views.c: materialized views. */

enum views_stale {
    STALE_SHARDED, /* those that may read a sharded table */
    STALE_UNLIKE,  /* those over reference tables whose rows are not the model's */
    STALE_ALL
};

/* Refreshes the stale ones, and those that have rows only on `model`. Empties one that fails. */
MUST_CHECK bool views_refresh(struct cluster *cluster, struct session *session,
                              struct session *model, enum views_stale stale,
                              shardring_error **error);

/* Finds the materialized views that one shard lacks, or defines otherwise. */
MUST_CHECK bool views_compare(struct session *one, struct session *other, const struct map *map,
                              enum severity severity, struct findings *findings,
                              shardring_error **error);
/* Finds those that only one has populated, and those over reference tables whose rows differ. */
MUST_CHECK bool views_compare_rows(struct session *one, struct session *other,
                                   const struct map *map, struct findings *findings,
                                   shardring_error **error);

/* fill.c: what a change does for its new shards before any move. Both calls can be repeated. */

MUST_CHECK bool fill_shards(struct cluster *cluster, int64_t change, shardring_error **error);
/* Fills them again if some shard has no record that they were filled, as after a failover. */
MUST_CHECK bool fill_confirm(struct cluster *cluster, int64_t change, shardring_error **error);
