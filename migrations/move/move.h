/* One move: handing ranges and their rows from a source to a target. docs/design.md argues why. */
#pragma once

#include "migrations/cluster/journal.h"
#include "migrations/shard/copy_pipe.h"
#include "migrations/shard/inspect.h"
#include "migrations/shard/waiting.h"

enum step {
    STEP_MARK,
    STEP_COPY,
    STEP_CATCH_UP,
    STEP_VERIFY,
    STEP_ARM,
    STEP_CUT_OVER,
    STEP_SETTLE,
    STEP_PURGE,
    STEP_COUNT
};

/* In microseconds. A failover changes it, as any restart does. */
#define SERVER_STARTED "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::int8"

#define MOVES_START_OVER "every move must be located again"

/* What the moves of one change share. */
struct crew {
    struct cluster *cluster;
    struct change *change;
    int64_t max_rate;       /* for each move */
    enum step end;          /* the step before which moves stop */
    atomic_bool turn_taken; /* from arm to settle, by one move at a time */
    atomic_bool halted;     /* a move has failed, so the others stop */
    atomic_bool restarted;  /* a server has started anew, so it may have lost what any move did */
    bool starts_over;       /* after that, each move fails with MOVES_START_OVER */
    _Atomic int64_t started[MAX_SHARDS]; /* when each shard's server started, once it is known */
};

/* A relation that holds rows of a sharded table: the table itself, or a partition. */
struct leaf {
    const char *name;
    const struct shape *shape;
    const char *source_print, *target_print;
    int64_t next_block; /* -1 until the target has been emptied */
    int64_t end_block;
    int64_t rows, bytes; /* copied so far; once it is verified, as the checksum counted them */
    bool verified;
};

struct move {
    struct crew *crew;
    struct cluster *cluster;
    struct change_move *plan;
    enum step step, furthest;
    bool has_turn;
    int marks; /* how often this run has started the move */

    struct session *source, *target;
    struct session *source_lookout, *target_lookout; /* see who waits for those two */
    int64_t source_started, target_started;
    int64_t next_look;
    int64_t deadline; /* while the application waits for the cutover; else 0 */

    /* Read afresh from the shards whenever the move is taken up. */
    struct arena arena;
    const char *fence, *mark;
    struct shapes shapes;
    struct leaf *leaves;
    size_t leaf_count;
    int64_t floor; /* older transactions' log entries have all been shipped */

    /* Of the step last announced. */
    const char *step_name, *activity;
    struct meter meter;
    int64_t step_began, last_report, last_note;
    double fraction_before; /* of the step, done by an earlier mover */
};

/*
 * The ways to work on a move; each finds out from the shards where it stands, and is for
 * cluster_retry. `run` takes it up to the crew's end. `recover` only settles it if it has been cut
 * over, and disarms it otherwise. `undo` takes it back, or finishes it if it has been cut over.
 */
bool move_run(void *move, shardring_error **error);
bool move_recover(void *move, shardring_error **error);
bool move_undo(void *move, shardring_error **error);

struct move move_of(struct crew *crew, struct change_move *plan);
void move_release(struct move *move);
/* "moved" or "undone" once nothing is left to do; else "". */
const char *move_outcome(const struct change_move *plan);

/* The steps. */
bool move_mark(struct move *move, shardring_error **error);
bool move_copy(struct move *move, shardring_error **error);
bool move_catch_up(struct move *move, shardring_error **error);
bool move_verify(struct move *move, shardring_error **error);
bool move_arm(struct move *move, shardring_error **error);
bool move_cut_over(struct move *move, shardring_error **error);
bool move_settle(struct move *move, shardring_error **error);
bool move_purge(struct move *move, shardring_error **error);
