/* Values of a unique index that are on two shards, whose rows a move would bring together. */
#pragma once

#include "migrations/shard/findings.h"
#include "router/map/map.h"

/* The rows that one shard has in a set of tokens. */
struct token_rows {
    struct session *session;
    const char *tokens;
};

/* Finds the conflicts among parts, on different shards, that are to end on one. */
MUST_CHECK bool unique_conflicts_find(const struct map *map, const struct token_rows *parts,
                                      size_t count, struct findings *findings,
                                      shardring_error **error);

/* Replaces a move's unique violation with an error that names both rows, if it can find them. */
void unique_conflicts_explain(const struct map *map, struct session *source, const char *tokens,
                              struct session *target, shardring_error **error);
