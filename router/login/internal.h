/* What the keyring's two files share. */
#pragma once

#include <pthread.h>

#include "router/host/passwords.h"
#include "router/login/keyring.h"

struct keyring {
    const struct config *config;
    enum keyring_holder holder;
    char *catalog, *path;          /* the second is the password file's */
    const struct task_slot *tasks; /* its router's, or NULL */

    pthread_mutex_t lock; /* over the lists; never held while connecting */
    struct password *stored;
    struct password *proven; /* the last login that worked on each shard */
    struct password *protections;
};

/* Raises `options` to the protections stored under `name`, or else `otherwise`, if not NULL. */
MUST_CHECK bool keyring_raise(struct keyring *keyring, const char *name, const char *otherwise,
                              PQconninfoOption *options, shardring_error **error);
