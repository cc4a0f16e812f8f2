/* What the files of this folder share. */
#pragma once

#include "migrations/gateway/gateway.h"

/* Stands for a shard's name, in the password file too. No shard can have it. */
#define GATEWAY_NAME "(gateway)"

/* record.c: the shards' record of where the gateway is. */

/* Fails unless the cluster has a gateway. */
MUST_CHECK bool record_require(struct gateway *gateway, shardring_error **error);
/* Gives the record to every shard that is connected, unless all have it. */
MUST_CHECK bool record_store(struct gateway *gateway, shardring_error **error);
/* Runs a statement on every connected shard, and commits. */
MUST_CHECK bool record_run_on_shards(struct cluster *cluster, const char *sql,
                                     const char *const *params, shardring_error **error);

/* database.c: connecting to the gateway's database, and finding out what that is. */

/* The columns of schema/gateway/examine.sql. */
enum {
    DATABASE_ROLE,
    DATABASE_QUOTED_ROLE,
    DATABASE_QUOTED_NAME,
    DATABASE_IS_STANDBY,
    DATABASE_IS_SUPERUSER,
    DATABASE_IS_OWNED,
    DATABASE_HAS_CONTRIB,
    DATABASE_MAY_USE_FDW,
    DATABASE_CAN_HASH,
    DATABASE_MAKER, /* the role that has made it a gateway, or NULL */
    DATABASE_IS_SHARD,
    DATABASE_SOME_TABLE
};

/* These give a session for the caller to close: the owner's, or that role's. */
struct session *database_log_in(const struct gateway *gateway, shardring_error **error);
struct session *database_log_in_as(const struct gateway *gateway, const char *role,
                                   shardring_error **error);
/* Gives that row, through the gateway's session. Refuses a standby. */
const PGresult *database_examine(struct gateway *gateway, shardring_error **error);
/* Fails unless the row is of this cluster's gateway. */
MUST_CHECK bool database_check(struct gateway *gateway, const PGresult *database,
                               shardring_error **error);
/* Fails unless the id that the database has given is this cluster's. */
MUST_CHECK bool database_check_cluster(const struct gateway *gateway, const char *cluster,
                                       shardring_error **error);
bool database_fail_no_gateway(const struct gateway *gateway, shardring_error **error);
/* Makes an error of its session speak of the gateway, and not of a shard. Returns false. */
bool database_reword(shardring_error **error);

/* alike.c: whether the gateway would answer as the shards do. */

/* These compare it with every shard that is connected. */
MUST_CHECK bool alike_in_text(struct gateway *gateway, shardring_error **error);
MUST_CHECK bool alike_in_version(struct gateway *gateway, shardring_error **error);
/* Fails if a setting differs and cannot be copied. No transaction may be open. */
MUST_CHECK bool alike_in_settings(struct gateway *gateway, struct session *model,
                                  shardring_error **error);

/* busy.c: changing the gateway while others use it. */

/* It gets the row of database_examine. It may be repeated from its start. */
typedef bool gateway_work(void *context, const PGresult *database, shardring_error **error);

/*
 * Opens the gateway's session, keeps out other changes until that ends, and does the work. Sessions
 * in its way are ended after a moment, if the owner's role may. Otherwise it waits for retry_time,
 * or with no request for a few seconds. A dry run waits as briefly, and ends nobody.
 */
MUST_CHECK bool busy_run(struct gateway *gateway, const struct gateway_request *request,
                         gateway_work *work, void *context, shardring_error **error);

/* servers.c: how the gateway reaches the shards. */

/* The names of the map's shards, as a JSON array. */
const char *servers_shard_names(struct gateway *gateway);
/* As JSON, each shard's server options by its name. A new shard is there once it is filled. */
const char *servers_addresses(struct gateway *gateway, shardring_error **error);
/*
 * In the gateway's transaction, stores the operator's logins. With a request, also its readers, and
 * those of their passwords that this host has.
 */
MUST_CHECK bool servers_store_logins(struct gateway *gateway, const struct gateway_request *request,
                                     shardring_error **error);

/* refresh.c: making the gateway match the cluster. */

/* Starts as {gateway, request}. */
struct refresh {
    struct gateway *gateway;
    struct gateway_request *request; /* NULL while it only follows */
    bool is_first;                   /* the database is no gateway yet */
    bool keeps_schema;               /* it only attaches shards, and updates their addresses */

    struct session *home;  /* the shard that is asked for the ring and the schema */
    const char *relations; /* as that has described them */
    bool schema_failed;
};

/* The steps, in order. Nothing is changed before the last. `error` must not be NULL. */

/* Chooses the home shard, compares the settings, and begins the gateway's transaction. */
MUST_CHECK bool refresh_begin(struct refresh *refresh, shardring_error **error);
/* Does all of the gateway's own part in that transaction. */
MUST_CHECK bool refresh_build(struct refresh *refresh, shardring_error **error);
/* Fails unless the gateway can read each shard that is connected. */
MUST_CHECK bool refresh_probe(struct refresh *refresh, shardring_error **error);
/* Makes the shards' exports, commits, and takes away what is no longer needed. */
MUST_CHECK bool refresh_commit(struct refresh *refresh, shardring_error **error);

/* What a superuser must run for the operator classes. */
const char *refresh_hash_sql(void);
