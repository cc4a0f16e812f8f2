/* A new shard's schema, and its reference and local tables. */
#include "migrations/provision/clone.h"

#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/cluster/reference.h"
#include "migrations/provision/grants.h"
#include "migrations/shard/copy_pipe.h"
#include "migrations/shard/dumped.h"
#include "migrations/shard/install.h"
#include "migrations/shard/locks.h"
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

bool clone_compare(struct session *model, struct session *new_shard, struct arena *arena,
                   const struct map *map, struct schema_match *match, shardring_error **error)
{
    const PGresult *wanted = inspect(model, arena, map, sql_provision_objects, NULL, error);
    const PGresult *present =
        wanted ? inspect(new_shard, arena, map, sql_provision_objects, NULL, error) : NULL;
    if (!present)
        return false;

    struct lines missing = {.separator = ", "}, unregistered = {.separator = ", "};
    match->has_schema = false;
    for (int i = 0, j = 0; i < PQntuples(wanted); i++) {
        const char *name = PQgetvalue(wanted, i, 0);

        while (j < PQntuples(present) && strcmp(PQgetvalue(present, j, 0), name) < 0)
            j++;
        if (j < PQntuples(present) && strcmp(PQgetvalue(present, j, 0), name) == 0)
            match->has_schema = true;
        else
            lines_add(&missing, "%s", name);
        if (!PQgetisnull(wanted, i, 1))
            lines_add(&unregistered, "%s", PQgetvalue(wanted, i, 1));
    }
    match->missing = lines_finish(&missing, arena);
    match->unregistered = lines_finish(&unregistered, arena);
    return true;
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
    if (!session_run(session, "BEGIN; SELECT pg_advisory_xact_lock(" LOCK_NEW_SCHEMA ")", NULL,
                     error) ||
        !clone_compare(model, session, arena, cluster->map, &match, error))
        return false;

    /* The dump has the guard triggers, so shardring's schema goes before it, owning no token. */
    const char *dump = match.has_schema ? "" : pg_dump_schema(arena, model, session, error);
    if (!dump || !grants_prepare(model, session, error) ||
        !install_schema(session, cluster->map, error) || !session_run(session, dump, NULL, error))
        return false;

    /* The grants commit with the schema, and so before any row arrives. */
    return grants_copy(model, session, error) && session_run(session, "COMMIT", NULL, error);
}

bool clone_schema(struct cluster *cluster, const char *shard, shardring_error **error)
{
    struct session *model = clone_model(cluster, error);
    SCOPED_ARENA arena = {0};

    /* A session of its own, since a dump changes the settings. */
    struct session *session =
        model ? cluster_connect(cluster, shard, cluster_stop_check(cluster), error) : NULL;
    const bool restored = session && restore(cluster, model, session, &arena, error);

    /* If pg_dump failed because the model is down, report that, so that the caller tries again. */
    if (session && !restored && shardring_error_code(*error) == SHARDRING_SQL)
        (void)!session_run(model, "SELECT", NULL, error);
    session_close(session);
    return restored && (session = cluster_session(cluster, shard, error)) &&
           cluster_admit(cluster, shard, error) &&
           install_guards(session, cluster->map, cluster_blocker_sink(cluster), error);
}

static bool copy_table(struct session *source, struct session *target, const struct shape *shape,
                       struct meter *meter, struct arena *arena, shardring_error **error)
{
    const char *name = shape->table->name;

    if (shape->table->role == TABLE_LOCAL) {
        const char *filled =
            session_value(target, format(arena, "SELECT true FROM %s LIMIT 1", name), NULL, error);

        if (!filled || *filled)
            return filled != NULL;
    }

    const char *checksum = inspect_checksum_query(arena, shape, NULL);
    if (!session_runf(target, error, "DELETE FROM %s", name) ||
        !copy_pipe_rows(source, format(arena, "SELECT %s FROM %s", shape->columns, name), target,
                        name, shape, meter, error) ||
        !session_run(source, checksum, NULL, error) || !session_run(target, checksum, NULL, error))
        return false;
    if (!inspect_checksums_agree(source->result, target->result))
        return fail(error, SHARDRING_SQL, "the copy of %s on shard \"%s\" differs from its source",
                    name, target->shard);
    return session_maintain(target, "ANALYZE (SKIP_LOCKED)", name, error);
}

static bool copy_tables(struct cluster *cluster, struct session *source, struct session *target,
                        const struct map *tables, shardring_error **error)
{
    static const enum table_role roles[] = {TABLE_REFERENCE, TABLE_LOCAL};
    SCOPED_ARENA arena = {0};
    struct meter meter = {.max_rate = cluster->config->max_rate};
    bool done = session_run(source, "BEGIN ISOLATION LEVEL REPEATABLE READ", NULL, error) &&
                session_run(target, "BEGIN; " AS_MOVER "; " REFERENCE_ENTER, NULL, error) &&
                reference_copy_standing(source, target, error);

    for (size_t r = 0; done && r < LENGTH(roles); r++) {
        struct shapes shapes;

        done = inspect_shapes(source, &arena, tables, roles[r], "", &shapes, error);
        for (size_t i = 0; done && i < shapes.count; i++)
            done = copy_table(source, target, &shapes.items[i], &meter, &arena, error);
    }
    done = done && session_run(target, "COMMIT", NULL, error);
    session_rollback(source);
    session_rollback(target);
    return done;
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
    return done;
}
