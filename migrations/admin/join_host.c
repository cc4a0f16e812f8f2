/* From one shard's DSN to a catalog with the cluster's newest map and its history. */
#include "migrations/admin/join_host.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "migrations/cluster/journal.h"
#include "router/base/conninfo.h"
#include "router/host/address.h"
#include "router/login/connect.h"
#include "router/map/map_rows.h"

struct joining {
    struct arena arena;
    struct cluster *cluster;
    struct findings *warnings;
    struct address login;

    const char *herald;      /* the shard that the DSN leads to */
    const PGresult *entries; /* of its history; NULL on a shard of format 1 */
    struct map *known;       /* what the catalog held, or NULL if there was none */
};

static const PGresult *ask(struct joining *joining, PGconn *connection, const char *sql,
                           shardring_error **error)
{
    const PGresult *result = arena_keep_result(&joining->arena, must(PQexec(connection, sql)));

    if (PQresultStatus(result) == PGRES_TUPLES_OK)
        return result;
    fail_postgres(error, connection, result);
    return NULL;
}

static bool fail_no_shard(PGconn *connection, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "database \"%s\" is not a shard", PQdb(connection));
    return error_hint(error, "Name a database that `shardctl status` lists on another host. To "
                             "start a cluster: shardctl init, then shardctl add NAME DSN");
}

static bool read_herald(struct joining *joining, PGconn *connection, shardring_error **error)
{
    const PGresult *table = ask(joining, connection,
                                "SELECT pg_catalog.to_regclass('shardring.cluster'), "
                                "pg_catalog.to_regclass('shardring.history')",
                                error);
    if (!table)
        return false;
    if (PQgetisnull(table, 0, 0))
        return fail_no_shard(connection, error);

    const PGresult *is =
        ask(joining, connection, "SELECT format, shard FROM shardring.cluster", error);
    if (!is)
        return false;
    if (PQntuples(is) != 1)
        return fail_no_shard(connection, error);
    if (!shard_format_check(PQgetvalue(is, 0, 0), error))
        return false;
    joining->herald = PQgetvalue(is, 0, 1);

    const PGresult *map = ask(joining, connection, map_query, error);
    return map && (joining->cluster->map = map_from_result(map, error)) &&
           (PQgetisnull(table, 0, 1) ||
            (joining->entries =
                 ask(joining, connection, "SELECT entry, id FROM shardring.history", error)));
}

/* No session, since that needs the name of a shard, which only this connection can tell. */
static bool meet_herald(struct joining *joining, const char *dsn, shardring_error **error)
{
    struct keyring *keyring = joining->cluster->keyring;
    PQconninfoOption *options = conninfo_parse(dsn, error);
    if (!options)
        return false;

    must_succeed(conninfo_set(options, "client_encoding", "UTF8") &&
                 conninfo_default(options, "application_name", "shardctl"));
    if (!keyring_protect(keyring, KEYRING_ANY_SHARD, joining->login.protections, error) ||
        !keyring_secure(keyring, KEYRING_ANY_SHARD, options, error)) {
        PQconninfoFree(options);
        return false;
    }

    PGconn *connection = dial(options, joining->cluster->config->connect_timeout);
    bool done = PQstatus(connection) == CONNECTION_OK;

    if (!done) {
        dial_fail(connection, error);
        error_context(error, "cannot connect");
    } else if (!joining->login.user && conninfo_get(options, "service")) {
        joining->login.user = must(strdup(PQuser(connection))); /* the others are no such service */
    }
    done = done && read_herald(joining, connection, error);
    PQfinish(connection);
    PQconninfoFree(options);
    return done;
}

static bool read_known(struct joining *joining, const char *path, shardring_error **error)
{
    struct cluster *cluster = joining->cluster;

    return access(path, F_OK) != 0 ||
           ((cluster->catalog = catalog_open(path, true, error)) &&
            (joining->known = catalog_read_map(cluster->catalog, error)));
}

static bool is_same_cluster(const struct joining *joining)
{
    return joining->known && strcmp(joining->known->cluster, joining->cluster->map->cluster) == 0;
}

static bool check_replaceable(const struct joining *joining, shardring_error **error)
{
    if (!joining->known || joining->known->shard_count == 0 || is_same_cluster(joining))
        return true;
    fail(error, SHARDRING_MISUSE, "catalog \"%s\" belongs to another cluster",
         joining->cluster->catalog->path);
    return error_hint(error, "Give each cluster a catalog of its own, with --catalog FILE.");
}

