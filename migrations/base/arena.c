/* Allocation that cannot fail, and arenas. */
#include "migrations/base/arena.h"

#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

struct arena_item {
    struct arena_item *next;
    void *memory;
    PGresult *result;
};

/* Other threads may be at work, so no exit handler runs. */
void must_succeed(bool allocated)
{
    if (allocated)
        return;
    fputs("shardctl: out of memory\n"
          "HINT:    Give it more. If a change is open, `shardctl resume` goes on with it.\n",
          stderr);
    _Exit(EXIT_FAILURE);
}

void *must(void *allocated)
{
    must_succeed(allocated != NULL);
    return allocated;
}

void *must_allocate(size_t size)
{
    return must(malloc(size));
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

void lines_add(struct lines *lines, const char *pattern, ...)
{
    struct arena arena = {0};
    va_list arguments;

    if (lines->count++ == 0)
        lines->text = sqlite3_str_new(NULL);
    else
        sqlite3_str_appendall(lines->text, lines->separator ? lines->separator : "\n");
    va_start(arguments, pattern);
    sqlite3_str_appendall(lines->text, format_list(&arena, pattern, arguments));
    va_end(arguments);
    arena_free(&arena);
    must_succeed(sqlite3_str_errcode(lines->text) == SQLITE_OK);
}

const char *lines_finish(struct lines *lines, struct arena *arena)
{
    char *text = sqlite3_str_finish(lines->text);
    const char *kept = format(arena, "%s", text ? text : "");

    sqlite3_free(text);
    lines->text = NULL;
    lines->count = 0;
    return kept;
}
