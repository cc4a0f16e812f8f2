/* shardctl status and history. */
#include "tools/shardctl/commands/commands.h"

#include "migrations/change/kinds.h"
#include "migrations/cluster/parts.h"
#include "migrations/gateway/inspect.h"
#include "migrations/journal/behind.h"
#include "migrations/journal/history.h"
#include "migrations/placement/pins.h"
#include "router/map/token.h"
#include "tools/shardctl/output/output.h"

json_t *shard_states_to_json(const struct cluster *cluster)
{
    json_t *shards = json_array();

    for (uint32_t i = 0; i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];
        const shardring_error *failure = cluster_failure(cluster, shard->name);
        json_t *state =
            json_pack("{ss sf sb sf ss so so*}", "name", shard->name, "share",
                      ring_share(cluster->map->ring, i), "reachable", !failure, "weight",
                      shard->weight, "address", shard->address, "replicas", replicas_to_json(shard),
                      "error", failure ? json_any_string(shardring_error_message(failure)) : NULL);

        json_array_append_new(shards, must(state));
    }
    return shards;
}

static void print_shards(const json_t *shards)
{
    struct grid grid = {.alignment = "lrrll"};

    GRID_CELLS(&grid, "SHARD", "SHARE", "WEIGHT", "STATE", "ADDRESS");
    FOR_EACH_ITEM(shard, shards) {
        const json_t *replicas = json_object_get(shard, "replicas");

        GRID_CELLS(&grid, json_get_string(shard, "name"),
                   format_share(&grid.arena, json_get_number(shard, "share")),
                   format(&grid.arena, "%g", json_get_number(shard, "weight")),
                   json_object_get(shard, "error")                  ? "unreachable"
                   : json_is_true(json_object_get(shard, "behind")) ? "behind"
                   : json_get_number(shard, "weight") == 0          ? "joining"
                                                                    : "ok",
                   json_get_string(shard, "address"));
        FOR_EACH_ITEM(replica, replicas)
            GRID_CELLS(&grid, "", "", "", "replica", json_string_value(replica));
    }
    grid_print(&grid, stdout);
    FOR_EACH_ITEM(shard, shards)
        if (json_object_get(shard, "error"))
            print_line(stdout, "%s", json_get_string(shard, "error"));
}

/* Prints nothing for a cluster that has no transactions on several shards. */
static void print_parts(const json_t *shards)
{
    struct grid grid = {.alignment = "lrrr"};
    bool is_used = false;

    FOR_EACH_ITEM(shard, shards)
        is_used |= json_is_true(json_object_get(shard, "has_transactions_on_several_shards")) ||
                   json_get_number(shard, "prepared_parts") > 0;
    if (!is_used)
        return;
    putchar('\n');
    GRID_CELLS(&grid, "SHARD", "PREPARED", "OLDEST", "MAX_PREPARED_TRANSACTIONS");
    FOR_EACH_ITEM(shard, shards) {
        const int64_t count = (int64_t)json_get_number(shard, "prepared_parts");
        const int64_t age = (int64_t)(1000 * json_get_number(shard, "oldest_prepared_seconds"));

        if (json_object_get(shard, "prepared_parts"))
            GRID_CELLS(&grid, json_get_string(shard, "name"), format_count(&grid.arena, count),
                       count > 0 ? format_duration(&grid.arena, age) : "",
                       format_count(&grid.arena,
                                    (int64_t)json_get_number(shard, "max_prepared_transactions")));
    }
    grid_print(&grid, stdout);
}

static const char *describe_gateway_state(struct arena *arena, const json_t *gateway)
{
    const json_t *up_to_date = json_object_get(gateway, "up_to_date");
    const char *error = json_get_string(gateway, "error");

    if (!json_is_true(json_object_get(gateway, "reachable")))
        return format(arena, "unreachable (%s)", error);
    if (json_is_false(up_to_date))
        return format(arena, "out of date (%s), so run `shardctl gateway refresh`",
                      json_string_value(json_array_get(json_object_get(gateway, "reasons"), 0)));
    if (json_is_true(up_to_date))
        return "up to date";
    return *error ? format(arena, "not checked (%s)", error) : "not fully checked";
}

