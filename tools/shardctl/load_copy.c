/* The rows of a load, on their way through COPY to all shards at once. */
#include "tools/shardctl/load.h"

#include <string.h>

enum { BUFFER_BYTES = 64 * 1024 };

struct buffer {
    char bytes[BUFFER_BYTES];
    size_t used;
};

struct feed {
    struct load *load;
    struct lockstep *lockstep;
    struct buffer *buffers; /* by shard */
};

static bool start_copies(void *context, shardring_error **error)
{
    const struct feed *feed = context;
    const struct load *load = feed->load;
    struct lines names = {.separator = ", "};

    for (size_t field = 0; field < load->field_count; field++)
        if (load_takes_field(load, field))
            lines_add(&names, "%s", load_column_name(load, field, COLUMN_QUOTED));

    const char *columns = lines_finish(&names, &load->invocation->arena);
    for (size_t i = 0; i < feed->lockstep->count; i++)
        if (!session_runf(feed->lockstep->parts[i].session, error,
                          "COPY %s (%s) FROM STDIN (ENCODING 'UTF8')", load->table->name, columns))
            return false;
    return true;
}

static bool drain(struct session *session, struct buffer *buffer, shardring_error **error)
{
    const size_t size = buffer->used;

    buffer->used = 0;
    return session_put(session, buffer->bytes, size, error) && session_flush(session, error) &&
           watch_sleep(session->watch, 0, error);
}

static bool put(struct session *session, struct buffer *buffer, const char *bytes, size_t size,
                shardring_error **error)
{
    if (buffer->used + size > BUFFER_BYTES && !drain(session, buffer, error))
        return false;
    if (size > BUFFER_BYTES)
        return session_put(session, bytes, size, error);
    memcpy(buffer->bytes + buffer->used, bytes, size);
    buffer->used += size;
    return true;
}

/* In COPY's text format, where a row is one line; so the server's line numbers count rows. */
static bool put_value(struct session *session, struct buffer *buffer, const char *text,
                      size_t length, shardring_error **error)
{
    for (const char *end = text + length;; text++) {
        const size_t plain = strcspn(text, "\\\t\n\r");

        if (!put(session, buffer, text, plain, error))
            return false;
        text += plain;
        if (text == end)
            return true;

        const char escape[] = {'\\', *text == '\n' ? 'n' : *text == '\r' ? 'r' : *text};
        if (!put(session, buffer, escape, sizeof escape, error))
            return false;
    }
}

static bool put_row(void *context, const struct record *row, uint32_t shard,
                    shardring_error **error)
{
    const struct feed *feed = context;
    struct part *part = &feed->lockstep->parts[shard];
    struct buffer *buffer = &feed->buffers[shard];
    bool first = true, done = true;

    for (size_t i = 0; done && i < row->count; i++) {
        if (!load_takes_field(feed->load, i))
            continue;
        done = put(part->session, buffer, "\t", !first, error) &&
               (row->fields[i].null ? put(part->session, buffer, "\\N", 2, error)
                                    : put_value(part->session, buffer, record_text(row, i),
                                                row->fields[i].length, error));
        first = false;
    }
    return done && put(part->session, buffer, "\n", 1, error);
}

static bool end_copies(const struct feed *feed, shardring_error **error)
{
    struct lockstep *lockstep = feed->lockstep;

    for (size_t i = 0; i < lockstep->count; i++)
        if (!drain(lockstep->parts[i].session, &feed->buffers[i], error) ||
            !session_end_copy(lockstep->parts[i].session, error))
            return false;
    for (struct part *part = lockstep->parts; part < lockstep->parts + lockstep->count; part++) {
        if (!session_receive(part->session, error))
            return part_fail(part);
        part->rows = session_affected(part->session);
    }
    return true;
}

bool load_copy(struct load *load, struct lockstep *lockstep, shardring_error **error)
{
    struct feed feed = {
        load, lockstep,
        arena_array(&load->invocation->arena, lockstep->count, sizeof *feed.buffers)};

    if (load_read(load, start_copies, put_row, &feed, error) && end_copies(&feed, error) &&
        lockstep_check(lockstep, error))
        return true;
    for (uint32_t i = 0; i < lockstep->count; i++)
        if (lockstep->parts[i].outcome == OUTCOME_FAILED)
            load_blame(load, i, lockstep->parts[i].session->result, error);
    return false;
}
