/* The kinds of change, and how each is carried out. */
#pragma once

#include "migrations/data/write.h"

struct kind_rules {
    const char *first_step; /* what `status` shows while no move has a step */
    /* One of these two: a function for kinds_finish, or the work of a write to every shard. */
    change_work *finish;
    const struct write_work *write;
    bool needs_owner;     /* a shard that owns tokens must answer before it is resumed */
    bool follows_renames; /* tables may have been renamed while it was stopped */
};

extern const struct kind_rules kinds[CHANGE_KIND_COUNT];

/* Takes an open change to its end; one that is aborting, if it can, back to its beginning. */
MUST_CHECK bool kinds_finish(struct cluster *cluster, struct change *change,
                             shardring_error **error);
/* The step that an open change has reached, as `status` shows it. */
const char *kinds_step(const struct change *change);
