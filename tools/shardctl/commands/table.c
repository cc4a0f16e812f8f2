/* shardctl table add, list and remove. */
#include "tools/shardctl/commands/commands.h"

#include "migrations/admin/register.h"
#include "router/map/token.h"
#include "tools/shardctl/output/output.h"

static void print_tables(const struct map *map)
{
    struct grid grid = {.alignment = "llll"};

    if (map->table_count == 0) {
        puts("No table is registered. To shard one: shardctl table add TABLE --key COLUMN");
        return;
    }
    GRID_CELLS(&grid, "TABLE", "ROLE", "KEY", "KIND");
    for (const struct table *table = map->tables; table < map->tables + map->table_count; table++)
        GRID_CELLS(&grid, table->name, table_role_names[table->role], table->key ? table->key : "",
                   table->key ? key_kind_name(table->kind) : "");
    grid_print(&grid, stdout);
}

int run_table_list(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);

    if (!cluster)
        return EXIT_FAILED;

    /* With no shard to ask, the catalog's names will do. */
    (void)!cluster_follow_renames(cluster, NULL);
    if (set_document(invocation, json_pack("{so}", "tables", tables_to_json(cluster->map))))
        print_tables(cluster->map);
    return EXIT_DONE;
}

static int commit(struct invocation *invocation, bool examined, const char *verb)
{
    struct cluster *cluster = invocation->cluster;
    const struct findings *findings = &invocation->findings;
    const bool dry_run = option(invocation, OPTION_DRY_RUN);

    if (!examined)
        return EXIT_FAILED;
    print_findings(stderr, findings);
    set_document(invocation,
                 json_pack("{sb so}", "dry_run", dry_run, "findings", findings_to_json(findings)));
    if (!require_no_problems(findings, "; nothing was changed", &invocation->error) ||
        (!dry_run && !register_commit(cluster, findings, &invocation->error)))
        return EXIT_FAILED;
    if (option(invocation, OPTION_JSON))
        json_object_set_new(invocation->document, "tables", tables_to_json(cluster->map));
    else
        printf("%s %s.\n",
               format_some(&invocation->arena, (int64_t)invocation->argument_count, "table"),
               dry_run ? format(&invocation->arena, "would be %s", verb) : verb);
    return EXIT_DONE;
}

int run_table_add(struct invocation *invocation)
{
    const char *key = option(invocation, OPTION_KEY_COLUMN);
    const bool reference = option(invocation, OPTION_REFERENCE),
               local = option(invocation, OPTION_LOCAL);
    const enum table_role role = key ? TABLE_SHARDED : reference ? TABLE_REFERENCE : TABLE_LOCAL;

    if ((key != NULL) + reference + local != 1)
        return wrong_usage(invocation, "give one of --key, --reference and --local");

    const bool examined =
        open_cluster(invocation, ACCESS_OPERATE) &&
        register_add(invocation->cluster, invocation->arguments, invocation->argument_count, role,
                     key, &invocation->findings, &invocation->error);
    return commit(invocation, examined,
                  format(&invocation->arena, "registered as %s", table_role_names[role]));
}

int run_table_remove(struct invocation *invocation)
{
    const bool examined =
        open_cluster(invocation, ACCESS_OPERATE) &&
        register_remove(invocation->cluster, invocation->arguments, invocation->argument_count,
                        &invocation->findings, &invocation->error);

    return commit(invocation, examined, "unregistered");
}
