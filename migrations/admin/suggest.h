/* Advice on how to register the tables, from their foreign keys. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/* Names are spelt as in SQL. */
struct suggestion {
    const char *table;
    enum table_role role;
    const char *key; /* of a sharded table */
    /* If it lacks that column: the table to fill it from, and the three statements that do. */
    const char *parent, *add, *fill, *require;
};

struct suggestions {
    struct suggestion *items; /* each after its parent */
    size_t count;
};

/* One for each unregistered table, in the arena of `findings`, which gets warnings about keys. */
MUST_CHECK bool suggest_tables(struct cluster *cluster, const char *column,
                               struct suggestions *suggestions, struct findings *findings,
                               shardring_error **error);
