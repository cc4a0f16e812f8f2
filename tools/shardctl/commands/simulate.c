/* shardctl simulate: ways of placing keys, side by side, with no catalog and no server. */
#include "tools/shardctl/commands/commands.h"

#include "migrations/placement/placement.h"
#include "migrations/placement/simulation.h"
#include "tools/shardctl/output/output.h"

static const int vnode_counts[] = {1, 16, 64, DEFAULT_VNODES, 1024};

static bool read_counts(struct invocation *invocation, uint32_t *before, uint32_t *after)
{
    const bool removing = option(invocation, OPTION_REMOVE);
    int64_t shards = 0, step = 1;

    if (!option(invocation, OPTION_SHARDS))
        return !wrong_usage(invocation, "say how many shards to start with: --shards N");
    if (removing && option(invocation, OPTION_ADD))
        return !wrong_usage(invocation, "give --add or --remove, not both");
    if (!option_integer(invocation, OPTION_SHARDS, 1, MAX_SHARDS, &shards) ||
        !option_integer(invocation, removing ? OPTION_REMOVE : OPTION_ADD, 1, MAX_SHARDS - 1,
                        &step))
        return false;
    if (removing && step >= shards)
        return !wrong_usage(invocation, "--remove must leave at least one shard");
    if (!removing && shards + step > MAX_SHARDS)
        return !wrong_usage(invocation, "a cluster can have at most %d shards", MAX_SHARDS);
    *before = (uint32_t)shards;
    *after = (uint32_t)(removing ? shards - step : shards + step);
    return true;
}

static void add_result(json_t *results, const char *placement, int vnodes, struct simulation result)
{
    json_array_append_new(
        results,
        must(json_pack("{ss so* sf sf sf}", "placement", placement, "vnodes",
                       vnodes > 0 ? json_integer(vnodes) : NULL, "skew_before", result.skew_before,
                       "skew_after", result.skew_after, "moved_fraction", result.moved)));
}

static void print_results(struct arena *arena, const json_t *document)
{
    const json_t *results = json_object_get(document, "placements");
    const double least = json_get_number(document, "least_fraction");
    struct grid grid = {.alignment = "lrrrr"};

    printf("From %s to %s. To stay even, at least %s of the keys must move.\n\n",
           format_some(arena, json_get_integer(document, "shards_before"), "shard"),
           format_count(arena, json_get_integer(document, "shards_after")),
           format_share(arena, least));
    GRID_CELLS(&grid, "PLACEMENT", "SKEW BEFORE", "SKEW AFTER", "KEYS MOVED", "VS LEAST");
    FOR_EACH_ITEM(result, results) {
        const int64_t vnodes = json_get_integer(result, "vnodes");
        const double moved = json_get_number(result, "moved_fraction");

        grid_add(&grid, "%s%s", json_get_string(result, "placement"),
                 vnodes > 0 ? format(arena, ", %s a shard", format_some(arena, vnodes, "point"))
                            : "");
        grid_add(&grid, "%.3f", json_get_number(result, "skew_before"));
        grid_add(&grid, "%.3f", json_get_number(result, "skew_after"));
        grid_add(&grid, "%s", format_share(arena, moved));
        grid_add(&grid, "%.2fx", moved / least);
    }
    grid_print(&grid, stdout);
    puts("\nSkew is the largest share over the ideal one, so 1.000 is even. A placement can move\n"
         "less than the least only by being uneven.");
}

int run_simulate(struct invocation *invocation)
{
    uint32_t before = 0, after = 0;

    if (!read_counts(invocation, &before, &after))
        return EXIT_USAGE;

    json_t *results = json_array();
    add_result(results, "modulo", 0, simulation_modulo(before, after));
    for (size_t i = 0; i <= LENGTH(vnode_counts); i++) {
        const int vnodes = i < LENGTH(vnode_counts) ? vnode_counts[i] : 0;
        const enum placement placement = vnodes > 0 ? PLACEMENT_HASHED : PLACEMENT_BALANCED;
        struct simulation result;

        if (!simulation_ring(placement, vnodes, before, after, &result, &invocation->error)) {
            json_decref(results);
            return EXIT_FAILED;
        }
        add_result(results, placement_names[placement], vnodes, result);
    }
    if (set_document(invocation, json_pack("{si si sf so}", "shards_before", (int)before,
                                           "shards_after", (int)after, "least_fraction",
                                           simulation_least(before, after), "placements", results)))
        print_results(&invocation->arena, invocation->document);
    return EXIT_DONE;
}
