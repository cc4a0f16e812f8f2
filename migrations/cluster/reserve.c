/* Making and dropping the tables that hold the reserves. */
#include "migrations/cluster/reserve.h"

#include "migrations/cluster/each_shard.h"
#include "schema/sql.h"

bool reserve_make(struct session *session, shardring_error **error)
{
    return session_run(session, sql_cluster_make_reserve, NULL, error);
}

void reserve_release(struct cluster *cluster, enum reserve last)
{
    /* A pg_dump would hold its lock on them for hours. */
    static const char *const drops[] = {
        [RESERVE_TO_ABORT] = "SET LOCAL lock_timeout = 200;"
                             " DROP TABLE IF EXISTS shardring.reserve_to_abort",
        [RESERVE_TO_CLOSE] = "SET LOCAL lock_timeout = 200;"
                             " DROP TABLE IF EXISTS shardring.reserve_to_abort,"
                             " shardring.reserve_to_close",
    };

    (void)!each_shard_run(cluster, SHARDS_CONNECTED_MEMBERS, drops[last], NULL, NULL);
}
