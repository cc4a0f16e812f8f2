/* Copying a ring into the locator's spare table. */
#include "router/route/locator.h"

#include <stdlib.h>

static _Atomic(struct locator_table *) *spare(struct locator *locator)
{
    return &locator->tables[~atomic_load(&locator->version) & 1];
}

static void tables_free(struct locator_table *table)
{
    for (struct locator_table *next; table; table = next) {
        next = table->outgrown;
        free((void *)table->buckets);
        free((void *)table->names);
        free(table);
    }
}

/* Each table is at least twice the one before, so all that are outgrown take less than the last. */
static struct locator_table *table_new(size_t needed, struct locator_table *outgrown)
{
    size_t capacity = 1;
    unsigned shift = 31;

    for (; capacity < needed; capacity *= 2)
        shift--;

    struct locator_table *table = calloc(1, sizeof *table + (capacity + 1) * sizeof *table->vnodes);
    if (!table)
        return NULL;
    table->buckets = calloc(2 * capacity, sizeof *table->buckets);
    table->names = calloc(capacity < MAX_SHARDS ? capacity : MAX_SHARDS, sizeof *table->names);
    if (!table->buckets || !table->names) {
        tables_free(table);
        return NULL;
    }
    table->outgrown = outgrown;
    table->capacity = capacity;
    table->shift = shift;
    atomic_init(&table->vnodes[capacity], (uint64_t)UINT32_MAX << 32);
    return table;
}

bool locator_prepare(struct locator *locator, const struct ring *ring, size_t shards)
{
    const size_t needed = ring->count > shards ? ring->count : shards;
    struct locator_table *table = atomic_load(spare(locator));

    if (!table || table->capacity < needed) {
        if (!(table = table_new(needed, table)))
            return false;
        atomic_store(spare(locator), table);
    }
    for (size_t i = 0; i < ring->count; i++)
        atomic_store_explicit(&table->vnodes[i],
                              (uint64_t)ring->vnodes[i].token << 32 | ring->vnodes[i].shard,
                              memory_order_release);

    uint32_t first = 0;
    for (size_t bucket = 0; bucket < 2 * table->capacity; bucket++) {
        while (ring->vnodes[first].token >> table->shift < bucket)
            first++;
        atomic_store_explicit(&table->buckets[bucket], first, memory_order_release);
    }
    return true;
}

void locator_name(struct locator *locator, size_t shard, const char *name)
{
    atomic_store(&atomic_load(spare(locator))->names[shard], name);
}

void locator_switch(struct locator *locator)
{
    atomic_fetch_add(&locator->version, 1);
}

void locator_clear(struct locator *locator)
{
    for (size_t i = 0; i < LENGTH(locator->tables); i++)
        tables_free(atomic_load(&locator->tables[i]));
}
