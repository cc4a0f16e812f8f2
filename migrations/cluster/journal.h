/*
 * The journal: what each change is meant to do, and how far it has come. Every shard keeps it, so
 * that any host can go on. It is no authority on a move's state; for that, the mover asks the
 * move's two shards.
 *
 * Entries and plans may quote users' data, so only the operator can read them. Other roles, and
 * the catalog, get an entry's summary, and no plan.
 */
#pragma once

#include "migrations/base/map_json.h"
#include "migrations/cluster/cluster.h"

enum change_kind {
    CHANGE_MOVES,
    CHANGE_LOST,
    CHANGE_DDL,
    CHANGE_BACKFILL,
    CHANGE_LOAD,
    CHANGE_REFERENCE_LOAD,
    CHANGE_KIND_COUNT
};

/* A change only moves down this list. */
enum change_state { CHANGE_RUNNING, CHANGE_ABORTING, CHANGE_DONE, CHANGE_ABORTED };

struct change_move {
    const char *name; /* unique in the cluster's history */
    const char *source, *target;
    struct ranges ranges;
    const char *tokens; /* the same, as an int8multirange */
    json_t *note;       /* its part of the entry: step, progress, outcome */
};

struct change {
    struct arena arena;
    enum change_kind kind;
    enum change_state state;
    json_t *entry; /* what `status` and `history` show */
    json_t *plan;  /* weights, pins, lost, moves, sql; NULL once the change is closed */
    struct change_move *moves;
    size_t move_count;

    /* Of this run only. */
    bool stored;      /* some shard is known to have it */
    bool resumed;     /* another run began it */
    bool keep_source; /* it stops before the purge */
};

struct plan_member {
    const char *name;
    json_type type;
};

/* What sets one kind of change apart. The table is in change.c. */
struct change_rules {
    const char *name;              /* as the journal has it */
    const char *first_step;        /* what `status` shows while no move has a step */
    bool needs_owner;              /* a shard that owns tokens must answer before it is taken up */
    bool follows_renames;          /* tables may have been renamed while it was stopped */
    struct plan_member members[6]; /* that its plan must have; the rest have no name */
    /* Takes an open change to its end; one that is aborting, if it can, to its beginning. */
    bool (*finish)(struct cluster *cluster, struct change *change, shardring_error **error);
};

extern const struct change_rules change_kinds[CHANGE_KIND_COUNT];

/* A change that is not yet written. Takes `plan`. */
struct change *change_create(enum change_kind kind, int64_t id, const char *command, json_t *plan);
void change_free(struct change *change);
bool change_is_open(const struct change *change);
int64_t change_id(const struct change *change);
void change_set_state(struct change *change, enum change_state state);

/*
 * The newest change that a connected shard or the catalog knows; NULL if there has been none. Gives
 * the pins of the cluster's map their keys, if this role may read them. Refuses a damaged journal.
 */
MUST_CHECK bool journal_read(struct cluster *cluster, struct change **change,
                             shardring_error **error);
/* The entries of all changes, oldest first. */
json_t *journal_history(struct cluster *cluster, shardring_error **error);
/*
 * Copies into the catalog the entries of the connected shards, and the (entry, id) rows of `more`.
 * With `rewind`, the catalog first forgets all from the newest of these on.
 */
MUST_CHECK bool journal_fetch(struct cluster *cluster, const PGresult *more, bool rewind,
                              shardring_error **error);

/* Gives each connected shard the past changes that it lacks, so that they outlast the others. */
MUST_CHECK bool journal_share(struct cluster *cluster, shardring_error **error);

/* Whether the catalog has whole entries, as in format 1. */
bool journal_catalog_is_old(struct catalog *catalog);
/*
 * Leaves only summaries in the catalog, and no pinned key. The connected shards of this format
 * first get the entries that they lack. It can be run again.
 */
MUST_CHECK bool journal_upgrade_catalog(struct cluster *cluster, shardring_error **error);

/* Blames a member of one column of a shard's journal. Returns false. */
bool journal_fail_damaged(const char *shard, int64_t id, const char *column, const char *member,
                          shardring_error **error);

/* Adds to an open change's entry its `step`, and who it is `held_by` if an operator is at work. */
void journal_describe(struct cluster *cluster, struct change *change);
int64_t entry_rows_moved(const json_t *entry);

/* Stores the change and a map on one shard, in one transaction. */
MUST_CHECK bool journal_store(const struct map *map, struct change *change, struct session *session,
                              shardring_error **error);
/*
 * Stores both on every shard, then in the catalog. With `all`, fails if a shard is out of reach.
 * A joining shard that lacks the schema is passed over.
 */
MUST_CHECK bool journal_write(struct cluster *cluster, struct change *change, bool all,
                              shardring_error **error);

/* Sets a member of the entry or of a move's note, taking `value`; NULL removes it. */
void journal_set(struct cluster *cluster, json_t *object, const char *name, json_t *value);
/* Lets `status` see the entry as it is now. Best effort. */
void journal_note(struct cluster *cluster, struct change *change);
/* Notes why the change stopped, in the catalog too, since the shards may be the reason. */
void journal_note_error(struct cluster *cluster, struct change *change,
                        const shardring_error *error);
