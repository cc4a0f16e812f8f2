/*
 * The versions of a shard's schema. Its tables change by numbered steps, and the last step's number
 * is its format. Its functions are in files that are run again whenever they differ.
 */
#pragma once

#include "migrations/shard/waiting.h"

/* Compared with this shardctl's own schema. */
enum age {
    AGE_OLDER, /* it lacks a step, or has other functions, and not from a later release */
    AGE_CURRENT,
    AGE_NEWER_FUNCTIONS,
    AGE_NEWER_FORMAT
};

struct installed {
    int format; /* 0 if the database has no shardring schema */
    enum age age;
    bool is_owner; /* the session's role may change it */
};

int formats_newest(void);
/* The SQL that takes a schema from that format to this release's, functions included. */
const char *formats_script(struct arena *arena, int from);

MUST_CHECK bool formats_read(struct session *session, struct installed *installed,
                             shardring_error **error);
/* Fails unless this shardctl can work with that schema. Newer functions may be read. */
MUST_CHECK bool formats_accept(const struct session *session, struct installed installed,
                               enum access access, shardring_error **error);
bool formats_fail_newer(const struct session *session, shardring_error **error);
/* Reads, and fails if the schema is newer, or is older and another role's. */
MUST_CHECK bool formats_read_for_upgrade(struct session *session, struct installed *installed,
                                         shardring_error **error);

/* In the caller's transaction, makes the schema or upgrades it. Does nothing to a current one. */
MUST_CHECK bool formats_install(struct session *session, shardring_error **error);
/*
 * Upgrades from that format, in a transaction of its own that gives way to the application. The
 * shard counts as older until formats_finish_upgrade, which follows once it has its guards, and
 * drops the functions that the transactions before those guards could still call.
 */
MUST_CHECK bool formats_run_upgrade(struct session *session, int from, struct blocker_sink sink,
                                    shardring_error **error);
MUST_CHECK bool formats_finish_upgrade(struct session *session, shardring_error **error);
