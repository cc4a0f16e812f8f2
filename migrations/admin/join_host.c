/* From one shard's DSN to a catalog with the cluster's newest map and its history. */
#include "migrations/admin/join_host.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "migrations/journal/history.h"
#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "router/login/connect.h"
#include "router/map/identity.h"
#include "router/map/map_rows.h"
#include "schema/sql.h"

struct join {
    struct arena arena;
    struct cluster *cluster;
    struct findings *warnings;
    struct address login;

    const char *named_shard; /* the shard that the DSN leads to */
    const PGresult *entries; /* of its history; NULL on a shard of format 1 */
    struct map *known;       /* what the catalog held, or NULL if there was none */
};

static const PGresult *ask(struct join *join, struct session *session, const char *sql,
                           shardring_error **error)
{
    return session_rows(session, &join->arena, sql, NULL, error);
}

static bool fail_no_shard(PGconn *connection, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "database \"%s\" is not a shard", PQdb(connection));
    return error_hint(error, "Name a database that `shardctl status` lists on another host. To "
                             "start a cluster: shardctl init, then shardctl add NAME DSN");
}

static bool read_named_shard(struct join *join, struct session *session, shardring_error **error)
{
    const PGresult *table = ask(join, session, sql_admin_find_tables, error);
    if (!table)
        return false;
    if (!PQgetisnull(table, 0, 2))
        return fail_no_shard(session->connection, error) || error_detail(error, "It is a gateway.");
    if (PQgetisnull(table, 0, 0))
        return fail_no_shard(session->connection, error);

    const PGresult *is = ask(join, session, IDENTITY_QUERY, error);
    if (!is)
        return false;
    if (PQntuples(is) != 1)
        return fail_no_shard(session->connection, error);
    if (!shard_format_check(PQgetvalue(is, 0, IDENTITY_FORMAT), error))
        return false;
    join->named_shard = PQgetvalue(is, 0, IDENTITY_SHARD);

    const PGresult *map = ask(join, session, map_query, error);
    return map && (join->cluster->map = map_from_result(map, error)) &&
           (PQgetisnull(table, 0, 1) ||
            (join->entries = ask(join, session, "SELECT entry, id FROM shardring.history", error)));
}

/* Only this connection can tell the shard's name, so the database's stands for it. */
static bool ask_named_shard(struct join *join, const char *dsn, shardring_error **error)
{
    struct keyring *keyring = join->cluster->keyring;
    PQconninfoOption *options = conninfo_parse(dsn, error);
    if (!options)
        return false;

    must_succeed(conninfo_set(options, "client_encoding", "UTF8") &&
                 conninfo_default(options, "application_name", "shardctl"));
    if (!keyring_protect(keyring, KEYRING_ANY_SHARD, join->login.protections, error) ||
        !keyring_secure(keyring, KEYRING_ANY_SHARD, options, error)) {
        PQconninfoFree(options);
        return false;
    }

    PGconn *connection = connect_server(options, join->cluster->config->connect_timeout);
    bool done = PQstatus(connection) == CONNECTION_OK;

    if (!done) {
        connect_fail(connection, error);
        error_context(error, "cannot connect");
    } else if (!join->login.user && conninfo_get(options, "service")) {
        join->login.user = must(strdup(PQuser(connection))); /* the service names only this shard */
    }

    struct session *session = NULL;
    if (done)
        session = session_start(connection, PQdb(connection), join->cluster->watches,
                                cluster_stop_check(join->cluster), error);
    else
        PQfinish(connection);
    done = session && read_named_shard(join, session, error);
    session_close(session);
    PQconninfoFree(options);
    return done;
}

static bool read_known(struct join *join, const char *path, shardring_error **error)
{
    struct cluster *cluster = join->cluster;

    return access(path, F_OK) != 0 || ((cluster->catalog = catalog_open(path, true, error)) &&
                                       (join->known = catalog_read_map(cluster->catalog, error)));
}

static bool is_same_cluster(const struct join *join)
{
    return join->known && strcmp(join->known->cluster, join->cluster->map->cluster) == 0;
}

static bool check_replaceable(const struct join *join, shardring_error **error)
{
    if (!join->known || join->known->shard_count == 0 || is_same_cluster(join))
        return true;
    fail(error, SHARDRING_MISUSE, "catalog \"%s\" belongs to another cluster",
         join->cluster->catalog->path);
    return error_hint(error, "Give each cluster a catalog of its own, with --catalog FILE.");
}

