/* For the journal's own files: the entries of all changes, on the shards and in the catalog. */
#pragma once

#include "migrations/cluster/entry.h"

/* Stores the entry's summary in the catalog. */
MUST_CHECK bool history_keep(struct catalog *catalog, const json_t *entry, shardring_error **error);
