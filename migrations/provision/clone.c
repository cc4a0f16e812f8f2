/* A new shard's schema, and its reference and local tables. */
#include "migrations/provision/clone.h"

#include "migrations/cluster/each_shard.h"
#include "migrations/cluster/exemptions.h"
#include "migrations/cluster/reference.h"
#include "migrations/cluster/whole_tables.h"
#include "migrations/provision/grants.h"
#include "migrations/provision/settings.h"
#include "migrations/shard/copy_pipe.h"
#include "migrations/shard/dumped.h"
#include "migrations/shard/install.h"
#include "migrations/shard/locks.h"
#include "migrations/shard/watchdog.h"
#include "router/api/reference.h"
#include "schema/sql.h"

struct session *clone_model(struct cluster *cluster, shardring_error **error)
{
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_OWNERS);
    struct session *model = cluster_any(cluster, error);

    while (model && each_shard_next(&walk, error))
        if (PQserverVersion(walk.session->connection) < PQserverVersion(model->connection))
            model = walk.session;
    return model;
}

/* The columns of schema/provision/objects.sql. */
enum { OBJECTS_NAMES, OBJECTS_SHARED, OBJECTS_MISSING, OBJECTS_FACTS };

bool clone_compare(struct session *model, struct session *new_shard, struct arena *arena,
                   const struct map *map, struct schema_match *match, shardring_error **error)
{
    const PGresult *present =
        inspect(new_shard, arena, map, sql_provision_objects, PARAMS("[]"), error);
    const PGresult *row = present ? inspect(model, arena, map, sql_provision_objects,
                                            PARAMS(PQgetvalue(present, 0, OBJECTS_NAMES)), error)
                                  : NULL;

    if (row)
        *match = (struct schema_match){result_bool(row, 0, OBJECTS_SHARED),
                                       PQgetvalue(row, 0, OBJECTS_MISSING),
                                       PQgetvalue(row, 0, OBJECTS_FACTS)};
    return row != NULL;
}

/* The grants come in the same transaction as the schema, and so before any row arrives. */
static bool make_schema(const struct map *map, struct session *model, struct session *session,
                        const struct schema_match *match, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *dump =
        match->has_schema ? "" : pg_dump_schema(&arena, model, session, match, error);

    /* The dump has the guard triggers, so shardring's schema goes before it, owning no token. */
    return dump && grants_prepare(model, session, error) && install_schema(session, map, error) &&
           (match->has_schema || restore_dump(session, dump, match, error)) &&
           grants_copy(model, session, error);
}

/* It waits for any earlier operator's transaction that makes this schema. */
static bool begin(struct session *session, shardring_error **error)
{
    return session_run(session,
                       "BEGIN READ WRITE; SELECT pg_advisory_xact_lock(" LOCK_NEW_SCHEMA ")", NULL,
                       error);
}

void clone_drop_trial(struct cluster *cluster)
{
    session_rollback(cluster->trial);
    session_close(cluster->trial);
    cluster->trial = NULL;
}

/* The tables of a schema that is there already may be in use, so a trial locks none of them. */
bool clone_try(struct cluster *cluster, struct session *model, const char *shard,
               const struct schema_match *match, shardring_error **error)
{
    struct session *session = cluster_connect(cluster, shard, cluster_stop_check(cluster), error);
    const bool done =
        session && begin(session, error) &&
        (match->has_schema || make_schema(cluster->map, model, session, match, error)) &&
        restore_contents(model, session, match, error);

    cluster->trial = session;
    if (!done)
        clone_drop_trial(cluster);
    return done;
}

static bool commit(struct session *session, shardring_error **error)
{
    return restore_positions(session, error) && session_run(session, "COMMIT", NULL, error);
}

/* If the trial is lost, or was never kept, the schema is made afresh. */
static bool commit_trial(struct cluster *cluster)
{
    const bool done = cluster->trial && install_map(cluster->trial, cluster->map, NULL) &&
                      commit(cluster->trial, NULL);

    clone_drop_trial(cluster);
    return done;
}

static bool restore(struct cluster *cluster, struct session *model, struct session *session,
                    struct arena *arena, shardring_error **error)
{
    struct schema_match match;
    bool dumped;

    /* A former shard keeps its shardring schema, which may be of an older format. */
    if (!dumped_find(session, &dumped, error) ||
        (!dumped && !cluster_upgrade_shard(cluster, session, error)))
        return false;

    /* Lock before comparing: an earlier operator's COMMIT of this schema may be on its way. */
    return begin(session, error) &&
           clone_compare(model, session, arena, cluster->map, &match, error) &&
           make_schema(cluster->map, model, session, &match, error) &&
           restore_contents(model, session, &match, error) && commit(session, error);
}

static bool clone_afresh(struct cluster *cluster, const char *shard, shardring_error **error)
{
    struct session *model = clone_model(cluster, error);
    SCOPED_ARENA arena = {0};

    /* A session of its own, since a dump changes the settings. */
    struct session *session =
        model ? cluster_connect(cluster, shard, cluster_stop_check(cluster), error) : NULL;
    const bool restored = session && restore(cluster, model, session, &arena, error);

    session_close(session);
    return restored;
}

/*
 * A session keeps the settings that it had at its login. So they are copied before the schema,
 * without which no router keeps a session there; and our own session ends if they have changed.
 */
bool clone_schema(struct cluster *cluster, const char *shard, shardring_error **error)
{
    struct session *model = clone_model(cluster, error);
    struct session *session = model ? cluster_session(cluster, shard, error) : NULL;
    bool changed;

    if (!session || !session_run(session, "BEGIN READ WRITE", NULL, error) ||
        !settings_copy(model, session, &changed, error) ||
        !session_run(session, "COMMIT", NULL, error))
        return false;

    const bool has_schema = commit_trial(cluster) || clone_afresh(cluster, shard, error);
    if (changed)
        session_lose(session, NULL);
    session = has_schema ? cluster_session(cluster, shard, error) : NULL;
    return session && cluster_admit(cluster, shard, error) &&
           install_guards(session, cluster->map, cluster_blocker_sink(cluster), error);
}

static bool copy_tables(struct cluster *cluster, struct session *source, struct session *target,
                        const struct map *tables, shardring_error **error)
{
    /* The target's transaction has its reference lock. */
    if (!watchdog_hold(&target, 1, error))
        return false;

    const bool done = session_run(source, "BEGIN ISOLATION LEVEL REPEATABLE READ", NULL, error) &&
                      session_run(target, "BEGIN; " AS_MOVER "; " REFERENCE_ENTER, NULL, error) &&
                      reference_copy_standing(source, target, error) &&
                      whole_tables_copy(cluster, source, target, tables, error) &&
                      session_run(target, "COMMIT", NULL, error);

    session_rollback(source);
    session_rollback(target);
    watchdog_release(target);
    /* The callers go on with this session, which connecting again would free. */
    return done && (source->connection || session_lose(source, error));
}

/* Reference writes wait from before the copy until they know of the target, so it misses none. */
bool clone_tables(struct cluster *cluster, struct session *source, struct session *target,
                  const struct map *tables, shardring_error **error)
{
    struct session *first = cluster_any(cluster, error);
    if (!first || !reference_hold(first, error))
        return false;

    const bool done = reference_finish(cluster, error) &&
                      copy_tables(cluster, source, target, tables, error) &&
                      reference_admit(cluster, first, target->shard, error);
    reference_release(first);
    return done
               ? exemptions_end(cluster, target, error)
               : exemptions_after_failed_copy(cluster, source->shard, target->shard, tables, error);
}
