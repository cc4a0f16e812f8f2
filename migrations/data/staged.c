/* Storing a load's rows on their shards, and copying them from there into their table. */
#include "migrations/data/staged.h"

#include <inttypes.h>

enum { TEXT = 0, BINARY = 1 };

/* Only one load is open at a time, so no other rows are there that anyone needs. */
static const char discard[] = "DELETE FROM shardring.staged";

/* $1 and $2 name a chunk, and $3 is `bytes`, if any. Both that and the result are binary. */
static bool send_for_chunk(const struct lockstep *lockstep, struct stage *stage, const char *sql,
                           const char *bytes, size_t size, shardring_error **error)
{
    struct arena arena = {0};
    const char *const values[] = {format_integer(&arena, lockstep->id),
                                  format_integer(&arena, stage->chunks++), bytes};
    const bool sent = PQsendQueryParams(stage->session->connection, sql, bytes ? 3 : 2, NULL,
                                        values, (const int[]){0, 0, (int)size},
                                        (const int[]){TEXT, TEXT, BINARY}, BINARY);

    arena_free(&arena);
    return sent ? session_flush(stage->session, error) : session_lose(stage->session, error);
}

struct stage *staged_begin(struct lockstep *lockstep, shardring_error **error)
{
    struct stage *stages = arena_array(lockstep->arena, lockstep->count, sizeof *stages);

    for (size_t i = 0; i < lockstep->count; i++) {
        stages[i].session = cluster_session(lockstep->cluster, lockstep->parts[i].shard, error);
        if (!stages[i].session || !session_runf(stages[i].session, error, "BEGIN; %s", discard))
            return NULL;
    }
    return stages;
}

/* The server stores a chunk while the caller makes the next. */
static bool await_chunk(const struct stage *stage, shardring_error **error)
{
    return stage->chunks == 0 || session_receive(stage->session, error);
}

bool staged_add(const struct lockstep *lockstep, struct stage *stage, const char *bytes,
                size_t size, shardring_error **error)
{
    return await_chunk(stage, error) &&
           send_for_chunk(lockstep, stage, "INSERT INTO shardring.staged VALUES ($1, $2, $3)",
                          bytes, size, error);
}

static const char *list_columns(const struct lockstep *lockstep, const char *suffix)
{
    const json_t *columns = json_object_get(lockstep->change->plan, "columns");
    struct lines list = {.separator = ", "};

    for (size_t i = 0; i < json_array_size(columns); i++) {
        const char *name = json_string_value(json_array_get(columns, i));

        lines_add(&list, "%s%s", name ? name : "\"\"", suffix); /* which the server refuses */
    }
    return lines_finish(&list, lockstep->arena);
}

static bool ask_for_chunk(const struct lockstep *lockstep, struct stage *reader,
                          shardring_error **error)
{
    return send_for_chunk(lockstep, reader,
                          "SELECT chunk FROM shardring.staged WHERE change = $1 AND position = $2",
                          NULL, 0, error);
}

/* The next chunk is fetched while this one is written. Closes the reader at its end. */
static bool pass_chunk(const struct lockstep *lockstep, struct stage *reader,
                       struct session *writer, shardring_error **error)
{
    const PGresult *chunk = session_receive(reader->session, error);

    if (!chunk)
        return false;
    if (PQntuples(chunk) == 0) {
        session_close(reader->session);
        *reader = (struct stage){NULL, reader->chunks - 1};
        return true;
    }
    return session_put(writer, PQgetvalue(chunk, 0, 0), (size_t)PQgetlength(chunk, 0, 0), error) &&
           ask_for_chunk(lockstep, reader, error) && session_flush(writer, error);
}

/* A chunk to each shard in turn, so that all are busy. */
static bool pump(struct lockstep *lockstep, struct stage *readers, shardring_error **error)
{
    for (bool more = true; more;) {
        more = false;
        FOR_EACH_PART(part, lockstep) {
            struct stage *reader = &readers[part - lockstep->parts];

            if (reader->session && !pass_chunk(lockstep, reader, part->session, error))
                return false;
            more |= reader->session != NULL;
        }
    }
    return true;
}

/*
 * One COPY takes all of a shard's rows, so that they may refer to each other. A second connection
 * reads them. The staged rows go in the same transaction.
 */
