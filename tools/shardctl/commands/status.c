/* shardctl status and history. */
#include "tools/shardctl/cli/command.h"

#include <string.h>

#include "migrations/close/behind.h"
#include "migrations/cluster/entry.h"
#include "migrations/placement/pins.h"
#include "tools/shardctl/commands/ids.h"
#include "tools/shardctl/output/output.h"
#include "tools/shardctl/output/prometheus.h"

static json_t *shard_to_json(const struct cluster *cluster, uint32_t index)
{
    const struct shard *shard = &cluster->map->shards[index];
    const shardring_error *failure = cluster_failure(cluster, shard->name);

    return must(json_pack("{ss sf sb sf ss so so*}", "name", shard->name, "share",
                          ring_share(cluster->map->ring, index), "reachable", !failure, "weight",
                          shard->weight, "address", shard->address, "replicas",
                          replicas_to_json(shard), "error",
                          failure ? json_any_string(shardring_error_message(failure)) : NULL));
}

json_t *shard_states_to_json(const struct cluster *cluster)
{
    json_t *shards = json_array();

    for (uint32_t i = 0; i < cluster->map->shard_count; i++)
        json_array_append_new(shards, shard_to_json(cluster, i));
    return shards;
}

static void print_shards(const json_t *shards)
{
    struct grid grid = {.alignment = "lrrll"};

    grid_add_all(&grid, PARAMS("SHARD", "SHARE", "WEIGHT", "STATE", "ADDRESS"));
    for (size_t i = 0; i < json_array_size(shards); i++) {
        const json_t *shard = json_array_get(shards, i);
        const json_t *replicas = json_object_get(shard, "replicas");

        grid_add_all(&grid, PARAMS(json_get_string(shard, "name"),
                                   format_share(&grid.arena, json_get_number(shard, "share")),
                                   format(&grid.arena, "%g", json_get_number(shard, "weight")),
                                   json_object_get(shard, "error")                  ? "unreachable"
                                   : json_is_true(json_object_get(shard, "behind")) ? "behind"
                                   : json_get_number(shard, "weight") == 0          ? "joining"
                                                                                    : "ok",
                                   json_get_string(shard, "address")));
        for (size_t r = 0; r < json_array_size(replicas); r++)
            grid_add_all(&grid, PARAMS("", "", "", "replica",
                                       json_string_value(json_array_get(replicas, r))));
    }
    grid_print(&grid, stdout);
    for (size_t i = 0; i < json_array_size(shards); i++)
        if (json_object_get(json_array_get(shards, i), "error"))
            print_line(stdout, "%s", json_get_string(json_array_get(shards, i), "error"));
}

static void print_pins(const json_t *pins)
{
    struct grid grid = {.alignment = "llrl"};

    putchar('\n');
    grid_add_all(&grid, PARAMS("PINNED KEY", "KIND", "TOKEN", "SHARD"));
    for (size_t i = 0; i < json_array_size(pins); i++) {
        const json_t *pin = json_array_get(pins, i);

        grid_add_all(&grid, PARAMS(json_get_string(pin, "key"), json_get_string(pin, "key_kind"),
                                   format_integer(&grid.arena, json_get_integer(pin, "token")),
                                   json_get_string(pin, "shard")));
    }
    grid_print(&grid, stdout);
}

static void print_limits(const json_t *limits)
{
    struct arena arena = {0};
    const int64_t rate = json_get_integer(limits, "max_rate"),
                  pause = json_get_integer(limits, "max_pause");

    printf("Its limits: --jobs %s, --max-rate %s, --max-pause %s%s.\n",
           format_integer(&arena, json_get_integer(limits, "jobs")),
           rate > 0 ? format_bytes(&arena, rate) : "0", format_integer(&arena, pause),
           pause > 0 ? "ms" : "");
    arena_free(&arena);
}

static void print_hidden(const struct cluster *cluster)
{
    printf("\nPinned keys, SQL and the words of errors are left out: %s.\n",
           cluster_any(cluster, NULL) ? "only the operator's role can read them"
                                      : "no shard answers");
}

static void print_change(const json_t *entry)
{
    const json_t *moves = json_object_get(entry, "moves");
    struct grid grid = {.alignment = "llrrl"};

    putchar('\n');
    print_line(stdout, "The change \"%s\" is %s; %s began it at %s.",
               json_get_string(entry, "command"),
               strcmp(json_get_string(entry, "state"), "aborting") == 0 ? "being aborted" : "open",
               json_get_string(entry, "operator"), json_get_string(entry, "started"));
    grid_add_all(&grid, PARAMS("MOVE", "STEP", "PROGRESS", "BACKLOG", "WAITING FOR"));
    for (size_t i = 0; i < json_array_size(moves); i++) {
        const json_t *move = json_array_get(moves, i);
        const char *outcome = json_get_string(move, "outcome"),
                   *step = json_get_string(move, "step");

        grid_add(&grid, "%s -> %s", json_get_string(move, "source"),
                 json_get_string(move, "target"));
        grid_add_all(&grid,
                     PARAMS(*outcome ? outcome
                            : *step  ? step
                                     : "not begun",
                            !*outcome && json_object_get(move, "progress")
                                ? format_share(&grid.arena, json_get_number(move, "progress"))
                                : "",
                            !*outcome && json_object_get(move, "backlog")
                                ? format_count(&grid.arena, json_get_integer(move, "backlog"))
                                : "",
                            json_get_string(move, "blocked_by")));
    }
    grid_print(&grid, stdout);
    if (json_array_size(moves) > 0 && json_object_get(entry, "limits"))
        print_limits(json_object_get(entry, "limits"));
    if (json_object_get(entry, "error"))
        print_line(stdout, "Last error: %s", json_get_string(entry, "error"));
    if (*json_get_string(entry, "held_by"))
        print_line(stdout, "At work: %s.", json_get_string(entry, "held_by"));
    else
        puts("No one is working on it: `shardctl resume` finishes it, and `shardctl abort` undoes "
             "what it can.");
}

