/* A change from beginning to end: open it, fill the new shards, run the moves, close it. */
#include "migrations/change/change.h"

#include <inttypes.h>

#include "migrations/change/lost_shard.h"
#include "migrations/close/behind.h"
#include "migrations/cluster/entry.h"
#include "migrations/data/backfill.h"
#include "migrations/data/staged.h"
#include "migrations/ddl/ddl.h"
#include "migrations/move/workers.h"
#include "migrations/provision/fill.h"
#include "migrations/shard/install.h"

/* The argument of a phase, which cluster_retry repeats. */
struct job {
    struct cluster *cluster;
    struct change *change;
};

json_t *change_plan_for(const struct map *target)
{
    json_t *weights = json_object();

    for (size_t i = 0; i < target->shard_count; i++)
        json_object_set_new(weights, target->shards[i].name, json_real(target->shards[i].weight));
    return must(
        json_pack("{so so s[]}", "weights", weights, "pins", pins_to_json(target), "moves"));
}

double change_weight(const struct change *change, const char *shard)
{
    return json_number_value(json_object_get(json_object_get(change->plan, "weights"), shard));
}

bool change_is_filled(const struct change *change)
{
    return json_is_true(json_object_get(change->entry, "filled"));
}

static struct change *change_of(struct proposal *proposal, const char *command)
{
    const struct map *target = proposal->target;
    const int64_t id = change_id(proposal->previous) + 1;
    json_t *plan = change_plan_for(target);

    for (size_t i = 0; i < proposal->plan->move_count; i++) {
        const struct plan_move *move = &proposal->plan->moves[i];

        json_array_append_new(
            json_object_get(plan, "moves"),
            must(json_pack(
                "{ss ss ss ss}", "name", format(&proposal->arena, "%" PRId64 "_%zu", id, i + 1),
                "source", target->shards[move->source].name, "target",
                target->shards[move->target].name, "tokens",
                (const char *)arena_keep(&proposal->arena, ranges_format(&move->ranges)))));
    }
    if (proposal->options.leave_unregistered)
        json_object_set_new(plan, "leave_unregistered", json_true());
    return change_create(CHANGE_MOVES, id, command, plan);
}

/* The first shard keeps its rows, and takes the whole ring in one transaction. */
static bool found_cluster(struct proposal *proposal, struct change *change, shardring_error **error)
{
    struct cluster *cluster = proposal->cluster;
    const char *name = proposal->target->shards[0].name;
    struct session *session = cluster_session(cluster, name, error);
    if (!session)
        return false;

    map_free(cluster->map);
    cluster->map = must(map_copy(proposal->target));
    cluster->map->epoch = cluster->map->revision = 1;
    change_set_state(change, CHANGE_DONE);
    return session_run(session, "BEGIN", NULL, error) &&
           guards_install(session, cluster->map, error) &&
           session_run(session, "CALL shardring.assign('{[0,4294967296)}', 'settled'); COMMIT",
                       NULL, error) &&
           cluster_admit(cluster, name, error) && journal_write(cluster, change, true, error);
}

static bool record(void *context, shardring_error **error)
{
    const struct job *job = context;

    return journal_write(job->cluster, job->change, true, error);
}

static bool fill(void *context, shardring_error **error)
{
    const struct job *job = context;

    return fill_shards(job->cluster, change_id(job->change), error);
}

/* A newcomer that cannot be filled would only keep the reference tables closed. */
static bool fill_or_give_up(struct job *job, shardring_error **error)
{
    if (change_is_filled(job->change))
        return true;
    if (!cluster_retry(job->cluster, fill, job, error)) {
        if (shardring_error_code(*error) == SHARDRING_SQL) {
            journal_note_error(job->cluster, job->change, *error);
            (void)!change_close(job->cluster, job->change, CHANGE_ABORTED, NULL);
        }
        return false;
    }
    journal_set(job->cluster, job->change->entry, "filled", json_true());
    return cluster_retry(job->cluster, record, job, error);
}

