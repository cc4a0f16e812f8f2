/* Small helpers for strings. */
#include "router/base/text.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *text_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

char *text_finish(sqlite3_str *builder)
{
    const char *value = sqlite3_str_value(builder);
    char *text = sqlite3_str_errcode(builder) == SQLITE_OK ? strdup(value ? value : "") : NULL;

    sqlite3_free(sqlite3_str_finish(builder));
    return text;
}

bool text_set(char **place, const char *text)
{
    char *copy = text ? strdup(text) : NULL;

    if (text && !copy)
        return false;
    free(*place);
    *place = copy;
    return true;
}

bool text_equal(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

double text_to_double(const char *text, char **end)
{
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);

    if (!plain)
        return strtod(text, end);
    const double value = strtod_l(text, end, plain);
    freelocale(plain);
    return value;
}
