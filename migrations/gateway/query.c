/* Telling whether the gateway can answer a query, running it there, and trying it again. */
#include "migrations/gateway/query.h"

#include <string.h>

#include "migrations/gateway/host_role.h"
#include "migrations/gateway/internal.h"
#include "migrations/journal/journal.h"
#include "migrations/meaning/meaning.h"
#include "migrations/shard/locks.h"
#include "router/base/clock.h"
#include "schema/sql.h"

#define SQLSTATE_GROUPING "42803"
#define SQLSTATE_SERIALIZATION "40001"

enum { FIRST_PAUSE_MS = 20, LONGEST_PAUSE_MS = 500 };
/* With no operator at work, only a change that has just ended can be the cause. */
enum { UNATTENDED_RETRIES = 2 };

/* Each shard applies a table's policies to its own rows, behind the gateway too. */
static bool judge_policies(struct query *query, struct session *shard, const char *tables,
                           shardring_error **error)
{
    json_auto_t *names = json_loads(tables, 0, NULL);

    for (size_t i = 0; !query->obstacle && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        enum meaning meaning = MEANING_UNSPLIT;

        if (meaning_of_statement(shard, format(query->arena, "SELECT FROM %s", name), NULL,
                                 &meaning, error))
            continue;
        if (meaning != MEANING_IN_DOUBT)
            return false;
        error_clear(error);
        query->obstacle = format(query->arena, "each shard applies the policies on %s", name);
    }
    return true;
}

bool query_examine(struct query *query, struct session *shard, shardring_error **error)
{
    enum { OBSTACLE, HAS_GATEWAY, NAMES_ROLE, RELATIONS, SECURED_TABLES };
    const PGresult *settings =
        session_rows(shard, query->arena, sql_gateway_query_settings, NULL, error);
    const PGresult *tree =
        settings ? session_rows(shard, query->arena,
                                "SELECT pg_catalog.jsonb_extract_path_text("
                                "shardring.describe($1, shardring.roles(), true), 'tree')",
                                PARAMS(query->sql), error)
                 : NULL;
    if (!tree || !session_run(shard, "SET LOCAL search_path = " PINNED_PATH "; SET LOCAL jit = off",
                              NULL, error))
        return false;

    const PGresult *row = session_rows(shard, query->arena, sql_gateway_obstacles,
                                       PARAMS(PQgetvalue(tree, 0, 0)), error);
    if (!row)
        return false;
    query->obstacle = PQgetisnull(row, 0, OBSTACLE) ? NULL : PQgetvalue(row, 0, OBSTACLE);
    query->has_gateway = result_bool(row, 0, HAS_GATEWAY);
    query->names_role = result_bool(row, 0, NAMES_ROLE);
    query->relations = PQgetvalue(row, 0, RELATIONS);
    query->settings = PQgetvalue(settings, 0, 0);
    return judge_policies(query, shard, PQgetvalue(row, 0, SECURED_TABLES), error);
}

/* An attempt */

static bool begin(const struct query *query, struct gateway *gateway, shardring_error **error)
{
    struct session *session = gateway->session;

    if (!session_run(session, "BEGIN READ ONLY", NULL, error) || !host_role_unpin(gateway, error) ||
        !session_run(session, "SET LOCAL search_path = " PINNED_PATH, NULL, error))
        return false;

    const char *cluster =
        session_value(session, sql_gateway_open_query, PARAMS(query->relations), error);
    if (!cluster || !database_check_cluster(gateway, cluster, error))
        return false;
    return session_run(session, "SELECT set_config(key, value, true) FROM json_each_text($1)",
                       PARAMS(query->settings), error);
}

static bool attempt(const struct query *query, struct gateway *gateway, struct query_sink sink,
                    shardring_error **error)
{
    static const char *const no_params[] = {NULL}; /* so that the server takes one statement only */
    struct session *session = gateway->session;

    if (!begin(query, gateway, error) || !session_send(session, query->sql, no_params, error))
        return false;
    PQsetSingleRowMode(session->connection);
    while (session_next(session, error)) {
        if (!session->result || !sink.take(sink.context, session->result)) {
            session_rollback(session);
            return true;
        }
    }
    return false;
}

/* Trying again */