static bool moves_finish(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct job job = {cluster, change};

    if (change->state == CHANGE_ABORTING)
        return journal_write(cluster, change, false, error) && crew_undo(cluster, change, error) &&
               change_close(cluster, change, CHANGE_ABORTED, error);
    return cluster_retry(cluster, record, &job, error) && fill_or_give_up(&job, error) &&
           crew_run(cluster, change, error) &&
           (change->keep_source && change->move_count > 0
                ? cluster_retry(cluster, record, &job, error)
                : change_close(cluster, change, CHANGE_DONE, error));
}

const struct change_rules change_kinds[CHANGE_KIND_COUNT] = {
    [CHANGE_MOVES] = {"moves", "prepare", .needs_owner = true, .follows_renames = true,
                      .finish = moves_finish},
    [CHANGE_LOST] = {"lost", "prepare", .members = {{"lost", JSON_OBJECT}}, .finish = lost_finish},
    [CHANGE_DDL] = {"ddl", "ddl", .needs_owner = true,
                    .members = {{"sql", JSON_STRING}, {"settings", JSON_STRING}},
                    .finish = ddl_finish},
    [CHANGE_BACKFILL] = {"backfill", "write", .needs_owner = true,
                         .members = {{"sql", JSON_STRING}, {"settings", JSON_STRING}},
                         .finish = backfill_finish},
    [CHANGE_LOAD] = {"load", "write", .needs_owner = true, .follows_renames = true,
                     .members = {{"table", JSON_INTEGER},
                                 {"columns", JSON_ARRAY},
                                 {"chunks", JSON_OBJECT},
                                 {"settings", JSON_STRING}},
                     .finish = staged_finish},
    [CHANGE_REFERENCE_LOAD] = {"reference load", "write", .needs_owner = true,
                               .members = {{"settings", JSON_STRING}},
                               .finish = lockstep_finish_reference},
};

/* The change's own value of a limit, unless it has none or this run `renews` it. */
static void keep_limit(json_t *limits, const char *name, bool renews, int64_t *setting)
{
    if (renews || !json_object_get(limits, name))
        json_object_set_new(limits, name, json_integer(*setting));
    *setting = json_get_integer(limits, name);
}

static bool run_within_limits(struct cluster *cluster, struct change *change,
                              struct renewed_limits renewed, shardring_error **error)
{
    const struct config *of_host = cluster->config;
    struct config config = *of_host;

    if (!json_object_get(change->entry, "limits"))
        json_object_set_new(change->entry, "limits", json_object());

    json_t *limits = json_object_get(change->entry, "limits");
    keep_limit(limits, "jobs", renewed.jobs, &config.jobs);
    keep_limit(limits, "max_rate", renewed.max_rate, &config.max_rate);
    keep_limit(limits, "max_pause", renewed.max_pause, &config.max_pause);

    cluster->config = &config;
    const bool done = change_kinds[change->kind].finish(cluster, change, error);
    cluster->config = of_host;
    return done;
}

static bool go_on(struct cluster *cluster, struct change *change, struct renewed_limits renewed,
                  shardring_error **error)
{
    journal_set(cluster, change->entry, "error", NULL);
    journal_set(cluster, change->entry, "cause", NULL);
    if ((!journal_catalog_is_old(cluster->catalog) || journal_upgrade_catalog(cluster, error)) &&
        run_within_limits(cluster, change, renewed, error))
        return true;
    if (change_is_open(change))
        journal_note_error(cluster, change, *error);
    return false;
}

bool change_run(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return go_on(cluster, change, (struct renewed_limits){0}, error);
}

