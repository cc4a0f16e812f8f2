/* Copying a statement and all that it points to: once to measure it, and once to write it. */
#include "router/statement/copy.h"

#include <stdlib.h>
#include <string.h>

struct room {
    char *start; /* NULL while measuring */
    size_t used;
};

static void *put(struct room *room, const void *bytes, size_t size)
{
    void *place = bytes && room->start ? memcpy(room->start + room->used, bytes, size) : NULL;

    if (bytes)
        room->used += (size / sizeof(void *) + 1) * sizeof(void *);
    return place;
}

/* An item is text, unless `formats` says that it is binary. */
static const char *const *put_list(struct room *room, const char *const *items, size_t count,
                                   const int *formats, const int *lengths)
{
    const char **list = put(room, items, count * sizeof *items);

    for (size_t i = 0; i < count; i++) {
        if (!items[i])
            continue;

        const char *item =
            put(room, items[i], formats && formats[i] ? (size_t)lengths[i] : strlen(items[i]) + 1);
        if (list)
            list[i] = item;
    }
    return list;
}

static size_t length_with_end(const char *const *list)
{
    size_t length = 0;

    while (list && list[length++])
        continue;
    return length;
}

static shardring_statement *put_statement(struct room *room, const shardring_statement *from)
{
    const size_t count = (size_t)from->count;
    shardring_statement *place = put(room, from, sizeof *from), copy = *from;

    copy.sql = put(room, from->sql, strlen(from->sql) + 1);
    copy.types = put(room, from->types, count * sizeof *from->types);
    copy.lengths = put(room, from->lengths, count * sizeof *from->lengths);
    copy.formats = put(room, from->formats, count * sizeof *from->formats);
    copy.values = put_list(room, from->values, count, from->formats, from->lengths);
    copy.settings = put_list(room, from->settings, length_with_end(from->settings), NULL, NULL);
    if (place)
        *place = copy;
    return place;
}

shardring_statement *statement_copy(const shardring_statement *statement)
{
    struct room room = {0};

    put_statement(&room, statement);
    room = (struct room){.start = malloc(room.used)};
    if (room.start)
        put_statement(&room, statement);
    return (shardring_statement *)room.start;
}
