/* The cluster as the operator sees it: the newest map, and a session on each shard. */
#pragma once

#include <pthread.h>

#include "migrations/base/events.h"
#include "migrations/shard/session.h"
#include "router/host/catalog.h"
#include "router/login/keyring.h"

enum access {
    ACCESS_READ,   /* changes nothing, anywhere; the sessions are read-only */
    ACCESS_OPERATE /* holds the operator's lock on every shard that it talks to */
};

struct cluster {
    const struct config *config;
    enum access access;
    struct observer observer;
    struct catalog *catalog; /* NULL while `join` has yet to make it */
    struct keyring *keyring;
    struct map *map;
    /* If set, the shard of this name is reached at this address, whatever the map says. */
    const struct shard *detour;

    struct link *links;
    /* While moves run side by side, guards the links, the catalog, the journal and the observer. */
    pthread_mutex_t mutex;
    /* Rises with all lasting progress, which renews the patience of cluster_retry. */
    atomic_llong advances;
};

/* A cluster with no catalog, keyring or map yet. `config` must outlive it. */
struct cluster *cluster_new(const struct config *config, enum access access,
                            struct observer observer);
/* Reads the catalog, and connects to nothing. `config` must outlive the cluster. */
struct cluster *cluster_open(const char *catalog, const struct config *config, enum access access,
                             struct observer observer, shardring_error **error);
void cluster_close(struct cluster *cluster);

/* Adopts the newest map of the shards that answer. */
MUST_CHECK bool cluster_sync(struct cluster *cluster, shardring_error **error);
/* Brings the map in memory up to date with renamed tables and key columns. */
MUST_CHECK bool cluster_follow_renames(struct cluster *cluster, shardring_error **error);
/* Fails unless there is a shard, and all of them answered. */
MUST_CHECK bool cluster_require_all(const struct cluster *cluster, shardring_error **error);

/* The cluster's own session on a shard of the map, connected again if need be. */
struct session *cluster_session(struct cluster *cluster, const char *name, shardring_error **error);
/* That session if it is connected and the shard has the shardring schema; else NULL. */
struct session *cluster_member(const struct cluster *cluster, const char *shard);
/* Why the last try to connect to a shard failed, or NULL. */
const shardring_error *cluster_failure(const struct cluster *cluster, const char *shard);
/* Says that a joining shard now has the shardring schema. */
MUST_CHECK bool cluster_admit(struct cluster *cluster, const char *shard, shardring_error **error);
/* A further session, for the caller to close. It holds no operator's lock. */
struct session *cluster_connect(struct cluster *cluster, const char *name, struct watch watch,
                                shardring_error **error);
/* The same, at the address in `shard`. The database there must be that shard. */
struct session *cluster_visit(struct cluster *cluster, const struct shard *shard,
                              shardring_error **error);

/* A shard in the map that has never had tokens: it may still lack the shardring schema. */
bool shard_is_joining(const struct map *map, const struct shard *shard);
uint32_t shard_index(const struct map *map, const struct shard *shard);
/* What a shard owns in `ring`, as an int8multirange literal. */
const char *shard_tokens(struct arena *arena, const struct ring *ring, uint32_t shard);
/* The first shard that owns tokens and is connected, to ask about the schema. */
struct session *cluster_any(const struct cluster *cluster, shardring_error **error);

/* Stores the map on every shard, then in the catalog. */
MUST_CHECK bool cluster_publish(struct cluster *cluster, shardring_error **error);

/* Fails once the operator has asked to stop. */
struct watch cluster_watch(struct cluster *cluster);
void cluster_report(struct cluster *cluster, const struct event *event);
void cluster_announce(struct cluster *cluster, const char *step, const char *pattern, ...)
    PRINTF_LIKE(3, 4);
void cluster_notice(struct cluster *cluster, const char *pattern, ...) PRINTF_LIKE(2, 3);

/* Repeats `attempt` while it fails for a reason that passes, such as a server that restarts. */
MUST_CHECK bool cluster_retry(struct cluster *cluster, bool (*attempt)(void *, shardring_error **),
                              void *context, shardring_error **error);
