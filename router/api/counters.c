/* What an application can see of its router: the shards, the counters and the log. */
#include <stdlib.h>
#include <string.h>

#include "router/route/router.h"

int shardring_version(void)
{
    char *end = NULL;
    const long major = strtol(SHARDRING_VERSION, &end, 10);
    const long minor = strtol(end + 1, &end, 10);

    return (int)(major * 10000 + minor * 100 + strtol(end + 1, NULL, 10));
}

const char *shardring_locate(shardring *router, shardring_key key)
{
    return locator_find(&router->locator, key.token);
}

const char *shardring_shard(shardring *router, size_t index)
{
    router_claim(router);

    const struct view *view = view_hold(router);
    const char *name = index < view->map->shard_count ? view->pools[index]->record->name : NULL;

    view_release(router, view);
    return name;
}

uint64_t shardring_count(shardring *router, const char *shard, shardring_counter counter)
{
    uint64_t count = 0;

    if ((unsigned)counter >= COUNTERS)
        return 0;
    router_claim(router);
    pthread_mutex_lock(&router->lock);
    for (struct shard_record *record = router->records; record; record = record->next)
        if (!shard || strcmp(record->name, shard) == 0)
            count += atomic_load_explicit(&record->counts[counter], memory_order_relaxed);
    pthread_mutex_unlock(&router->lock);
    return count;
}

void shardring_set_log(shardring *router, shardring_log_callback *log, void *context)
{
    router->connector.log = log;
    router->connector.log_context = context;
}
