/*
 * The table of the kinds of change. To add one, give it a row here and a value in enum change_kind.
 * Its stored name, and any new member of its plan, go into the tables of journal/entry.c.
 */
#include "migrations/change/kinds.h"

#include "migrations/change/lost_shard.h"
#include "migrations/change/phases.h"
#include "migrations/data/backfill.h"
#include "migrations/data/staged.h"
#include "migrations/ddl/ddl.h"

static bool backfill_on_survivors(struct cluster *cluster, struct change *change,
                                  shardring_error **error)
{
    return lockstep_finish_on_survivors(cluster, change, &backfill_work, error);
}

static bool load_on_survivors(struct cluster *cluster, struct change *change,
                              shardring_error **error)
{
    return lockstep_finish_on_survivors(cluster, change, &staged_work, error);
}

const struct kind_rules kinds[CHANGE_KIND_COUNT] = {
    [CHANGE_MOVES] = {"prepare", phases_run, .needs_owner = true, .follows_renames = true},
    [CHANGE_LOST] = {"prepare", lost_shard_finish, .needs_owner = false},
    [CHANGE_DDL] = {"ddl", ddl_finish, .needs_owner = true},
    [CHANGE_BACKFILL] = {"write", backfill_finish, backfill_on_survivors, .needs_owner = true},
    [CHANGE_LOAD] = {"write", staged_finish, load_on_survivors, .needs_owner = true,
                     .follows_renames = true},
    [CHANGE_REFERENCE_LOAD] = {"write", lockstep_finish_reference, .needs_owner = true},
};

const char *kinds_step(const struct change *change)
{
    for (size_t i = change->move_count; i-- > 0;)
        if (change->moves[i].step)
            return change->moves[i].step;
    return kinds[change->kind].first_step;
}
