/* Choosing the user and the password for a shard, and trying another shard's if need be. */
#include "router/login/internal.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "router/login/connect.h"

/* Each wrong guess costs a connection and a line in the server's log. */
enum { MAX_CANDIDATES = 3 };

/* Secrets that other shards take from one user. */
struct candidates {
    char *user;
    char *secrets[MAX_CANDIDATES], *shards[MAX_CANDIDATES];
    size_t count;
};

static bool add_stored_secrets(struct keyring *keyring, PQconninfoOption *options,
                               const char *shard)
{
    const char *user = conninfo_get(options, "user");
    shardring_error *problem = NULL; /* a bad service is left for the connection to report */
    PQconninfoOption *defaults =
        user ? NULL : conninfo_defaults(conninfo_get(options, "service"), &problem);
    bool ok = shardring_error_code(problem) != SHARDRING_NO_MEMORY;

    pthread_mutex_lock(&keyring->lock);
    /* shardctl may have added to the file. If it has become unreadable, the last copy serves. */
    passwords_load(&keyring->stored, keyring->path);

    const struct password *entry = passwords_find(keyring->stored, shard);
    if (ok && entry &&
        (text_equal(entry->user, user) ||
         (defaults && text_equal(entry->user, conninfo_get(defaults, "user")))))
        ok = conninfo_fill(options, entry->secrets);
    pthread_mutex_unlock(&keyring->lock);
    PQconninfoFree(defaults);
    shardring_error_free(problem);
    return ok;
}

static bool add_credentials(struct keyring *keyring, PQconninfoOption *options,
                            const struct shard *shard)
{
    const struct config *config = keyring->config;
    const struct shard_config *own = config_shard(config, shard->name);

    if (own && ((own->user && !conninfo_set(options, "user", own->user)) ||
                (own->password && !conninfo_set(options, "password", own->password))))
        return false;
    if (keyring->holder == KEYRING_ROUTER) {
        if (!conninfo_default(options, "user", config->user))
            return false;
        if ((!config->user || text_equal(config->user, conninfo_get(options, "user"))) &&
            !conninfo_default(options, "password", config->password))
            return false;
    }
    return conninfo_default(options, "user", shard->user) &&
           add_stored_secrets(keyring, options, shard->name);
}

static bool add_defaults(PQconninfoOption *options, const char *application)
{
    return conninfo_set(options, "client_encoding", "UTF8") &&
           conninfo_default(options, "application_name", application) &&
           conninfo_default(options, "keepalives_idle", "30") &&
           conninfo_default(options, "keepalives_interval", "10") &&
           conninfo_default(options, "keepalives_count", "3");
}

static PGconn *try_once(const struct keyring *keyring, PQconninfoOption *options)
{
    return connect_in_task(task_running(keyring->tasks), options, keyring->config->connect_timeout);
}

static void add_candidates(struct candidates *candidates, const struct password *list,
                           bool any_user)
{
    for (; list && candidates->count < MAX_CANDIDATES; list = list->next) {
        bool skip = !list->secrets ||
                    !(text_equal(list->user, candidates->user) || (any_user && !list->user));

        for (size_t i = 0; !skip && i < candidates->count; i++)
            skip = strcmp(candidates->secrets[i], list->secrets) == 0;
        if (!skip && text_set(&candidates->shards[candidates->count], list->shard) &&
            text_set(&candidates->secrets[candidates->count], list->secrets))
            candidates->count++;
    }
}

/*
 * Retries a refused login with what other shards take. Only a login that named no user becomes
 * another user's, and a password that was given and is wrong is never replaced. A password
 * is tried only with the protections that this host asks of its own shard.
 */
static PGconn *try_other_secrets(struct keyring *keyring, PQconninfoOption *options,
                                 PGconn *refused)
{
    const bool anonymous = !conninfo_get(options, "user");
    struct candidates candidates = {0};

    pthread_mutex_lock(&keyring->lock);
    const char *user = anonymous && keyring->proven ? keyring->proven->user : PQuser(refused);
    const bool same_user = text_equal(user, PQuser(refused));

    if ((!same_user || PQconnectionNeedsPassword(refused)) && text_set(&candidates.user, user)) {
        add_candidates(&candidates, keyring->proven, false);
        add_candidates(&candidates, keyring->stored, anonymous && same_user);
    }
    pthread_mutex_unlock(&keyring->lock);

    PGconn *connection = refused;
    for (size_t i = 0; i < candidates.count; i++) {
        if (connection == refused && (*candidates.secrets[i] || !same_user) &&
            conninfo_set(options, "user", candidates.user) &&
            conninfo_set(options, "password", NULL) &&
            conninfo_fill(options, candidates.secrets[i]) &&
            keyring_secure(keyring, candidates.shards[i], options, NULL)) {
            PGconn *attempt = try_once(keyring, options);

            connection = PQstatus(attempt) == CONNECTION_OK ? attempt : refused;
            PQfinish(connection == refused ? attempt : refused);
        }
    }
    for (size_t i = 0; i < MAX_CANDIDATES; i++) {
        free(candidates.secrets[i]);
        free(candidates.shards[i]);
    }
    free(candidates.user);
    return connection;
}

