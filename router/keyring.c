/* Keeping this host's credentials and protections. */
#include "router/keyring.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "router/catalog.h"
#include "router/conninfo.h"
#include "router/dial.h"
#include "router/protections.h"
#include "router/protections_table.h"
#include "router/text.h"

struct keyring {
    const struct config *config;
    enum keyring_holder holder;
    char *catalog, *path; /* the second is the password file's */

    pthread_mutex_t lock; /* over the lists; never held while connecting */
    struct password *stored;
    struct password *proven; /* the last login that worked on each shard */
    struct password *protections;
};

static bool load_passwords(struct keyring *keyring, shardring_error **error)
{
    const int problem = keyring->path ? passwords_load(&keyring->stored, keyring->path) : ENOMEM;

    if (problem != EFBIG)
        return problem != ENOMEM || fail_no_memory(error);
    fail(error, SHARDRING_MISUSE, "password file \"%s\" is too long", keyring->path);
    error_detail(error, "The limit is %d MB, and %d lines.", MAX_PASSWORD_BYTES >> 20,
                 MAX_PASSWORD_LINES);
    return error_hint(error, "Move it aside, and give the password again: shardctl join DSN");
}

struct keyring *keyring_open(const char *catalog, const struct config *config,
                             enum keyring_holder holder, shardring_error **error)
{
    char *absolute = catalog_absolute_path(catalog, error);

    if (!absolute)
        return NULL;

