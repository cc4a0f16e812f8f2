/* Checking a change of weights, placing by hash, and keeping pins where they are. */
#include "migrations/placement/placement.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/placement/by_weight.h"
#include "migrations/placement/pins.h"

bool placement_check_weight(const char *shard, double weight, shardring_error **error)
{
    if (weight >= MIN_WEIGHT && weight <= MAX_WEIGHT)
        return true;
    fail(error, SHARDRING_MISUSE, "cannot give shard \"%s\" the weight %g", shard, weight);
    error_detail(error, "A weight is a number from %g to %g.", MIN_WEIGHT, MAX_WEIGHT);
    return error_hint(error, "Only the ratios matter: weight 2 gets twice the keys of weight 1.");
}

static bool check_weights(const struct map *map, const double *weights, shardring_error **error)
{
    size_t staying = 0;

    for (size_t i = 0; i < map->shard_count; i++) {
        if (weights[i] == 0)
            continue;
        if (!placement_check_weight(map->shards[i].name, weights[i], error))
            return false;
        staying++;
    }
    if (staying > 0)
        return true;
    fail(error, SHARDRING_MISUSE, "cannot remove the last shard");
    error_detail(error, "Its rows would have nowhere to go.");
    return error_hint(error, "Add another shard first: shardctl add NAME DSN");
}

struct named_shard {
    const char *name;
    uint32_t shard;
};

static int compare_names(const void *left, const void *right)
{
    const struct named_shard *a = left, *b = right;

    return strcmp(a->name, b->name);
}

/* NULL if a name comes twice. */
static const struct named_shard *sort_names(struct arena *arena, const struct map *map,
                                            shardring_error **error)
{
    struct named_shard *names = arena_array(arena, map->shard_count, sizeof *names);

    for (uint32_t shard = 0; shard < map->shard_count; shard++)
        names[shard] = (struct named_shard){map->shards[shard].name, shard};
    qsort(names, map->shard_count, sizeof *names, compare_names);
    for (size_t i = 1; i < map->shard_count; i++) {
        if (strcmp(names[i - 1].name, names[i].name) == 0) {
            fail(error, SHARDRING_MISUSE, "there is already a shard named \"%s\"", names[i].name);
            error_hint(error, "Choose another name.");
            return NULL;
        }
    }
    return names;
}

