/* The kinds of change, and how each is carried out. */
#pragma once

#include "migrations/journal/journal.h"

struct kind_rules {
    const char *first_step; /* what `status` shows while no move has a step */
    /* Takes an open change to its end; one that is aborting, if it can, back to its beginning. */
    change_work *finish;
    /* Runs before shards are given up as lost while this change is open. May be NULL. */
    change_work *finish_on_survivors;
    bool needs_owner;     /* a shard that owns tokens must answer before it is resumed */
    bool follows_renames; /* tables may have been renamed while it was stopped */
};

extern const struct kind_rules kinds[CHANGE_KIND_COUNT];

/* The step that an open change has reached, as `status` shows it. */
const char *kinds_step(const struct change *change);
