/* Reaching the shards: each at its right address, and by one operator at a time. */
#include "migrations/cluster/links.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "migrations/cluster/journal.h"
#include "migrations/shard/formats.h"
#include "router/base/clock.h"
#include "router/map/map_rows.h"
#include "schema/sql.h"

/* Long enough for the backend of an operator that was killed to notice. */
enum { LOCK_PATIENCE_MS = 3000 };

struct link {
    struct link *next;
    char *shard, *address;
    struct session *session;
    bool member; /* it has the shardring schema, under this name */
    bool listed; /* a stored map has it, and not just a proposal */
    shardring_error *failure;
};

static struct session *log_in(struct cluster *cluster, const struct shard *shard,
                              struct watch watch, shardring_error **error)
{
    struct arena arena = {0};
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    const char *application = format(&arena, "shardctl, pid %d on %s", (int)getpid(), host);
    struct session *session = session_start(
        keyring_connect(cluster->keyring, shard, application, error), shard->name, watch, error);

    arena_free(&arena);
    if (session && cluster->access == ACCESS_READ &&
        !session_run(session, "SET default_transaction_read_only = on", NULL, error)) {
        session_close(session);
        return NULL;
    }
    return session;
}

/* Sets `member` if the database is this shard of this cluster. Only a joining one may not be. */
static bool identify(const struct cluster *cluster, const struct shard *shard, bool joining,
                     struct session *session, bool *member, shardring_error **error)
{
    const char *installed =
        session_value(session, "SELECT to_regnamespace('shardring')", NULL, error);
    const PGresult *is = NULL;

    if (!installed || (*installed && !(is = session_query(session,
                                                          "SELECT id, shard, format "
                                                          "FROM shardring.cluster",
                                                          NULL, error))))
        return false;

    const bool ours =
        PQntuples(is) == 1 && strcmp(PQgetvalue(is, 0, 0), cluster->map->cluster) == 0;
    if (ours && result_integer(is, 0, 2) > SHARD_FORMAT)
        return formats_fail_newer(session, error);
    *member = ours && strcmp(PQgetvalue(is, 0, 1), shard->name) == 0;
    if (*member || joining)
        return true;

    fail(error, SHARDRING_UNAVAILABLE,
         "the database at the address of shard \"%s\" is not that shard", shard->name);
    if (ours)
        error_detail(error, "%s is shard \"%s\".", shard->address, PQgetvalue(is, 0, 1));
    else
        error_detail(error, "%s is no part of this cluster.", shard->address);
    return error_hint(error, "Correct the address, or restore the shard's database there.");
}

struct session *cluster_connect(struct cluster *cluster, const char *name, struct watch watch,
                                shardring_error **error)
{
    const struct shard *shard = map_shard(cluster->map, name);
    struct session *session = log_in(cluster, shard, watch, error);

    pthread_mutex_lock(&cluster->mutex);
    bool member = false;
    const bool joining = shard_is_joining(cluster->map, shard);
    const bool known = session && identify(cluster, shard, joining, session, &member, error);
    const bool lacks_schema = joining && !cluster_member(cluster, name);
    pthread_mutex_unlock(&cluster->mutex);
    if (known && (lacks_schema || formats_require(session, cluster->access, error)))
        return session;
    session_close(session);
    return NULL;
}

struct session *cluster_visit(struct cluster *cluster, const struct shard *shard,
                              shardring_error **error)
{
    struct session *session = log_in(cluster, shard, cluster_watch(cluster), error);
    bool member = false;

    if (session && identify(cluster, shard, false, session, &member, error))
        return session;
    session_close(session);
    return NULL;
}

static bool take_operator_lock(struct session *session, shardring_error **error)
{
    const int64_t deadline = clock_now() + LOCK_PATIENCE_MS;
    const PGresult *lock;

    while ((
        lock = session_query(session, "SELECT pg_try_advisory_lock(1397902919, 1)", NULL, error))) {
        if (result_bool(lock, 0, 0))
            return true;
        if (clock_now() >= deadline) {
            const char *holder = session_value(session, sql_cluster_operator, NULL, NULL);

            fail(error, SHARDRING_MISUSE, "another operator holds the cluster");
            error_detail(error, "On shard \"%s\": %s.", session->shard,
                         holder ? holder : "unknown");
            return error_hint(error,
                              "Wait for it to finish; `shardctl status` shows how far it is.");
        }
        if (!watch_sleep(session->watch, 50, error))
            break;
    }
    return false;
}

static struct link *find_link(const struct cluster *cluster, const char *shard)
{
    struct link *link = cluster->links;

    while (link && strcmp(link->shard, shard) != 0)
        link = link->next;
    return link;
}

static const struct shard *way_to(const struct cluster *cluster, const struct shard *shard)
{
    return cluster->detour && strcmp(cluster->detour->name, shard->name) == 0 ? cluster->detour
                                                                              : shard;
}

static struct link *link_to(struct cluster *cluster, const struct shard *shard)
{
    struct link *link = find_link(cluster, shard->name);

    if (!link) {
        link = must(calloc(1, sizeof *link));
        link->shard = must(strdup(shard->name));
        link->next = cluster->links;
        cluster->links = link;
    }
    if (!link->address || strcmp(link->address, shard->address) != 0) {
        free(link->address);
        link->address = must(strdup(shard->address));
        session_close(link->session);
        link->session = NULL;
        error_clear(&link->failure);
    }
    return link;
}

