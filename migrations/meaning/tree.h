/*
 * PostgreSQL's parse trees, read from the text in which it stores them.
 *
 * A node such as {VAR :varno 1} becomes an object, with its kind as the member "". A list becomes
 * an array, <> becomes null, and any other value a string. A constant's "[ 1 0 ]" is its member
 * "bytes". All of these functions take NULL.
 */
#pragma once

#include "migrations/base/map_json.h"

/* NULL if the text is not one whole tree, or is nested too deeply. */
json_t *tree_read(const char *text);

bool tree_is(const json_t *node, const char *kind);
/* NULL if the field is <> or missing, as those of other versions are. */
json_t *tree_get(const json_t *node, const char *field);
/* 0 and false in those cases. */
int tree_number(const json_t *node, const char *field);
bool tree_flag(const json_t *node, const char *field);

/* Copies at most `size` bytes of a constant's value, and returns how many. */
size_t tree_bytes(const json_t *constant, unsigned char *bytes, size_t size);
/* The value of a constant that is an integer or an oid. */
int64_t tree_integer(const json_t *constant);

#define FOR_EACH_NODE(node, list)                                                       \
    for (size_t node##_index = 0; node##_index < json_array_size(list); node##_index++) \
        for (json_t * (node) = json_array_get(list, node##_index); node; (node) = NULL)
