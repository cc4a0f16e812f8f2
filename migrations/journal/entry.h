/* A change as JSON: the form in which it is stored, and which --json shows. Pure. */
#pragma once

#include "migrations/journal/change.h"

/* By value; each list ends with NULL. */
extern const char *const change_state_names[];
extern const char *const move_outcome_names[];

/* A new reference to the entry as it is now. NULL for NULL. */
json_t *entry_json(struct change *change);
/* Adds a member that is only there to be shown, and takes `value`. NULL adds nothing. */
void entry_report(struct change *change, const char *name, json_t *value);

const char *entry_text(struct arena *arena, struct change *change);
const char *entry_plan_text(struct arena *arena, struct change *change);
/* The part of the entry that cannot quote users' data, for other roles and for the catalog. */
const char *entry_summary_text(struct arena *arena, struct change *change);

/* What is wrong with stored JSON. */
struct flaw {
    const char *member;  /* the first that is missing or wrong; NULL if all is well */
    const char *unknown; /* its value, if that is a kind or a state that this version lacks */
};

/* Always sets `change`; one with a flaw is good only for `is_summary`, and to be freed. */
struct flaw entry_read(const char *text, int64_t id, bool from_catalog, struct change **change);
/* Gives a plan to a change that has none. Returns the member that has a flaw, or NULL. */
const char *entry_read_plan(struct change *change, const char *text);
/* Replaces the map's tables with those of tables_to_json. False if the JSON is anything else. */
MUST_CHECK bool entry_read_tables(struct map *map, const json_t *tables);

/* Takes two copies of one entry, and gives the one that knows the most. */
struct change *entry_merge(struct change *one, struct change *other);
