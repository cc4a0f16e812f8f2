/* Keeping rows that can be neither served nor deleted, in tables named shardring.salvage_*. */
#pragma once

#include "migrations/shard/inspect.h"

struct salvage {
    const struct map *map;
    const char *tokens; /* of the rows */
    const char *label;  /* for the new tables' names; it must be new on that shard */
    const char *reason; /* ends the sentence "12 rows of orders ..." */
};

/* These work in the caller's transaction on `keeper`. */

/* Takes the rows out of their tables. Fails if the shard owns them. */
MUST_CHECK bool salvage_take(const struct salvage *salvage, struct session *keeper,
                             shardring_error **error);
/*
 * Copies the rows for which `other` has no equal. If `log_suffix` names logs that are in use on
 * `other`, the rows in them are passed over, since the writes that changed them are still there.
 */
MUST_CHECK bool salvage_unmatched(const struct salvage *salvage, struct session *keeper,
                                  struct session *other, const char *log_suffix,
                                  shardring_error **error);

/* Adds a sentence for each of the shard's tables that have the label. */
MUST_CHECK bool salvage_describe(struct session *keeper, const char *label, struct lines *sentences,
                                 shardring_error **error);
