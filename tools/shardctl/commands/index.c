/* shardctl index add, list and remove. */
#include "tools/shardctl/commands/commands.h"

#include "migrations/admin/indexes.h"
#include "migrations/check/accept.h"
#include "tools/shardctl/output/output.h"

static json_t *indexes_to_json(const struct differences *accepted)
{
    json_t *list = json_array();

    for (size_t i = 0; i < accepted->count; i++)
        if (accepted->items[i].kind == DIFFERENCE_UNIQUE)
            json_array_append_new(list,
                                  json_pack("{ss ss ss}", "name", accepted->items[i].object, "on",
                                            accepted->items[i].detail, "holds", "per shard"));
    return list;
}

int run_index_list(struct invocation *invocation)
{
    SCOPED(differences_free) struct differences accepted = {0};
    struct cluster *cluster = open_synced(invocation);
    struct grid grid = {.alignment = "lll"};

    if (!cluster || (cluster->map->shard_count > 0 && !cluster_any(cluster, &invocation->error)) ||
        !accept_read_all(cluster, &accepted, &invocation->error))
        return EXIT_FAILED;

    json_t *indexes = indexes_to_json(&accepted);
    if (!set_document(invocation, json_pack("{so}", "indexes", indexes)))
        return EXIT_DONE;
    if (json_array_size(indexes) == 0) {
        puts("No index has been added. `shardctl check` names those that need a decision.");
        return EXIT_DONE;
    }
    GRID_CELLS(&grid, "INDEX", "HOLDS", "ON");
    FOR_EACH_ITEM(index, indexes)
        GRID_CELLS(&grid, json_get_string(index, "name"), json_get_string(index, "holds"),
                   json_get_string(index, "on"));
    grid_print(&grid, stdout);
    return EXIT_DONE;
}

static int commit(struct invocation *invocation, bool examined, const char *verb)
{
    SCOPED(differences_free) struct differences accepted = {0};
    const struct findings *findings = &invocation->findings;
    const bool dry_run = option(invocation, OPTION_DRY_RUN);
    const size_t count = invocation->argument_count;

    if (!examined)
        return EXIT_FAILED;
    print_findings(stderr, findings);

    const bool as_text =
        set_document(invocation, json_pack("{sb so}", "dry_run", dry_run, "findings",
                                           findings_to_json(findings)));
    if (!require_no_problems(findings, "; nothing was changed", &invocation->error) ||
        (!dry_run &&
         !accept_store_all(invocation->cluster, findings->accepted, &invocation->error)))
        return EXIT_FAILED;

    differences_read(&accepted, findings->accepted);
    json_object_set_new(invocation->document, "indexes", indexes_to_json(&accepted));
    if (as_text)
        printf("%zu %s %s%s.\n", count, count == 1 ? "index" : "indexes",
               dry_run ? "would be " : "", verb);
    return EXIT_DONE;
}

int run_index_add(struct invocation *invocation)
{
    if (!option(invocation, OPTION_INDEX_PER_SHARD)) {
        fail(&invocation->error, SHARDRING_MISUSE,
             "cannot keep an index that lacks the key unique across the cluster");
        error_hint(&invocation->error, "Add the key to the index. Or, to accept that it holds on "
                                       "each shard only, give --per-shard.");
        return EXIT_FAILED;
    }

    const bool examined =
        open_cluster(invocation, ACCESS_OPERATE) &&
        indexes_accept(invocation->cluster, invocation->arguments, invocation->argument_count,
                       &invocation->findings, &invocation->error);
    return commit(invocation, examined, "accepted as holding on each shard only");
}

int run_index_remove(struct invocation *invocation)
{
    const bool examined =
        open_cluster(invocation, ACCESS_OPERATE) &&
        indexes_forget(invocation->cluster, invocation->arguments, invocation->argument_count,
                       &invocation->findings, &invocation->error);

    return commit(invocation, examined, "removed from the list, and not dropped");
}
