/*
 * Prints the nanoseconds that it takes to find a key's shard, by shardring or by libmemcached.
 *   bench-lookup int|text CATALOG [ketama]
 */
#include <libmemcached/memcached.h>
#include <shardring.h>
#include <stdio.h>
#include <string.h>

#include "tools/bench/stopwatch.h"

enum { KEYS = 1 << 16, TEXT_LENGTH = 12, MEMCACHED_PORT = 11211 };
#define SECONDS 0.3

struct keys {
    bool text;
    int64_t integers[KEYS];
    char texts[KEYS][TEXT_LENGTH + 1];
};

static uintptr_t locate_all(void *router, const struct keys *keys)
{
    uintptr_t sum = 0;

    for (size_t i = 0; !keys->text && i < KEYS; i++)
        sum += (uintptr_t)shardring_locate(router, shardring_key_int(keys->integers[i]));
    for (size_t i = 0; keys->text && i < KEYS; i++)
        sum += (uintptr_t)shardring_locate(router, shardring_key_text(keys->texts[i], TEXT_LENGTH));
    return sum;
}

/* An integer goes in as its bytes, which spares ketama the printing of it. */
static uintptr_t ketama_all(void *ketama, const struct keys *keys)
{
    uintptr_t sum = 0;

    for (size_t i = 0; i < KEYS; i++)
        sum += keys->text ? memcached_generate_hash(ketama, keys->texts[i], TEXT_LENGTH)
                          : memcached_generate_hash(ketama, (const char *)&keys->integers[i],
                                                    sizeof(int64_t));
    return sum;
}

static void measure(uintptr_t (*find_all)(void *, const struct keys *), void *finder,
                    const struct keys *keys)
{
    const double began = seconds_now();
    volatile uintptr_t sum = 0; /* so that the lookups are not optimized away */
    double found = 0;

    while (seconds_now() - began < SECONDS) {
        sum = sum + find_all(finder, keys);
        found += KEYS;
    }
    printf("%f\n", (seconds_now() - began) * 1e9 / found);
}

/* Only hashes: libmemcached connects to nothing until it is asked for a value. */
static void measure_ketama(shardring *router, const struct keys *keys)
{
    memcached_st *ketama = memcached_create(NULL);
    const char *name;

    memcached_behavior_set(ketama, MEMCACHED_BEHAVIOR_KETAMA_WEIGHTED, 1);
    for (size_t i = 0; (name = shardring_shard(router, i)); i++)
        memcached_server_add_with_weight(ketama, name, MEMCACHED_PORT, 1);
    measure(ketama_all, ketama, keys);
    memcached_free(ketama);
}

int main(int count, char **words)
{
    static struct keys keys;
    shardring *router = count > 2 ? shardring_open(words[2], NULL, NULL) : NULL;

    if (!router)
        return 2;
    keys.text = strcmp(words[1], "text") == 0;
    for (unsigned i = 0; i < KEYS; i++) {
        keys.integers[i] = i;
        snprintf(keys.texts[i], sizeof keys.texts[i], "tenant%06u", i);
    }
    if (count > 3)
        measure_ketama(router, &keys);
    else
        measure(locate_all, router, &keys);
    shardring_close(router);
    return 0;
}
