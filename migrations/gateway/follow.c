/* Bringing the gateway up to date: on request, and after a change of the cluster. */
#include "migrations/gateway/internal.h"

#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "migrations/shard/formats.h"

/* To read, an older shardctl will do. Here it would replace the gateway's functions by its own. */
static bool check_release(struct cluster *cluster, shardring_error **error)
{
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_MEMBERS);
    struct installed installed;

    while (each_shard_next(&walk, error))
        if (!formats_read(walk.session, &installed, error) ||
            !formats_accept(walk.session, installed, ACCESS_OPERATE, error))
            return false;
    return true;
}

static bool update(void *context, const PGresult *database, shardring_error **error)
{
    struct refresh *refresh = context;
    struct gateway *gateway = refresh->gateway;
    struct cluster *cluster = gateway->cluster;
    const bool dry_run = refresh->request && refresh->request->dry_run;

    if (!database_check(gateway, database, error))
        return false;

    /*
     * With no operator's lock, the map may have changed. It is read again under the gateway's lock,
     * so whoever changes it from now on updates the gateway after this.
     */
    if (cluster->access == ACCESS_READ &&
        (!cluster_sync(cluster, error) || !check_release(cluster, error)))
        return false;
    if (!refresh_begin(refresh, error) || !refresh_build(refresh, error))
        return false;

    /* The probe comes after the commit: a shard that it cannot reach must not hold up the rest. */
    if (!dry_run && (!refresh_commit(refresh, error) ||
                     !session_run(gateway->session, "BEGIN READ WRITE", NULL, error)))
        return false;
    return refresh_probe(refresh, error);
}

bool gateway_refresh(struct gateway *gateway, struct gateway_request *request,
                     shardring_error **error)
{
    struct refresh refresh = {gateway, .request = request};

    if (!record_require(gateway, error) || (!request->dry_run && !record_store(gateway, error)) ||
        !busy_run(gateway, request, update, &refresh, error))
        return false;
    return cluster_require_all(gateway->cluster, error) ||
           error_hint(error, "The gateway is up to date with the other shards. Run this again when "
                             "that one is back.");
}

static void notice_lines(struct cluster *cluster, const char *text)
{
    for (size_t length; *text; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        cluster_notice(cluster, "  %.*s", (int)length, text);
    }
}

static void notice_failure(struct cluster *cluster, const shardring_error *failure)
{
    cluster_notice(cluster, "the gateway may give errors until `shardctl gateway refresh`: %s",
                   shardring_error_message(failure));
    notice_lines(cluster, shardring_error_detail(failure));
    if (!error_has_sqlstate(failure, SQLSTATE_GATEWAY_STALE))
        notice_lines(cluster, shardring_error_hint(failure));
}

/* A shard that has gone down since its last statement fails the first try, and is then left out. */
static bool find_quietly(struct gateway *gateway)
{
    bool found = false;

    for (int tries = 0; !found && tries < 2; tries++)
        found = gateway_find(gateway, NULL);
    return found;
}

bool gateway_exists(struct cluster *cluster)
{
    SCOPED(gateway_close) struct gateway gateway = {.cluster = cluster};

    return find_quietly(&gateway) && gateway.address;
}

void gateway_follow(struct cluster *cluster)
{
    SCOPED(gateway_close) struct gateway gateway = {.cluster = cluster};
    SCOPED(error_clear) shardring_error *failure = NULL;
    struct refresh refresh = {.gateway = &gateway};

    if (!find_quietly(&gateway))
        return;

    /* A new shard gets the record even if the gateway is down, since the others may all leave. */
    const bool stored = record_store(&gateway, &failure);
    if (!gateway.address || (stored && busy_run(&gateway, NULL, update, &refresh, &failure)))
        return;

    /* The tables that have not changed still work, if the gateway knows where the shards are. */
    refresh.keeps_schema = true;
    if (refresh.schema_failed)
        (void)!busy_run(&gateway, NULL, update, &refresh, NULL);
    notice_failure(cluster, failure);
}
