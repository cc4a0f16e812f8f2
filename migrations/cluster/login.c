/* Opening the operator's sessions, and taking the operator's lock. */
#include "migrations/cluster/login.h"

#include <unistd.h>

#include "migrations/cluster/cluster.h"
#include "migrations/shard/formats.h"
#include "migrations/shard/locks.h"
#include "router/base/clock.h"
#include "router/map/identity.h"
#include "router/map/map_rows.h"
#include "schema/sql.h"

/* Long enough for the backend of an operator that was killed to notice. */
enum { LOCK_WAIT_MS = 3000 };
enum { POOLER_TRIALS = 4 };

struct login {
    const struct cluster *cluster;
    const struct shard *shard;
    struct stop_check stop_check;
    bool at_own_address; /* the one in this host's INI file, if it has one */
};

static struct session *log_in(const struct login *login, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct keyring *keyring = login->cluster->keyring;
    const struct shard *shard = login->shard;
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    const char *application = format(&arena, "shardctl, pid %d on %s", (int)getpid(), host);
    PGconn *connection = login->at_own_address ? keyring_connect(keyring, shard, application, error)
                                               : keyring_connect_at(keyring, shard, shard->address,
                                                                    application, error);

    /* Whoever tries again may then get a probe's place. */
    if (!connection && error && error_has_sqlstate(*error, SQLSTATE_TOO_MANY_CLIENTS))
        watches_make_room(login->cluster->watches, shard->name);
    if (!connection && !login->at_own_address) {
        error_context(error, "cannot connect to shard \"%s\"", shard->name);
        error_shard(error, shard->name);
    }
    return session_start(connection, shard->name, login->cluster->watches, login->stop_check,
                         error);
}

/*
 * Finds out whether the session shares its server process. A pooler gives a transaction either the
 * process that was used last, which a second client then gets too, or the one that has rested
 * longest, which is then not the same twice in a row. Other clients may disturb one such trial.
 */
static bool try_for_pooler(const struct login *login, struct session *session, bool *pooled,
                           shardring_error **error)
{
    struct session *other = log_in(login, error);
    bool done = other != NULL;

    *pooled = other && other->pid == session->pid;
    for (int i = 0; done && !*pooled && i < 3 * POOLER_TRIALS; i++) {
        struct session *asked = i % 3 == 2 ? other : session;

        done = session_run(asked, "SELECT pg_catalog.pg_backend_pid()", NULL, error);
        *pooled = done && result_integer(asked->result, 0, 0) != asked->pid;
    }
    session_close(other);
    return done;
}

/* A session that has a server process to itself. Nothing is set on one that does not. */
static struct session *log_in_alone(const struct login *login, bool *pooled,
                                    shardring_error **error)
{
    struct session *session = log_in(login, error);

    *pooled = false;
    if (!session || session_is_direct(session))
        return session;
    if (try_for_pooler(login, session, pooled, error) && !*pooled) {
        watch_identify(session->watch, session->pid, true);
        return session;
    }
    session_close(session);
    return NULL;
}

static void fail_pooled(const struct cluster *cluster, const struct shard *shard,
                        shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "shard \"%s\" is reached through a pooler", shard->name);
    error_detail(error, "shardctl's locks and settings belong to one server session.");
    error_hint(error, "Give shardctl the server's own address. %s",
               map_shard(cluster->map, shard->name)
                   ? "Routers can take the pooler's from a [shard NAME] section of their INI file."
                   : "Other clients can use the pooler's.");
}

/* Pins the session's settings. Its result says whether the database has a shardring schema. */
static bool pin_settings(struct session *session, const struct cluster *cluster,
                         shardring_error **error)
{
    return session_runf(session, error, "%s %s; %s SELECT to_regnamespace('shardring') > 0",
                        sql_shard_settings, watch_mark(session->watch),
                        cluster->access == ACCESS_READ ? "SET default_transaction_read_only = on;"
                                                       : "");
}

