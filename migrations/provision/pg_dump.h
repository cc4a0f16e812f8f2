/* Getting a shard's schema from pg_dump. */
#pragma once

#include "migrations/shard/session.h"

/* A pg_dump that can read `source` and write for `target`: their versions must lie either side. */
const char *dump_find_program(struct arena *arena, const struct session *source,
                              const struct session *target, shardring_error **error);

/* The schema of `source`, less shardring's own, as plain SQL for `target`. */
const char *dump_schema(struct arena *arena, struct session *source, struct session *target,
                        shardring_error **error);
