/* Which shard of which cluster a database is. */
#pragma once

#include <libpq-fe.h>

/* Asks a database which shard it is. A longer query may begin with the same columns. */
#define IDENTITY_QUERY "SELECT id, shard, format FROM shardring.cluster"
enum { IDENTITY_CLUSTER, IDENTITY_SHARD, IDENTITY_FORMAT };

enum identity { IS_NO_SHARD, IS_OTHER_CLUSTER, IS_OTHER_SHARD, IS_THAT_SHARD };

/* Compares the answer, which may be NULL, with the shard that was expected. */
enum identity identity_compare(const PGresult *answer, const char *cluster, const char *shard);
