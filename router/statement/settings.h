/* A statement's own settings: NULL, or name, value, ..., NULL. */
#pragma once

#include "router/base/error.h"

/* Applies them until the transaction ends. $1 is what settings_format() returns. */
#define SETTINGS_SQL "SELECT shardring.set_all($1, true)"

MUST_CHECK bool settings_check(const char *const *settings, shardring_error **error);
/* Whether all are the application's own, such as app.tenant, which cannot change what SQL means. */
bool settings_are_custom(const char *const *settings);
/* As an SQL array of pairs, for free(). NULL if memory runs out. */
char *settings_format(const char *const *settings);

/* Applies them, if there are any, in the transaction of a connection that is on loan. */
MUST_CHECK bool settings_apply(PGconn *connection, const char *const *settings,
                               shardring_error **error);
