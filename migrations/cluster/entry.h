/* The journal's entries and plans as JSON: checking, summing up and merging them. Pure. */
#pragma once

#include "migrations/cluster/journal.h"

extern const char *const change_state_names[];

/* These give -1 for what this version does not know. */
int entry_kind(const json_t *entry);
int entry_state(const json_t *entry);

/* These name the first member that is missing or wrong, or give NULL. */
const char *entry_flaw(const json_t *entry, int64_t id);
/* Of the plan of a sound entry. */
const char *plan_flaw(const json_t *plan, const json_t *entry);
/* Of tables_to_json's array. */
const char *tables_flaw(const json_t *tables);

/* The part of an entry that cannot quote users' data, for other roles and for the catalog. */
json_t *entry_summary(const json_t *entry);
bool entry_is_summary(const json_t *entry);

/* Merges one copy of an entry, which it takes, into `entries`, which is ordered by id. */
void entries_merge(json_t *entries, json_t *entry);
/* NULL if there is none of that id. */
json_t *entries_find(const json_t *entries, int64_t id);
