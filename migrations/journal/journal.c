/* The newest change: reading it from the shards, and storing it there while it runs. */
#include "migrations/journal/journal.h"

#include "migrations/cluster/publish.h"
#include "migrations/journal/history.h"
#include "migrations/placement/pins.h"
#include "migrations/shard/install.h"
#include "router/base/text.h"
#include "schema/sql.h"

enum { NOTED_SHARDS = 2 };

static bool knows_shard(const struct map *map, const struct change *change, const char *name)
{
    return map_shard(map, name) || change_loses(change, name);
}

/*
 * The member of an open change's plan that disagrees with the map, or NULL. Only an operator, who
 * has locked the cluster, is sure to see a plan and a map of the same moment.
 */
static const char *disagreement(const struct cluster *cluster, const struct change *change)
{
    const struct map *map = cluster->map;
    const bool may_move = change->state == CHANGE_RUNNING || change->filled;

    if (cluster->access != ACCESS_OPERATE || !change_is_open(change))
        return NULL;
    for (size_t i = 0; i < map->shard_count; i++)
        if (!map_shard(change->target, map->shards[i].name))
            return "weights";
    for (size_t i = 0; may_move && i < change->move_count; i++)
        if (change->moves[i].outcome == MOVE_UNFINISHED &&
            !(knows_shard(map, change, change->moves[i].source) &&
              knows_shard(map, change, change->moves[i].target)))
            return "moves";
    return NULL;
}

/* Gives the change the plan of the first shard that has one, and checks every shard's copy. */
static bool read_plan(struct cluster *cluster, struct change *change, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *entry = entry_text(&arena, change);
    const PGresult **plans =
        each_shard_query(cluster, SHARDS_CONNECTED_MEMBERS, &arena,
                         "SELECT plan FROM shardring.history WHERE id = $1 AND plan IS NOT NULL",
                         PARAMS(format_integer(&arena, change->id)), error);

    for (size_t i = 0; plans && i < cluster->map->shard_count; i++) {
        struct change *copy = NULL;

        if (PQntuples(plans[i]) == 0)
            continue;
        if (change->has_plan)
            (void)entry_read(entry, change->id, false, &copy);

        const char *flaw = entry_read_plan(copy ? copy : change, PQgetvalue(plans[i], 0, 0));
        if (!flaw)
            flaw = disagreement(cluster, copy ? copy : change);
        change_free(copy);
        if (flaw)
            return history_fail_damaged(cluster->map->shards[i].name, change->id, "plan", flaw,
                                        error);
    }
    return plans != NULL;
}

static bool read_pinned_keys(struct cluster *cluster, shardring_error **error)
{
    struct map *map = cluster->map;
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_MEMBERS);

    while (pins_are_hidden(map) && each_shard_next(&walk, error)) {
        const PGresult *keys =
            session_query(walk.session, "SELECT token, key FROM shardring.pin_keys", NULL, error);
        if (!keys)
            return false;

        for (int row = 0; row < PQntuples(keys); row++) {
            const int64_t token = result_integer(keys, row, 0);

            for (size_t i = 0; i < map->pin_count; i++)
                if (map->pins[i].key.token == token && pin_is_hidden(&map->pins[i]))
                    must_succeed(text_set(&map->pins[i].text, PQgetvalue(keys, row, 1)));
        }
    }
    return true;
}

bool journal_read(struct cluster *cluster, struct change **change, shardring_error **error)
{
    SCOPED(history_free) struct history history = {0};
    const bool done =
        history_read_newest(cluster, 1, &history, error) &&
        (history.count == 0 || read_plan(cluster, history.changes[history.count - 1], error)) &&
        read_pinned_keys(cluster, error);

    *change = done && history.count > 0 ? history.changes[--history.count] : NULL;
    if (*change)
        (*change)->stored = true;
    return done;
}

