/* Finding a registered table by a name as SQL spells it, without asking a server. */
#pragma once

#include "router/map/map.h"

/* A name without a schema means the table in `public`, or else the only one of that name. */
const struct table *table_named(const struct map *map, const char *name, shardring_error **error);
