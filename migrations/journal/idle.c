/* Refusing to begin while a change is open, or a shard is down or behind. */
#include "migrations/journal/idle.h"

#include "migrations/journal/behind.h"

bool idle_require(struct cluster *cluster, struct change **newest, shardring_error **error)
{
    struct change *change = NULL;
    bool idle = cluster_sync(cluster, error) && journal_read(cluster, &change, error);

    if (change_is_open(change)) {
        idle = fail(error, SHARDRING_MISUSE, "the change \"%s\" is still open", change->command);
        error_hint(error, "Finish it with `shardctl resume`, or undo it with `shardctl abort`.");
    }
    idle = idle && cluster_require_all(cluster, error) &&
           behind_check_all(cluster, change, error) && cluster_follow_renames(cluster, error);
    if (newest)
        *newest = change;
    else
        change_free(change);
    return idle;
}
