/* Building rings in their normal form, with the table that makes a lookup fast. */
#include "router/map/ring.h"

#include <stdlib.h>

enum { MAX_BUCKET_BITS = 24 };

/* A ring with room for `capacity` virtual nodes, to be filled by extend and closed by finish. */
static struct ring *start(size_t capacity)
{
    struct ring *ring = calloc(1, sizeof *ring);

    if (ring)
        ring->vnodes = calloc(capacity, sizeof *ring->vnodes);
    if (ring && ring->vnodes)
        return ring;
    ring_free(ring);
    return NULL;
}

/* Gives `shard` the tokens up to `token` that have no owner yet, if there are any. */
static void extend(struct ring *ring, uint32_t token, uint32_t shard)
{
    if (ring->count > 0) {
        struct vnode *last = &ring->vnodes[ring->count - 1];

        if (token <= last->token)
            return;
        if (shard == last->shard) {
            last->token = token;
            return;
        }
    }
    ring->vnodes[ring->count++] = (struct vnode){token, shard};
}

/* With two to four buckets for each range, few buckets hold more than two boundaries. */
static struct ring *finish(struct ring *ring)
{
    unsigned bits = 1;

    while (bits < MAX_BUCKET_BITS && (size_t)1 << bits < 2 * ring->count)
        bits++;

    const size_t bucket_count = (size_t)1 << bits;
    ring->shift = 32 - bits;
    ring->buckets = calloc(bucket_count + 1, sizeof *ring->buckets);
    if (!ring->buckets) {
        ring_free(ring);
        return NULL;
    }

    uint32_t index = 0;
    for (size_t bucket = 0; bucket < bucket_count; bucket++) {
        while (ring->vnodes[index].token >> ring->shift < bucket)
            index++;
        ring->buckets[bucket] = index;
    }
    /* Bounds a search of the last bucket, as each bucket's successor does for the others. */
    ring->buckets[bucket_count] = (uint32_t)(ring->count - 1);
    return ring;
}

struct ring *ring_build(const struct vnode *vnodes, size_t count)
{
    struct ring *ring = start(count + 1);

    if (!ring)
        return NULL;
    for (size_t i = 0; i < count; i++)
        extend(ring, vnodes[i].token, vnodes[i].shard);
    extend(ring, UINT32_MAX, vnodes[0].shard);
    return finish(ring);
}

struct ring *ring_assign(const struct ring *ring, const struct ranges *ranges, uint32_t shard)
{
    struct ring *result = start(ring->count + 2 * ranges->count);
    size_t next = 0;

    if (!result)
        return NULL;
    for (size_t i = 0; i < ranges->count; i++) {
        const struct range range = ranges->items[i];

        for (; ring->vnodes[next].token < range.first; next++)
            extend(result, ring->vnodes[next].token, ring->vnodes[next].shard);
        if (range.first > 0)
            extend(result, range.first - 1, ring->vnodes[next].shard);
        extend(result, range.last, shard);
    }
    for (; next < ring->count; next++)
        extend(result, ring->vnodes[next].token, ring->vnodes[next].shard);
    return finish(result);
}

void ring_free(struct ring *ring)
{
    if (!ring)
        return;
    free(ring->vnodes);
    free(ring->buckets);
    free(ring);
}

uint32_t ring_search(const struct ring *ring, uint32_t token)
{
    const uint32_t *bucket = &ring->buckets[token >> ring->shift];
    const struct vnode *vnode = &ring->vnodes[bucket[0]];

    for (size_t left = bucket[1] - bucket[0] + 1; left > 1; left -= left / 2)
        vnode += vnode[left / 2 - 1].token < token ? left / 2 : 0;
    return vnode->shard;
}

struct range ring_range(const struct ring *ring, size_t index)
{
    const uint32_t first = index > 0 ? ring->vnodes[index - 1].token + 1 : 0;

    return (struct range){first, ring->vnodes[index].token};
}

bool ring_ranges(const struct ring *ring, uint32_t shard, struct ranges *ranges)
{
    for (size_t i = 0; i < ring->count; i++) {
        const struct range range = ring_range(ring, i);

        if (ring->vnodes[i].shard == shard && !ranges_append(ranges, range.first, range.last))
            return false;
    }
    return true;
}

double ring_share(const struct ring *ring, uint32_t shard)
{
    uint64_t width = 0;

    for (size_t i = 0; i < ring->count; i++)
        if (ring->vnodes[i].shard == shard)
            width += range_width(ring_range(ring, i));
    return (double)width / (double)TOKEN_COUNT;
}
