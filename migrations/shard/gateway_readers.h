/* The gateway's sessions on a shard. They only read, so a change does not wait long for them. */
#pragma once

#include "migrations/base/arena.h"

/* Their application_name. schema/shard/functions/9_commit_role.sql spells it too. */
#define GATEWAY_APPLICATION "shardring gateway"

/* The query, after a WITH clause that gives it schema/shard/gateway_readers.sql as a table. */
const char *gateway_readers_with(struct arena *arena, const char *query);
