/* Storing a load's rows on their shards, and copying them from there into their table. */
#include "migrations/load/staged.h"

#include <endian.h>
#include <inttypes.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/data/attempt.h"
#include "migrations/data/unique.h"
#include "schema/sql.h"

/* Only one load is open at a time, so no other rows are there that anyone needs. */
static const char discard[] = "DELETE FROM shardring.staged";

struct stage *staged_begin(struct write *write, shardring_error **error)
{
    struct stage *stages = arena_array(write->arena, write->count, sizeof *stages);

    for (size_t i = 0; i < write->count; i++) {
        stages[i].session = cluster_session(write->cluster, write->parts[i].shard, error);
        if (!stages[i].session || !session_runf(stages[i].session, error, "BEGIN; %s", discard))
            return NULL;
    }
    return stages;
}

/*
 * Chunks are stored and read as streams, so that none waits for a round trip. This one begins only
 * with the first chunk, since reading the file's header may need the session.
 */
static bool begin_stream(struct session *session, shardring_error **error)
{
    static const char header[19] = "PGCOPY\n\377\r\n"; /* of COPY's binary format */

    return session_run(session,
                       "COPY shardring.staged (change, position, chunk) FROM STDIN (FORMAT binary)",
                       NULL, error) &&
           session_put(session, header, sizeof header, error);
}

static bool put_integer(struct session *session, int64_t value, size_t size,
                        shardring_error **error)
{
    const uint64_t bytes = htobe64((uint64_t)value);

    return session_put(session, (const char *)&bytes + sizeof bytes - size, size, error);
}

/* A row of that format: the number of its fields, and then the length and the bytes of each. */
bool staged_add(const struct write *write, struct stage *stage, const char *bytes, size_t size,
                shardring_error **error)
{
    struct session *session = stage->session;

    if (stage->chunks == 0 && !begin_stream(session, error))
        return false;
    return put_integer(session, 3, 2, error) && put_integer(session, 8, 4, error) &&
           put_integer(session, write->id, 8, error) && put_integer(session, 8, 4, error) &&
           put_integer(session, stage->chunks++, 8, error) &&
           put_integer(session, (int64_t)size, 4, error) &&
           session_put(session, bytes, size, error) && session_flush(session, error);
}

bool staged_commit(const struct write *write, struct stage *stages, shardring_error **error)
{
    for (size_t i = 0; i < write->count; i++)
        if (stages[i].chunks > 0 && (!put_integer(stages[i].session, -1, 2, error) ||
                                     !session_end_copy(stages[i].session, error)))
            return false;
    for (size_t i = 0; i < write->count; i++)
        if ((stages[i].chunks > 0 && !session_receive(stages[i].session, error)) ||
            !session_run(stages[i].session, "COMMIT", NULL, error))
            return false;
    return true;
}

void staged_discard(const struct write *write)
{
    (void)!each_shard_run(write->cluster, SHARDS_CONNECTED_MEMBERS, discard, NULL, NULL);
}

const char *staged_columns(struct arena *arena, const struct name_list *columns, const char *suffix)
{
    struct lines list = {.separator = ", "};

    for (size_t i = 0; i < columns->count; i++)
        lines_add(&list, "%s%s", columns->items[i].name, suffix);
    return lines_finish(&list, arena);
}

/* They come one by one, in binary. */
static bool ask_for_chunks(const struct write *write, struct session *reader,
                           shardring_error **error)
{
    const bool sent = PQsendQueryParams(reader->connection, sql_load_chunks, 1, NULL,
                                        PARAMS(write->id_text), NULL, NULL, 1) &&
                      PQsetSingleRowMode(reader->connection);

    return sent ? session_flush(reader, error) : session_lose(reader, error);
}

/* Closes the reader at its end. */
static bool pass_chunk(struct stage *reader, struct session *writer, shardring_error **error)
{
    if (!session_next(reader->session, error))
        return false;

    const PGresult *chunk = reader->session->result;
    if (PQntuples(chunk) == 0) {
        session_close(reader->session);
        reader->session = NULL;
        return true;
    }
    reader->chunks++;
    return session_put(writer, PQgetvalue(chunk, 0, 0), (size_t)PQgetlength(chunk, 0, 0), error) &&
           session_flush(writer, error);
}