/* A gateway has a shardring schema too, in which the question for the shard's name has failed. */
static bool explain_gateway(struct session *session, bool is_new, shardring_error **error)
{
    const char *built = session_value(session, "SELECT to_regclass('shardring.built')", NULL, NULL);

    if (!built || !*built)
        return false;
    fail(error, is_new ? SHARDRING_MISUSE : SHARDRING_UNAVAILABLE,
         "the database at the address of shard \"%s\" is a gateway", session->shard);
    return error_hint(error, "A gateway holds no rows. Give the shard a database of its own.");
}

/* Asks which shard the session has reached. */
static bool identify(struct session *session, const struct cluster *cluster,
                     const struct shard *shard, bool is_new, shardring_error **error)
{
    const PGresult *answer = NULL;

    if (result_bool(session->result, 0, 0) &&
        !(answer = session_query(session, IDENTITY_QUERY, NULL, error)))
        return explain_gateway(session, is_new, error);

    const enum identity identity = identity_compare(answer, cluster->map->cluster, shard->name);
    session->is_member = identity == IS_THAT_SHARD;
    if ((session->is_member || identity == IS_OTHER_SHARD) &&
        result_integer(answer, 0, IDENTITY_FORMAT) > SHARD_FORMAT)
        return formats_fail_newer(session, error);

    /* If a new shard's address leads to another shard, the preflight says so. */
    if (session->is_member || is_new)
        return true;

    fail(error, SHARDRING_UNAVAILABLE,
         "the database at the address of shard \"%s\" is not that shard", shard->name);
    if (identity == IS_OTHER_SHARD)
        error_detail(error, "%s is shard \"%s\".", shard->address,
                     PQgetvalue(answer, 0, IDENTITY_SHARD));
    else
        error_detail(error, "%s is no part of this cluster.", shard->address);
    return error_hint(error, "Correct the address, or restore the shard's database there.");
}

struct session *login_open_any(const struct cluster *cluster, const struct shard *shard,
                               struct stop_check stop_check, shardring_error **error)
{
    const struct shard_config *own = config_shard(cluster->config, shard->name);
    struct login login = {cluster, shard, stop_check, .at_own_address = true};
    bool pooled;
    struct session *session = log_in_alone(&login, &pooled, error);

    if (pooled && own && own->dsn && !own->dsn_unused) {
        login.at_own_address = false;
        session = log_in_alone(&login, &pooled, error);
    }
    if (pooled)
        fail_pooled(cluster, shard, error);
    if (session && pin_settings(session, cluster, error))
        return session;
    session_close(session);
    return NULL;
}

struct session *login_open(const struct cluster *cluster, const struct shard *shard, bool is_new,
                           struct stop_check stop_check, shardring_error **error)
{
    struct session *session = login_open_any(cluster, shard, stop_check, error);

    if (session && identify(session, cluster, shard, is_new, error))
        return session;
    session_close(session);
    return NULL;
}

const char *login_lock_holder(struct session *session)
{
    return session_value(session, sql_cluster_lock_holder, PARAMS("{" LOCK_OPERATOR "}"), NULL);
}

bool login_lock(struct session *session, shardring_error **error)
{
    const int64_t deadline = clock_now() + LOCK_WAIT_MS;

    while (session_run(session, "SELECT pg_try_advisory_lock(" LOCK_OPERATOR ")", NULL, error)) {
        if (result_bool(session->result, 0, 0))
            return true;
        if (clock_now() >= deadline) {
            const char *holder = login_lock_holder(session);

            fail(error, SHARDRING_MISUSE, "another operator holds the cluster");
            error_detail(error, "On shard \"%s\": %s.", session->shard,
                         holder ? holder : "unknown");
            return error_hint(
                error,
                "Wait for it to finish; `shardctl status` shows how far it is. If it has died, "
                "try again: its lock is taken once it has been silent for four times "
                "connect_timeout.");
        }
        if (!session_sleep(session->stop_check, 50, error))
            break;
    }
    return false;
}
