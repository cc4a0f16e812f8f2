/*
 * Memory for the operator's side. Unlike the library, it ends the program when it runs out, which
 * every change survives; so nothing here returns NULL.
 */
#pragma once

#include <stdarg.h>

#include "router/base/error.h"

void *must(void *allocated) __attribute__((returns_nonnull));
void must_succeed(bool allocated);
/* For Jansson, which would otherwise leave out whatever it has no memory for. */
void *must_allocate(size_t size);

/* Things that are freed together. Starts as {0}, and can be used again after arena_free. */
struct arena {
    struct arena_item *items;
};

void arena_free(struct arena *arena);

/* Calls `release` with the address of a local variable when its block ends, also by a `return`. */
#define SCOPED(release) __attribute__((cleanup(release)))
#define SCOPED_ARENA SCOPED(arena_free) struct arena

/* Zeroed memory. */
void *arena_array(struct arena *arena, size_t count, size_t size);
/* Takes over memory from malloc, or a result from libpq. */
void *arena_keep(struct arena *arena, void *memory);
const PGresult *arena_keep_result(struct arena *arena, PGresult *result);

char *format(struct arena *arena, const char *pattern, ...) PRINTF_LIKE(2, 3);
char *format_list(struct arena *arena, const char *pattern, va_list arguments) PRINTF_LIKE(2, 0);
char *format_integer(struct arena *arena, int64_t value);

/* Text that grows by items. Starts as {0}, which puts each on a line, or with a separator. */
struct lines {
    const char *separator;
    struct sqlite3_str *text;
    size_t count;
};

void lines_add(struct lines *lines, const char *pattern, ...) PRINTF_LIKE(2, 3);
const char *lines_finish(struct lines *lines, struct arena *arena);