static bool copy_into(struct lockstep *lockstep, const char *table, struct stage *readers,
                      shardring_error **error)
{
    struct cluster *cluster = lockstep->cluster;
    const char *columns = list_columns(lockstep, "");

    FOR_EACH_PART(part, lockstep) {
        struct stage *reader = &readers[part - lockstep->parts];

        reader->session = cluster_connect(cluster, part->shard, cluster_watch(cluster), error);
        if (!reader->session || !ask_for_chunk(lockstep, reader, error))
            return false;
        if (!session_runf(part->session, error, "%s; COPY %s (%s) FROM STDIN (ENCODING 'UTF8')",
                          discard, table, columns))
            return part_fail(lockstep, part);
    }
    if (!pump(lockstep, readers, error))
        return false;
    FOR_EACH_PART(part, lockstep)
        if (!session_end_copy(part->session, error))
            return false;
    FOR_EACH_PART(part, lockstep) {
        if (!session_receive(part->session, error))
            return part_fail(lockstep, part);
        part->rows = session_affected(part->session);
    }
    return true;
}

/* A server that has failed over may lack its staged rows. */
static bool require_whole(struct lockstep *lockstep, const struct stage *readers,
                          shardring_error **error)
{
    const json_t *planned = json_object_get(lockstep->change->plan, "chunks");

    FOR_EACH_PART(part, lockstep) {
        if (readers[part - lockstep->parts].chunks == json_get_integer(planned, part->shard))
            continue;
        fail(error, SHARDRING_SQL, "shard \"%s\" no longer has its rows of the load", part->shard);
        error_detail(error, "They must be loaded from the file again, once the change is closed.");
        return part_fail(lockstep, part);
    }
    return true;
}

static bool copy_staged(struct lockstep *lockstep, const char *table, bool whole,
                        shardring_error **error)
{
    struct stage *readers = arena_array(lockstep->arena, lockstep->count, sizeof *readers);
    const bool done = copy_into(lockstep, table, readers, error) &&
                      (!whole || require_whole(lockstep, readers, error));

    for (size_t i = 0; i < lockstep->count; i++)
        session_close(readers[i].session);
    return done;
}

static const char *table_name(const struct lockstep *lockstep)
{
    const struct map *map = lockstep->cluster->map;

    for (size_t i = 0; i < map->table_count; i++)
        if (map->tables[i].id == json_get_integer(lockstep->change->plan, "table"))
            return map->tables[i].name;
    return NULL;
}

static bool run(struct lockstep *lockstep, shardring_error **error)
{
    struct part *first = lockstep_next(lockstep, NULL);

    if (table_name(lockstep) || !first)
        return copy_staged(lockstep, table_name(lockstep), true, error);
    fail(error, SHARDRING_SQL, "the table of the load is no longer registered");
    return part_fail(lockstep, first);
}

/* As text, since the values may be what the shard has refused. */
static bool set_aside(struct lockstep *lockstep, shardring_error **error)
{
    const struct part *part = lockstep_next(lockstep, NULL);
    const char *table = format(lockstep->arena, "shardring.salvage_load_%" PRId64, lockstep->id);

    if (!session_runf(part->session, error,
                      "SET LOCAL search_path = pg_catalog, pg_temp; CREATE TABLE %s (%s);"
                      "ALTER TABLE %s REPLICA IDENTITY FULL;"
                      "CALL shardring.seal('%s', 'CURRENT_USER')",
                      table, list_columns(lockstep, " text"), table, table) ||
        !copy_staged(lockstep, table, false, error))
        return false;

    const char *comment = format(lockstep->arena, "%" PRId64 " rows of \"%s\"", part->rows,
                                 json_get_string(lockstep->change->entry, "command"));
    cluster_notice(lockstep->cluster, "shard \"%s\" keeps %s in %s", part->shard, comment, table);
    return session_runf(part->session, error, "COMMENT ON TABLE %s IS %s", table,
                        session_literal(part->session, lockstep->arena, comment));
}

const struct lockstep_work staged_work = {run, set_aside, discard};

bool staged_load(struct lockstep *lockstep, struct stage *stages, const struct table *table,
                 json_t *columns, json_t *settings, shardring_error **error)
{
    json_t *chunks = json_object();
    json_t *members =
        must(json_pack("{si so so}", "table", table->id, "columns", columns, "chunks", chunks));

    for (size_t i = 0; i < lockstep->count; i++) {
        json_object_set_new(chunks, lockstep->parts[i].shard, json_integer(stages[i].chunks));
        if (!await_chunk(&stages[i], error) ||
            !session_run(stages[i].session, "COMMIT", NULL, error)) {
            json_decref(members);
            return false;
        }
    }
    return lockstep_plan(lockstep, CHANGE_LOAD, format(lockstep->arena, "load %s", table->name),
                         members, settings, error) &&
           lockstep_run(lockstep, &staged_work, error);
}

bool staged_finish(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return lockstep_finish(cluster, change, &staged_work, error);
}
