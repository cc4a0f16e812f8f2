/* Keeping this host's credentials and protections. */
#include "router/login/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "router/host/catalog.h"
#include "router/host/protections.h"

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

void keyring_serve_tasks(struct keyring *keyring, const struct task_slot *tasks)
{
    keyring->tasks = tasks;
}

void keyring_after_fork(struct keyring *keyring)
{
    /* If a thread of the parent held the lock, the lists may be half changed. A router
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
    const char *name = text == &shard->address ? shard->name : address.place;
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

bool keyring_raise(struct keyring *keyring, const char *name, const char *otherwise,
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
