/* What the files of this folder share. */
#pragma once

#include "migrations/gateway/gateway.h"

/* Stands for a shard's name, in the password file too. No shard can have it. */
#define GATEWAY_NAME "(gateway)"

/* The columns of schema/gateway/examine.sql. */
enum {
    DATABASE_ROLE,
    DATABASE_QUOTED_ROLE,
    DATABASE_QUOTED_NAME,
    DATABASE_IS_SUPERUSER,
    DATABASE_IS_OWNED,
    DATABASE_HAS_CONTRIB,
    DATABASE_MAY_USE_FDW,
    DATABASE_CAN_HASH,
    DATABASE_IS_GATEWAY,
    DATABASE_SOME_TABLE
};

/* record.c: where the gateway is, and connecting to it. */

/* Gives the record to every shard that is connected. */
MUST_CHECK bool record_store(struct gateway *gateway, shardring_error **error);
/* Fails unless the cluster has a gateway. */
MUST_CHECK bool record_require(struct gateway *gateway, shardring_error **error);
/* Connects, and keeps other refreshes out until the session ends. Gives examine.sql's row. */
const PGresult *record_connect(struct gateway *gateway, shardring_error **error);
/* Fails unless that row is of this cluster's gateway. */
MUST_CHECK bool record_check(struct gateway *gateway, const PGresult *database,
                             shardring_error **error);

/* servers.c: how the gateway reaches the shards. */

/* The options of each shard's foreign server, by its name. A new shard is there once it is filled.
 */
json_t *servers_addresses(struct gateway *gateway, shardring_error **error);
/*
 * In the gateway's transaction, stores the operator's logins. With a request, also its readers, and
 * those of their passwords that this host has.
 */
MUST_CHECK bool servers_store_logins(struct gateway *gateway, const struct gateway_request *request,
                                     shardring_error **error);

/* refresh.c: making the gateway match the cluster. */

struct refresh {
    struct gateway *gateway;
    struct gateway_request *request; /* NULL while it only follows */
    const struct change *change;     /* the open one, or NULL */
    struct session *source;          /* the shard that is asked for the ring and the schema */
    const char *relations;           /* as that has described them */
};

/* Begins the gateway's transaction. */
MUST_CHECK bool refresh_begin(struct refresh *refresh, shardring_error **error);
/* Does all of the gateway's own part in that transaction. */
MUST_CHECK bool refresh_build(struct refresh *refresh, shardring_error **error);
/* Fails unless the gateway can read each shard that is connected. */
MUST_CHECK bool refresh_probe(struct refresh *refresh, shardring_error **error);
/* Makes the shards' exports, commits, and takes away what is no longer needed. */
MUST_CHECK bool refresh_finish(struct refresh *refresh, shardring_error **error);
/* Adds to the request's findings what the gateway lacks. */
MUST_CHECK bool refresh_report(struct refresh *refresh, shardring_error **error);
/* What a superuser must run for the operator classes. */
const char *refresh_hash_sql(void);

/* Runs one of shardring's procedures on every connected shard, and commits. */
MUST_CHECK bool record_run_on_shards(struct cluster *cluster, const char *sql,
                                     const char *const *params, shardring_error **error);
