/* Allocation that cannot fail, and arenas. */
#include "migrations/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct arena_item {
    struct arena_item *next;
    void *memory;
    PGresult *result;
};

void must_succeed(bool allocated)
{
    if (!allocated)
        abort();
}

void *must(void *allocated)
{
    if (!allocated)
        abort();
    return allocated;
}

static struct arena_item *add_item(struct arena *arena)
{
    struct arena_item *item = must(calloc(1, sizeof *item));

    item->next = arena->items;
    arena->items = item;
    return item;
}

void arena_free(struct arena *arena)
{
    while (arena->items) {
        struct arena_item *item = arena->items;

        arena->items = item->next;
        free(item->memory);
        PQclear(item->result);
        free(item);
    }
}

void *arena_keep(struct arena *arena, void *memory)
{
    return add_item(arena)->memory = must(memory);
}

const PGresult *arena_keep_result(struct arena *arena, PGresult *result)
{
    return add_item(arena)->result = result;
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    return arena_keep(arena, calloc(count ? count : 1, size));
}

char *format_list(struct arena *arena, const char *pattern, va_list arguments)
{
    char *text = NULL;

    must_succeed(vasprintf(&text, pattern, arguments) >= 0);
    return arena_keep(arena, text);
}

char *format(struct arena *arena, const char *pattern, ...)
{
    va_list arguments;

    va_start(arguments, pattern);
    char *text = format_list(arena, pattern, arguments);
    va_end(arguments);
    return text;
}

char *format_integer(struct arena *arena, int64_t value)
{
    return format(arena, "%" PRId64, value);
}
