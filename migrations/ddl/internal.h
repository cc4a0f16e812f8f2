/*
 * What the files of a schema change share.
 *
 * The plan holds the SQL, the settings that it runs under, and the tables as they were before. A
 * shard that has committed it has a mark beside its plan, written in the same transaction. The mark
 * holds the outcome that the others must match: the tables afterwards, and how ids were divided.
 */
#pragma once

#include "migrations/ddl/ddl.h"

/* One shard's part in one try. */
struct ddl_leg {
    struct session *session;
    struct session *lookout; /* sees who is in the session's way */
    json_t *mark;            /* as it was when the try began, or NULL */
    bool running;
    const char *before, *after; /* schema/ddl/survey.sql */
    struct map *map;            /* with the tables as the SQL has left them */
};

struct ddl {
    struct cluster *cluster;
    struct change *change;
    bool dry_run;

    /* What earlier tries had to wait for. */
    struct arena memory;
    const char *blocker;
    const char *locks; /* statements, the latest first */

    /* Of this try. */
    struct arena arena;
    struct ddl_leg *legs; /* by shard */
    size_t count;
    bool decided; /* some shard has a mark */
    json_t *outcome;
};

/* ddl.c */

/* Begins a try: connects to every shard, and reads the marks. */
MUST_CHECK bool ddl_muster(struct ddl *ddl, shardring_error **error);
MUST_CHECK bool ddl_mark(struct ddl *ddl, struct session *session, json_t *mark,
                         shardring_error **error);
/* Gives a session the application's search path and time zone, and gives it back its own. */
MUST_CHECK bool ddl_adopt_settings(struct ddl *ddl, struct session *session,
                                   shardring_error **error);
MUST_CHECK bool ddl_restore_settings(struct session *session, shardring_error **error);
void ddl_set_tables(struct map *map, const json_t *tables);

/* ddl_transaction.c: for cluster_retry. Runs the SQL on the shards that have no mark. */
bool ddl_transact(void *ddl, shardring_error **error);

/* ddl_checks.c: these work inside the legs' transactions. */

MUST_CHECK bool ddl_survey(struct ddl *ddl, struct session *session, const struct map *map,
                           const char **survey, shardring_error **error);
/* Follows the tables, refuses harm to their keys, and fits the guards. */
MUST_CHECK bool ddl_refit(struct ddl *ddl, struct ddl_leg *leg, shardring_error **error);
/* Refuses a change that has given a reference table different rows on different shards. */
MUST_CHECK bool ddl_compare_references(struct ddl *ddl, shardring_error **error);

/* ddl_ids.c: gives new sequences their ranges, and refuses ranges that have come to overlap. */
MUST_CHECK bool ddl_divide_ids(struct ddl *ddl, shardring_error **error);

/* ddl_index.c */

/* Given the server's refusal to run the SQL in a transaction, plans to run it outside of one. */
MUST_CHECK bool ddl_plan_concurrent(struct ddl *ddl, shardring_error **error);
/* Whether what some shards have done can be taken back. */
bool ddl_is_reversible(const struct ddl *ddl);
/* For cluster_retry. */
bool ddl_run_concurrent(void *ddl, shardring_error **error);
bool ddl_undo_concurrent(void *ddl, shardring_error **error);