bool change_check(const struct proposal *proposal, shardring_error **error)
{
    const struct map *target = proposal->target;

    if (proposal->cluster->map->ring || target->shard_count <= 1)
        return true;
    fail(error, SHARDRING_MISUSE, "a cluster starts with one shard");
    error_detail(error, "The first shard keeps its rows. Others get theirs from it, once its "
                        "tables are registered.");
    return error_hint(
        error,
        "Add \"%s\" alone, register its tables with `shardctl table add`, and then add the others.",
        target->shards[0].name);
}

bool change_start(struct proposal *proposal, const char *command, bool keep_source,
                  struct change **change, shardring_error **error)
{
    struct cluster *cluster = proposal->cluster;

    if (!change_check(proposal, error) || !keyring_save(cluster->keyring, error))
        return false;
    *change = change_of(proposal, command);
    if (!cluster->map->ring)
        return found_cluster(proposal, *change, error);

    /* Only the catalog keeps the user of a new shard, so it must have that before any shard. */
    if (!catalog_write_map(cluster->catalog, cluster->map, error))
        return false;
    cluster->map->revision++;
    (*change)->keep_source = keep_source;
    return change_run(cluster, *change, error);
}

static bool fail_without_plan(const struct cluster *cluster, const struct change *change,
                              shardring_error **error)
{
    /* The catalog alone may tell of a change whose plan is on the shards. */
    if (!cluster_require_all(cluster, error))
        return false;
    if (entry_is_summary(change->entry)) {
        fail(error, SHARDRING_MISUSE, "this role may not read the plan of the open change");
        return error_hint(error, "Run this on a host whose catalog logs in as the operator.");
    }
    fail(error, SHARDRING_MISUSE, "no shard has the plan of the open change");
    return error_hint(error,
                      "Restore the column \"plan\" of the row with id %" PRId64
                      " in shardring.journal from a backup.",
                      change_id(change));
}

static bool find_change(void *context, shardring_error **error)
{
    struct job *job = context;

    change_free(job->change);
    job->change = NULL;
    if (!cluster_sync(job->cluster, error) || !journal_read(job->cluster, &job->change, error))
        return false;

    const bool open = change_is_open(job->change);
    if (open && !job->change->plan)
        return fail_without_plan(job->cluster, job->change, error);
    return job->cluster->map->shard_count == 0 ||
           (open && !change_kinds[job->change->kind].needs_owner) ||
           cluster_any(job->cluster, error);
}

/* Going forward needs every shard: one that is away may know of an abort, or of a cutover. */
static bool find_change_on_all(void *context, shardring_error **error)
{
    const struct job *job = context;

    return find_change(context, error) &&
           (!change_is_open(job->change) || job->change->state == CHANGE_ABORTING ||
            cluster_require_all(job->cluster, error));
}

/* An operator that was killed while closing a change may have left the plan on some shards. */
static bool tidy_up(struct cluster *cluster, struct change *closed, shardring_error **error)
{
    const bool behind = closed && !behind_check_all(cluster, closed, NULL);
    const bool done =
        (!behind || behind_mend(cluster, error)) &&
        (!closed || !(behind || closed->plan) || journal_write(cluster, closed, false, error));

    catalog_offer_map(cluster->catalog->path, cluster->map);
    return done;
}

bool change_take_up(struct cluster *cluster, struct take_up how, struct change **change,
                    shardring_error **error)
{
    struct job job = {cluster, NULL};
    const bool found =
        cluster_retry(cluster, how.abort ? find_change : find_change_on_all, &job, error);

    if (!found || !change_is_open(job.change)) {
        const bool done = found && tidy_up(cluster, job.change, error);

        change_free(job.change);
        return done;
    }
    *change = job.change;
    job.change->resumed = true;
    job.change->keep_source = how.keep_source;
    if (how.leave_unregistered)
        json_object_set_new(job.change->plan, "leave_unregistered", json_true());
    if (how.abort)
        change_set_state(job.change, CHANGE_ABORTING);
    return (!change_kinds[job.change->kind].follows_renames ||
            cluster_follow_renames(cluster, error)) &&
           go_on(cluster, job.change, how.renewed, error);
}
