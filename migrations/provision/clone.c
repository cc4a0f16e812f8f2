/* A new shard's schema, and its reference and local tables. */
#include "migrations/provision/clone.h"

#include <string.h>

#include "migrations/cluster/reference.h"
#include "migrations/provision/grants.h"
#include "migrations/provision/pg_dump.h"
#include "migrations/shard/copy_pipe.h"
#include "migrations/shard/dumped.h"
#include "migrations/shard/formats.h"
#include "migrations/shard/install.h"
#include "router/api/reference.h"
#include "schema/sql.h"

struct session *clone_donor(struct cluster *cluster, shardring_error **error)
{
    const struct map *map = cluster->map;
    struct session *donor = cluster_any(cluster, error);

    for (size_t i = 0; donor && i < map->shard_count; i++) {
        struct session *other = cluster_member(cluster, map->shards[i].name);

        if (other && !shard_is_joining(map, &map->shards[i]) &&
            PQserverVersion(other->connection) < PQserverVersion(donor->connection))
            donor = other;
    }
    return donor;
}

bool clone_compare(struct session *donor, struct session *newcomer, struct arena *arena,
                   const struct map *map, struct likeness *likeness, shardring_error **error)
{
    const PGresult *wanted = inspect(donor, arena, map, sql_provision_objects, NULL, error);
    const PGresult *present =
        wanted ? inspect(newcomer, arena, map, sql_provision_objects, NULL, error) : NULL;
    if (!present)
        return false;

    struct lines missing = {.separator = ", "}, unregistered = {.separator = ", "};
    likeness->has_schema = false;
    for (int i = 0, j = 0; i < PQntuples(wanted); i++) {
        const char *name = PQgetvalue(wanted, i, 0);

        while (j < PQntuples(present) && strcmp(PQgetvalue(present, j, 0), name) < 0)
            j++;
        if (j < PQntuples(present) && strcmp(PQgetvalue(present, j, 0), name) == 0)
            likeness->has_schema = true;
        else
            lines_add(&missing, "%s", name);
        if (!PQgetisnull(wanted, i, 1))
            lines_add(&unregistered, "%s", PQgetvalue(wanted, i, 1));
    }
    likeness->missing = lines_finish(&missing, arena);
    likeness->unregistered = lines_finish(&unregistered, arena);
    return true;
}

/*
 * The dump keeps the guard triggers, so shardring's schema goes first, owning nothing. The grants
 * commit with the schema, and so before any row arrives.
 */
static bool restore(struct cluster *cluster, struct session *donor, struct session *session,
                    shardring_error **error)
{
    struct arena arena = {0};
    struct likeness likeness = {0};
    const char *dump = "";
    bool dumped;

    /* The lock waits for an earlier operator's restore, whose COMMIT may be in flight. */
    const bool done =
        dumped_find(session, &dumped, error) &&
        (dumped || formats_upgrade(cluster, session, error)) &&
        session_run(session, "BEGIN; SELECT pg_advisory_xact_lock(1397902919, 2)", NULL, error) &&
        clone_compare(donor, session, &arena, cluster->map, &likeness, error) &&
        (likeness.has_schema || (dump = dump_schema(&arena, donor, session, error))) &&
        access_prepare(donor, session, error) && guards_install(session, cluster->map, error) &&
        session_run(session, dump, NULL, error) && access_copy(donor, session, error) &&
        session_run(session, "COMMIT", NULL, error);

    arena_free(&arena);
    return done;
}

bool clone_schema(struct cluster *cluster, const char *shard, shardring_error **error)
{
    struct session *donor = clone_donor(cluster, error);

    /* A session of its own, since a dump changes the settings. */
    struct session *session =
        donor ? cluster_connect(cluster, shard, cluster_watch(cluster), error) : NULL;
    const bool restored = session && restore(cluster, donor, session, error);

    /* pg_dump also fails if the donor goes away, which is worth another try. */
    if (session && !restored && shardring_error_code(*error) == SHARDRING_SQL)
        (void)!session_run(donor, "SELECT", NULL, error);
    session_close(session);
    return restored && (session = cluster_session(cluster, shard, error)) &&
           cluster_admit(cluster, shard, error) &&
           guards_fit(session, cluster->map, blocker_notices(cluster), error);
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

    const char *checksum = checksum_query(arena, shape, format(arena, "%s t", name));
    if (!session_runf(target, error, "DELETE FROM %s", name) ||
        !stream_rows(source, format(arena, "SELECT %s FROM %s", shape->columns, name), target, name,
                     shape, meter, error) ||
        !session_run(source, checksum, NULL, error) || !session_run(target, checksum, NULL, error))
        return false;
    if (!checksums_agree(source->result, target->result))
        return fail(error, SHARDRING_SQL, "the copy of %s on shard \"%s\" differs from its source",
                    name, target->shard);
    return session_maintain(target, "ANALYZE (SKIP_LOCKED)", name, error);
}

static bool copy_tables(struct cluster *cluster, struct session *source, struct session *target,
                        const struct map *tables, shardring_error **error)
{
    static const enum table_role roles[] = {TABLE_REFERENCE, TABLE_LOCAL};
    struct arena arena = {0};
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
    arena_free(&arena);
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
