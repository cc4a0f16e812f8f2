/* Refusing a write that puts a value of a unique index on two shards, before any of them commits.
 */
#pragma once

#include "migrations/data/write.h"

#define SQLSTATE_UNIQUE_VIOLATION "23505"

/* Ends the parts' work on rows, as a commit would, and leaves them under shardctl's settings. */
MUST_CHECK bool unique_finish_rows(struct write *write, shardring_error **error);

/* For a write that has given values to these columns, a list as for COPY, of one table of `map`. */
MUST_CHECK bool unique_require(struct write *write, const struct map *map, int64_t id,
                               const char *columns, shardring_error **error);

/* Turns a judge's `assigned` on that shard into what the next call takes, on any shard. */
const char *unique_name_columns(struct session *session, struct arena *arena, const struct map *map,
                                const char *assigned, shardring_error **error);
/* unique_require for each of those tables. */
MUST_CHECK bool unique_require_each(struct write *write, const struct map *map, const char *named,
                                    shardring_error **error);
