/* Whether two shards have the same versions of their extensions. */
#pragma once

#include "migrations/shard/findings.h"

/* Compares those that both have. If `is_new`, `other` counts as having those that it lacks. */
MUST_CHECK bool extensions_compare(struct session *model, struct session *other, bool is_new,
                                   struct differences *found, shardring_error **error);
