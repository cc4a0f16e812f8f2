/* shardctl init. */
#include "tools/shardctl/commands/commands.h"

#include <unistd.h>

#include "migrations/placement/placement.h"
#include "tools/shardctl/output/output.h"

/* A random uuid, of version 4. */
static bool new_cluster_id(char id[CLUSTER_ID_LENGTH + 1], shardring_error **error)
{
    uint16_t part[8];

    if (getentropy(part, sizeof part) != 0)
        return fail(error, SHARDRING_UNAVAILABLE,
                    "the system gave no random bytes for the cluster's id");
    snprintf(id, CLUSTER_ID_LENGTH + 1, "%04x%04x-%04x-4%03x-%04x-%04x%04x%04x", part[0], part[1],
             part[2], part[3] & 0xfff, (part[4] & 0x3fff) | 0x8000, part[5], part[6], part[7]);
    return true;
}

int run_init(struct invocation *invocation)
{
    int placement = PLACEMENT_BALANCED;
    int64_t vnodes = DEFAULT_VNODES;

    if (!option_choice(invocation, OPTION_PLACEMENT, placement_names, &placement) ||
        !option_integer(invocation, OPTION_VNODES, 1, UINT16_MAX, &vnodes))
        return EXIT_USAGE;
    if (placement != PLACEMENT_HASHED && option(invocation, OPTION_VNODES))
        print_line(stderr, "warning: --vnodes matters only with --placement hashed");

    struct map *map = must(map_new());
    map->placement = (enum placement)placement;
    map->vnodes = (int)vnodes;

    const bool done = new_cluster_id(map->cluster, &invocation->error) &&
                      catalog_create(invocation->catalog, map, &invocation->error);
    if (done &&
        set_document(invocation,
                     json_pack("{so ss ss}", "catalog", json_any_string(invocation->catalog),
                               "cluster", map->cluster, "placement", placement_names[placement])))
        print_line(stdout, "Created %s. Next, add your database: shardctl add NAME DSN",
                   invocation->catalog);
    map_free(map);
    return done ? EXIT_DONE : EXIT_FAILED;
}