static json_t *status_to_json(struct cluster *cluster, struct change *change)
{
    const struct map *map = cluster->map;
    /* The rest is worth showing even if some sequence cannot be read. */
    json_t *ids = ids_to_json(cluster, NULL);

    return json_pack("{ss sI ss so so so sO? so?}", "cluster", map->cluster, "epoch",
                     (json_int_t)map->epoch, "placement", placement_names[map->placement], "shards",
                     shard_states_to_json(cluster), "tables", tables_to_json(map), "pins",
                     pins_to_json(map), "change", change_is_open(change) ? change->entry : NULL,
                     "ids", ids);
}

static void print_status(struct invocation *invocation)
{
    const struct map *map = invocation->cluster->map;
    const json_t *change = json_object_get(invocation->document, "change");

    if (map->shard_count == 0) {
        puts("The cluster has no shard yet. Add your database: shardctl add NAME DSN");
        return;
    }
    printf("Epoch %s, %s placement, %s registered.\n\n",
           format_integer(&invocation->arena, map->epoch), placement_names[map->placement],
           format_some(&invocation->arena, (int64_t)map->table_count, "table"));
    print_shards(json_object_get(invocation->document, "shards"));
    if (map->pin_count > 0)
        print_pins(json_object_get(invocation->document, "pins"));
    if (json_is_object(change))
        print_change(change);
    if (pins_are_hidden(map) || entry_is_summary(change))
        print_hidden(invocation->cluster);
    print_id_warnings(json_object_get(invocation->document, "ids"));
}

/* Says in the document which shards are behind, and leaves the error of the last. */
static void check_shards(struct invocation *invocation, const struct change *change)
{
    const json_t *shards = json_object_get(invocation->document, "shards");

    for (size_t i = 0; i < json_array_size(shards); i++)
        json_object_set_new(
            json_array_get(shards, i), "behind",
            json_boolean(!behind_check(invocation->cluster, change, i, &invocation->error)));
}

int run_status(struct invocation *invocation)
{
    if (option(invocation, OPTION_PROMETHEUS) && option(invocation, OPTION_JSON))
        return wrong_usage(invocation, "give only one of --prometheus and --json");

    struct cluster *cluster = open_synced(invocation);
    struct change *change = NULL;

    if (!cluster || !journal_read(cluster, &change, &invocation->error))
        return EXIT_FAILED;
    catalog_offer_map(cluster->catalog->path, cluster->map);
    if (change_is_open(change))
        journal_describe(cluster, change);

    const bool as_text = set_document(invocation, status_to_json(cluster, change));
    check_shards(invocation, change);
    if (option(invocation, OPTION_PROMETHEUS))
        print_metrics(invocation->document);
    else if (as_text)
        print_status(invocation);
    change_free(change);
    if (option(invocation, OPTION_PROMETHEUS))
        error_clear(&invocation->error); /* a scraper would drop the metrics, which tell of it */
    return invocation->error ? EXIT_FAILED : EXIT_DONE;
}

int run_history(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);
    json_t *entries = cluster ? journal_history(cluster, &invocation->error) : NULL;

    if (!entries)
        return EXIT_FAILED;
    if (!set_document(invocation, json_pack("{so}", "changes", entries)))
        return EXIT_DONE;

    struct grid grid = {.alignment = "rllllrl"};
    bool hidden = false;
    grid_add_all(&grid,
                 PARAMS("ID", "STARTED", "ENDED", "CHANGE", "STATE", "ROWS MOVED", "OPERATOR"));
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);

        hidden = hidden || entry_is_summary(entry);
        grid_add_all(&grid,
                     PARAMS(format_integer(&grid.arena, json_get_integer(entry, "id")),
                            json_get_string(entry, "started"), json_get_string(entry, "ended"),
                            json_get_string(entry, "command"), json_get_string(entry, "state"),
                            format_count(&grid.arena, entry_rows_moved(entry)),
                            json_get_string(entry, "operator")));
    }
    grid_print(&grid, stdout);
    if (hidden)
        print_hidden(cluster);
    return EXIT_DONE;
}
