/* Compares table names in place, reading them as PostgreSQL does. */
#include "router/map/table_names.h"

#include <string.h>

enum { END = 0, SEPARATOR = -1 };

struct reader {
    const char *at;
    bool quoted;
};

/* The name's next byte: folded to lower case, whatever the locale, except within quotes. */
static int read_next(struct reader *reader)
{
    for (; *reader->at == '"'; reader->at++) {
        if (reader->quoted && reader->at[1] == '"') {
            reader->at += 2;
            return '"';
        }
        reader->quoted = !reader->quoted;
    }
    if (!*reader->at)
        return END;

    const int byte = (unsigned char)*reader->at++;
    if (reader->quoted)
        return byte;
    if (byte == '.')
        return SEPARATOR;
    return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
}

static bool same_name(const char *one, const char *other)
{
    struct reader left = {one, false}, right = {other, false};

    for (int byte; (byte = read_next(&left)) == read_next(&right);)
        if (byte == END)
            return true;
    return false;
}

static const char *without_schema(const char *name)
{
    struct reader reader = {name, false};

    for (int byte; (byte = read_next(&reader)) != END;)
        if (byte == SEPARATOR)
            return reader.at;
    return name;
}

const struct table *table_named(const struct map *map, const char *name, shardring_error **error)
{
    static const char usual[] = "public.";
    const struct table *found = NULL;
    size_t matches = 0;

    for (size_t i = 0; i < map->table_count; i++) {
        const struct table *table = &map->tables[i];

        if (same_name(table->name, name))
            return table;
        if (!same_name(without_schema(table->name), name))
            continue;
        if (strncmp(table->name, usual, strlen(usual)) == 0)
            return table;
        found = table;
        matches++;
    }
    if (matches == 1)
        return found;
    fail(error, SHARDRING_MISUSE,
         matches ? "several registered tables are named %s" : "table %s is not registered", name);
    error_hint(error, "`shardctl table list` shows the tables, with their schemas.");
    return NULL;
}