/* Best effort: without memory there is just less to try on other shards. */
static void note_login(struct keyring *keyring, PQconninfoOption *options, const char *shard,
                       const PGconn *connection)
{
    if (!conninfo_set(options, "password", PQpass(connection))) /* perhaps from ~/.pgpass */
        return;

    char *secrets = conninfo_format(options, CONNINFO_CREDENTIALS);
    pthread_mutex_lock(&keyring->lock);
    if (secrets)
        passwords_set(&keyring->proven, shard, PQuser(connection), secrets);
    pthread_mutex_unlock(&keyring->lock);
    free(secrets);
}

/* What a connection is for. `suffix` is added to the database's name, and may be NULL. */
struct purpose {
    const char *application, *suffix;
};

static bool add_suffix(PQconninfoOption *options, const char *suffix)
{
    const char *database = conninfo_get(options, "dbname");

    if (!suffix || !database)
        return true;

    char *name = text_format("%s%s", database, suffix);
    const bool ok = name && conninfo_set(options, "dbname", name);
    free(name);
    return ok;
}

static PGconn *log_in(struct keyring *keyring, const struct shard *shard, PQconninfoOption *options,
                      struct purpose purpose, shardring_error **error)
{
    PGconn *connection = NULL;

    if (add_credentials(keyring, options, shard) && add_defaults(options, purpose.application) &&
        add_suffix(options, purpose.suffix))
        connection = try_once(keyring, options);
    if (connection && connect_was_refused(connection))
        connection = try_other_secrets(keyring, options, connection);

    if (PQstatus(connection) == CONNECTION_OK) {
        note_login(keyring, options, shard->name, connection);
    } else {
        connect_fail(connection, error);
        PQfinish(connection);
        connection = NULL;
    }
    return connection;
}

static PGconn *connect_at(struct keyring *keyring, const struct shard *shard, const char *address,
                          struct purpose purpose, shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(address, error);
    PGconn *connection = NULL;

    if (!options)
        return NULL;
    conninfo_keep(options, CONNINFO_SHARED);

    char *place = conninfo_format(options, CONNINFO_SHARED);
    if ((place || fail_no_memory(error)) && keyring_raise(keyring, place, NULL, options, error) &&
        keyring_secure(keyring, shard->name, options, error))
        connection = log_in(keyring, shard, options, purpose, error);
    free(place);
    PQconninfoFree(options);
    return connection;
}

static PGconn *connect_own(struct keyring *keyring, const struct shard *shard, const char *dsn,
                           struct purpose purpose, shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(dsn, error);
    PQconninfoOption *raised = options ? conninfo_parse(dsn, error) : NULL;
    PGconn *connection = NULL;

    if (raised && keyring_secure(keyring, shard->name, raised, error)) {
        char *protections = conninfo_format(raised, CONNINFO_PROTECTIONS);

        if (protections && conninfo_fill(options, protections))
            connection = log_in(keyring, shard, options, purpose, error);
        else
            fail_no_memory(error);
        free(protections);
    }
    PQconninfoFree(raised);
    PQconninfoFree(options);
    return connection;
}

static PGconn *connect_primary(struct keyring *keyring, const struct shard *shard,
                               struct purpose purpose, shardring_error **error)
{
    const struct shard_config *own = config_shard(keyring->config, shard->name);
    const char *local = own && !own->dsn_unused ? own->dsn : NULL;
    PGconn *connection = local ? connect_own(keyring, shard, local, purpose, error)
                               : connect_at(keyring, shard, shard->address, purpose, error);

    if (!connection) {
        error_context(error, "cannot connect to shard \"%s\"", shard->name);
        error_shard(error, shard->name);
    }
    return connection;
}

PGconn *keyring_connect(struct keyring *keyring, const struct shard *shard, const char *application,
                        shardring_error **error)
{
    return connect_primary(keyring, shard, (struct purpose){application, NULL}, error);
}

PGconn *keyring_connect_second(struct keyring *keyring, const struct shard *shard,
                               const char *application, shardring_error **error)
{
    return connect_primary(
        keyring, shard, (struct purpose){application, keyring->config->second_pool_suffix}, error);
}

PGconn *keyring_connect_at(struct keyring *keyring, const struct shard *shard, const char *address,
                           const char *application, shardring_error **error)
{
    return connect_at(keyring, shard, address, (struct purpose){application, NULL}, error);
}

PGconn *keyring_connect_own(struct keyring *keyring, const struct shard *shard, const char *dsn,
                            const char *application, shardring_error **error)
{
    return connect_own(keyring, shard, dsn, (struct purpose){application, NULL}, error);
}
