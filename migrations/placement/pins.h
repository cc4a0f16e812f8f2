/* Pins: finding a key's own, and naming it in a command. Pure. */
#pragma once

#include "migrations/base/arena.h"
#include "router/map/map.h"

/* The pin that holds this token, which may be another key's; or NULL. */
const struct pin *pin_at(const struct map *map, uint32_t token);
bool pin_is_hidden(const struct pin *pin);
/* Whether any is. */
bool pins_are_hidden(const struct map *map);
/* Whether two pins of one token are of one key, however each was spelt. A hidden key may be any. */
bool pin_same_key(const struct pin *one, const struct pin *other);

/* The key as one word of a shell's command, with no control character left in it. */
const char *pin_word(struct arena *arena, const struct pin *pin);
/* That word, after whatever options `pin` and `unpin` need to read it as this key. */
const char *pin_arguments(struct arena *arena, const struct map *map, const struct pin *pin);

/* Refuses `weights` (as for placement_place) if they remove a shard that has a pin. */
MUST_CHECK bool pins_check_weights(const struct map *map, const double *weights,
                                   shardring_error **error);