/* What the DSN leaves out stays as this host had it. */
static bool share_login(struct join *join, shardring_error **error)
{
    const struct address *login = &join->login;
    struct map *map = join->cluster->map;

    if (!login->user && join->known)
        must_succeed(map_take_users(map, join->known));
    for (size_t i = 0; i < map->shard_count; i++) {
        struct shard *shard = &map->shards[i];

        if (login->user || login->secrets)
            must_succeed(text_set(&shard->user, login->user));
        if (!keyring_take(join->cluster->keyring, shard->name, login->user, login, error))
            return false;
    }
    return true;
}

/* A newer map may name shards that have not been given the password yet. */
static bool sync_with_login(struct join *join, shardring_error **error)
{
    struct cluster *cluster = join->cluster;

    for (int64_t revision = -1; revision != cluster->map->revision;) {
        revision = cluster->map->revision;
        if (!share_login(join, error) || !cluster_sync(cluster, error))
            return false;
    }
    return share_login(join, error);
}

static bool have_all_answered(const struct join *join)
{
    const struct map *map = join->cluster->map;

    for (size_t i = 0; i < map->shard_count; i++)
        if (cluster_failure(join->cluster, map->shards[i].name) &&
            strcmp(map->shards[i].name, join->named_shard) != 0)
            return false;
    return true;
}

static bool is_catalog_ahead(const struct join *join)
{
    return is_same_cluster(join) && join->known->revision > join->cluster->map->revision;
}

/* A catalog goes back only if all shards answer, since one that does not may have its map. */
static bool find_newest(struct join *join, shardring_error **error)
{
    if (!sync_with_login(join, error))
        return false;
    if (!is_catalog_ahead(join) || have_all_answered(join))
        return true;
    map_free(join->cluster->map);
    join->cluster->map = must(map_copy(join->known));
    return sync_with_login(join, error);
}

/* Lets the catalog take any map of the cluster. It stays valid if no such map follows. */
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

static bool save(struct join *join, const char *path, shardring_error **error)
{
    struct cluster *cluster = join->cluster;
    const bool rewind = is_catalog_ahead(join);

    if (!join->known)
        return catalog_create(path, cluster->map, error) &&
               (cluster->catalog = catalog_open(path, true, error)) &&
               history_fetch(cluster, join->entries, false, error);
    if (rewind)
        findings_put(join->warnings, SEVERITY_WARNING, "the catalog was newer than every shard",
                     format(&join->arena,
                            "It goes back from revision %" PRId64 " of the map to %" PRId64
                            ", as after a restore.",
                            join->known->revision, cluster->map->revision),
                     "Run `shardctl verify`, and restart the programs that hold the newer map.");
    return history_fetch(cluster, join->entries, rewind, error) &&
           ((is_same_cluster(join) && !rewind) ||
            reset_catalog(cluster->catalog, cluster->map->cluster, error)) &&
           catalog_write_map(cluster->catalog, cluster->map, error);
}

static void warn_of_absent(struct join *join)
{
    const struct map *map = join->cluster->map;

    for (size_t i = 0; i < map->shard_count; i++) {
        const char *name = map->shards[i].name;
        const shardring_error *failure = cluster_failure(join->cluster, name);

        if (failure)
            findings_put(
                join->warnings, SEVERITY_WARNING,
                format(&join->arena, "shard \"%s\" cannot be reached from this host", name),
                shardring_error_message(failure),
                format(&join->arena,
                       "If this host needs an address or a login of its own "
                       "for it, put that under [shard %s] in the INI file.",
                       name));
    }
}

bool join_host(struct cluster *cluster, const char *path, const char *dsn,
               struct findings *warnings, shardring_error **error)
{
    struct join join = {.cluster = cluster, .warnings = warnings};
    const bool done =
        address_parse(dsn, &join.login, error) && read_known(&join, path, error) &&
        (cluster->keyring = keyring_open(path, cluster->config, KEYRING_OPERATOR, error)) &&
        ask_named_shard(&join, dsn, error) && check_replaceable(&join, error) &&
        find_newest(&join, error) && save(&join, path, error) &&
        keyring_save(cluster->keyring, error);

    if (done)
        warn_of_absent(&join);
    map_free(join.known);
    address_free(&join.login);
    arena_free(&join.arena);
    return done;
}