    struct keyring *keyring = malloc(sizeof *keyring);
    if (!keyring) {
        free(absolute);
        fail_no_memory(error);
        return NULL;
    }
    *keyring = (struct keyring){.config = config,
                                .holder = holder,
                                .catalog = absolute,
                                .path = text_format("%s.passwords", absolute),
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    if (load_passwords(keyring, error) &&
        protections_table_read(absolute, &keyring->protections, error))
        return keyring;
    keyring_close(keyring);
    return NULL;
}

void keyring_close(struct keyring *keyring)
{
    if (!keyring)
        return;
    pthread_mutex_destroy(&keyring->lock);
    passwords_free(keyring->stored);
    passwords_free(keyring->proven);
    passwords_free(keyring->protections);
    free(keyring->catalog);
    free(keyring->path);
    free(keyring);
}

void keyring_after_fork(struct keyring *keyring)
{
    /* Held by a thread that the child does not have, in the middle of who knows what. A router
     * replaces its protections in one assignment, so those are whole. */
    if (pthread_mutex_trylock(&keyring->lock) != 0)
        keyring->stored = keyring->proven = NULL;
    else
        pthread_mutex_unlock(&keyring->lock);
    keyring->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

void keyring_reread(struct keyring *keyring)
{
    struct password *list = NULL;

    if (protections_table_read(keyring->catalog, &list, NULL) && list) {
        pthread_mutex_lock(&keyring->lock);
        struct password *old = keyring->protections;
        keyring->protections = list;
        list = old;
        pthread_mutex_unlock(&keyring->lock);
    }
    passwords_free(list);
}

/* These few expect the lock to be held. */

static const char *find(struct password *list, const char *name, const char *otherwise)
{
    const struct password *entry = passwords_find(list, name);

    if (otherwise && !(entry && entry->secrets))
        entry = passwords_find(list, otherwise);
    return entry ? entry->secrets : NULL;
}

static bool put(struct password **list, const char *name, const char *user, const char *keywords)
{
    struct password *entry = passwords_set(list, name, user, keywords);

    if (entry)
        entry->unsaved = true;
    return entry != NULL;
}

/* Puts `keywords`, with whatever else `others` has. */
static bool put_both(struct password **list, const char *name, const char *user,
                     const char *keywords, const char *others)
{
    PQconninfoOption *options = conninfo_parse("", NULL);
    bool ok = options && conninfo_fill(options, keywords);
    /* A password that was stored would hide the file's. */
    const bool filed =
        ok && conninfo_get(options, "passfile") && !conninfo_get(options, "password");

    ok =
        ok && conninfo_fill(options, others) && (!filed || conninfo_set(options, "password", NULL));

    char *both = ok ? conninfo_format(options, CONNINFO_ALL) : NULL;
    ok = both && put(list, name, user, both);
    free(both);
    PQconninfoFree(options);
    return ok;
}

static const char *secrets_of(struct keyring *keyring, const char *shard, const char *user,
                              const char *holder)
{
    const struct password *entry = passwords_find(keyring->stored, shard);

    return entry && (text_equal(entry->user, user) || text_equal(entry->user, holder))
               ? entry->secrets
               : NULL;
}

bool keyring_set(struct keyring *keyring, const char *shard, const char *user, const char *secrets,
                 shardring_error **error)
{
    pthread_mutex_lock(&keyring->lock);
    const bool ok = put(&keyring->stored, shard, user, secrets) &&
                    (secrets || !find(keyring->protections, shard, NULL) ||
                     put(&keyring->protections, shard, NULL, NULL));
    pthread_mutex_unlock(&keyring->lock);
    return ok || fail_no_memory(error);
}

bool keyring_protect(struct keyring *keyring, const char *name, const char *protections,
                     shardring_error **error)
{
    const char *otherwise = strchr(name, '=') ? NULL : KEYRING_ANY_SHARD;

    pthread_mutex_lock(&keyring->lock);
    const bool ok = !*protections || put_both(&keyring->protections, name, NULL, protections,
                                              find(keyring->protections, name, otherwise));
    pthread_mutex_unlock(&keyring->lock);
    return ok || fail_no_memory(error);
}

bool keyring_take(struct keyring *keyring, const char *shard, const char *user,
                  const struct address *address, shardring_error **error)
{
    const char *holder = user ? user : address->holder;

    pthread_mutex_lock(&keyring->lock);
    const bool ok = !address->secrets || put_both(&keyring->stored, shard, holder, address->secrets,
                                                  secrets_of(keyring, shard, user, holder));
    pthread_mutex_unlock(&keyring->lock);
    return ok ? keyring_protect(keyring, shard, address->protections, error)
              : fail_no_memory(error);
}

/* The paths of root certificates stay: they are no secret, and older routers need them. */
static bool strip_credentials(char **address)
{
    PQconninfoOption *options = conninfo_parse(*address, NULL);
    char *rest = options ? conninfo_format(options, CONNINFO_SHARED | CONNINFO_TRUST) : NULL;

    PQconninfoFree(options);
    if (rest) {
        free(*address);
        *address = rest;
    }
    return rest != NULL;
}

/* `text` is the address of the shard, or of one of its replicas. */
static bool take_from_address(struct keyring *keyring, const struct shard *shard, char **text,
                              bool *changed, shardring_error **error)
{
    struct address address;

    if (!address_parse(*text, &address, error))
        return false;
    *changed = *changed || address.secrets;

    bool ok = !address.secrets || strip_credentials(text);
    const char *name = text == &shard->address ? shard->name : *text;
    const char *holder = shard->user ? shard->user : address.holder;

    pthread_mutex_lock(&keyring->lock);
    const char *own = secrets_of(keyring, shard->name, shard->user, holder);
    if (ok && address.secrets && (own || !find(keyring->stored, shard->name, NULL)))
        ok = put_both(&keyring->stored, shard->name, holder, own, address.secrets);
    if (ok && *address.protections && !find(keyring->protections, name, KEYRING_ANY_SHARD))
        ok = put(&keyring->protections, name, NULL, address.protections);
    pthread_mutex_unlock(&keyring->lock);
    address_free(&address);
    return ok || fail_no_memory(error);
}

/* What every shard has in common holds for those to come. */
static bool generalize(struct keyring *keyring, const struct map *map)
{
    pthread_mutex_lock(&keyring->lock);
    struct password **list = &keyring->protections;
    const char *common = map->shard_count > 0 ? find(*list, map->shards[0].name, NULL) : NULL;

    for (size_t i = 1; common && i < map->shard_count; i++)
        if (!text_equal(common, find(*list, map->shards[i].name, NULL)))
            common = NULL;

    const bool ok = !common || find(*list, KEYRING_ANY_SHARD, NULL) ||
                    put(list, KEYRING_ANY_SHARD, NULL, common);
    pthread_mutex_unlock(&keyring->lock);
    return ok;
}

bool keyring_take_from_map(struct keyring *keyring, struct map *map, bool *changed,
                           shardring_error **error)
{
    bool ok = true;

    for (size_t i = 0; ok && i < map->shard_count; i++) {
        struct shard *shard = &map->shards[i];

        ok = take_from_address(keyring, shard, &shard->address, changed, error);
        for (size_t r = 0; ok && r < shard->replica_count; r++)
            ok = take_from_address(keyring, shard, &shard->replicas[r], changed, error);
    }
    return ok && (generalize(keyring, map) || fail_no_memory(error));
}

bool keyring_save(struct keyring *keyring, shardring_error **error)
{
    pthread_mutex_lock(&keyring->lock);
    const bool ok = protections_table_write(keyring->catalog, keyring->protections, error) &&
                    passwords_save(&keyring->stored, keyring->path, error);
    pthread_mutex_unlock(&keyring->lock);
    return ok;
}

static bool keyring_raise(struct keyring *keyring, const char *name, const char *otherwise,
                   PQconninfoOption *options, shardring_error **error)
{
    pthread_mutex_lock(&keyring->lock);
    const bool ok = protections_raise(options, find(keyring->protections, name, otherwise), error);
    pthread_mutex_unlock(&keyring->lock);
    return ok;
}

bool keyring_secure(struct keyring *keyring, const char *shard, PQconninfoOption *options,
                    shardring_error **error)
{
    const struct shard_config *own = config_shard(keyring->config, shard);
    char *in_file = protections_of(own && own->dsn ? own->dsn : "", error);
    char *of_host = in_file ? protections_of_host(conninfo_get(options, "service"), error) : NULL;
    const bool ok = of_host && protections_raise(options, in_file, error) &&
                    keyring_raise(keyring, shard, KEYRING_ANY_SHARD, options, error) &&
                    protections_raise(options, of_host, error);

    free(in_file);
    free(of_host);
    return ok;
}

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
    if (keyring_raise(keyring, address, NULL, options, error) &&
        keyring_secure(keyring, shard->name, options, error))
        connection = log_in(keyring, shard, options, application, error);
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
