/*
 * A copy of the ring for shardring_locate, which is too quick to afford holding a view. Its memory
 * is written over and never freed, so a reader only has to check that it was not disturbed.
 */
#pragma once

#include <stdatomic.h>

#include "router/base/error.h"
#include "router/map/map.h"

/* Whatever mixture of old and new values a reader sees, no index leads out of these arrays. */
struct locator_table {
    struct locator_table *outgrown; /* kept for the readers that may still be in it */
    size_t capacity;                /* a power of two */
    unsigned shift;                 /* token >> shift is its bucket */
    _Atomic uint32_t *buckets;      /* two for each place of `vnodes` */
    _Atomic(const char *) *names;   /* by shard */
    _Atomic uint64_t vnodes[];      /* token << 32 | shard, and one more that ends any search */
};

/* Starts as {0}. */
struct locator {
    _Atomic uint64_t version; /* its last bit picks the table to read; the other is the spare */
    _Atomic(struct locator_table *) tables[2];
};

/* These three replace the ring, in this order, for one thread at a time. */

/* Fills the spare table. False if memory runs out. */
MUST_CHECK bool locator_prepare(struct locator *locator, const struct ring *ring, size_t shards);
/* The name must outlive the locator. */
void locator_name(struct locator *locator, size_t shard, const char *name);
void locator_switch(struct locator *locator);

void locator_clear(struct locator *locator);

/*
 * A table is written over only after the version has left it. So a reader that has seen one of the
 * new values also sees another version, and starts again. It never waits for the writer.
 */
static inline const char *locator_find(struct locator *locator, uint32_t token)
{
    const uint64_t least = (uint64_t)token << 32;

    for (;;) {
        const uint64_t version = atomic_load(&locator->version);
        struct locator_table *table = atomic_load(&locator->tables[version & 1]);
        _Atomic uint64_t *vnode =
            &table->vnodes[atomic_load(&table->buckets[token >> table->shift])];

        /* Tokens are random, so branches here would be mispredicted. Few need the loop. */
        vnode += atomic_load(vnode) < least;
        vnode += atomic_load(vnode) < least;
        while (__builtin_expect(atomic_load(vnode) < least, 0))
            vnode++;

        const char *name = atomic_load(&table->names[(uint32_t)atomic_load(vnode)]);
        if (__builtin_expect(atomic_load(&locator->version) == version, 1))
            return name;
    }
}