/*
 * A shard has accepted the query. So a name that is missing, in the gateway or behind it, shows
 * that the gateway's schema is not the shards'.
 */
static bool is_out_of_date(const shardring_error *error)
{
    for (const char *const *state = PARAMS(SQLSTATE_GATEWAY_STALE, "42P01", "42703", "42883");
         *state; state++)
        if (error_has_sqlstate(error, *state))
            return true;
    return false;
}

/* A schema change may also deadlock with a reader, or end its connections to the shards. */
static bool may_pass(const struct gateway *gateway, const shardring_error *error)
{
    return gateway->session->connection &&
           (is_out_of_date(error) || error_has_sqlstate(error, "40") ||
            error_has_sqlstate(error, "57P01") || error_has_sqlstate(error, "08006"));
}

/* Whether an operator holds the cluster, or refreshes the gateway. */
static bool is_attended(struct gateway *gateway)
{
    struct session *shard = cluster_any(gateway->cluster, NULL);
    const char *holder = shard ? login_lock_holder(shard) : NULL;

    if (!holder || !*holder)
        holder = session_value(gateway->session, sql_cluster_lock_holder,
                               PARAMS("{" LOCK_GATEWAY "}"), NULL);
    return holder && *holder;
}

static bool has_open_change(struct cluster *cluster)
{
    struct change *change = NULL;
    const bool is_open = journal_read(cluster, &change, NULL) && change_is_open(change);

    change_free(change);
    return is_open;
}

static bool advise(struct gateway *gateway, shardring_error **error)
{
    if (error_has_sqlstate(*error, SQLSTATE_GROUPING))
        return error_hint(error, "Tables have no primary keys in the gateway. Add that column to "
                                 "GROUP BY, and every other one outside an aggregate, as in: "
                                 "SELECT c.id, c.name, count(*) ... GROUP BY c.id, c.name");
    if (!is_out_of_date(*error) && !error_has_sqlstate(*error, SQLSTATE_SERIALIZATION))
        return false;
    if (is_attended(gateway))
        return error_hint(error, "An operator is changing the cluster. Run the query again.");
    if (has_open_change(gateway->cluster))
        return error_hint(error, "A change has stopped. Finish it with `shardctl resume`.");
    return error_hint(error, is_out_of_date(*error)
                                 ? "Run `shardctl gateway refresh`."
                                 : "Run the query again. If this lasts, run `shardctl gateway "
                                   "refresh`.");
}

static bool run(const struct query *query, struct gateway *gateway, struct query_sink sink,
                shardring_error **error)
{
    const int64_t limit = gateway->cluster->config->wait_timeout, start = clock_now();
    int64_t pause = FIRST_PAUSE_MS;
    int unattended = 0;

    while (!attempt(query, gateway, sink, error)) {
        if (!may_pass(gateway, *error) || (limit > 0 && clock_now() - start >= limit) ||
            !sink.forget(sink.context))
            return advise(gateway, error);
        unattended = is_attended(gateway) ? 0 : unattended + 1;
        if (unattended > UNATTENDED_RETRIES)
            return advise(gateway, error);
        error_clear(error);
        if (!session_sleep(cluster_stop_check(gateway->cluster), pause, error))
            return false;
        pause = pause < LONGEST_PAUSE_MS / 2 ? 2 * pause : LONGEST_PAUSE_MS;
    }
    return true;
}

static bool check_role_name(const struct query *query, struct gateway *gateway,
                            shardring_error **error)
{
    const char *role = PQuser(gateway->session->connection);
    const struct session *shard = cluster_any(gateway->cluster, error);

    if (!shard || !query->names_role || strcmp(role, PQuser(shard->connection)) == 0)
        return shard != NULL;
    fail(error, SHARDRING_MISUSE, "in the gateway, CURRENT_USER would be \"%s\"", role);
    return error_hint(error, "Write the role's name into the query.");
}

bool query_run(const struct query *query, struct gateway *gateway, struct query_sink sink,
               shardring_error **error)
{
    if (!host_role_connect(gateway, error))
        return database_reword(error);

    /* With another role's rights or name, the answer would not be this host's. */
    if (!host_role_check(gateway, error) || !check_role_name(query, gateway, error))
        return database_reword(error);
    return run(query, gateway, sink, error) || database_reword(error);
}
