/* The password file beside the catalog: a line of shard, user and secrets for each shard. */
#pragma once

#include "router/base/error.h"

/* A longer file is refused with EFBIG. */
enum { MAX_PASSWORD_BYTES = 4 << 20, MAX_PASSWORD_LINES = 8192 };

struct password {
    struct password *next;
    char *shard;
    char *user;    /* NULL for libpq's default */
    char *secrets; /* libpq keywords; NULL once forgotten */
    bool unsaved;  /* so loading the file does not replace it */
};

struct password *passwords_find(struct password *list, const char *shard);
/* Adds or replaces a shard's entry, and returns it; NULL if memory runs out. */
struct password *passwords_set(struct password **list, const char *shard, const char *user,
                               const char *secrets);
void passwords_free(struct password *list);

/* Makes the entries that are not unsaved equal the file's. Returns 0, or else an errno value. */
int passwords_load(struct password **list, const char *path);
/* Writes the unsaved entries, beside whatever else the file holds by now. */
MUST_CHECK bool passwords_save(struct password **list, const char *path, shardring_error **error);
