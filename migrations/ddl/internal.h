/*
 * What the files of a schema change share. It is one kind of write to every shard.
 *
 * The plan holds the SQL, the settings that it runs under, and the tables as they were before. The
 * commit record holds the effect that the other shards must match: the tables afterwards, and how
 * the ids of new sequences were divided.
 */
#pragma once

#include "migrations/data/attempt.h"
#include "migrations/shard/pause.h"

/* One shard's part in one attempt. */
struct ddl_part {
    struct session *session;
    bool committed; /* before this attempt */
    bool running;
    const char *before, *after; /* schema/ddl/survey.sql */
    struct map *map;            /* with the tables as the SQL has left them */
};

struct ddl {
    struct write write; /* first, so that the work's functions can find the rest */

    /* What earlier attempts had to wait for. */
    struct pause pause;
    struct arena memory;
    const char *locks; /* statements, the latest first */

    /* Of this attempt. */
    struct arena arena;
    struct ddl_part *parts; /* by shard */
    json_t *effect;         /* the commit record; NULL until some shard has run the SQL */
    bool repeats;           /* some shard has committed that effect */
};

/* transaction.c */

/* Runs the SQL on the shards that have no record, until no lock times out. For cluster_retry. */
bool transaction_keep_trying(void *ddl, shardring_error **error);
/* The `begin` and the `run` of the write's work. */
bool transaction_begin(struct write *write, struct write_part *part, shardring_error **error);
bool transaction_run(struct write *write, shardring_error **error);
void transaction_free(struct ddl *ddl);

/* effect.c: these work inside the parts' transactions. */

MUST_CHECK bool effect_survey(struct ddl *ddl, const struct ddl_part *part, const char **survey,
                              shardring_error **error);
/* Follows the tables, refuses harm to their keys, fits the guards, and compares the effect. */
MUST_CHECK bool effect_check(struct ddl *ddl, struct ddl_part *part, shardring_error **error);
/* Refuses a change that has given a reference table different rows on different shards. */
MUST_CHECK bool effect_compare_references(struct ddl *ddl, shardring_error **error);

/* new_sequences.c: gives new sequences their ranges, and refuses ranges that now overlap. */
MUST_CHECK bool new_sequences_divide(struct ddl *ddl, shardring_error **error);

/* concurrent_index.c */

/* Given the server's refusal to run the SQL in a transaction, plans to run it outside of one. */
MUST_CHECK bool concurrent_index_plan(struct write *write, shardring_error **error);
/* Whether the change is concurrent, and what some shards have done of it can be taken back. */
bool concurrent_index_is_reversible(const struct change *change);
/* For cluster_retry. */
bool concurrent_index_run(void *write, shardring_error **error);
bool concurrent_index_reverse(void *write, shardring_error **error);
