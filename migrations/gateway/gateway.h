/*
 * The gateway: a database that shows the whole cluster through postgres_fdw.
 * docs/internals/gateway.md says how it works.
 */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/* Starts as {.cluster = ...}, with a cluster that has been synced. */
struct gateway {
    struct cluster *cluster;
    struct arena arena;

    /* The shards' record of it. */
    const char *address; /* NULL if there is none */
    const char *owner;
    int64_t serial;
    int64_t lowest_serial; /* of the shards that are connected */

    struct session *session; /* NULL until it is connected */
};

void gateway_close(struct gateway *gateway);

/* Reads the record, from the shards that are connected. */
MUST_CHECK bool gateway_find(struct gateway *gateway, shardring_error **error);

struct gateway_request {
    const char *const *readers; /* and then NULL; or NULL, to keep the list */
    bool dry_run;
    struct findings *findings; /* gets what the operator should know */
    /* What a superuser must run there, for all of the gateway or for its operator classes. */
    const char *superuser_sql; /* is set by the call, or left NULL */
};

/* A database that is this cluster's gateway already is refreshed, and takes the new address. */
MUST_CHECK bool gateway_create(struct gateway *gateway, const char *dsn,
                               struct gateway_request *request, shardring_error **error);
/* It needs no operator's lock. */
MUST_CHECK bool gateway_refresh(struct gateway *gateway, struct gateway_request *request,
                                shardring_error **error);
MUST_CHECK bool gateway_drop(struct gateway *gateway, struct gateway_request *request,
                             shardring_error **error);

/*
 * Brings the gateway up to date, if there is one. A failure is only a notice: a gateway that is out
 * of date gives errors, and no wrong answer.
 */
void gateway_follow(struct cluster *cluster);
/* Whether a shard that is connected knows of a gateway. */
bool gateway_exists(struct cluster *cluster);
