/* Telling pinned keys apart, and spelling them so that a hint can be pasted into a shell. */
#include "migrations/placement/pins.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/base/shell.h"
#include "router/map/token.h"

enum { PINS_NAMED = 10 };

const struct pin *pin_at(const struct map *map, uint32_t token)
{
    for (size_t i = 0; i < map->pin_count; i++)
        if (map->pins[i].key.token == token)
            return &map->pins[i];
    return NULL;
}

bool pin_is_hidden(const struct pin *pin)
{
    return strcmp(pin->text, PIN_HIDDEN) == 0;
}

bool pins_are_hidden(const struct map *map)
{
    for (size_t i = 0; i < map->pin_count; i++)
        if (pin_is_hidden(&map->pins[i]))
            return true;
    return false;
}

/* One spelling for each key. The text has passed key_parse, so only a minus sign matters of its
 * punctuation. */
static const char *plain_spelling(struct arena *arena, const struct pin *pin)
{
    if (pin->key.kind == SHARDRING_KEY_TEXT)
        return pin->text;

    char *digits = arena_array(arena, strlen(pin->text) + 2, 1), *end = digits;
    for (const unsigned char *in = (const unsigned char *)pin->text; *in; in++)
        if (isalnum(*in))
            *end++ = (char)tolower(*in);
    if (pin->key.kind == SHARDRING_KEY_UUID)
        return digits;

    const int base = digits[1] == 'x' ? 16 : digits[1] == 'o' ? 8 : digits[1] == 'b' ? 2 : 10;
    const unsigned long long size = strtoull(base == 10 ? digits : digits + 2, NULL, base);
    return format(arena, "%s%llu", size > 0 && strchr(pin->text, '-') ? "-" : "", size);
}

bool pin_same_key(const struct pin *one, const struct pin *other)
{
    SCOPED_ARENA arena = {0};
    return one->key.kind == other->key.kind &&
           (pin_is_hidden(one) || pin_is_hidden(other) ||
            strcmp(plain_spelling(&arena, one), plain_spelling(&arena, other)) == 0);
}

const char *pin_word(struct arena *arena, const struct pin *pin)
{
    return shell_word(arena, pin->text);
}

const char *pin_arguments(struct arena *arena, const struct map *map, const struct pin *pin)
{
    const bool like_option = pin->text[0] == '-' && !isdigit((unsigned char)pin->text[1]);
    bool own_kind = false, other_kind = false;

    for (size_t i = 0; i < map->table_count; i++) {
        own_kind |= map->tables[i].kind == pin->key.kind;
        other_kind |= map->tables[i].kind && map->tables[i].kind != pin->key.kind;
    }
    return format(
        arena, "%s%s%s",
        own_kind && !other_kind ? "" : format(arena, "--type %s ", key_kind_name(pin->key.kind)),
        like_option ? "-- " : "", pin_word(arena, pin));
}

bool pins_check_weights(const struct map *map, const double *weights, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct lines detail = {0};
    const struct pin *first = NULL;
    size_t count = 0;

    for (const struct pin *pin = map->pins; pin && pin < map->pins + map->pin_count; pin++) {
        const struct shard *shard = map_shard(map, pin->shard);

        if (shard && weights[shard - map->shards] > 0)
            continue;
        first = first ? first : pin;
        if (++count <= PINS_NAMED)
            lines_add(&detail, "Key %s is pinned to shard \"%s\".", pin_word(&arena, pin),
                      pin->shard);
    }
    if (!first)
        return true;
    if (count > PINS_NAMED)
        lines_add(&detail, "`shardctl status` lists the other %zu.", count - PINS_NAMED);

    const char *key = pin_arguments(&arena, map, first);
    fail(error, SHARDRING_MISUSE, "cannot remove shard \"%s\" while a key is pinned to it",
         first->shard);
    error_detail(error, "%s", lines_finish(&detail, &arena));
    error_hint(error, "First run `shardctl pin %s OTHER` or `shardctl unpin %s`%s.", key, key,
               count > 1 ? ", and likewise for each other key" : "");
    return false;
}