/* What the DSN leaves out stays as this host had it. */
static bool share_login(struct joining *joining, shardring_error **error)
{
    const struct address *login = &joining->login;
    struct map *map = joining->cluster->map;

    if (!login->user && joining->known)
        must_succeed(map_take_users(map, joining->known));
    for (size_t i = 0; i < map->shard_count; i++) {
        struct shard *shard = &map->shards[i];

        if (login->user || login->secrets) {
            free(shard->user);
            shard->user = login->user ? must(strdup(login->user)) : NULL;
        }
        if (!keyring_take(joining->cluster->keyring, shard->name, login->user, login, error))
            return false;
    }
    return true;
}

/* A newer map may name shards that have not been given the password yet. */
static bool follow(struct joining *joining, shardring_error **error)
{
    struct cluster *cluster = joining->cluster;

    for (int64_t revision = -1; revision != cluster->map->revision;) {
        revision = cluster->map->revision;
        if (!share_login(joining, error) || !cluster_sync(cluster, error))
            return false;
    }
    return share_login(joining, error);
}

static bool have_all_answered(const struct joining *joining)
{
    const struct map *map = joining->cluster->map;

    for (size_t i = 0; i < map->shard_count; i++)
        if (cluster_failure(joining->cluster, map->shards[i].name) &&
            strcmp(map->shards[i].name, joining->herald) != 0)
            return false;
    return true;
}

static bool is_catalog_ahead(const struct joining *joining)
{
    return is_same_cluster(joining) && joining->known->revision > joining->cluster->map->revision;
}

/* A catalog goes back only on the word of every shard: a silent one may be as new as it is. */
static bool find_newest(struct joining *joining, shardring_error **error)
{
    if (!follow(joining, error))
        return false;
    if (!is_catalog_ahead(joining) || have_all_answered(joining))
        return true;
    map_free(joining->cluster->map);
    joining->cluster->map = must(map_copy(joining->known));
    return follow(joining, error);
}

/* Lets any map of the cluster in. Should this be the last write, the file is still a catalog. */
static bool reset_catalog(struct catalog *catalog, const char *cluster, shardring_error **error)
{
    sqlite3_stmt *update = NULL;

    sqlite3_prepare_v2(catalog->db, "UPDATE cluster SET id = ?, revision = 0", -1, &update, NULL);
    const bool done = (update && sqlite3_bind_text(update, 1, cluster, -1, NULL) == SQLITE_OK &&
                       sqlite3_step(update) == SQLITE_DONE) ||
                      catalog_fail(catalog, error);

    sqlite3_finalize(update);
    return done;
}

static bool save(struct joining *joining, const char *path, shardring_error **error)
{
    struct cluster *cluster = joining->cluster;
    const bool rewind = is_catalog_ahead(joining);

    if (!joining->known)
        return catalog_create(path, cluster->map, error) &&
               (cluster->catalog = catalog_open(path, true, error)) &&
               journal_fetch(cluster, joining->entries, false, error);
    if (rewind)
        findings_add(joining->warnings,
                     (struct finding){
                         SEVERITY_WARNING, "the catalog was newer than every shard",
                         format(&joining->arena,
                                "It goes back from revision %" PRId64 " of the map to %" PRId64
                                ", as after a restore.",
                                joining->known->revision, cluster->map->revision),
                         "Run `shardctl verify`, and restart the programs that hold the newer map.",
                         NULL});
    return journal_fetch(cluster, joining->entries, rewind, error) &&
           ((is_same_cluster(joining) && !rewind) ||
            reset_catalog(cluster->catalog, cluster->map->cluster, error)) &&
           catalog_write_map(cluster->catalog, cluster->map, error);
}

static void warn_of_absent(struct joining *joining)
{
    const struct map *map = joining->cluster->map;

    for (size_t i = 0; i < map->shard_count; i++) {
        const char *name = map->shards[i].name;
        const shardring_error *failure = cluster_failure(joining->cluster, name);

        if (failure)
            findings_add(
                joining->warnings,
                (struct finding){
                    SEVERITY_WARNING,
                    format(&joining->arena, "shard \"%s\" cannot be reached from this host", name),
                    shardring_error_message(failure),
                    format(&joining->arena,
                           "If this host needs an address or a login of its own "
                           "for it, put that under [shard %s] in the INI file.",
                           name),
                    NULL});
    }
}

bool cluster_join(struct cluster *cluster, const char *path, const char *dsn,
                  struct findings *warnings, shardring_error **error)
{
    struct joining joining = {.cluster = cluster, .warnings = warnings};
    const bool done =
        address_parse(dsn, &joining.login, error) && read_known(&joining, path, error) &&
        (cluster->keyring = keyring_open(path, cluster->config, KEYRING_OPERATOR, error)) &&
        meet_herald(&joining, dsn, error) && check_replaceable(&joining, error) &&
        find_newest(&joining, error) && save(&joining, path, error) &&
        keyring_save(cluster->keyring, error);

    if (done)
        warn_of_absent(&joining);
    map_free(joining.known);
    address_free(&joining.login);
    arena_free(&joining.arena);
    return done;
}
