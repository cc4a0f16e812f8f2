/* One script on each shard copies all whole tables of a role. */
#include "migrations/cluster/whole_tables.h"

#include "migrations/cluster/reserve.h"
#include "migrations/cluster/standbys.h"
#include "migrations/shard/copy_pipe.h"
#include "schema/sql.h"

enum { BYTES_BETWEEN_LOOKS = 4 << 20 };

struct copying {
    struct session *source, *target;
    struct meter meter;
    struct pace pace;
    int64_t bytes_at_look;
};

/* The target's own session is in a COPY, so another one looks at the standbys. */
static bool keep_pace(void *context, shardring_error **error)
{
    struct copying *copying = context;
    struct pace *pace = &copying->pace;

    if (copying->meter.bytes - copying->bytes_at_look < BYTES_BETWEEN_LOOKS)
        return true;
    copying->bytes_at_look = copying->meter.bytes;
    if (!pace->session)
        pace->session = cluster_connect(pace->cluster, copying->target->shard,
                                        cluster_stop_check(pace->cluster), error);
    return pace->session && standbys_keep_pace(pace, error);
}

/* A local table that has rows on the target is left alone. */
static bool keep_empty_tables(struct session *target, struct shapes *shapes, struct arena *arena,
                              shardring_error **error)
{
    struct script script = {.session = target, .arena = arena, .verb = "read"};
    size_t kept = 0;

    script_add(&script, NULL, "%s", sql_shard_row_path);
    for (size_t i = 0; i < shapes->count; i++)
        script_add(&script, shapes->items[i].table->name, "SELECT true FROM %s LIMIT 1",
                   shapes->items[i].table->name);
    if (!script_send(&script, error))
        return false;
    for (size_t i = 0; i < shapes->count; i++) {
        if (!script_await(&script, PGRES_TUPLES_OK, error))
            return false;
        if (PQntuples(target->result) == 0)
            shapes->items[kept++] = shapes->items[i];
    }
    shapes->count = kept;
    return script_finish(&script, error);
}

static bool compare_checksums(struct copy_pipe *pipe, const struct shapes *shapes,
                              shardring_error **error)
{
    for (size_t i = 0; i < shapes->count; i++) {
        const PGresult *target = script_await(&pipe->target, PGRES_TUPLES_OK, error);
        const PGresult *source =
            target ? script_await(&pipe->source, PGRES_TUPLES_OK, error) : NULL;

        if (!source)
            return false;
        if (!inspect_checksums_agree(source, target))
            return fail(error, SHARDRING_SQL,
                        "the copy of %s on shard \"%s\" differs from its source",
                        shapes->items[i].table->name, pipe->target.session->shard);
    }
    return true;
}

static bool copy_shapes(struct copying *copying, const struct shapes *shapes, struct arena *arena,
                        shardring_error **error)
{
    struct copy_pipe pipe = copy_pipe_new(copying->source, copying->target, &copying->meter, arena);

    pipe.between = (struct stop_check){keep_pace, copying};
    script_add(&pipe.source, NULL, "%s", sql_shard_row_path);
    for (size_t i = 0; i < shapes->count; i++) {
        const struct shape *shape = &shapes->items[i];
        const char *name = shape->table->name;

        script_add(&pipe.target, name, "%sDELETE FROM %s", sql_shard_row_path, name);
        copy_pipe_add(&pipe, format(arena, "SELECT %s FROM %s", shape->columns, name), name, shape);
    }
    for (size_t i = 0; i < shapes->count; i++) {
        const char *name = shapes->items[i].table->name;
        const char *checksum = inspect_checksum_query(arena, &shapes->items[i], NULL);
        /* As in maintain_tables, a failure of this does not stop the copy. */
        const char *analyze =
            format(arena, "BEGIN ANALYZE (SKIP_LOCKED) %s; EXCEPTION WHEN OTHERS THEN END", name);

        script_add(&pipe.source, name, "%s", checksum);
        script_add(&pipe.target, name,
                   "%s; SET LOCAL search_path TO DEFAULT; DO %s;"
                   " SET LOCAL search_path = " PINNED_PATH,
                   checksum, session_literal(copying->target, arena, analyze));
    }
    return copy_pipe_stream(&pipe, error) && compare_checksums(&pipe, shapes, error) &&
           copy_pipe_finish(&pipe, error);
}

static bool copy_role(struct copying *copying, const struct map *tables, enum table_role role,
                      shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct shapes shapes;

    if (!inspect_shapes(copying->source, &arena, tables, role, "", &shapes, error))
        return false;
    if (role == TABLE_LOCAL && shapes.count > 0 &&
        !keep_empty_tables(copying->target, &shapes, &arena, error))
        return false;
    return shapes.count == 0 || copy_shapes(copying, &shapes, &arena, error);
}

bool whole_tables_copy(struct cluster *cluster, struct session *source, struct session *target,
                       const struct map *tables, shardring_error **error)
{
    struct copying copying = {.source = source,
                              .target = target,
                              .meter.max_rate = cluster->config->max_rate,
                              .pace.cluster = cluster};
    const bool done = reserve_make(target, error) &&
                      copy_role(&copying, tables, TABLE_REFERENCE, error) &&
                      copy_role(&copying, tables, TABLE_LOCAL, error);

    session_close(copying.pace.session);
    return done;
}
