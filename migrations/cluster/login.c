/* Opening the operator's sessions, and taking the operator's lock. */
#include "migrations/cluster/login.h"

#include <unistd.h>

#include "migrations/shard/formats.h"
#include "migrations/shard/locks.h"
#include "router/base/clock.h"
#include "router/map/identity.h"
#include "router/map/map_rows.h"
#include "schema/sql.h"

/* Long enough for the backend of an operator that was killed to notice. */
enum { LOCK_WAIT_MS = 3000 };

static bool identify(struct session *session, const struct map *map, const struct shard *shard,
                     bool is_new, shardring_error **error)
{
    const char *schema = session_value(session, "SELECT to_regnamespace('shardring')", NULL, error);
    const PGresult *answer = NULL;

    if (!schema || (*schema && !(answer = session_query(session, IDENTITY_QUERY, NULL, error))))
        return false;

    const enum identity identity = identity_compare(answer, map->cluster, shard->name);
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

struct session *login_open(struct keyring *keyring, const struct map *map,
                           const struct shard *shard, bool is_new, enum access access,
                           struct stop_check stop_check, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    const char *application = format(&arena, "shardctl, pid %d on %s", (int)getpid(), host);
    struct session *session = session_start(keyring_connect(keyring, shard, application, error),
                                            shard->name, stop_check, error);

    if (session &&
        (access == ACCESS_OPERATE ||
         session_run(session, "SET default_transaction_read_only = on", NULL, error)) &&
        identify(session, map, shard, is_new, error))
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
            return error_hint(error,
                              "Wait for it to finish; `shardctl status` shows how far it is.");
        }
        if (!session_sleep(session->stop_check, 50, error))
            break;
    }
    return false;
}
