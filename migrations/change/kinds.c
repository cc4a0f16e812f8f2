/*
 * The table of the kinds of change. To add one, give it a row here and a value in enum change_kind.
 * Its stored name, and any new member of its plan, go into the tables of journal/entry.c.
 */
#include "migrations/change/kinds.h"

#include "migrations/change/lost_shard.h"
#include "migrations/change/phases.h"
#include "migrations/data/backfill.h"
#include "migrations/ddl/ddl.h"
#include "migrations/load/staged.h"

const struct kind_rules kinds[CHANGE_KIND_COUNT] = {
    [CHANGE_MOVES] = {"prepare", phases_run, .needs_owner = true, .follows_renames = true},
    [CHANGE_LOST] = {"prepare", lost_shard_finish, .needs_owner = false},
    [CHANGE_DDL] = {"ddl", ddl_finish, .needs_owner = true},
    [CHANGE_BACKFILL] = {"write", .write = &backfill_work, .needs_owner = true},
    [CHANGE_LOAD] = {"write", .write = &staged_work, .needs_owner = true, .follows_renames = true},
    [CHANGE_REFERENCE_LOAD] = {"write", write_finish_reference, .needs_owner = true},
};

bool kinds_finish(struct cluster *cluster, struct change *change, shardring_error **error)
{
    const struct kind_rules *rules = &kinds[change->kind];

    if (rules->finish)
        return rules->finish(cluster, change, error);

    struct write write = write_of(cluster, change, rules->write);
    return write_finish(&write, error);
}

const char *kinds_step(const struct change *change)
{
    for (size_t i = change->move_count; i-- > 0;)
        if (change->moves[i].step)
            return change->moves[i].step;
    return kinds[change->kind].first_step;
}