static bool is_open(const struct link *link)
{
    return link->session && link->session->connection;
}

/* Closes a link that has failed. */
static struct session *give_up(struct link *link, shardring_error **error)
{
    session_close(link->session);
    link->session = NULL;
    error_repeat(error, link->failure);
    return NULL;
}

static struct session *connect_link(struct cluster *cluster, const char *name,
                                    shardring_error **error)
{
    const struct shard *mapped = map_shard(cluster->map, name), *shard = way_to(cluster, mapped);
    const bool joining = shard == mapped && shard_is_joining(cluster->map, shard);
    struct link *link = link_to(cluster, shard);

    session_close(link->session);
    error_clear(&link->failure);
    link->session = log_in(cluster, shard, cluster_watch(cluster), &link->failure);

    /* A newcomer that is some other shard in disguise is for the preflight to name. */
    if (link->session &&
        identify(cluster, shard, joining, link->session, &link->member, &link->failure) &&
        (cluster->access == ACCESS_READ || !link->member ||
         take_operator_lock(link->session, &link->failure)))
        return link->session;
    return give_up(link, error);
}

const shardring_error *links_try_any_format(struct cluster *cluster, const struct shard *shard)
{
    const struct link *link = link_to(cluster, shard);

    if (!link->failure && !is_open(link))
        connect_link(cluster, shard->name, NULL);
    return link->failure;
}

/*
 * `upgrade` cannot reach a shard whose address has changed, so setting the address upgrades it,
 * once `upgrade` has done the catalog and the others. A standby is for `shard set` to refuse.
 */
static bool upgrade_at_detour(struct cluster *cluster, struct session *session,
                              shardring_error **error)
{
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        const struct shard *shard = &cluster->map->shards[i];
        const shardring_error *failure =
            strcmp(shard->name, session->shard) != 0 ? links_try(cluster, shard) : NULL;

        if (failure && shardring_error_code(failure) == SHARDRING_MISUSE)
            return error_repeat(error, failure);
    }

    const PGresult *standby = session_query(session, "SELECT pg_is_in_recovery()", NULL, error);
    return standby && (result_bool(standby, 0, 0) || formats_upgrade(cluster, session, error));
}

static bool check_format(struct cluster *cluster, struct link *link, shardring_error **error)
{
    struct installed installed;

    if (!formats_read(link->session, &installed, error))
        return false;
    if (installed.age != AGE_OLDER)
        return formats_accept(link->session, installed, cluster->access, error);

    /*
     * A former shard that is proposed again counts as one without the schema, until it gets it. So
     * does any shard while `join` makes the catalog, which `upgrade` needs.
     */
    if (!cluster->catalog ||
        (!link->listed && shard_is_joining(cluster->map, map_shard(cluster->map, link->shard)))) {
        link->member = false;
        return true;
    }
    if (!cluster->detour || strcmp(cluster->detour->name, link->shard) != 0 ||
        journal_catalog_is_old(cluster->catalog))
        return formats_accept(link->session, installed, cluster->access, error);
    if (cluster->access == ACCESS_OPERATE)
        return upgrade_at_detour(cluster, link->session, error);
    return formats_accept(link->session, installed, cluster->access, error) ||
           error_hint(error, "Without --dry-run, this command upgrades it.");
}

struct session *cluster_session(struct cluster *cluster, const char *name, shardring_error **error)
{
    struct link *link = link_to(cluster, way_to(cluster, map_shard(cluster->map, name)));

    session_rollback(link->session);
    if (is_open(link))
        return link->session;

    /* The format is read under the operator's lock, since an upgrade may have been committing. */
    if (!connect_link(cluster, name, error))
        return NULL;
    if (link->member && !check_format(cluster, link, &link->failure))
        return give_up(link, error);
    return link->session;
}

struct session *cluster_member(const struct cluster *cluster, const char *shard)
{
    const struct link *link = find_link(cluster, shard);

    return link && link->member && is_open(link) ? link->session : NULL;
}

const shardring_error *cluster_failure(const struct cluster *cluster, const char *shard)
{
    const struct link *link = find_link(cluster, shard);

    return link ? link->failure : NULL;
}

bool cluster_admit(struct cluster *cluster, const char *shard, shardring_error **error)
{
    struct link *link = find_link(cluster, shard);

    link->member = true;
    return take_operator_lock(link->session, error);
}

const shardring_error *links_try(struct cluster *cluster, const struct shard *shard)
{
    struct link *link = link_to(cluster, way_to(cluster, shard));

    link->listed = true;
    if (!link->failure)
        cluster_session(cluster, shard->name, NULL);
    return link->failure;
}

void links_forget_failures(struct cluster *cluster)
{
    for (struct link *link = cluster->links; link; link = link->next)
        error_clear(&link->failure);
}

void links_close(struct cluster *cluster)
{
    while (cluster->links) {
        struct link *link = cluster->links;

        cluster->links = link->next;
        session_close(link->session);
        shardring_error_free(link->failure);
        free(link->shard);
        free(link->address);
        free(link);
    }
}