static void print_gateway(struct arena *arena, const json_t *gateway)
{
    const json_t *classes = json_object_get(gateway, "operator_classes");
    const json_t *readers = json_object_get(gateway, "readers");
    struct lines facts = {.separator = "; "}, names = {.separator = ", "};

    lines_add(&facts, "%s", describe_gateway_state(arena, gateway));
    if (json_is_boolean(classes))
        lines_add(&facts, "%s operator classes", json_is_true(classes) ? "with" : "without");
    FOR_EACH_ITEM(reader, readers)
        lines_add(&names, "%s%s", json_get_string(reader, "name"),
                  json_is_true(json_object_get(reader, "has_password")) ? "" : " (no password)");
    if (json_is_array(readers))
        lines_add(&facts, "readers: %s", names.count > 0 ? lines_finish(&names, arena) : "none");
    putchar('\n');
    print_line(stdout, "The gateway at %s is %s.", json_get_string(gateway, "address"),
               lines_finish(&facts, arena));
}

static void print_pins(const struct map *map)
{
    struct grid grid = {.alignment = "llrl"};

    putchar('\n');
    GRID_CELLS(&grid, "PINNED KEY", "KIND", "TOKEN", "SHARD");
    for (const struct pin *pin = map->pins; pin < map->pins + map->pin_count; pin++)
        GRID_CELLS(&grid, pin->text, key_kind_name(pin->key.kind),
                   format_integer(&grid.arena, pin->key.token), pin->shard);
    grid_print(&grid, stdout);
}

static void print_hidden(const struct cluster *cluster)
{
    printf("\nPinned keys, SQL and the words of errors are left out: %s.\n",
           cluster_any(cluster, NULL) ? "only the operator's role can read them"
                                      : "no shard answers");
}

static void print_moves(const struct change *change)
{
    struct grid grid = {.alignment = "llrrl"};

    GRID_CELLS(&grid, "MOVE", "STEP", "PROGRESS", "BACKLOG", "WAITING FOR");
    for (size_t i = 0; i < change->move_count; i++) {
        const struct change_move *move = &change->moves[i];
        const bool open = move->outcome == MOVE_UNFINISHED;
        const char *step = move->step ? move->step : "not begun";

        grid_add(&grid, "%s -> %s", move->source, move->target);
        GRID_CELLS(&grid, open ? step : move_outcome_names[move->outcome],
                   open && move->progress > 0 ? format_share(&grid.arena, move->progress) : "",
                   open && move->backlog >= 0 ? format_count(&grid.arena, move->backlog) : "",
                   move->blocked_by ? move->blocked_by : "");
    }
    grid_print(&grid, stdout);
}

static void print_change(struct arena *arena, const json_t *status, const struct change *change)
{
    const char *holder = json_get_string(json_object_get(status, "change"), "held_by");
    const struct change_limits limits = change->limits;

    putchar('\n');
    print_line(stdout, "The change \"%s\" is %s; %s began it at %s.", change->command,
               change->state == CHANGE_ABORTING ? "being aborted" : "open", change->operator_name,
               change->started);
    print_moves(change);
    if (change->move_count > 0 && limits.jobs > 0)
        printf("Its limits: --jobs %s, --max-rate %s, --max-pause %s%s.\n",
               format_integer(arena, limits.jobs),
               limits.max_rate > 0 ? format_bytes(arena, limits.max_rate) : "0",
               format_integer(arena, limits.max_pause), limits.max_pause > 0 ? "ms" : "");
    if (change->error)
        print_line(stdout, "Last error: %s", change->error);
    if (*holder)
        print_line(stdout, "At work: %s.", holder);
    else
        puts("No one is working on it: `shardctl resume` finishes it, and `shardctl abort` undoes "
             "what it can.");
}

/* The entry, with its step, and the operator that is at work on it. */
static json_t *open_change_to_json(struct cluster *cluster, struct change *change)
{
    struct session *session = cluster_any(cluster, NULL);
    const char *holder = session ? login_lock_holder(session) : NULL;

    entry_report(change, "step", json_string(kinds_step(change)));
    entry_report(change, "held_by", holder && *holder ? json_any_string(holder) : json_null());
    return entry_json(change);
}

