/* The ring: which shard owns each token. Rings are immutable; NULL means that memory ran out. */
#pragma once

#include "router/map/ranges.h"

/* Owns the tokens after the previous virtual node, up to and including its own. */
struct vnode {
    uint32_t token;
    uint32_t shard; /* an index into the map's shards */
};

/*
 * Always in one normal form, so that equal ownership means equal rings: neighbours belong to
 * different shards, and the last virtual node is at UINT32_MAX, so no range wraps round.
 */
struct ring {
    size_t count;
    struct vnode *vnodes;
    unsigned shift;    /* token >> shift is its bucket */
    uint32_t *buckets; /* the first virtual node that can own a token of each bucket */
};

/* From one or more virtual nodes sorted by token. Of several on one token, the first owns it. */
struct ring *ring_build(const struct vnode *vnodes, size_t count);
/* `ring`, but with `ranges` owned by `shard`. */
struct ring *ring_assign(const struct ring *ring, const struct ranges *ranges, uint32_t shard);
void ring_free(struct ring *ring);

/* The slow path of ring_lookup: a binary search of the token's bucket. */
uint32_t ring_search(const struct ring *ring, uint32_t token);

/* The shard that owns `token`. */
static inline uint32_t ring_lookup(const struct ring *ring, uint32_t token)
{
    const struct vnode *vnode = &ring->vnodes[ring->buckets[token >> ring->shift]];

    /* Tokens are random, so branches here would be mispredicted. No step passes UINT32_MAX. */
    vnode += vnode->token < token;
    vnode += vnode->token < token;
    return __builtin_expect(vnode->token < token, 0) ? ring_search(ring, token) : vnode->shard;
}

/* The tokens of the virtual node at `index`. */
struct range ring_range(const struct ring *ring, size_t index);
/* Appends all that `shard` owns. */
MUST_CHECK bool ring_ranges(const struct ring *ring, uint32_t shard, struct ranges *ranges);
/* The fraction of all tokens that `shard` owns. */
double ring_share(const struct ring *ring, uint32_t shard);
