/* Building, copying and editing a map in memory. */
#include "router/map/map.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/text.h"

enum { DEFAULT_VNODES = 256 };

const char *const placement_names[] = {"balanced", "hashed", NULL};
const char *const table_role_names[] = {"sharded", "reference", "local", NULL};

int name_index(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (text_equal(names[i], name))
            return i;
    return -1;
}

static void shard_clear(struct shard *shard)
{
    for (size_t i = 0; i < shard->replica_count; i++)
        free(shard->replicas[i]);
    free(shard->replicas);
    free(shard->name);
    free(shard->address);
    free(shard->user);
}

static void table_clear(struct table *table)
{
    free(table->name);
    free(table->key);
}

static void pin_clear(struct pin *pin)
{
    free(pin->text);
    free(pin->shard);
}

struct map *map_new(void)
{
    struct map *map = calloc(1, sizeof *map);

    if (map)
        map->vnodes = DEFAULT_VNODES;
    return map;
}

void map_free(struct map *map)
{
    if (!map)
        return;
    for (size_t i = 0; i < map->shard_count; i++)
        shard_clear(&map->shards[i]);
    for (size_t i = 0; i < map->table_count; i++)
        table_clear(&map->tables[i]);
    for (size_t i = 0; i < map->pin_count; i++)
        pin_clear(&map->pins[i]);
    free(map->shards);
    free(map->tables);
    free(map->pins);
    ring_free(map->ring);
    free(map);
}

static bool copy_shard(struct map *copy, const struct shard *shard)
{
    bool ok = map_add_shard(copy, shard->name, shard->address, shard->user, shard->weight);

    for (size_t i = 0; ok && i < shard->replica_count; i++)
        ok = map_add_replica(&copy->shards[copy->shard_count - 1], shard->replicas[i]);
    return ok;
}

struct map *map_copy(const struct map *map)
{
    struct map *copy = map_new();
    bool ok = true;

    if (!copy)
        return NULL;
    memcpy(copy->cluster, map->cluster, sizeof copy->cluster);
    copy->epoch = map->epoch;
    copy->revision = map->revision;
    copy->placement = map->placement;
    copy->vnodes = map->vnodes;

    if (map->ring) {
        copy->ring = ring_build(map->ring->vnodes, map->ring->count);
        ok = copy->ring != NULL;
    }
    for (size_t i = 0; ok && i < map->shard_count; i++)
        ok = copy_shard(copy, &map->shards[i]);
    for (size_t i = 0; ok && i < map->table_count; i++) {
        const struct table *table = &map->tables[i];
        ok = map_add_table(copy, table->id, table->name, table->role, table->key, table->kind);
    }
    for (size_t i = 0; ok && i < map->pin_count; i++)
        ok = map_add_pin(copy, map->pins[i].key, map->pins[i].text, map->pins[i].shard);

    if (ok)
        return copy;
    map_free(copy);
    return NULL;
}

bool map_add_shard(struct map *map, const char *name, const char *address, const char *user,
                   double weight)
{
    struct shard shard = {.weight = weight}, *shards = NULL;

    if (text_set(&shard.name, name) && text_set(&shard.address, address) &&
        text_set(&shard.user, user))
        shards = reallocarray(map->shards, map->shard_count + 1, sizeof shard);
    if (!shards) {
        shard_clear(&shard);
        return false;
    }
    map->shards = shards;
    shards[map->shard_count++] = shard;
    return true;
}

bool map_add_replica(struct shard *shard, const char *address)
{
    char *copy = strdup(address), **replicas = NULL;

    if (copy)
        replicas = reallocarray(shard->replicas, shard->replica_count + 1, sizeof copy);
    if (!replicas) {
        free(copy);
        return false;
    }
    shard->replicas = replicas;
    replicas[shard->replica_count++] = copy;
    return true;
}

bool map_add_table(struct map *map, int id, const char *name, enum table_role role, const char *key,
                   uint32_t kind)
{
    struct table table = {.id = id, .role = role, .kind = kind}, *tables = NULL;

    if (text_set(&table.name, name) && text_set(&table.key, key))
        tables = reallocarray(map->tables, map->table_count + 1, sizeof table);
    if (!tables) {
        table_clear(&table);
        return false;
    }
    map->tables = tables;
    tables[map->table_count++] = table;
    return true;
}

bool map_add_pin(struct map *map, shardring_key key, const char *text, const char *shard)
{
    struct pin pin = {.key = key}, *pins = NULL;

    if (text_set(&pin.text, text) && text_set(&pin.shard, shard))
        pins = reallocarray(map->pins, map->pin_count + 1, sizeof pin);
    if (!pins) {
        pin_clear(&pin);
        return false;
    }
    map->pins = pins;
    pins[map->pin_count++] = pin;
    return true;
}

static void close_gap(void *items, size_t *count, size_t index, size_t size)
{
    char *gap = (char *)items + index * size;

    memmove(gap, gap + size, (--*count - index) * size);
}

void map_remove_shard(struct map *map, const struct shard *shard)
{
    const size_t index = (size_t)(shard - map->shards);

    shard_clear(&map->shards[index]);
    close_gap(map->shards, &map->shard_count, index, sizeof *shard);
    for (size_t i = 0; map->ring && i < map->ring->count; i++)
        if (map->ring->vnodes[i].shard > index)
            map->ring->vnodes[i].shard--;
}

void map_remove_table(struct map *map, const struct table *table)
{
    const size_t index = (size_t)(table - map->tables);

    table_clear(&map->tables[index]);
    close_gap(map->tables, &map->table_count, index, sizeof *table);
}

void map_remove_pin(struct map *map, const struct pin *pin)
{
    const size_t index = (size_t)(pin - map->pins);

    pin_clear(&map->pins[index]);
    close_gap(map->pins, &map->pin_count, index, sizeof *pin);
}

void map_set_ring(struct map *map, struct ring *ring)
{
    ring_free(map->ring);
    map->ring = ring;
}

struct shard *map_shard(const struct map *map, const char *name)
{
    for (size_t i = 0; i < map->shard_count; i++)
        if (strcmp(map->shards[i].name, name) == 0)
            return &map->shards[i];
    return NULL;
}

struct table *map_table(const struct map *map, const char *name)
{
    for (size_t i = 0; i < map->table_count; i++)
        if (strcmp(map->tables[i].name, name) == 0)
            return &map->tables[i];
    return NULL;
}

bool map_inherit_users(struct map *map, const struct map *known, const char *otherwise)
{
    for (size_t i = 0; i < map->shard_count; i++) {
        const struct shard *same = map_shard(known, map->shards[i].name);

        if (!text_set(&map->shards[i].user, same ? same->user : otherwise))
            return false;
    }
    return true;
}

bool map_take_users(struct map *map, const struct map *known)
{
    for (size_t i = 0; i < map->shard_count; i++) {
        const struct shard *same = map_shard(known, map->shards[i].name);

        if (same && !text_set(&map->shards[i].user, same->user))
            return false;
    }
    return true;
}
