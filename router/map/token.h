/* Keys and their tokens, which equal PostgreSQL's own hashes read unsigned. */
#pragma once

#include "router/base/error.h"

/* For a key that is read from text. It is about three times what a btree index takes. */
enum { MAX_KEY_BYTES = 8192 };

/* "int", "text" or "uuid"; NULL for anything that is not a kind. */
const char *key_kind_name(uint32_t kind);
/* 0 for anything that is not such a name. */
uint32_t key_kind_named(const char *name);

/* Reads a key of that kind as PostgreSQL would read it. */
MUST_CHECK bool key_parse(uint32_t kind, const char *text, size_t length, shardring_key *key,
                          shardring_error **error);
