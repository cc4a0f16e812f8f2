/* A change from beginning to end: open it, fill the new shards, run the moves, close it. */
#include "migrations/change.h"

#include <inttypes.h>

#include "migrations/behind.h"
#include "migrations/crew.h"
#include "migrations/ddl.h"
#include "migrations/fill.h"
#include "migrations/guards.h"
#include "migrations/lost.h"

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
    [CHANGE_LOST] = {"lost", "prepare", .finish = lost_finish},
    [CHANGE_DDL] = {"ddl", "ddl", .needs_owner = true, .finish = ddl_finish},
};

static bool go_on(struct cluster *cluster, struct change *change, shardring_error **error)
{
    journal_set(cluster, change->entry, "error", NULL);
    if (change_kinds[change->kind].finish(cluster, change, error))
        return true;
    if (change_is_open(change))
        journal_note_error(cluster, change, *error);
    return false;
}

bool change_start(struct proposal *proposal, const char *command, bool keep_source,
                  struct change **change, shardring_error **error)
{
    struct cluster *cluster = proposal->cluster;

    if (!keyring_save(cluster->keyring, error))
        return false;
    *change = change_of(proposal, command);
    if (!cluster->map->ring)
        return found_cluster(proposal, *change, error);

    /* Only the catalog keeps the user of a new shard, so it must have that before any shard. */
    if (!catalog_write_map(cluster->catalog, cluster->map, error))
        return false;
    cluster->map->revision++;
    (*change)->keep_source = keep_source;
    return go_on(cluster, *change, error);
}

static bool find_change(void *context, shardring_error **error)
{
    struct job *job = context;

    change_free(job->change);
    job->change = NULL;
    if (!cluster_sync(job->cluster, error) || !journal_read(job->cluster, &job->change, error))
        return false;
    if (job->cluster->map->shard_count == 0 ||
        (change_is_open(job->change) && !change_kinds[job->change->kind].needs_owner))
        return true;

    /* The catalog alone may tell of a change whose plan is on the shards. */
    if (!cluster_any(job->cluster, error))
        return false;
    if (change_is_open(job->change) && !job->change->plan)
        return cluster_require_all(job->cluster, error) &&
               fail(error, SHARDRING_MISUSE, "no shard has the plan of the open change");
    return true;
}

/* Going forward needs every shard: one that is away may know of an abort, or of a cutover. */
static bool find_change_on_all(void *context, shardring_error **error)
{
    const struct job *job = context;

    return find_change(context, error) &&
           (!change_is_open(job->change) || job->change->state == CHANGE_ABORTING ||
            cluster_require_all(job->cluster, error));
}

static bool take_up(struct job *job, bool keep_source, struct change **change,
                    shardring_error **error)
{
    if (change_is_open(job->change)) {
        *change = job->change;
        job->change->resumed = true;
        job->change->keep_source = keep_source;
        return (!change_kinds[job->change->kind].follows_renames ||
                cluster_follow_renames(job->cluster, error)) &&
               go_on(job->cluster, job->change, error);
    }

    /* An operator that was killed while closing it may have left the plan on some shards. */
    const bool behind = job->change && !behind_check_all(job->cluster, job->change, NULL);
    const bool done = (!behind || behind_mend(job->cluster, error)) &&
                      (!job->change || !(behind || job->change->plan) ||
                       journal_write(job->cluster, job->change, false, error));
    catalog_offer_map(job->cluster->catalog->path, job->cluster->map);
    change_free(job->change);
    return done;
}

bool change_resume(struct cluster *cluster, bool keep_source, struct change **change,
                   shardring_error **error)
{
    struct job job = {cluster, NULL};

    if (cluster_retry(cluster, find_change_on_all, &job, error))
        return take_up(&job, keep_source, change, error);
    change_free(job.change);
    return false;
}

bool change_abort(struct cluster *cluster, struct change **change, shardring_error **error)
{
    struct job job = {cluster, NULL};

    if (!cluster_retry(cluster, find_change, &job, error)) {
        change_free(job.change);
        return false;
    }
    if (change_is_open(job.change))
        change_set_state(job.change, CHANGE_ABORTING);
    return take_up(&job, false, change, error);
}
