/* Choosing the user and the password for a shard, and borrowing another shard's if need be. */
#include "router/login/keyring_parts.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "router/login/connect.h"

/* Each wrong guess costs a connection and a line in the server's log. */
enum { MAX_LOANS = 3 };

/* Secrets that other shards take from one user. */
struct loans {
    char *user;
    char *secrets[MAX_LOANS], *lenders[MAX_LOANS];
    size_t count;
};

static bool add_stored_secrets(struct keyring *keyring, PQconninfoOption *options,
                               const char *shard)
{
    const char *user = conninfo_get(options, "user");
    shardring_error *flaw = NULL; /* a bad service is left for the connection to report */
    PQconninfoOption *defaults =
        user ? NULL : conninfo_defaults(conninfo_get(options, "service"), &flaw);
    bool ok = shardring_error_code(flaw) != SHARDRING_NO_MEMORY;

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
    shardring_error_free(flaw);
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

static void gather_loans(struct loans *loans, const struct password *list, bool any_user)
{
    for (; list && loans->count < MAX_LOANS; list = list->next) {
        bool skip =
            !list->secrets || !(text_equal(list->user, loans->user) || (any_user && !list->user));

        for (size_t i = 0; !skip && i < loans->count; i++)
            skip = strcmp(loans->secrets[i], list->secrets) == 0;
        if (!skip && text_set(&loans->lenders[loans->count], list->shard) &&
            text_set(&loans->secrets[loans->count], list->secrets))
            loans->count++;
    }
}

/*
 * Retries a refused login with what other shards take. Only a login that named no user becomes
 * another user's, and a password that was given and is wrong is never papered over. A password
 * is lent only with the protections that this host asks of its own shard.
 */
static PGconn *borrow(struct keyring *keyring, PQconninfoOption *options, PGconn *refused)
{
    const bool anonymous = !conninfo_get(options, "user");
    struct loans loans = {0};

    pthread_mutex_lock(&keyring->lock);
    const char *user = anonymous && keyring->proven ? keyring->proven->user : PQuser(refused);
    const bool same_user = text_equal(user, PQuser(refused));

    if ((!same_user || PQconnectionNeedsPassword(refused)) && text_set(&loans.user, user)) {
        gather_loans(&loans, keyring->proven, false);
        gather_loans(&loans, keyring->stored, anonymous && same_user);
    }
    pthread_mutex_unlock(&keyring->lock);

    PGconn *connection = refused;
    for (size_t i = 0; i < loans.count; i++) {
        if (connection == refused && (*loans.secrets[i] || !same_user) &&
            conninfo_set(options, "user", loans.user) && conninfo_set(options, "password", NULL) &&
            conninfo_fill(options, loans.secrets[i]) &&
            keyring_secure(keyring, loans.lenders[i], options, NULL)) {
            PGconn *attempt = dial(options, keyring->config->connect_timeout);

            connection = PQstatus(attempt) == CONNECTION_OK ? attempt : refused;
            PQfinish(connection == refused ? attempt : refused);
        }
    }
    for (size_t i = 0; i < MAX_LOANS; i++) {
        free(loans.secrets[i]);
        free(loans.lenders[i]);
    }
    free(loans.user);
    return connection;
}

/* Best effort: without memory there is just less to lend. */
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

static PGconn *log_in(struct keyring *keyring, const struct shard *shard, PQconninfoOption *options,
                      const char *application, shardring_error **error)
{
    PGconn *connection = NULL;

    if (add_credentials(keyring, options, shard) && add_defaults(options, application))
        connection = dial(options, keyring->config->connect_timeout);
    if (connection && dial_was_refused(connection))
        connection = borrow(keyring, options, connection);

    if (PQstatus(connection) == CONNECTION_OK) {
        note_login(keyring, options, shard->name, connection);
    } else {
        dial_fail(connection, error);
        PQfinish(connection);
        connection = NULL;
    }
    return connection;
}

PGconn *keyring_connect_at(struct keyring *keyring, const struct shard *shard, const char *address,
                           const char *application, shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(address, error);
    PGconn *connection = NULL;

    if (!options)
        return NULL;
    conninfo_keep(options, CONNINFO_SHARED);

    char *place = conninfo_format(options, CONNINFO_SHARED);
    if ((place || fail_no_memory(error)) && keyring_raise(keyring, place, NULL, options, error) &&
        keyring_secure(keyring, shard->name, options, error))
        connection = log_in(keyring, shard, options, application, error);
    free(place);
    PQconninfoFree(options);
    return connection;
}

PGconn *keyring_connect_own(struct keyring *keyring, const struct shard *shard, const char *dsn,
                            const char *application, shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(dsn, error);
    PQconninfoOption *raised = options ? conninfo_parse(dsn, error) : NULL;
    PGconn *connection = NULL;

    if (raised && keyring_secure(keyring, shard->name, raised, error)) {
        char *protections = conninfo_format(raised, CONNINFO_PROTECTIONS);

        if (protections && conninfo_fill(options, protections))
            connection = log_in(keyring, shard, options, application, error);
        else
            fail_no_memory(error);
        free(protections);
    }
    PQconninfoFree(raised);
    PQconninfoFree(options);
    return connection;
}

/* A pooler makes up the process id that it reports at login. */
static bool is_direct(PGconn *connection)
{
    PGresult *result = PQexec(connection, "SELECT pg_catalog.pg_backend_pid()");
    const bool direct = PQntuples(result) == 1 &&
                        strtol(PQgetvalue(result, 0, 0), NULL, 10) == PQbackendPID(connection);

    PQclear(result);
    return direct;
}

PGconn *keyring_connect(struct keyring *keyring, const struct shard *shard, const char *application,
                        shardring_error **error)
{
    const struct shard_config *own = config_shard(keyring->config, shard->name);
    const char *local = own && !own->dsn_unused ? own->dsn : NULL;
    PGconn *connection =
        local ? keyring_connect_own(keyring, shard, local, application, error)
              : keyring_connect_at(keyring, shard, shard->address, application, error);

    if (connection && local && keyring->holder == KEYRING_OPERATOR && !is_direct(connection)) {
        PQfinish(connection);
        connection = keyring_connect_at(keyring, shard, shard->address, application, error);
    }
    if (!connection) {
        error_context(error, "cannot connect to shard \"%s\"", shard->name);
        error_shard(error, shard->name);
    }
    return connection;
}
