/*
 * Commits transactions on several shards as one write, without prepared transactions.
 *
 * The caller begins a transaction on each shard, does all the work, and checks all that a COMMIT
 * could refuse. Only then is any committed. The first commit decides: until it succeeds, the write
 * can be rolled back; afterwards it can only be finished. So each transaction must store what is
 * needed to repeat the write on a shard that misses it.
 */
#pragma once

#include "router/base/error.h"

enum outcome { OUTCOME_ROLLED_BACK, OUTCOME_FAILED, OUTCOME_IN_DOUBT, OUTCOME_COMMITTED };
extern const char *const outcome_names[];

/* One shard's side of the write. A caller makes it the first member of a struct of its own. */
struct commit_part {
    enum outcome outcome;
    struct commit_part *next;
};

/* Starts as {.commit = ..., .context = ...}. It allocates nothing. */
struct coordinator {
    /* Sends the part's COMMIT, and waits for it. Sets the error unless the part has committed. */
    enum outcome (*commit)(void *context, struct commit_part *part, shardring_error **error);
    void *context;
    bool decided; /* some shard has committed; true from the start if a write is being finished */
    struct commit_part *first, *last;
};

/* Adds a part whose transaction is ready. Parts commit in the order in which they were added. */
void coordinator_add(struct coordinator *coordinator, struct commit_part *part);

/*
 * Commits the parts, one at a time, and sets their outcomes. A failure stops it while the write is
 * not decided; the caller must then roll back the rest. Once the write is decided, every part is
 * tried. Returns the last part that was tried and has not committed, whose error is set; or NULL.
 */
MUST_CHECK struct commit_part *coordinator_commit(struct coordinator *coordinator,
                                                  shardring_error **error);
