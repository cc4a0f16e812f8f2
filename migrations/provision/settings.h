/* The settings that change what a statement answers, such as TimeZone, as each role gets them. */
#pragma once

#include "migrations/shard/findings.h"

enum settings_state {
    SETTINGS_AS_THEY_ARE,
    SETTINGS_ONCE_COPIED /* tries settings_copy, and rolls it back */
};

/* Finds the settings that `other` has otherwise than `model`. Neither may be in a transaction. */
MUST_CHECK bool settings_compare(struct session *model, struct session *other,
                                 enum settings_state state, struct differences *found,
                                 shardring_error **error);

/* In the caller's transaction, gives the database of `other` the model's values that it may set. */
MUST_CHECK bool settings_copy(struct session *model, struct session *other, bool *changed,
                              shardring_error **error);
