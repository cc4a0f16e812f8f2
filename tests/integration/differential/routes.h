/* The ways in which a statement can reach a cluster. */
#pragma once

#include "tests/integration/differential/answer.h"
#include "tests/integration/differential/grammar.h"
#include "tests/support/cluster/testbed.h"

enum { ROUTES = 15, BATCH_SIZE = 4 };

struct target {
    struct testbed *bed;
    shardring *router;
    PGconn *gateway;
};

struct route {
    const char *name;
    const char *pattern; /* of its statements, for the grammar */
    int calls;           /* in each stage */
    /* Runs one statement, or BATCH_SIZE of them if `is_batch`. */
    void (*run)(const struct target *target, const struct statement *statement,
                struct answer *answer);
    bool is_batch;
    bool only_reads;
    bool is_change; /* so it is refused during a move */
    bool gives_no_rows;
    const char *only_refusal; /* if set, it must answer whatever does not get this error */
};

extern const struct route routes[ROUTES];
