/* OLD: the names that some files still use. Include migrations/journal/journal.h instead. */
#pragma once

#include "migrations/journal/history.h"
#include "migrations/journal/journal.h"

#define journal_catalog_is_old history_catalog_is_old
#define journal_fetch history_fetch
#define journal_upgrade_catalog history_upgrade_catalog
#define journal_fail_damaged history_fail_damaged
#define change_is_filled(change) ((change)->filled)

struct change *change_create(enum change_kind kind, int64_t id, const char *command, json_t *plan);
json_t *change_plan_for(const struct map *target);
void journal_set(struct cluster *cluster, json_t *object, const char *name, json_t *value);
const char *tables_flaw(const json_t *tables);
bool change_run(struct cluster *cluster, struct change *change, shardring_error **error);