/* A chunk to each shard in turn, so that all are busy. */
static bool pass_all_chunks(struct write *write, struct stage *readers, shardring_error **error)
{
    for (bool more = true; more;) {
        more = false;
        FOR_EACH_PART(part, write) {
            struct stage *reader = &readers[part - write->parts];

            if (reader->session && !pass_chunk(reader, part->session, error))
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
static bool copy_into(struct write *write, const char *table, struct stage *readers,
                      shardring_error **error)
{
    struct cluster *cluster = write->cluster;
    const char *columns = staged_columns(write->arena, &write->change->columns, "");

    FOR_EACH_PART(part, write) {
        struct stage *reader = &readers[part - write->parts];

        reader->session = cluster_connect(cluster, part->shard, cluster_stop_check(cluster), error);
        if (!reader->session || !ask_for_chunks(write, reader->session, error))
            return false;
        if (!session_runf(part->session, error, "%s; COPY %s (%s) FROM STDIN (ENCODING 'UTF8')",
                          discard, table, columns))
            return attempt_fail(write, part);
    }
    if (!pass_all_chunks(write, readers, error))
        return false;
    FOR_EACH_PART(part, write)
        if (!session_end_copy(part->session, error))
            return false;
    FOR_EACH_PART(part, write) {
        if (!session_receive(part->session, error))
            return attempt_fail(write, part);
        part->rows = session_affected(part->session);
    }
    return true;
}

/* A server that has failed over may lack its staged rows. */
static bool require_whole(struct write *write, const struct stage *readers, shardring_error **error)
{
    FOR_EACH_PART(part, write) {
        const struct named *planned = name_list_find(&write->change->chunks, part->shard);

        if (readers[part - write->parts].chunks == (planned ? planned->number : 0))
            continue;
        fail(error, SHARDRING_SQL, "shard \"%s\" no longer has its rows of the load", part->shard);
        error_detail(error, "They must be loaded from the file again, once the change is closed.");
        return attempt_fail(write, part);
    }
    return true;
}

static bool copy_staged(struct write *write, const char *table, bool whole, shardring_error **error)
{
    struct stage *readers = arena_array(write->arena, write->count, sizeof *readers);
    const bool done =
        copy_into(write, table, readers, error) && (!whole || require_whole(write, readers, error));

    for (size_t i = 0; i < write->count; i++)
        session_close(readers[i].session);
    return done;
}

static const char *table_name(const struct write *write)
{
    const struct map *map = write->cluster->map;

    for (size_t i = 0; i < map->table_count; i++)
        if (map->tables[i].id == write->change->table)
            return map->tables[i].name;
    return NULL;
}

static bool check_unique(struct write *write, shardring_error **error)
{
    return unique_finish_rows(write, error) &&
           unique_require(write, write->cluster->map, write->change->table,
                          staged_columns(write->arena, &write->change->columns, ""), error);
}

static bool run(struct write *write, shardring_error **error)
{
    struct write_part *first = attempt_next(write, NULL);

    if (table_name(write) || !first)
        return copy_staged(write, table_name(write), true, error) &&
               (write->decided || write->count == 1 || check_unique(write, error));
    fail(error, SHARDRING_SQL, "the table of the load is no longer registered");
    return attempt_fail(write, first);
}

/* As text, since the values may be what the shard has refused. */
static bool set_aside(struct write *write, shardring_error **error)
{
    const struct write_part *part = attempt_next(write, NULL);
    const char *table = format(write->arena, "shardring.salvage_load_%" PRId64, write->id);

    if (!session_runf(part->session, error,
                      "SET LOCAL search_path = pg_catalog, pg_temp; CREATE TABLE %s (%s);"
                      "ALTER TABLE %s REPLICA IDENTITY FULL;"
                      "CALL shardring.seal('%s', 'CURRENT_USER')",
                      table, staged_columns(write->arena, &write->change->columns, " text"), table,
                      table) ||
        !copy_staged(write, table, false, error))
        return false;

    const char *comment =
        format(write->arena, "%" PRId64 " rows of \"%s\"", part->rows, write->change->command);
    cluster_notice(write->cluster, "shard \"%s\" keeps %s in %s", part->shard, comment, table);
    return session_runf(part->session, error, "COMMENT ON TABLE %s IS %s", table,
                        session_literal(part->session, write->arena, comment));
}

const struct write_work staged_work = {attempt_begin, run, set_aside, .discard = discard};

bool staged_load(struct write *write, const struct stage *stages, const struct table *table,
                 const struct name_list *columns, shardring_error **error)
{
    struct change *change = write->change;

    change->table = table->id;
    for (size_t i = 0; i < columns->count; i++)
        name_list_add(&change->columns, &change->arena, columns->items[i].name, 0);
    for (size_t i = 0; i < write->count; i++)
        name_list_add(&change->chunks, &change->arena, write->parts[i].shard, stages[i].chunks);
    return write_run(write, &staged_work, error);
}
