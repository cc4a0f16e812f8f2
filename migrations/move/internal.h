/* What the steps of a move use of each other. */
#pragma once

#include <inttypes.h>

#include "migrations/move/move.h"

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

/* Puts the tokens into the shard's set "settled", "leaving" or "arriving"; with "", into none. */
MUST_CHECK bool ownership_assign(struct session *session, const char *tokens, const char *set,
                                 shardring_error **error);
/* The set that holds all the tokens, or "". Valid until the session's next statement. */
const char *ownership_of(struct session *session, const char *tokens, shardring_error **error);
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
/* Drops a shard's logs, unless a move still needs them. With `in_use`, outwaits their writers. */
MUST_CHECK bool log_retire(struct session *session, bool in_use, struct blocker_sink sink,
                           shardring_error **error);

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
