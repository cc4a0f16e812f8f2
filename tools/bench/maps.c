/*
 * Prints the peak kilobytes of a router that takes one map after another, each with a new address.
 *   bench-maps CATALOG MAPS
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "router/base/text.h"
#include "router/route/router.h"

static bool take_next_map(shardring *router)
{
    const struct view *view = view_hold(router);
    struct map *map = map_copy(view->map);
    char *address = text_format("host=127.0.0.1 dbname=d%lld", (long long)view->map->revision);

    view_release(router, view);
    if (!map || !address)
        abort();
    free(map->shards[0].address);
    map->shards[0].address = address;
    map->revision++;
    return view_adopt(router, map);
}

int main(int count, char **words)
{
    shardring *router = count == 3 ? shardring_open(words[1], NULL, NULL) : NULL;
    struct rusage usage;

    if (!router)
        return 2;
    for (long left = strtol(words[2], NULL, 10); left > 0; left--)
        if (!take_next_map(router))
            return 1;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_maxrss);
    shardring_close(router);
    return 0;
}
