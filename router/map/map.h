/* The map of a cluster: its shards, its ring and its tables, as of one revision. */
#pragma once

#include "router/map/ring.h"

enum { MAX_SHARDS = 4096, MAX_NAME_LENGTH = 40, CLUSTER_ID_LENGTH = 36 };

enum placement { PLACEMENT_BALANCED, PLACEMENT_HASHED };
enum table_role { TABLE_SHARDED, TABLE_REFERENCE, TABLE_LOCAL };

/* By value, as stored and as typed; each list ends with NULL. */
extern const char *const placement_names[];
extern const char *const table_role_names[];
/* The place of `name` in such a list, or -1. */
int name_index(const char *const *names, const char *name);

struct shard {
    char *name;
    char *address; /* libpq keywords, with no user and no password */
    char *user;    /* or NULL. Kept in the catalog, never on the shards */
    double weight;
    char **replicas; /* addresses */
    size_t replica_count;
};

struct table {
    int id;     /* names its log and trigger function on the shards */
    char *name; /* with its schema, quoted as SQL needs it */
    enum table_role role;
    char *key;     /* the column's bare name; NULL unless sharded */
    uint32_t kind; /* SHARDRING_KEY_*; 0 unless sharded */
};

/* Stands for a pin's key wherever others than the operator could read it. */
#define PIN_HIDDEN "(hidden)"

/* A key that the operator has placed. The ring already gives its token to that shard. */
struct pin {
    shardring_key key;
    char *text; /* as typed, or PIN_HIDDEN */
    char *shard;
};

struct map {
    char cluster[CLUSTER_ID_LENGTH + 1]; /* a uuid */
    int64_t epoch;                       /* rises when tokens change owner */
    int64_t revision;                    /* rises when anything changes; the higher map is newer */
    enum placement placement;
    int vnodes; /* per unit of weight, under hashed placement */

    struct shard *shards; /* in the order in which they joined */
    size_t shard_count;
    struct ring *ring; /* NULL until there is a shard */
    struct table *tables;
    size_t table_count;
    struct pin *pins;
    size_t pin_count;
};

/* The functions that allocate return NULL or false if memory runs out, and copy what they keep. */
struct map *map_new(void);
struct map *map_copy(const struct map *map);
void map_free(struct map *map);

MUST_CHECK bool map_add_shard(struct map *map, const char *name, const char *address,
                              const char *user, double weight);
MUST_CHECK bool map_add_replica(struct shard *shard, const char *address);
MUST_CHECK bool map_add_table(struct map *map, int id, const char *name, enum table_role role,
                              const char *key, uint32_t kind);
MUST_CHECK bool map_add_pin(struct map *map, shardring_key key, const char *text,
                            const char *shard);

/* Removes a shard that owns no token, and renumbers those after it. */
void map_remove_shard(struct map *map, const struct shard *shard);
void map_remove_table(struct map *map, const struct table *table);
void map_remove_pin(struct map *map, const struct pin *pin);
/* Takes `ring`, and frees the one before it. */
void map_set_ring(struct map *map, struct ring *ring);

/* NULL if there is none of that name. */
struct shard *map_shard(const struct map *map, const char *name);
struct table *map_table(const struct map *map, const char *name);

/* Gives each shard of `map` the user that it has in `known`, or else `otherwise` (may be NULL). */
MUST_CHECK bool map_inherit_users(struct map *map, const struct map *known, const char *otherwise);
/* The same, but a shard that is not in `known` keeps the user that it has. */
MUST_CHECK bool map_take_users(struct map *map, const struct map *known);
