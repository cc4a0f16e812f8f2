/* A batch on the router's stage, with its results spelt as words. */
#pragma once

#include "tests/support/stages/router_stage.h"

#define INSERT_ITEM "INSERT INTO items VALUES (2, $1)"
#define APPEND_DIGIT "UPDATE items SET value = value * 10 + $1 RETURNING value"

struct batch {
    shardring_statement *statements;
    PGresult **results;
    shardring_error **errors;
    size_t count;
};

struct batch *batch_new(size_t capacity);
/* `value` is the statement's one parameter, or NULL if it has none. */
shardring_statement *batch_add(struct batch *batch, shardring_key key, const char *sql,
                               const char *value);
bool batch_run(shardring *router, struct batch *batch);
/* The statement's first value, "ok" if it has none, or its error's code. */
const char *batch_outcome(const struct batch *batch, size_t index);
/* Runs it, and asserts all the outcomes, with spaces between them. */
void batch_expect(shardring *router, struct batch *batch, const char *outcomes);
