/* Giving a query the list of the gateway's readers. */
#include "migrations/shard/gateway_readers.h"

#include "schema/sql.h"

const char *gateway_readers_with(struct arena *arena, const char *query)
{
    return format(arena,
                  "WITH gateway(name) AS (VALUES ('" GATEWAY_APPLICATION "')),"
                  " gateway_readers AS MATERIALIZED (%s) %s",
                  sql_shard_gateway_readers, query);
}
