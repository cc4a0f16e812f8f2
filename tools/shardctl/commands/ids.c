/* shardctl ids list and ids refill. */
#include "tools/shardctl/commands/commands.h"

#include <string.h>

#include "migrations/check/accept.h"
#include "migrations/journal/idle.h"
#include "migrations/provision/ids.h"
#include "tools/shardctl/output/output.h"

static json_t *entry_to_json(const struct sequences *all, size_t count, const char *shard,
                             const struct sequence *sequence)
{
    return must(json_pack("{ss ss sI sI sI sI ss}", "sequence", sequence->name, "shard", shard,
                          "first", (json_int_t)sequence_actual(sequence, sequence->range.first),
                          "last", (json_int_t)sequence_actual(sequence, sequence_end(sequence)),
                          "value", (json_int_t)sequence_actual(sequence, sequence->value), "left",
                          (json_int_t)sequence_room(sequence), "state",
                          sequence_overlaps(all, count, sequence) ? "overlapping"
                          : sequence_room(sequence) == 0          ? "exhausted"
                          : sequence_is_low(sequence)             ? "low"
                                                                  : "ok"));
}

json_t *ids_to_json(struct arena *arena, struct cluster *cluster, shardring_error **error)
{
    const size_t count = cluster->map->shard_count;
    const struct sequences *all = sequences_read_all(cluster, arena, error);
    const char *const *names = all ? sequences_names(arena, all, count) : NULL;
    json_t *ids = all ? json_array() : NULL;

    for (const char *const *name = names; name && *name; name++)
        for (size_t i = 0; i < count; i++) {
            const struct sequence *sequence = sequences_find(&all[i], *name);

            if (sequence)
                json_array_append_new(
                    ids, entry_to_json(all, count, cluster->map->shards[i].name, sequence));
        }
    return ids;
}

void print_id_warnings(struct arena *arena, const json_t *ids)
{
    bool warned = false;

    FOR_EACH_ITEM(entry, ids) {
        const char *state = json_get_string(entry, "state");

        if (strcmp(state, "ok") == 0)
            continue;
        if (!warned)
            putchar('\n');
        warned = true;
        print_line(stdout, "Sequence %s is %s on shard \"%s\", with %s left.",
                   json_get_string(entry, "sequence"), state, json_get_string(entry, "shard"),
                   format_some(arena, json_get_integer(entry, "left"), "id"));
    }
    if (warned)
        puts("To give out new ranges: shardctl ids refill");
}

int run_ids_list(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);
    json_t *ids = cluster ? ids_to_json(&invocation->arena, cluster, &invocation->error) : NULL;
    struct grid grid = {.alignment = "llrrrrl"};

    if (!ids)
        return EXIT_FAILED;
    if (set_document(invocation, json_pack("{so}", "ids", ids))) {
        GRID_CELLS(&grid, "SEQUENCE", "SHARD", "FIRST", "LAST", "AT", "LEFT", "STATE");
        FOR_EACH_ITEM(entry, ids)
            GRID_CELLS(&grid, json_get_string(entry, "sequence"), json_get_string(entry, "shard"),
                       format_integer(&grid.arena, json_get_integer(entry, "first")),
                       format_integer(&grid.arena, json_get_integer(entry, "last")),
                       format_integer(&grid.arena, json_get_integer(entry, "value")),
                       format_count(&grid.arena, json_get_integer(entry, "left")),
                       json_get_string(entry, "state"));
        grid_print(&grid, stdout);
    }
    return cluster_require_all(cluster, &invocation->error) ? EXIT_DONE : EXIT_FAILED;
}

static void show_refills(struct invocation *invocation, const struct refill *refills)
{
    const struct findings *findings = &invocation->findings;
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
    struct sequences *all = cluster && idle_require(cluster, NULL, error)
                                ? sequences_read_all(cluster, &invocation->arena, error)
                                : NULL;
    if (!all)
        return EXIT_FAILED;

    struct findings *findings = &invocation->findings;
    const struct accept_rules rules = {cluster->accept, .severity = SEVERITY_PROBLEM};
    const char *const *names = ids_choose(cluster, all, invocation->arguments, findings, error);
    struct refill *refills = NULL;
    bool done = names && accept_judge_all(cluster, &rules, findings, error);

    if (done && findings_count(findings, SEVERITY_PROBLEM) == 0)
        done = (option(invocation, OPTION_DRY_RUN) || !cluster->accept ||
                accept_store_all(cluster, findings->accepted, error)) &&
               ids_refill(cluster, all, names, &refills, findings, error);
    show_refills(invocation, refills);
    done = done && require_no_problems(&invocation->findings, "", error);
    return done ? EXIT_DONE : EXIT_FAILED;
}
