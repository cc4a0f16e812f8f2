/* Getting a shard's schema from pg_dump. */
#pragma once

#include "migrations/shard/session.h"

/* A pg_dump that can read `source` and write for `target`: its version lies between theirs. */
const char *pg_dump_find(struct arena *arena, const struct session *source,
                         const struct session *target, shardring_error **error);

/* The schema of `source`, without shardring's own, as plain SQL for `target`. */
const char *pg_dump_schema(struct arena *arena, struct session *source, struct session *target,
                           shardring_error **error);
