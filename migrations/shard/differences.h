/*
 * Differences: ways in which several shards would not answer as one database does. Each is refused
 * until it is mended or accepted, which migrations/check/accept.h decides. Pure.
 */
#pragma once

#include "migrations/base/map_json.h"

enum difference_kind {
    DIFFERENCE_UNREGISTERED,
    DIFFERENCE_UNROUTED,
    DIFFERENCE_UNIQUE,
    DIFFERENCE_FOREIGN_KEY,
    DIFFERENCE_CASCADE,
    DIFFERENCE_HIDDEN_QUERY,
    DIFFERENCE_MATERIALIZED_VIEW,
    DIFFERENCE_PUBLICATION,
    DIFFERENCE_SUBSCRIPTION,
    DIFFERENCE_COLLATION,
    DIFFERENCE_SETTINGS,
    DIFFERENCE_EXTENSION,
    DIFFERENCE_MISSING,
    DIFFERENCE_CYCLE,
    DIFFERENCE_WIDTH,
    DIFFERENCE_KIND_COUNT
};

struct difference_rules {
    const char *name; /* for --accept, and as the shards store it */
    const char *message, *consequence;
    const char *remedy; /* or NULL, if each difference has its own hint */
    bool is_surveyed;   /* schema/check/differences.sql finds all of this kind */
};

extern const struct difference_rules difference_kinds[DIFFERENCE_KIND_COUNT];

/* -1 if there is no such kind. */
int difference_kind_named(const char *name);

/* The kind, the object and the detail are what is accepted: if one changes, it is a new one. */
struct difference {
    enum difference_kind kind;
    const char *object, *detail;
    const char *hint; /* this and the detail may be NULL */
    int64_t oid;      /* by which to follow a renamed object on one shard, or 0 */
    int64_t code;     /* a hash on one shard of the code that it runs, or 0 */
    bool is_safe;     /* it can be accepted, but need not be */
};

/* Starts as {0}. */
struct differences {
    struct arena arena;
    struct difference *items;
    size_t count;
};

/* Copies `difference`, unless the list has it. */
void differences_add(struct differences *list, struct difference difference);
const struct difference *differences_find(const struct differences *list,
                                          const struct difference *wanted);
void differences_free(struct differences *list);
/* A detail that names two shards' values, and is the same whichever shard comes first. */
const char *differences_either(struct arena *arena, const char *one, const char *other);

/* Adds those of a JSON array, whose objects have the members of struct difference. */
void differences_read(struct differences *list, const char *json);
/* Such an array, with only what is accepted of each. */
json_t *differences_to_json(const struct differences *list);
