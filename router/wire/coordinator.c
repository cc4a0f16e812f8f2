/* The order of the commits of a write on several shards, and the outcome on each. */
#include "router/wire/coordinator.h"

const char *const outcome_names[] = {"rolled back", "failed", "in doubt", "committed"};

void coordinator_add(struct coordinator *coordinator, struct commit_part *part)
{
    *part = (struct commit_part){OUTCOME_ROLLED_BACK, NULL};
    if (coordinator->last)
        coordinator->last->next = part;
    else
        coordinator->first = part;
    coordinator->last = part;
}

struct commit_part *coordinator_commit(struct coordinator *coordinator, shardring_error **error)
{
    struct commit_part *missed = NULL;

    for (struct commit_part *part = coordinator->first; part; part = part->next) {
        part->outcome = coordinator->commit(coordinator->context, part, error);
        if (part->outcome == OUTCOME_COMMITTED)
            coordinator->decided = true;
        else
            missed = part;
        /* A first commit that is in doubt may have failed, and then no other may succeed. */
        if (!coordinator->decided)
            break;
    }
    return missed;
}
