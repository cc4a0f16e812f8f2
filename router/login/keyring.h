/*
 * This host's credentials and protections, and logging in with them. Credentials come from the INI
 * file, the password file beside the catalog, libpq's own sources, and last from a login that
 * worked on another shard. None comes from the cluster's map. A keyring is thread-safe.
 */
#pragma once

#include "router/base/task.h"
#include "router/host/address.h"
#include "router/host/config.h"
#include "router/map/map.h"

/* The operator logs in as the catalog says, and ignores the [router] credentials. */
enum keyring_holder { KEYRING_ROUTER, KEYRING_OPERATOR };

struct keyring;

/* `config` must outlive the keyring. A password file that this user cannot read is skipped. */
struct keyring *keyring_open(const char *catalog, const struct config *config,
                             enum keyring_holder holder, shardring_error **error);
void keyring_close(struct keyring *keyring);
/* From now on, a login in one of these tasks does not block. Comes before it is shared. */
void keyring_serve_tasks(struct keyring *keyring, const struct task_slot *tasks);
/* Makes the keyring usable in a forked child, before any of the child's threads uses it. */
void keyring_after_fork(struct keyring *keyring);
/* Reads the catalog's protections again. If it cannot, the last ones stay. It uses SQLite. */
void keyring_reread(struct keyring *keyring);

/* In place of a shard's name: every shard for which this host has not asked anything else. */
#define KEYRING_ANY_SHARD "*"

/* These change the keyring in memory, until it is saved. */

/* Replaces a shard's credentials. With NULL, forgets them and its protections. */
MUST_CHECK bool keyring_set(struct keyring *keyring, const char *shard, const char *user,
                            const char *secrets, shardring_error **error);
/* Takes the credentials and protections of a typed DSN. What it leaves out stays as it was. */
MUST_CHECK bool keyring_take(struct keyring *keyring, const char *shard, const char *user,
                             const struct address *address, shardring_error **error);
/* The same for protections alone. `name` may also be a replica's address. */
MUST_CHECK bool keyring_protect(struct keyring *keyring, const char *name, const char *protections,
                                shardring_error **error);
/*
 * Takes from the addresses of a format 1 map what this host does not have yet, and removes the
 * credentials from them. Sets `changed` if there were any.
 */
MUST_CHECK bool keyring_take_from_map(struct keyring *keyring, struct map *map, bool *changed,
                                      shardring_error **error);

/* Writes what has changed: credentials to the password file, protections to the catalog. */
MUST_CHECK bool keyring_save(struct keyring *keyring, shardring_error **error);

/* Raises `options` to all that this host asks of that shard. */
MUST_CHECK bool keyring_secure(struct keyring *keyring, const char *shard,
                               PQconninfoOption *options, shardring_error **error);

/*
 * Connects to a shard's primary within the connect timeout, in UTF8, dropping the server's notices.
 * `application` is the application_name unless the address has one. The error names the shard.
 */
PGconn *keyring_connect(struct keyring *keyring, const struct shard *shard, const char *application,
                        shardring_error **error);
/* The same for a router's second pool: to the database whose name has the configured suffix. */
PGconn *keyring_connect_second(struct keyring *keyring, const struct shard *shard,
                               const char *application, shardring_error **error);
/* The same at another address of the map, such as a replica's. */
PGconn *keyring_connect_at(struct keyring *keyring, const struct shard *shard, const char *address,
                           const char *application, shardring_error **error);
/* The same at an address of this host's own, which may hold credentials and lower a protection. */
PGconn *keyring_connect_own(struct keyring *keyring, const struct shard *shard, const char *dsn,
                            const char *application, shardring_error **error);
