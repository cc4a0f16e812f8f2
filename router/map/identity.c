/* Comparing what a database says that it is with what the map says. */
#include "router/map/identity.h"

#include <string.h>

enum identity identity_compare(const PGresult *answer, const char *cluster, const char *shard)
{
    if (PQntuples(answer) != 1)
        return IS_NO_SHARD;
    if (strcmp(PQgetvalue(answer, 0, IDENTITY_CLUSTER), cluster) != 0)
        return IS_OTHER_CLUSTER;
    return strcmp(PQgetvalue(answer, 0, IDENTITY_SHARD), shard) == 0 ? IS_THAT_SHARD
                                                                     : IS_OTHER_SHARD;
}