/* By token, keeping the order of equal ones. A radix sort, since there may be millions. */
static void sort_vnodes(struct arena *arena, struct vnode *vnodes, size_t count)
{
    struct vnode *from = vnodes, *to = arena_array(arena, count, sizeof *to);

    for (unsigned shift = 0; shift < 32; shift += 8) {
        size_t starts[257] = {0};

        for (size_t i = 0; i < count; i++)
            starts[(from[i].token >> shift & 255) + 1]++;
        for (size_t digit = 1; digit < LENGTH(starts); digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[starts[from[i].token >> shift & 255]++] = from[i];

        struct vnode *sorted = to;
        to = from;
        from = sorted;
    }
}

static uint64_t point_count(const struct map *map, double weight)
{
    return weight > 0 ? (uint64_t)fmax(1, round(map->vnodes * weight)) : 0;
}

static void hash_points(struct arena *arena, struct named_shard owner, struct vnode *points,
                        size_t count)
{
    const size_t size = strlen(owner.name) + sizeof "#18446744073709551615";
    char *label = arena_array(arena, size, 1);

    for (size_t i = 0; i < count; i++) {
        const size_t length = (size_t)snprintf(label, size, "%s#%zu", owner.name, i + 1);

        points[i] = (struct vnode){shardring_key_text(label, length).token, owner.shard};
    }
}

static struct ring *place_hashed(struct arena *arena, const struct map *map,
                                 const struct named_shard *names, const double *weights,
                                 const bool *partners, shardring_error **error)
{
    uint64_t total = 0;

    if (partners) {
        fail(error, SHARDRING_MISUSE, "cannot choose the shards to trade with");
        error_detail(error, "Under hashed placement, a shard's name and weight fix its tokens.");
        error_hint(error, "Leave out --from; it needs balanced placement.");
        return NULL;
    }
    for (size_t i = 0; i < map->shard_count; i++)
        total += point_count(map, weights[i]);
    if (total > MAX_VNODES) {
        fail(error, SHARDRING_MISUSE, "the ring would have too many virtual nodes");
        error_detail(error, "At %d for each unit of weight it needs %llu, and the limit is %d.",
                     map->vnodes, (unsigned long long)total, MAX_VNODES);
        error_hint(error, "Use smaller weights.");
        return NULL;
    }

    /* In order of name, so that the first name wins a token that two points share. */
    struct vnode *points = arena_array(arena, (size_t)total, sizeof *points);
    size_t count = 0;

    for (size_t i = 0; i < map->shard_count; i++) {
        const size_t own = (size_t)point_count(map, weights[names[i].shard]);

        hash_points(arena, names[i], points + count, own);
        count += own;
    }
    sort_vnodes(arena, points, count);
    return must(ring_build(points, count));
}

static const struct vnode *sort_pins(struct arena *arena, const struct map *map)
{
    struct vnode *pins = arena_array(arena, map->pin_count, sizeof *pins);

    for (size_t i = 0; i < map->pin_count; i++) {
        pins[i].token = map->pins[i].key.token;
        pins[i].shard = (uint32_t)(map_shard(map, map->pins[i].shard) - map->shards);
    }
    sort_vnodes(arena, pins, map->pin_count);
    return pins;
}

/* Drops the ranges that are nothing but pins, so that they have no effect on the trades. */
static struct ring *remove_pins(struct arena *arena, const struct ring *ring,
                                const struct vnode *pins, size_t pin_count)
{
    struct vnode *kept = arena_array(arena, ring->count, sizeof *kept);
    size_t count = 0, next = 0;

    for (size_t i = 0; i < ring->count; i++) {
        const size_t first = next;

        while (next < pin_count && pins[next].token <= ring->vnodes[i].token)
            next++;
        if (next - first < range_width(ring_range(ring, i)))
            kept[count++] = ring->vnodes[i];
    }
    return must(ring_build(kept, count));
}

static struct ring *add_pins(struct arena *arena, const struct ring *ring, const struct vnode *pins,
                             size_t pin_count)
{
    struct vnode *vnodes = arena_array(arena, ring->count + 2 * pin_count, sizeof *vnodes);
    size_t count = 0, next = 0;

    for (size_t i = 0; i < ring->count; i++) {
        for (; next < pin_count && pins[next].token <= ring->vnodes[i].token; next++) {
            if (pins[next].token > 0)
                vnodes[count++] = (struct vnode){pins[next].token - 1, ring->vnodes[i].shard};
            vnodes[count++] = pins[next];
        }
        vnodes[count++] = ring->vnodes[i];
    }
    return must(ring_build(vnodes, count));
}

static struct ring *place(struct arena *arena, const struct map *map,
                          const struct named_shard *names, const double *weights,
                          const bool *partners, shardring_error **error)
{
    const struct vnode *pins = sort_pins(arena, map);
    struct ring *unpinned = NULL, *ring;

    if (map->placement == PLACEMENT_HASHED) {
        ring = place_hashed(arena, map, names, weights, partners, error);
    } else {
        if (map->ring && map->pin_count > 0)
            unpinned = remove_pins(arena, map->ring, pins, map->pin_count);
        ring = by_weight_place(map, unpinned ? unpinned : map->ring, weights, partners, error);
        ring_free(unpinned);
    }
    if (!ring || map->pin_count == 0)
        return ring;

    struct ring *pinned = add_pins(arena, ring, pins, map->pin_count);
    ring_free(ring);
    return pinned;
}

struct ring *placement_place(const struct map *map, const double *weights, const bool *partners,
                             shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const struct named_shard *names = sort_names(&arena, map, error);

    if (!names || !check_weights(map, weights, error) || !pins_check_weights(map, weights, error))
        return NULL;
    return place(&arena, map, names, weights, partners, error);
}

struct ring *placement_pin(const struct map *map, uint32_t token, uint32_t shard)
{
    struct range range = {token, token};

    return must(ring_assign(map->ring, &(struct ranges){&range, 1, 1}, shard));
}

struct ring *placement_unpin(const struct map *map, uint32_t token, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct ring *unpinned = NULL, *ring = NULL;

    if (map->placement == PLACEMENT_HASHED) {
        const struct named_shard *names = sort_names(&arena, map, error);
        double *weights = arena_array(&arena, map->shard_count, sizeof *weights);

        for (size_t i = 0; i < map->shard_count; i++)
            weights[i] = map->shards[i].weight;
        unpinned = names ? place_hashed(&arena, map, names, weights, NULL, error) : NULL;
    } else {
        unpinned = remove_pins(&arena, map->ring, sort_pins(&arena, map), map->pin_count);
    }
    /* Balanced ranges do not wrap round, so the last token's only neighbour is before it. */
    const bool at_end = map->placement == PLACEMENT_BALANCED && token == UINT32_MAX;
    if (unpinned)
        ring = placement_pin(map, token, ring_lookup(unpinned, at_end ? token - 1 : token));
    ring_free(unpinned);
    return ring;
}
