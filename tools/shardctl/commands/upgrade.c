/* shardctl upgrade. */
#include "tools/shardctl/commands/change.h"

#include "migrations/admin/upgrade.h"
#include "tools/shardctl/output/output.h"

static const char *const state_names[] = {
    [UPGRADE_DUE] = "due",           [UPGRADE_DONE] = "upgraded", [UPGRADE_NOT_NEEDED] = "current",
    [UPGRADE_NO_SCHEMA] = "joining", [UPGRADE_LEFT] = "left",
};

static json_t *upgrade_to_json(const struct upgrade *upgrade)
{
    json_t *shards = json_array();

    for (size_t i = 0; i < upgrade->count; i++) {
        const struct shard_upgrade *part = &upgrade->shards[i];

        json_array_append_new(shards,
                              json_pack("{ss ss so? so?}", "name", part->shard, "state",
                                        state_names[part->state], "from",
                                        part->format ? json_integer(part->format) : NULL, "error",
                                        part->failure ? error_to_json(part->failure) : NULL));
    }
    return json_pack("{si ss so}", "format", formats_newest(), "catalog",
                     state_names[upgrade->catalog], "shards", shards);
}

static const char *describe(struct arena *arena, const struct shard_upgrade *part)
{
    if (part->state == UPGRADE_LEFT)
        return "does not answer";
    if (part->state == UPGRADE_NO_SCHEMA)
        return "none; it has no schema yet";
    if (part->state == UPGRADE_NOT_NEEDED)
        return "none; it is up to date";
    if (part->format == formats_newest())
        return "new functions";
    return format(arena, "from format %d to %d", part->format, formats_newest());
}

static void print_plan(const struct upgrade *upgrade)
{
    struct grid grid = {.alignment = "ll"};

    GRID_CELLS(&grid, "SHARD", "UPGRADE");
    for (size_t i = 0; i < upgrade->count; i++)
        GRID_CELLS(&grid, upgrade->shards[i].shard, describe(&grid.arena, &upgrade->shards[i]));
    grid_print(&grid, stdout);
    printf("\nThis host's catalog %s.\n",
           upgrade->catalog == UPGRADE_DUE ? "needs an upgrade" : "is up to date");
    fflush(stdout);
}

static bool require_none_left(struct invocation *invocation, const struct upgrade *upgrade)
{
    struct lines reasons = {0};
    const size_t left = upgrade_count(upgrade, UPGRADE_LEFT);

    if (left == 0)
        return true;
    for (size_t i = 0; i < upgrade->count; i++)
        if (upgrade->shards[i].failure)
            lines_add(&reasons, "%s", shardring_error_message(upgrade->shards[i].failure));
    fail(&invocation->error, SHARDRING_UNAVAILABLE, "%s could not be upgraded",
         format_some(&invocation->arena, (int64_t)left, "shard"));
    error_detail(&invocation->error, "%s", lines_finish(&reasons, &invocation->arena));
    return error_hint(&invocation->error,
                      "Run `shardctl upgrade` again when that is mended.\n"
                      "If a shard has a new address: shardctl shard set NAME --dsn DSN\n"
                      "If it is gone for good: shardctl remove NAME --lost");
}

static bool carry_out_upgrade(struct invocation *invocation, struct upgrade *upgrade)
{
    const bool dry_run = option(invocation, OPTION_DRY_RUN);

    if (!option(invocation, OPTION_JSON))
        print_plan(upgrade);
    if (!dry_run && upgrade_count(upgrade, UPGRADE_DUE) > 0 && !confirm(invocation))
        return false;

    const bool done = dry_run || upgrade_run(upgrade, &invocation->error);
    const bool as_text = set_document(invocation, upgrade_to_json(upgrade));
    if (!done || !require_none_left(invocation, upgrade))
        return false;
    if (as_text && dry_run)
        puts("This was a dry run; nothing was changed.");
    else if (as_text)
        printf("Done: the cluster is at format %d.\n", formats_newest());
    return true;
}

int run_upgrade(struct invocation *invocation)
{
    struct upgrade upgrade = {0};
    const bool done = open_cluster(invocation, ACCESS_OPERATE) &&
                      upgrade_plan(invocation->cluster, &upgrade, &invocation->error) &&
                      carry_out_upgrade(invocation, &upgrade);

    upgrade_free(&upgrade);
    return done ? EXIT_DONE : EXIT_FAILED;
}