bool journal_store(const struct map *map, struct change *change, struct session *session,
                   shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const bool open = change_is_open(change);

    change_stamp(change);
    const char *const *row = PARAMS(entry_text(&arena, change), entry_summary_text(&arena, change),
                                    open ? entry_plan_text(&arena, change) : "");
    const char *pins = json_text(&arena, pins_to_json(open ? change->target : map));

    const bool done =
        session_run(session, "BEGIN", NULL, error) && install_map(session, map, error) &&
        session_run(session, sql_journal_store_change, row, error) &&
        session_run(session, sql_journal_store_keys, PARAMS(pins), error) &&
        (!open || !change->accepted ||
         session_run(session, sql_journal_store_accepted, PARAMS(change->accepted), error)) &&
        session_run(session, "COMMIT", NULL, error);
    change->stored |= done;
    return done;
}

static bool store_on_shard(void *context, struct session *session, uint32_t index,
                           shardring_error **error)
{
    const struct journal_work *work = context;

    (void)index;
    return journal_store(work->cluster->map, work->change, session, error);
}

bool journal_write(struct cluster *cluster, struct change *change, bool all,
                   shardring_error **error)
{
    return publish_map(cluster, all ? PUBLISH_TO_ALL : PUBLISH_TO_CONNECTED, store_on_shard,
                       &(struct journal_work){cluster, change}, error) &&
           history_keep(cluster->catalog, change, error);
}

static bool write_to_all(void *context, shardring_error **error)
{
    const struct journal_work *work = context;

    return journal_write(work->cluster, work->change, true, error);
}

bool journal_record(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return cluster_retry(cluster, write_to_all, &(struct journal_work){cluster, change}, error);
}

void journal_note(struct cluster *cluster, struct change *change)
{
    SCOPED_ARENA arena = {0};
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_MEMBERS);

    pthread_mutex_lock(&cluster->mutex);
    change_stamp(change);

    const char *const *row = PARAMS(entry_text(&arena, change), entry_summary_text(&arena, change));
    for (int noted = 0; noted < NOTED_SHARDS && each_shard_next(&walk, NULL);)
        noted += session_run(walk.session, sql_journal_note_change, row, NULL);
    pthread_mutex_unlock(&cluster->mutex);
}

/* In words of our own, since the error's may quote a row. */
static const char *cause_of(const struct cluster *cluster, const shardring_error *error)
{
    if (cluster->observer.stop && atomic_load(cluster->observer.stop))
        return "interrupted";
    return shardring_error_code(error) == SHARDRING_UNAVAILABLE ? "a shard was out of reach"
                                                                : "a step failed";
}

void journal_note_error(struct cluster *cluster, struct change *change,
                        const shardring_error *error)
{
    change_set_error(change, error, cause_of(cluster, error));
    journal_note(cluster, change);
    if (change->stored)
        (void)!history_keep(cluster->catalog, change, NULL);
}

static bool run_within_limits(struct cluster *cluster, struct change *change, change_work *work,
                              shardring_error **error)
{
    const struct config *of_host = cluster->config;
    struct config config = *of_host;

    if (change->limits.jobs == 0)
        change->limits = (struct change_limits){config.jobs, config.max_rate, config.max_pause};
    config.jobs = change->limits.jobs;
    config.max_rate = change->limits.max_rate;
    config.max_pause = change->limits.max_pause;

    cluster->config = &config;
    const bool done = work(cluster, change, error);
    cluster->config = of_host;
    return done;
}

bool journal_run(struct cluster *cluster, struct change *change, change_work *work,
                 shardring_error **error)
{
    /* The plan keeps --accept, for the run that resumes it. */
    if (change->resumed)
        cluster->accept = change->accept;
    else
        change->accept = cluster->accept;
    change_set_error(change, NULL, NULL);
    if ((!history_catalog_is_old(cluster->catalog) || history_upgrade_catalog(cluster, error)) &&
        run_within_limits(cluster, change, work, error))
        return true;
    if (change_is_open(change))
        journal_note_error(cluster, change, *error);
    return false;
}
