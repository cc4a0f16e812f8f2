/*
 * A change in memory: its entry, which says how far it has come, and its plan, which says what it
 * is meant to do. entry.h turns both into JSON and back. A text that is absent is NULL; the others
 * must last as long as the change, as those in its arena do.
 */
#pragma once

#include "migrations/base/map_json.h"

/* entry.c has the stored name of each kind, and change/kinds.c says how it is carried out. */
enum change_kind {
    CHANGE_MOVES,
    CHANGE_LOST,
    CHANGE_DDL,
    CHANGE_BACKFILL,
    CHANGE_LOAD,
    CHANGE_REFERENCE_LOAD,
    CHANGE_KIND_COUNT
};

/* A stored change only moves down this list. */
enum change_state { CHANGE_RUNNING, CHANGE_ABORTING, CHANGE_DONE, CHANGE_ABORTED };

enum move_outcome {
    MOVE_UNFINISHED,
    MOVE_MOVED,
    MOVE_UNDONE,
    MOVE_KEPT, /* the source is lost, and the armed target keeps the tokens */
    MOVE_LOST  /* the shard that owned the tokens is lost */
};

struct change_move {
    const char *source, *target;

    /* In the plan. */
    const char *name; /* unique in the cluster's history */
    struct ranges ranges;
    const char *tokens; /* the same, as an int8multirange */

    /* In the entry. While workers run, set these with JOURNAL_SET. */
    enum move_outcome outcome;
    const char *step, *blocked_by; /* only to be shown: the two shards say where a move stands */
    double progress;               /* of the step; 0 if it is not known */
    int64_t backlog, rows, bytes;  /* -1 until they have been counted */
};

/* Names in order, each with a number if it needs one. Starts as {0}. */
struct name_list {
    struct named {
        const char *name;
        int64_t number;
    } * items;
    size_t count;
};

struct change {
    struct arena arena;

    /* The entry. */
    int64_t id;
    enum change_kind kind;
    enum change_state state;
    int64_t serial; /* rises each time that the entry is stored */
    int64_t tenure; /* 0 until a `resume` takes the moves over */
    const char *command, *operator_name;
    const char *started, *noted, *ended; /* times */
    const char *error, *cause;           /* why it last stopped; the cause quotes no data */
    bool is_summary;                     /* only the public part of the entry is known */
    bool filled;                         /* the new shards are filled; no move starts before */
    struct change_limits {
        int64_t jobs, max_rate, max_pause; /* `jobs` is 0 until the change first runs */
    } limits;
    struct {
        int64_t bytes, milliseconds; /* of the slowest worker; 0 unless they were measured */
    } pace;
    struct change_move *moves;
    size_t move_count;
    const char *concurrent;    /* the statement of a schema change that runs in no transaction */
    bool refused;              /* a shard has refused its part of a write */
    struct name_list left_out; /* the shards that go without their part */

    /* The plan. A closed change has none, and only the operator can read it. */
    bool has_plan;
    /* The shards' names and weights and the pins to reach; the tables before a schema change. */
    struct map *target;
    bool leave_unregistered;  /* a leaving shard may have rows in tables that are not registered */
    const char *accepted;     /* all differences that the cluster is to remember, as JSON */
    const char *accept;       /* the kinds of difference that a schema change may bring */
    struct name_list lost;    /* the shards that are given up */
    const char *sql;          /* of a schema change or a backfill; it must be UTF-8 */
    const char *assigned;     /* the unique columns that a backfill gives values, as JSON */
    const char *settings;     /* for the server's json_each_text */
    bool refreshes;           /* the backfill refreshes a materialized view */
    int64_t table;            /* the id of a load's table */
    struct name_list columns; /* of a load, quoted for SQL */
    struct name_list chunks;  /* each shard, with the number of chunks that a load staged there */

    /* Of this run only. */
    char clock[sizeof "2000-01-01T00:00:00Z"]; /* the text of `noted`, which changes often */
    bool stored;                               /* some shard is known to have it */
    bool made;                                 /* every shard has made the schema change */
    bool resumed;                              /* another run began it */
    bool keep_source;                          /* it stops before the purge */

    /* For entry.c alone: the JSON, which also holds the members that have no field here. */
    json_t *entry, *plan;
};

/*
 * A change that is not yet stored, whose plan is to reach `target`, with no moves. `previous` is
 * the newest change so far, or NULL. The caller sets the rest of the plan.
 */
struct change *change_new(enum change_kind kind, const struct change *previous, const char *command,
                          const struct map *target);
void change_free(struct change *change);

/* These two take NULL for "there has been no change". */
int64_t change_id(const struct change *change);
static inline bool change_is_open(const struct change *change)
{
    return change && change->state < CHANGE_DONE;
}

void change_set_state(struct change *change, enum change_state state);
/* Raises the serial and notes the time, as is due whenever the entry is stored. */
void change_stamp(struct change *change);
/* Notes the error's message, and a cause that quotes no data. Either may be NULL. */
void change_set_error(struct change *change, const shardring_error *error, const char *cause);

/* Adds a move with no fields set. It is valid until the next one is added. */
struct change_move *change_add_move(struct change *change);
/* Adds a move to the plan, with copies of these. */
void change_plan_move(struct change *change, const char *name, const char *source,
                      const char *target, const struct ranges *ranges);
/* 0 for a shard that is to leave. */
double change_weight(const struct change *change, const char *shard);
bool change_loses(const struct change *change, const char *shard);
int64_t change_rows_moved(const struct change *change);

/* Copies `name` into the arena. */
void name_list_add(struct name_list *list, struct arena *arena, const char *name, int64_t number);
/* NULL if the name is not in the list. */
const struct named *name_list_find(const struct name_list *list, const char *name);
