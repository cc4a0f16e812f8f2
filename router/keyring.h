/*
 * This host's credentials, and logging in with them. They come from the INI file, the password
 * file beside the catalog, libpq's own sources, and last from a login that worked on another shard.
 * A keyring is thread-safe.
 */
#pragma once

#include "router/config.h"
#include "router/map.h"

/* The operator logs in as the catalog says, and ignores the [router] credentials. */
enum keyring_holder { KEYRING_ROUTER, KEYRING_OPERATOR };

struct keyring;

/* `config` must outlive the keyring. A password file that this user cannot read is skipped. */
struct keyring *keyring_open(const char *catalog, const struct config *config,
                             enum keyring_holder holder, shardring_error **error);
void keyring_close(struct keyring *keyring);
/* Makes the keyring usable in a forked child, before any of the child's threads uses it. */
void keyring_after_fork(struct keyring *keyring);

/* Remembers an address's secrets for a shard, or forgets them if NULL; in memory until saved. */
MUST_CHECK bool keyring_set(struct keyring *keyring, const char *shard, const char *user,
                            const char *secrets, shardring_error **error);
/* Replaces the password file, of mode 0600, if that would change it. */
MUST_CHECK bool keyring_save(struct keyring *keyring, shardring_error **error);

/*
 * Connects to a shard's primary within the connect timeout, in UTF8, dropping the server's notices.
 * `application` is the application_name unless the address has one. The error names the shard.
 */
PGconn *keyring_connect(struct keyring *keyring, const struct shard *shard, const char *application,
                        shardring_error **error);
/* The same at another address, such as a replica's. */
PGconn *keyring_connect_at(struct keyring *keyring, const struct shard *shard, const char *address,
                           const char *application, shardring_error **error);
