/* Emptying the gateway's database, and making the cluster forget it. */
#include "migrations/gateway/internal.h"

#include "migrations/base/reason.h"
#include "migrations/cluster/each_shard.h"
#include "schema/sql.h"

struct emptying {
    struct gateway *gateway;
    bool dry_run;
    bool is_found; /* the gateway answers at its address */
};

static bool empty(void *context, const PGresult *database, shardring_error **error)
{
    struct emptying *emptying = context;
    struct session *session = emptying->gateway->session;

    /* An earlier drop was killed after this step, or a create before its commit. */
    if (PQgetisnull(database, 0, DATABASE_MAKER))
        return true;
    emptying->is_found = database_check(emptying->gateway, database, error);
    return emptying->is_found && session_run(session, "BEGIN READ WRITE", NULL, error) &&
           session_run(session, sql_gateway_drop, NULL, error) &&
           session_run(session, emptying->dry_run ? "ROLLBACK" : "COMMIT", NULL, error);
}

/* A gateway that cannot be found is left, with a warning. One that refuses or is busy is not. */
static bool empty_if_found(struct gateway *gateway, const struct gateway_request *request,
                           shardring_error **error)
{
    SCOPED(error_clear) shardring_error *failure = NULL;
    struct emptying emptying = {gateway, .dry_run = request->dry_run};

    if (busy_run(gateway, request, empty, &emptying, &failure))
        return true;
    if (emptying.is_found || reason_of(failure) != REASON_NONE)
        return error_repeat(error, failure);
    error_context(&failure, "the gateway's database is left as it is");
    error_hint(&failure,
               "It gives only errors now, but has the readers' passwords. Drop it by hand.");
    findings_add_error(request->findings, SEVERITY_WARNING, failure, NULL);
    return true;
}

/* A gateway that was left may still be reading some. Those are then dropped as any DDL is run. */
static bool drop_exports(struct cluster *cluster, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct shard_walk walk = each_shard(cluster, SHARDS_CONNECTED_MEMBERS);

    if (!record_run_on_shards(cluster, "CALL shardring.drop_other_exports('[]')", NULL, error))
        return false;
    while (each_shard_next(&walk, error)) {
        const PGresult *rest = session_rows(
            walk.session, &arena, "SELECT format('shardring.%I', export) FROM shardring.exports()",
            NULL, error);
        if (!rest)
            return false;
        for (int row = 0; row < PQntuples(rest); row++) {
            const char *name = PQgetvalue(rest, row, 0);

            if (!wait_and_run_ddl(walk.session, format(&arena, "DROP FUNCTION %s CASCADE", name),
                                  name, cluster_blocker_sink(cluster), error))
                return false;
        }
    }
    return true;
}

bool gateway_drop(struct gateway *gateway, struct gateway_request *request, shardring_error **error)
{
    struct cluster *cluster = gateway->cluster;

    if (!cluster_require_all(cluster, error) || !record_require(gateway, error) ||
        !empty_if_found(gateway, request, error))
        return false;
    if (request->dry_run)
        return true;

    /* With no exports, a database that was left gives only errors. */
    if (!drop_exports(cluster, error))
        return false;

    /* The record goes after all that, so that the same command goes on after a kill. */
    gateway->address = NULL;
    gateway->serial++;
    return record_store(gateway, error) &&
           keyring_set(cluster->keyring, GATEWAY_NAME, NULL, NULL, error) &&
           keyring_save(cluster->keyring, error);
}
