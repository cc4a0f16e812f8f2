/* Sets of tokens, as sorted inclusive ranges that neither overlap nor touch. */
#pragma once

#include "router/base/error.h"

#define TOKEN_COUNT (UINT64_C(1) << 32)

struct range {
    uint32_t first, last;
};

static inline uint64_t range_width(struct range range)
{
    return (uint64_t)range.last - range.first + 1;
}

/* Starts as {0}. */
struct ranges {
    struct range *items;
    size_t count, capacity;
};

/* Adds a range that lies after all the others, joining it to the last if they touch. */
MUST_CHECK bool ranges_append(struct ranges *ranges, uint32_t first, uint32_t last);
void ranges_free(struct ranges *ranges);

uint64_t ranges_width(const struct ranges *ranges);

/* As an int8multirange literal, for the caller to free; NULL if memory runs out. */
char *ranges_format(const struct ranges *ranges);
/*
 * Appends an int8multirange as PostgreSQL prints it, such as {[0,10),[20,30)}. False if memory
 * runs out or the text is anything else; `ranges` must still be freed.
 */
MUST_CHECK bool ranges_parse(struct ranges *ranges, const char *text);
