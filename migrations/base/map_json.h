/* A map as JSON, which is how the shards and the journal keep one. It holds no user. */
#pragma once

#include <jansson.h>

#include "migrations/base/arena.h"
#include "router/map/map.h"

/* Every role can read it on the shards, so it hides the pinned keys. */
json_t *map_to_json(const struct map *map);
json_t *replicas_to_json(const struct shard *shard);
json_t *tables_to_json(const struct map *map);
json_t *pins_to_json(const struct map *map);
/* [[first, last], ...] */
json_t *ranges_to_json(const struct ranges *ranges);

/* The text of `json`, which it releases. */
char *json_text(struct arena *arena, json_t *json);
/* An object's members: "" and 0 where they are missing. */
const char *json_get_string(const json_t *object, const char *name);
int64_t json_get_integer(const json_t *object, const char *name);
/* A string, even from text that is not UTF-8, as an old server's message may be. */
json_t *json_any_string(const char *text);
