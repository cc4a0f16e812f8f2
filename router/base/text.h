/* Small helpers for strings. What they return is for free(), and NULL if memory runs out. */
#pragma once

#include <sqlite3.h>

#include "router/base/error.h"

char *text_format(const char *format, ...) PRINTF_LIKE(1, 2);
/* Ends `builder`, and returns what it holds. */
char *text_finish(sqlite3_str *builder);

/* Replaces *place with a copy of `text`, which may be NULL. */
MUST_CHECK bool text_set(char **place, const char *text);
/* NULL equals only NULL. */
bool text_equal(const char *one, const char *other);

/* As strtod(), with a point for the decimal sign whatever the application's locale. */
double text_to_double(const char *text, char **end);