static json_t *status_to_json(struct arena *arena, struct cluster *cluster, struct change *change)
{
    const struct map *map = cluster->map;
    json_t *open = change_is_open(change) ? open_change_to_json(cluster, change) : NULL;
    /* The rest is worth showing even if some sequence cannot be read. */
    json_t *ids = ids_to_json(arena, cluster, NULL);

    return json_pack("{ss sI ss so so so so? so? so*}", "cluster", map->cluster, "epoch",
                     (json_int_t)map->epoch, "placement", placement_names[map->placement], "shards",
                     shard_states_to_json(cluster), "tables", tables_to_json(map), "pins",
                     pins_to_json(map), "change", open, "ids", ids, "gateway",
                     gateway_inspect(cluster));
}

static void print_status(struct invocation *invocation, const struct change *change)
{
    const struct map *map = invocation->cluster->map;

    if (map->shard_count == 0) {
        puts("The cluster has no shard yet. Add your database: shardctl add NAME DSN");
        return;
    }
    printf("Epoch %s, %s placement, %s registered.\n\n",
           format_integer(&invocation->arena, map->epoch), placement_names[map->placement],
           format_some(&invocation->arena, (int64_t)map->table_count, "table"));
    print_shards(json_object_get(invocation->document, "shards"));
    print_parts(json_object_get(invocation->document, "shards"));
    if (json_object_get(invocation->document, "gateway"))
        print_gateway(&invocation->arena, json_object_get(invocation->document, "gateway"));
    if (map->pin_count > 0)
        print_pins(map);
    if (change_is_open(change))
        print_change(&invocation->arena, invocation->document, change);
    if (pins_are_hidden(map) || (change_is_open(change) && change->is_summary))
        print_hidden(invocation->cluster);
    print_id_warnings(&invocation->arena, json_object_get(invocation->document, "ids"));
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

static void add_part_summaries(struct invocation *invocation)
{
    const json_t *shards = json_object_get(invocation->document, "shards");

    FOR_EACH_ITEM(shard, shards) {
        struct session *session =
            cluster_member(invocation->cluster, json_get_string(shard, "name"));
        struct part_summary summary;

        if (session && parts_summarize(session, &summary, NULL))
            json_object_update_new(
                shard, json_pack("{sI sI sf sb}", "max_prepared_transactions",
                                 (json_int_t)summary.max_prepared, "prepared_parts",
                                 (json_int_t)summary.count, "oldest_prepared_seconds",
                                 (double)summary.oldest / 1000,
                                 "has_transactions_on_several_shards", summary.is_used));
    }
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

    const bool as_text =
        set_document(invocation, status_to_json(&invocation->arena, cluster, change));
    check_shards(invocation, change);
    add_part_summaries(invocation);
    if (option(invocation, OPTION_PROMETHEUS))
        print_metrics(invocation->document);
    else if (as_text)
        print_status(invocation, change);
    change_free(change);
    if (option(invocation, OPTION_PROMETHEUS))
        error_clear(&invocation->error); /* a scraper would drop the metrics, which tell of it */
    return invocation->error ? EXIT_FAILED : EXIT_DONE;
}

static void print_history(const struct cluster *cluster, const struct history *history)
{
    struct grid grid = {.alignment = "rllllrl"};
    bool hidden = false;

    GRID_CELLS(&grid, "ID", "STARTED", "ENDED", "CHANGE", "STATE", "ROWS MOVED", "OPERATOR");
    for (size_t i = 0; i < history->count; i++) {
        const struct change *change = history->changes[i];

        hidden |= change->is_summary;
        GRID_CELLS(&grid, format_integer(&grid.arena, change->id), change->started,
                   change->ended ? change->ended : "", change->command,
                   change_state_names[change->state],
                   format_count(&grid.arena, change_rows_moved(change)), change->operator_name);
    }
    grid_print(&grid, stdout);
    if (hidden)
        print_hidden(cluster);
}

int run_history(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);
    struct history history = {0};

    if (!cluster || !history_read(cluster, &history, &invocation->error))
        return EXIT_FAILED;

    json_t *entries = json_array();
    for (size_t i = 0; i < history.count; i++)
        json_array_append_new(entries, entry_json(history.changes[i]));
    if (set_document(invocation, json_pack("{so}", "changes", entries)))
        print_history(cluster, &history);
    history_free(&history);
    return EXIT_DONE;
}
