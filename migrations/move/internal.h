/* What the steps of a move use of each other. */
#pragma once

#include <inttypes.h>

#include "migrations/move/move.h"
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

/* move.c */

/* Connects to both shards, and finds out from them the step to go on from. */
MUST_CHECK bool move_locate(struct move *move, shardring_error **error);

/* ends.c: the sessions on the source and the target. */

MUST_CHECK bool move_connect_source(struct move *move, shardring_error **error);
MUST_CHECK bool move_connect_target(struct move *move, shardring_error **error);
void move_disconnect(struct move *move);
struct watch move_watch(struct move *move);
/* Fails if that shard knows that another operator has taken the change over, or ended it. */
MUST_CHECK bool move_check_tenure(struct move *move, struct session *session,
                                  shardring_error **error);
/* Takes the right to write on the target from any earlier mover, whose commit it waits for. */
MUST_CHECK bool move_raise_fence(struct move *move, shardring_error **error);
/* Begins a transaction on the target, as the mover that holds the fence. */
MUST_CHECK bool move_begin_target(struct move *move, shardring_error **error);

/* failover.c */

/*
 * Compares what the two shards remember, given the source's answer to ownership_ask_source. If the
 * move is past its cutover, sets its step. Otherwise disarms the target. Fails, once the shards
 * agree again, if a failover had lost the cutover on one of them.
 */
MUST_CHECK bool failover_reconcile(struct move *move, const char *set, shardring_error **error);
/* After a cutover that had to be repeated, keeps the rows that differ, and fails to tell of it. */
MUST_CHECK bool failover_keep_diverged(struct move *move, shardring_error **error);
/* Whether the target may have lost rounds since the mark. If so, the move is set to start again. */
bool failover_explains_clash(struct move *move);

/* mark.c: both work in the caller's transaction on the target, if there is one. */

MUST_CHECK bool move_announce_arrival(struct move *move, shardring_error **error);
/* Makes the move start again from a new mark. */
MUST_CHECK bool move_forget_copy(struct move *move, shardring_error **error);

/* progress.c */

void move_announce(struct move *move, const char *step, const char *activity);
/* Reports the meter, now and then. */
void move_progress(struct move *move, double fraction);
struct blocker_sink move_blockers(struct move *move);

/* ownership.c */

/*
 * Begins a transaction on the source in which no cutover can be under way, and answers as
 * ownership_of does. "" means that the move has been cut over.
 */
const char *ownership_ask_source(struct move *move, shardring_error **error);
MUST_CHECK bool strays_add(struct session *session, const struct change_move *plan,
                           shardring_error **error);
/* Drops all that a shard keeps about the move. */
MUST_CHECK bool move_forget(struct session *session, const struct change_move *plan,
                            shardring_error **error);

/* leaves.c: the tables as they were at the mark. */

/* Reads them from both shards, as a move begins. */
MUST_CHECK bool leaves_survey(struct move *move, shardring_error **error);
/* Notes where a leaf ends now, and stores on the target that its copy is still to start. */
MUST_CHECK bool leaf_rewind(struct move *move, struct leaf *leaf, shardring_error **error);
/* Reads what an earlier mover stored; none if the move is not marked. */
MUST_CHECK bool leaves_load(struct move *move, shardring_error **error);

/* Ordered by gravity. */
enum tables { TABLES_SAME, TABLES_GREW, TABLES_CHANGED };
MUST_CHECK bool leaves_compare(struct move *move, enum tables *tables, shardring_error **error);
/* Takes in new partitions, unverified. Fails, to be retried, if anything else has changed. */
MUST_CHECK bool leaves_follow(struct move *move, shardring_error **error);
bool fail_tables_changed(const struct move *move, shardring_error **error);
/* Fails unless both shards agree on columns and partitions, or come to within a moment. */
MUST_CHECK bool move_require_same_tables(struct move *move, shardring_error **error);

/* log.c */

/* In the caller's transaction on the source. */
MUST_CHECK bool log_create(struct move *move, shardring_error **error);
#define log_retire row_log_retire

/* copy.c */

/* Copies the leaf from where it has got to, first emptying the target if it has yet to start. */
MUST_CHECK bool copy_leaf(struct move *move, struct leaf *leaf, shardring_error **error);

/* catch_up.c */

struct round {
    int64_t entries, milliseconds;
    int64_t floor; /* for the next round */
};

/*
 * Makes the target equal to a new snapshot of the source, which stays open. Ending the round
 * drops the entries that it shipped.
 */
MUST_CHECK bool round_begin(struct move *move, struct round *round, shardring_error **error);
MUST_CHECK bool round_end(struct move *move, struct round *round, shardring_error **error);
/* Runs rounds until one is short, and describes that one. */
MUST_CHECK bool rounds_run(struct move *move, struct round *last, shardring_error **error);
/* Within transactions on both shards. Ships nothing if there are more than `limit` entries. */
MUST_CHECK bool round_ship(struct move *move, int64_t limit, int64_t *entries,
                           shardring_error **error);

/* blocks.c: walking a leaf in chunks that each take a moment. */

struct walk {
    int64_t end; /* blocks */
    int64_t stride, began;
    int64_t after; /* the end of the chunk in hand */
};

struct walk walk_between(int64_t first_block, int64_t end_block);
/* The condition on "t" for the next chunk's rows, or NULL after the last. */
const char *walk_next(struct walk *walk, struct arena *arena);
MUST_CHECK bool count_blocks(struct session *session, const char *leaf, int64_t *blocks,
                             shardring_error **error);

/* purge.c */

/* Deletes the move's rows from one leaf of a shard that must not own them. `tally` may be NULL. */
struct tally {
    int64_t blocks_done, blocks;
};
MUST_CHECK bool purge_leaf(struct move *move, struct session *session, const char *leaf,
                           const struct shape *shape, struct tally *tally, shardring_error **error);
/* The same for all leaves; then forgets the move on that shard. */
MUST_CHECK bool purge_shard(struct move *move, struct session *session, shardring_error **error);

/* undo.c */

/* Makes the source keep the ranges, unless they have been cut over. */
MUST_CHECK bool undo_source(struct move *move, bool *cut_over, shardring_error **error);

/* settle.c */

/* The next map, in which `owner` has the move's ranges. Only the move that has the turn may ask. */
struct map *move_next_map(const struct move *move, const char *owner);
/* Whether the cluster's ring gives the ranges to the target. */
bool move_is_published(const struct move *move);
/* Takes the ring of `next`, which may be NULL, and gives the map to the shards and the catalog. */
MUST_CHECK bool move_publish(struct move *move, struct map *next, shardring_error **error);
/* Makes an armed target the plain owner of the ranges. */
MUST_CHECK bool settle_target(struct move *move, shardring_error **error);
