/* shardctl ids list and ids refill. */
#include "tools/shardctl/commands/ids.h"

#include <string.h>

#include "migrations/plan/proposal.h"
#include "migrations/provision/refill.h"
#include "tools/shardctl/cli/command.h"
#include "tools/shardctl/output/output.h"

/* The sequence at a shard's `index`, unless an earlier shard has it too. */
static const char *first_mention(const struct sequences *all, size_t shard, size_t index)
{
    const char *name = all[shard].items[index].name;

    while (shard-- > 0)
        if (sequences_find(&all[shard], name))
            return NULL;
    return name;
}

/* The names of all shards' sequences, each once. */
static json_t *sequence_names(const struct sequences *all, size_t count)
{
    json_t *names = json_array();

    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < all[i].count; s++)
            if (first_mention(all, i, s))
                json_array_append_new(names, json_string(all[i].items[s].name));
    return names;
}

static json_t *entry_to_json(const struct sequences *all, size_t count, const char *shard,
                             const struct sequence *sequence)
{
    return must(json_pack("{ss ss sI sI sI sI ss}", "sequence", sequence->name, "shard", shard,
                          "first", (json_int_t)sequence_actual(sequence, sequence->first), "last",
                          (json_int_t)sequence_actual(sequence, sequence_end(sequence)), "value",
                          (json_int_t)sequence_actual(sequence, sequence->value), "left",
                          (json_int_t)sequence_room(sequence), "state",
                          sequence_overlaps(all, count, sequence) ? "overlapping"
                          : sequence_room(sequence) == 0          ? "exhausted"
                          : sequence_is_low(sequence)             ? "low"
                                                                  : "ok"));
}

json_t *ids_to_json(struct cluster *cluster, shardring_error **error)
{
    struct arena arena = {0};
    const size_t count = cluster->map->shard_count;
    const struct sequences *all = sequences_read_all(cluster, &arena, error);
    json_t *names = all ? sequence_names(all, count) : NULL, *ids = all ? json_array() : NULL;

    for (size_t n = 0; all && n < json_array_size(names); n++)
        for (size_t i = 0; i < count; i++) {
            const struct sequence *sequence =
                sequences_find(&all[i], json_string_value(json_array_get(names, n)));

            if (sequence)
                json_array_append_new(
                    ids, entry_to_json(all, count, cluster->map->shards[i].name, sequence));
        }
    json_decref(names);
    arena_free(&arena);
    return ids;
}

void print_id_warnings(const json_t *ids)
{
    struct arena arena = {0};
    bool warned = false;

    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *entry = json_array_get(ids, i);
        const char *state = json_get_string(entry, "state");

        if (strcmp(state, "ok") == 0)
            continue;
        if (!warned)
            putchar('\n');
        warned = true;
        print_line(stdout, "Sequence %s is %s on shard \"%s\", with %s left.",
                   json_get_string(entry, "sequence"), state, json_get_string(entry, "shard"),
                   format_some(&arena, json_get_integer(entry, "left"), "id"));
    }
    if (warned)
        puts("To give out new ranges: shardctl ids refill");
    arena_free(&arena);
}

int run_ids_list(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);
    json_t *ids = cluster ? ids_to_json(cluster, &invocation->error) : NULL;
    struct grid grid = {.alignment = "llrrrrl"};

    if (!ids)
        return EXIT_FAILED;
    if (set_document(invocation, json_pack("{so}", "ids", ids))) {
        grid_add_all(&grid, PARAMS("SEQUENCE", "SHARD", "FIRST", "LAST", "AT", "LEFT", "STATE"));
        for (size_t i = 0; i < json_array_size(ids); i++) {
            const json_t *entry = json_array_get(ids, i);

            grid_add_all(&grid,
                         PARAMS(json_get_string(entry, "sequence"), json_get_string(entry, "shard"),
                                format_integer(&grid.arena, json_get_integer(entry, "first")),
                                format_integer(&grid.arena, json_get_integer(entry, "last")),
                                format_integer(&grid.arena, json_get_integer(entry, "value")),
                                format_count(&grid.arena, json_get_integer(entry, "left")),
                                json_get_string(entry, "state")));
        }
        grid_print(&grid, stdout);
    }
    return cluster_require_all(cluster, &invocation->error) ? EXIT_DONE : EXIT_FAILED;
}

/* A sequence goes by the name that `ids list` shows, with or without its schema. */
static bool goes_by(const char *name, const char *typed)
{
    const size_t length = strlen(name), typed_length = strlen(typed);

    return length >= typed_length && strcmp(name + length - typed_length, typed) == 0 &&
           (length == typed_length || name[length - typed_length - 1] == '.');
}

static bool is_chosen(const struct invocation *invocation, const char *name)
{
    for (size_t i = 0; i < invocation->argument_count; i++)
        if (goes_by(name, invocation->arguments[i]))
            return true;
    return invocation->argument_count == 0;
}

static bool require_known(struct invocation *invocation, const json_t *names)
{
    for (size_t i = 0; i < invocation->argument_count; i++) {
        bool known = false;

        for (size_t n = 0; n < json_array_size(names); n++)
            known |= goes_by(json_string_value(json_array_get(names, n)), invocation->arguments[i]);
        if (!known) {
            fail(&invocation->error, SHARDRING_MISUSE, "no shard has a sequence %s",
                 invocation->arguments[i]);
            return error_hint(&invocation->error, "`shardctl ids list` shows their names.");
        }
    }
    return true;
}

static void show_refills(struct invocation *invocation, const struct refill *refills,
                         const struct findings *findings)
{
    const bool dry_run = option(invocation, OPTION_DRY_RUN);
    json_t *entries = json_array();

    for (const struct refill *refill = refills; refill; refill = refill->next) {
        json_array_append_new(entries,
                              json_pack("{ss ss sI sI}", "sequence", refill->sequence, "shard",
                                        refill->shard, "first", (json_int_t)refill->first, "last",
                                        (json_int_t)refill->last));
        if (!option(invocation, OPTION_JSON))
            print_line(stdout, "Shard \"%s\" %s %s from %s to %s.", refill->shard,
                       dry_run ? "would draw" : "now draws", refill->sequence,
                       format_integer(&invocation->arena, refill->first),
                       format_integer(&invocation->arena, refill->last));
    }
    print_findings(stderr, findings);
    if (set_document(invocation, json_pack("{sb so so}", "dry_run", dry_run, "refills", entries,
                                           "findings", findings_to_json(findings))) &&
        !refills && findings->count == 0 && !invocation->error)
        puts("No shard needs more ids.");
}

int run_ids_refill(struct invocation *invocation)
{
    shardring_error **error = &invocation->error;
    struct cluster *cluster = open_cluster(invocation, ACCESS_OPERATE);
    struct sequences *all = cluster && cluster_require_idle(cluster, NULL, error)
                                ? sequences_read_all(cluster, &invocation->arena, error)
                                : NULL;
    if (!all)
        return EXIT_FAILED;

    json_t *names = sequence_names(all, cluster->map->shard_count);
    struct findings findings = {0};
    struct refill *refills = NULL;
    bool done = require_known(invocation, names);

    for (size_t n = 0; done && n < json_array_size(names); n++) {
        const char *name = json_string_value(json_array_get(names, n));

        done = !is_chosen(invocation, name) ||
               ids_refill(cluster, all, name, &refills, &findings, error);
    }
    show_refills(invocation, refills, &findings);
    done = done && require_no_problems(&findings, "", error);
    findings_free(&findings);
    json_decref(names);
    return done ? EXIT_DONE : EXIT_FAILED;
}
