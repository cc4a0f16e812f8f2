/* shardctl check and verify. */
#include "tools/shardctl/commands/commands.h"

#include "migrations/check/accept.h"
#include "migrations/check/audit.h"
#include "migrations/check/preflight.h"
#include "migrations/check/prepared.h"
#include "migrations/gateway/inspect.h"
#include "migrations/journal/behind.h"
#include "router/route/router.h"
#include "tools/shardctl/output/output.h"

/* The findings are these commands' result, so they go to stdout. */
static int print_result(struct invocation *invocation, bool checked, const char *if_clean)
{
    const struct findings *findings = &invocation->findings;
    const bool clean = checked && require_no_problems(findings, "", &invocation->error);

    if (checked && set_document(invocation, json_pack("{sb so}", "ok", clean, "findings",
                                                      findings_to_json(findings)))) {
        print_findings(stdout, findings);
        if (clean)
            puts(if_clean);
    }
    return clean ? EXIT_DONE : EXIT_FAILED;
}

/* Asks as a router of this host would, but as the operator. */
static void check_replicas(struct invocation *invocation)
{
    shardring *router = cluster_router(invocation->cluster);
    const struct view *view = view_hold(router);

    for (size_t i = 0; i < view->map->shard_count; i++) {
        for (size_t r = 0; r < view->shards[i].replica_count; r++) {
            SCOPED(error_clear) shardring_error *reason = NULL;

            if (replica_check(view->pools[i]->replicas[r], &reason))
                continue;
            error_context(&reason, "replica \"%s\" is not used", view->shards[i].replicas[r]);
            findings_add_error(&invocation->findings, SEVERITY_WARNING, reason,
                               view->shards[i].name);
        }
    }
    view_release(router, view);
}

int run_check(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);
    const bool checked =
        cluster && cluster_require_all(cluster, &invocation->error) &&
        cluster_follow_renames(cluster, &invocation->error) &&
        behind_find(cluster, &invocation->findings, &invocation->error) &&
        preflight_cluster(cluster, SEVERITY_PROBLEM, &invocation->findings, &invocation->error) &&
        prepared_check(cluster, &invocation->findings, &invocation->error) &&
        preflight_differences(cluster, true, &invocation->findings, &invocation->error);

    if (checked)
        check_replicas(invocation);
    return print_result(invocation, checked, "Nothing stands in the way of a move.");
}

int run_verify(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);
    if (!cluster)
        return EXIT_FAILED;

    struct arena *arena = &invocation->arena;
    const size_t shard_count = cluster->map->shard_count;
    int64_t *rows = arena_array(arena, shard_count, sizeof *rows), total = 0;
    const bool checked =
        cluster_follow_renames(cluster, &invocation->error) &&
        behind_find(cluster, &invocation->findings, &invocation->error) &&
        audit_cluster(cluster, &invocation->findings, rows, &invocation->error) &&
        prepared_check_parts(cluster, &invocation->findings, &invocation->error) &&
        accept_judge_all(cluster, &(struct accept_rules){.severity = SEVERITY_PROBLEM},
                         &invocation->findings, &invocation->error) &&
        gateway_verify(cluster, &invocation->findings, &invocation->error);

    json_t *shards = json_array();
    for (size_t i = 0; i < shard_count; i++) {
        json_array_append_new(shards, json_pack("{ss sI}", "name", cluster->map->shards[i].name,
                                                "rows", (json_int_t)rows[i]));
        total += rows[i];
    }

    const int status =
        print_result(invocation, checked,
                     format(arena,
                            "%s on %s: each on its owner. Unique indexes hold across shards, "
                            "unless accepted per shard. "
                            "Guards, schemas, settings, grants, ids and reference tables agree.",
                            format_some(arena, total, "row"),
                            format_some(arena, (int64_t)shard_count, "shard")));
    json_object_set_new(invocation->document, "shards", shards);
    return status;
}
