/* The rows of a load as input for COPY, on their way to the shards. */
#include "tools/shardctl/data/load.h"

#include <string.h>

#include "migrations/data/staged.h"

enum { BUFFER_BYTES = 256 * 1024 };

struct buffer {
    char bytes[BUFFER_BYTES];
    size_t used;
};

struct feed {
    struct load *load;
    struct buffer *buffers;  /* by shard */
    struct stage *stages;    /* by shard, for a sharded table */
    struct session *copying; /* for a reference table */
};

static bool drain(const struct feed *feed, uint32_t shard, shardring_error **error)
{
    const struct lockstep *lockstep = &feed->load->lockstep;
    struct buffer *buffer = &feed->buffers[shard];
    const size_t size = buffer->used;

    buffer->used = 0;
    return watch_sleep(cluster_watch(lockstep->cluster), 0, error) &&
           (feed->stages ? staged_add(lockstep, &feed->stages[shard], buffer->bytes, size, error)
                         : session_put(feed->copying, buffer->bytes, size, error) &&
                               session_flush(feed->copying, error));
}

static bool put(const struct feed *feed, uint32_t shard, const char *bytes, size_t size,
                shardring_error **error)
{
    struct buffer *buffer = &feed->buffers[shard];

    for (;;) {
        const size_t room = BUFFER_BYTES - buffer->used, taken = size < room ? size : room;

        memcpy(buffer->bytes + buffer->used, bytes, taken);
        buffer->used += taken;
        if (taken == size)
            return true;
        if (!drain(feed, shard, error))
            return false;
        bytes += taken;
        size -= taken;
    }
}

/* In COPY's text format, where a row is one line; so the server's line numbers count rows. */
static bool put_value(const struct feed *feed, uint32_t shard, const char *text,
                      shardring_error **error)
{
    for (;; text++) {
        const size_t plain = strcspn(text, "\\\t\n\r");

        if (!put(feed, shard, text, plain, error))
            return false;
        text += plain;
        if (!*text)
            return true;

        const char escape[] = {'\\', *text == '\n' ? 'n' : *text == '\r' ? 'r' : *text};
        if (!put(feed, shard, escape, sizeof escape, error))
            return false;
    }
}

static bool put_row(void *context, const struct record *row, uint32_t shard,
                    shardring_error **error)
{
    const struct feed *feed = context;
    bool first = true, done = true;

    for (size_t i = 0; done && i < row->count; i++) {
        if (!load_takes_field(feed->load, i))
            continue;
        done = put(feed, shard, "\t", !first, error) &&
               (row->fields[i].null ? put(feed, shard, "\\N", 2, error)
                                    : put_value(feed, shard, record_text(row, i), error));
        first = false;
    }
    return done && put(feed, shard, "\n", 1, error);
}

static bool put_file(struct feed *feed, size_t shards, shardring_error **error)
{
    feed->buffers = arena_array(&feed->load->invocation->arena, shards, sizeof *feed->buffers);

    bool done = load_read(feed->load, put_row, feed, error);
    for (uint32_t shard = 0; done && shard < shards; shard++)
        done = feed->buffers[shard].used == 0 || drain(feed, shard, error);
    return done;
}

bool load_sharded(struct load *load, shardring_error **error)
{
    struct lockstep *lockstep = &load->lockstep;
    struct feed feed = {load, .stages = staged_begin(lockstep, error)};

    if (!feed.stages || !put_file(&feed, lockstep->count, error))
        return false;

    json_t *columns = json_array();
    for (size_t field = 0; field < load->field_count; field++)
        if (load_takes_field(load, field))
            json_array_append_new(columns,
                                  json_any_string(load_column_name(load, field, COLUMN_QUOTED)));

    const bool done =
        staged_load(lockstep, feed.stages, load->table, columns, load->settings, error);
    for (uint32_t i = 0; i < lockstep->count; i++) {
        load->rows += lockstep->parts[i].rows;
        if (!done && lockstep->parts[i].outcome == OUTCOME_FAILED)
            load_blame(load, i, lockstep->parts[i].result, error);
    }
    return done;
}

static bool copy_reference(void *context, PGconn *connection, shardring_error **error)
{
    struct load *load = context;
    struct cluster *cluster = load->invocation->cluster;
    struct session session = {cluster->map->shards[0].name, connection,
                              .watch = cluster_watch(cluster), .borrowed = true};
    struct lines names = {.separator = ", "};

    for (size_t field = 0; field < load->field_count; field++)
        if (load_takes_field(load, field))
            lines_add(&names, "%s", load_column_name(load, field, COLUMN_QUOTED));

    bool done = session_runf(&session, error, "COPY %s (%s) FROM STDIN (ENCODING 'UTF8')",
                             load->table->name, lines_finish(&names, &load->invocation->arena)) &&
                put_file(&(struct feed){load, .copying = &session}, 1, error) &&
                session_end_copy(&session, error) && session_receive(&session, error);
    if (done)
        load->rows = session_affected(&session);
    done = done && session_run(&session, "SET CONSTRAINTS ALL IMMEDIATE", NULL, error);
    if (!done)
        load_blame(load, 0, session.result, error);
    PQclear(session.result);
    return done;
}

bool load_reference(struct load *load, shardring_error **error)
{
    const char *command = format(&load->invocation->arena, "load %s", load->table->name);
    shardring *router = open_router(load->invocation);
    const bool done = router &&
                      lockstep_plan(&load->lockstep, CHANGE_REFERENCE_LOAD, command, json_object(),
                                    load->settings, error) &&
                      lockstep_run_reference(&load->lockstep, router, copy_reference, load, error);

    shardring_close(router);
    return done;
}
