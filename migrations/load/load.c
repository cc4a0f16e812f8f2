/* A load from its table to its end: the file's rows go to the shards as input for COPY. */
#include "migrations/load/internal.h"

#include <string.h>

#include "migrations/load/staged.h"
#include "router/map/table_names.h"

enum { BUFFER_BYTES = 256 * 1024 };

bool load_prepare(struct load *load, const char *table, shardring_error **error)
{
    if (!write_prepare(&load->write, "load rows", error))
        return false;
    load->map = must(map_copy(load->write.cluster->map));
    if (!(load->table = table_named(load->map, table, error)))
        return false;
    if (load->table->role != TABLE_LOCAL)
        return columns_read(load, error) && loaded_ids_prepare(load, error);
    fail(error, SHARDRING_MISUSE, "table %s is local, so each shard has rows of its own",
         load->table->name);
    return error_hint(error, "Load it on the shard that you mean, with psql's \\copy.");
}

void load_free(struct load *load)
{
    if (load->file)
        text_file_close(load->file);
    change_free(load->write.change);
    map_free(load->map);
}

static bool count_row(void *context, const struct record *row, uint32_t shard,
                      shardring_error **error)
{
    (void)row, (void)shard, (void)error;
    ++*(int64_t *)context;
    return true;
}

bool load_count(struct load *load, shardring_error **error)
{
    return scan_rows(load, count_row, &load->rows, error);
}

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

static bool send_buffer(const struct feed *feed, uint32_t shard, shardring_error **error)
{
    const struct write *write = &feed->load->write;
    struct buffer *buffer = &feed->buffers[shard];
    const size_t size = buffer->used;

    buffer->used = 0;
    return session_sleep(cluster_stop_check(write->cluster), 0, error) &&
           (feed->stages ? staged_add(write, &feed->stages[shard], buffer->bytes, size, error)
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
        if (!send_buffer(feed, shard, error))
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
        if (feed->load->fields[i]->left_out)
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
    feed->buffers = arena_array(feed->load->write.arena, shards, sizeof *feed->buffers);

    bool done = scan_rows(feed->load, put_row, feed, error);
    for (uint32_t shard = 0; done && shard < shards; shard++)
        done = feed->buffers[shard].used == 0 || send_buffer(feed, shard, error);
    return done;
}

static bool plan(struct load *load, enum change_kind kind, shardring_error **error)
{
    struct arena *arena = load->write.arena;
    json_t *settings = must(
        json_pack("{ss* ss*}", "DateStyle", load->date_order, "lc_monetary", load->lc_monetary));

    return write_plan(&load->write, kind, format(arena, "load %s", load->table->name),
                      json_text(arena, settings), error);
}

bool load_sharded(struct load *load, shardring_error **error)
{
    struct write *write = &load->write;
    struct feed feed = {load, .stages = staged_begin(write, error)};

    if (!feed.stages || !put_file(&feed, write->count, error) ||
        !staged_commit(write, feed.stages, error))
        return false;
    if (!loaded_ids_avoid(load, error) || !plan(load, CHANGE_LOAD, error)) {
        staged_discard(write);
        return false;
    }

    const bool done = staged_load(write, feed.stages, load->table, &load->loaded, error);
    for (uint32_t i = 0; i < write->count; i++) {
        load->rows += write->parts[i].rows;
        if (!done && write->parts[i].commit.outcome == OUTCOME_FAILED)
            error_line_add(load, i, write->parts[i].result, error);
    }
    if (!done)
        error_line_add_duplicate(load, error);
    return done;
}

static bool copy_reference(void *context, struct session *session, shardring_error **error)
{
    struct load *load = context;
    bool done =
        session_runf(session, error, "COPY %s (%s) FROM STDIN (ENCODING 'UTF8')", load->table->name,
                     staged_columns(load->write.arena, &load->loaded, "")) &&
        put_file(&(struct feed){load, .copying = session}, 1, error) &&
        session_end_copy(session, error) && session_receive(session, error);

    if (done)
        load->rows = session_affected(session);
    done = done && session_run(session, "SET CONSTRAINTS ALL IMMEDIATE", NULL, error);
    if (!done)
        error_line_add(load, 0, session->result, error);
    return done;
}

bool load_reference(struct load *load, shardring *router, shardring_error **error)
{
    return loaded_ids_avoid(load, error) && plan(load, CHANGE_REFERENCE_LOAD, error) &&
           write_run_reference(&load->write, router, copy_reference, load, error);
}
