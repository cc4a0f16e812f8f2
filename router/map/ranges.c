/* Sets of tokens, and their spelling as an int8multirange. */
#include "router/map/ranges.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool ranges_append(struct ranges *ranges, uint32_t first, uint32_t last)
{
    if (ranges->count > 0 && (uint64_t)ranges->items[ranges->count - 1].last + 1 == first) {
        ranges->items[ranges->count - 1].last = last;
        return true;
    }
    if (ranges->count == ranges->capacity) {
        const size_t capacity = ranges->capacity ? 2 * ranges->capacity : 4;
        struct range *items = reallocarray(ranges->items, capacity, sizeof *items);

        if (!items)
            return false;
        ranges->items = items;
        ranges->capacity = capacity;
    }
    ranges->items[ranges->count++] = (struct range){first, last};
    return true;
}

void ranges_free(struct ranges *ranges)
{
    free(ranges->items);
    *ranges = (struct ranges){0};
}

uint64_t ranges_width(const struct ranges *ranges)
{
    uint64_t width = 0;

    for (size_t i = 0; i < ranges->count; i++)
        width += range_width(ranges->items[i]);
    return width;
}

char *ranges_format(const struct ranges *ranges)
{
    const size_t size = ranges->count * strlen(",[4294967295,4294967296)") + sizeof "{}";
    char *text = malloc(size);
    size_t length = 0;

    if (!text)
        return NULL;
    text[length++] = '{';
    for (size_t i = 0; i < ranges->count; i++)
        length += (size_t)snprintf(text + length, size - length, "%s[%" PRIu32 ",%" PRIu64 ")",
                                   i > 0 ? "," : "", ranges->items[i].first,
                                   (uint64_t)ranges->items[i].last + 1);
    memcpy(text + length, "}", sizeof "}");
    return text;
}

static bool skip(const char **text, char expected)
{
    if (**text != expected)
        return false;
    ++*text;
    return true;
}

static bool read_bound(const char **text, uint64_t *bound)
{
    const char *start = *text;

    for (*bound = 0; **text >= '0' && **text <= '9' && *bound <= TOKEN_COUNT; ++*text)
        *bound = *bound * 10 + (uint64_t)(**text - '0');
    return *text > start && *bound <= TOKEN_COUNT;
}

static bool read_range(const char **text, struct ranges *ranges)
{
    uint64_t first, end;

    if (!skip(text, '[') || !read_bound(text, &first) || !skip(text, ',') ||
        !read_bound(text, &end) || !skip(text, ')') || first >= end)
        return false;
    if (ranges->count > 0 && first <= ranges->items[ranges->count - 1].last)
        return false;
    return ranges_append(ranges, (uint32_t)first, (uint32_t)(end - 1));
}

bool ranges_parse(struct ranges *ranges, const char *text)
{
    if (!skip(&text, '{'))
        return false;
    if (*text != '}') {
        do {
            if (!read_range(&text, ranges))
                return false;
        } while (skip(&text, ','));
    }
    return strcmp(text, "}") == 0;
}
