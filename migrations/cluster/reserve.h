/*
 * Disk that a change holds on its shards, and gives back when it must end. Ending a change writes
 * to the journal and the system catalog, which a full disk would refuse; dropping a table needs no
 * room.
 */
#pragma once

#include "migrations/cluster/cluster.h"

/* There are two, since the undo's VACUUM may use up the first. */
enum reserve { RESERVE_TO_ABORT, RESERVE_TO_CLOSE };

/* Makes both. In a transaction that fails, the rollback gives them back. */
MUST_CHECK bool reserve_make(struct session *session, shardring_error **error);
/* Gives back those up to `last`, on each shard that can do so at once. One that stays does no harm.
 */
void reserve_release(struct cluster *cluster, enum reserve last);
