/*
 * The checks that are one query on one database. To add one:
 *
 * 1. Write schema/check/NAME.sql. It follows the prelude in schema/shard/registered.sql, and gives
 *    a row for each finding, with the columns that findings_collect describes. Where an attempt
 *    can answer, prefer one: findings_try describes those.
 * 2. Add a line to the table in checks.c, which says where it runs, and what $2 and later ones are.
 *
 * What a schema must not have on several shards, unless it is accepted, goes in
 * schema/check/differences.sql instead.
 *
 * A check that needs two shards is C, in a file of this folder that preflight.c calls. Those files
 * are declared at the end.
 */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/placement/ring_diff.h"
#include "migrations/shard/findings.h"

enum check_place {
    ON_DATABASE = 1 << 0,     /* each shard, old or new, unless only new tables are checked */
    ON_SHARD = 1 << 1,        /* each shard that owns tokens */
    ON_NEW_SHARD = 1 << 2,    /* a new shard, unless it is the cluster's first */
    ON_READY_SCHEMA = 1 << 3, /* a new shard that has the tables already */
    ON_TRIED_SCHEMA = 1 << 4, /* a new shard, in a transaction that has cloned the schema */
    ON_FIRST_SPLIT = 1 << 5,  /* the only shard, before its first move */
    ON_DDL = 1 << 6           /* each shard, before a schema change commits there */
};

/* What a check can take as a parameter. */
enum check_value {
    VALUE_NONE,
    VALUE_IS_NEW, /* whether the shard is; checks_run sets it */

    /* ON_SHARD */
    VALUE_FIRST_TABLE_ID, /* of the tables that are being registered, or 0 */
    VALUE_MAX_PAUSE,
    VALUE_TOKENS,        /* that the shard owns now */
    VALUE_TARGET_FIRSTS, /* the planned ring, as in struct ring_arrays; "" without a plan */
    VALUE_TARGET_OWNERS,

    /* ON_NEW_SHARD */
    VALUE_MODEL_NEEDS, /* the results of schema/check/needs.sql */
    VALUE_OWN_NEEDS,
    VALUE_CLONING,

    VALUE_COUNT
};

struct check_input {
    const struct map *map;
    const struct map *new_tables; /* the part of the map that is being registered, or NULL */
    enum severity move;           /* of what only stands in the way of a move */
    enum severity parted;         /* of a foreign key whose rows will be on different shards */
    const char *values[VALUE_COUNT];
};

/* Runs the checks for any of `places`. Fails only if one cannot run. */
MUST_CHECK bool checks_run(unsigned places, struct session *session,
                           const struct check_input *input, struct findings *findings,
                           shardring_error **error);

/* Finds how the definitions of the map's tables differ between two shards. */
MUST_CHECK bool checks_compare_tables(struct session *one, struct session *other,
                                      const struct map *map, enum severity severity,
                                      struct findings *findings, shardring_error **error);
/* That, code, who may do what, materialized views, settings, extensions and collations. */
MUST_CHECK bool checks_compare(struct session *one, struct session *other, const struct map *map,
                               enum severity severity, struct findings *findings,
                               shardring_error **error);

/* Adds one shard's findings to those of all, and frees them. */
void checks_merge(struct findings *all, struct findings *own);

/* connections.c: the limits of a database, role or server that are too low for a plan. */

MUST_CHECK bool connections_check(struct cluster *cluster, const struct ring_diff *plan,
                                  struct findings *findings, shardring_error **error);

/* new_shard.c: whether a database can become a shard. */

MUST_CHECK bool new_shard_check(struct cluster *cluster, const struct shard *shard,
                                struct findings *findings, shardring_error **error);

/* leaving_shard.c: the rows that would be left behind on a shard that leaves the cluster. */

/*
 * Finds, on each shard that `after` lacks or gives no weight, the tables with rows that no move
 * takes and that no other shard has. What the operator may not read counts as having some.
 */
MUST_CHECK bool leaving_shard_check(struct cluster *cluster, const struct map *after,
                                    enum severity severity, struct findings *findings,
                                    shardring_error **error);

/* Once the moves are over: fails if there are such rows, which may have been written meanwhile. */
MUST_CHECK bool leaving_shard_require_empty(struct cluster *cluster, const struct map *after,
                                            shardring_error **error);

/* misplaced.c: tables that are to be sharded while some of their rows are on the wrong shard. */

/*
 * Finds such rows in the sharded tables of `added`, and prints the commands that bring them to
 * their shards. No row is lost if those fail halfway, run twice, or run under writes.
 */
MUST_CHECK bool misplaced_check(struct cluster *cluster, const struct map *added,
                                struct findings *findings, shardring_error **error);

/* unique_conflicts.c: equal values of a unique index that a move would bring to one shard. */

/* The rows that one shard has in a set of tokens. */
struct token_rows {
    struct session *session;
    const char *tokens;
};

/* Finds the conflicts among parts, on different shards, that are to end on one. */
MUST_CHECK bool unique_conflicts_find(const struct map *map, const struct token_rows *parts,
                                      size_t count, struct findings *findings,
                                      shardring_error **error);

/* Replaces a move's unique violation with an error that names both rows, if it can find them. */
void unique_conflicts_explain(const struct map *map, struct session *source, const char *tokens,
                              struct session *target, shardring_error **error);
