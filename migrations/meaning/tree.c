/* Reading the text of a parse tree, as PostgreSQL's pg_strtok splits it. */
#include "migrations/meaning/tree.h"

#include <stdlib.h>
#include <string.h>

enum { DEEPEST = 1000 };

static char peek(const char **at)
{
    *at += strspn(*at, " \n\t");
    return **at;
}

/* A word keeps its backslashes, since words are only compared. */
static size_t word_length(const char *at)
{
    size_t length = 0;

    while (!strchr(" \n\t(){}", at[length]))
        length += at[length] == '\\' && at[length + 1] ? 2 : 1;
    return length;
}

static json_t *read_word(const char **at)
{
    const char *word = *at;
    const size_t length = word_length(word);

    *at += length;
    if (length == 0)
        return NULL;
    return length == 2 && strncmp(word, "<>", 2) == 0 ? json_null()
                                                      : json_stringn_nocheck(word, length);
}

static json_t *read_value(const char **at, int depth);

static bool read_list(json_t *list, const char **at, int depth)
{
    while (peek(at) != ')')
        if (json_array_append_new(list, read_value(at, depth)) != 0)
            return false;
    return true;
}

static bool read_fields(json_t *node, const char **at, int depth)
{
    if (json_object_set_new(node, "", read_word(at)) != 0)
        return false;
    while (peek(at) != '}') {
        json_auto_t *word = read_word(at);
        const char *name = json_string_value(word);

        if (!name ||
            (*name == ':' && json_object_set_new(node, name + 1, read_value(at, depth)) != 0))
            return false;
        if (*name == '[') {
            const size_t length = strcspn(*at, "]");

            json_object_set_new(node, "bytes", json_stringn_nocheck(*at, length));
            *at += length;
        }
    }
    return true;
}

static json_t *read_value(const char **at, int depth)
{
    const char opener = peek(at);

    if (opener != '(' && opener != '{')
        return read_word(at);
    ++*at;

    json_auto_t *value = opener == '(' ? json_array() : json_object();
    if (depth == DEEPEST || !(opener == '(' ? read_list : read_fields)(value, at, depth + 1))
        return NULL;
    ++*at;
    return json_incref(value);
}

json_t *tree_read(const char *text)
{
    json_auto_t *tree = text ? read_value(&text, 0) : NULL;

    return tree && !peek(&text) ? json_incref(tree) : NULL;
}

bool tree_is(const json_t *node, const char *kind)
{
    return strcmp(json_get_string(node, ""), kind) == 0;
}

json_t *tree_get(const json_t *node, const char *field)
{
    json_t *value = json_object_get(node, field);

    return json_is_null(value) ? NULL : value;
}

int tree_number(const json_t *node, const char *field)
{
    return (int)strtol(json_get_string(node, field), NULL, 10);
}

bool tree_flag(const json_t *node, const char *field)
{
    return strcmp(json_get_string(node, field), "true") == 0;
}

size_t tree_bytes(const json_t *constant, unsigned char *bytes, size_t size)
{
    const char *at = json_get_string(constant, "bytes");
    size_t count = 0;

    for (char *end; count < size && peek(&at); at = end)
        bytes[count++] = (unsigned char)strtol(at, &end, 10);
    return count;
}

/* It fills a whole word, lowest byte first, as on any server that hashes keys as routers do. */
int64_t tree_integer(const json_t *constant)
{
    unsigned char bytes[sizeof(int64_t)];
    size_t count = tree_bytes(constant, bytes, sizeof bytes);
    uint64_t value = count > 0 && bytes[count - 1] > INT8_MAX ? UINT64_MAX : 0;

    while (count > 0)
        value = value << 8 | bytes[--count];
    return (int64_t)value;
}
