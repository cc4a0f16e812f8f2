/* A first split, from shard a to shard b, held still so that a test can interfere with it. */
#pragma once

#include "tests/support/cluster/mover.h"

enum { NOTES = 200 };

/* `notes` has a row for each owner from 1 to NOTES, with the same id, and each on its own page. */
extern const char plain_notes[];

struct split {
    struct testbed *bed;
    struct database *a, *b;
    struct mover *mover;
    const char *moves; /* the condition that a row's owner is among the moving keys */
};

/* Shards the tables of `schema` by owner, and holds `add b` before `step`. `bed` may be NULL. */
struct split split_begin(struct testbed *bed, const char *schema, const char *step);

/* The first owner above `after` that moves, or that stays. */
int moving_key(const struct split *split, int after);
int staying_key(const struct split *split, int after);

/* A digest of the moving notes on a shard. */
const char *moving_notes(const struct split *split, struct database *shard);
int64_t count_moving_notes(const struct split *split, struct database *shard);
const char *body_on(struct database *shard, int owner);
bool is_cut_over(const struct split *split);

/* Waits until the mover is held, or says that it is waiting for `someone`. */
void await_standstill(const struct split *split, const char *someone);
/* Asserts that the split is over, with exactly these notes on b and none of them on a. */
void assert_moved(const struct split *split, const char *notes);

/* Lets a superuser's session write rows that its shard does not own, as the mover does. */
#define PAST_THE_GUARD \
    "SET LOCAL session_replication_role = replica; SET LOCAL shardring.mover = on;"

/*
 * Makes a copy that has yet to begin stick in its second chunk, until the returned session is
 * released.
 */
PGconn *stall_copy(const struct split *split);
void await_stalled_copy(const struct split *split);

/* Defines gate(), for triggers on shardring's own tables. It waits while advisory lock 7 is held.
 */
extern const char create_gate[];
void await_gate(struct database *shard);
