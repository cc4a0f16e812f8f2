/*
 * Whether the gateway would answer as the shards do. One part of a query runs on the shards, and
 * the next in the gateway, so a difference between them gives wrong answers. None can be accepted.
 */
#include "migrations/gateway/internal.h"

#include "migrations/check/collations.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/provision/settings.h"
#include "router/base/text.h"

bool alike_in_text(struct gateway *gateway, shardring_error **error)
{
    SCOPED(differences_free) struct differences found = {0};
    struct shard_walk walk = each_shard(gateway->cluster, SHARDS_CONNECTED_MEMBERS);
    const char *encoding = PQparameterStatus(gateway->session->connection, "server_encoding");

    if (!text_equal(encoding, "UTF8")) {
        fail(error, SHARDRING_MISUSE, "the gateway's database is in encoding %s", encoding);
        return error_hint(error,
                          "Make it with: CREATE DATABASE ... TEMPLATE template0 ENCODING 'UTF8'");
    }
    while (found.count == 0 && each_shard_next(&walk, error))
        if (!collations_compare(walk.session, gateway->session, &found, error))
            return false;
    if (found.count == 0)
        return true;
    fail(error, SHARDRING_MISUSE, "the gateway would compare text otherwise than shard \"%s\"",
         walk.session->shard);
    error_detail(error, "For %s: %s", found.items[0].object, found.items[0].detail);
    return error_hint(error, "%s", found.items[0].hint);
}

bool alike_in_version(struct gateway *gateway, shardring_error **error)
{
    struct shard_walk walk = each_shard(gateway->cluster, SHARDS_CONNECTED_MEMBERS);
    const int own = PQserverVersion(gateway->session->connection) / 10000;

    while (each_shard_next(&walk, error)) {
        const int needed = PQserverVersion(walk.session->connection) / 10000;

        if (needed <= own)
            continue;
        fail(error, SHARDRING_MISUSE, "the gateway's server is older than that of shard \"%s\"",
             walk.session->shard);
        error_detail(error, "It has PostgreSQL %d, and must take a schema from %d.", own, needed);
        return error_hint(error, "Use a server with PostgreSQL %d or later.", needed);
    }
    return true;
}

bool alike_in_settings(struct gateway *gateway, struct session *model, shardring_error **error)
{
    SCOPED(differences_free) struct differences found = {0};

    if (!settings_compare(model, gateway->session, SETTINGS_ONCE_COPIED, &found, error))
        return false;
    if (found.count == 0)
        return true;
    fail(error, SHARDRING_MISUSE, "the gateway cannot get the shards' setting %s",
         found.items[0].object);
    error_detail(error, "Its answers would differ from theirs.");
    return error_hint(error, "%s", found.items[0].hint);
}
