/* What inspect.c finds out about the gateway, and verify.c builds on. */
#pragma once

#include "migrations/gateway/gateway.h"

/* The columns of schema/gateway/inspect.sql, and of inspect_as_owner.sql. */
enum { HOME, CODE, EXPORTS, FORMER_SHARD, IS_HASHED, IS_OWNER };
enum { CLUSTER, SURVEY, CAN_HASH, LOST_OBJECT, READERS };

/* Starts as {.gateway.cluster = ...}. */
struct inspection {
    struct gateway gateway;
    const PGresult *seen, *owned; /* the rows of those two files, or NULL */
    json_t *reasons;              /* why it is out of date */
    bool is_complete;             /* no other reason is possible */
    shardring_error *failure;     /* what ended the inspection, or NULL */
};

void inspection_free(struct inspection *inspection);
/* After gateway_find has found one. `limits` is SQL that sets the session's timeouts. */
MUST_CHECK bool inspection_run(struct inspection *inspection, const char *limits);
bool inspection_was_answered(const struct inspection *inspection);
/* Each reader's `name` and `has_password`; NULL unless this host could log in as the owner. */
json_t *inspection_readers(const struct inspection *inspection);
