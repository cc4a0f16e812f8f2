/* Refreshing the materialized views of a shard whose rows have changed. */
#include "migrations/provision/clone.h"

#include "migrations/shard/inspect.h"
#include "migrations/shard/script.h"
#include "schema/sql.h"

/* The columns of schema/provision/stale_views.sql. */
enum { VIEW_NAME, VIEW_REFRESH };

/* A view whose query fails on this shard's rows must not keep the change open for good. */
static bool run_refreshes(struct cluster *cluster, struct script *script, shardring_error **error)
{
    while (script->first) {
        SCOPED(error_clear) shardring_error *failure = NULL;

        if (script_run_ddl(script, cluster_blocker_sink(cluster), &failure))
            break;
        if (shardring_error_code(failure) != SHARDRING_SQL)
            return error_repeat(error, failure);
        cluster_notice(cluster, "materialized view %s is out of date, as its REFRESH failed: %s",
                       script->first->table, shardring_error_message(failure));
        script->first = script->first->next;
    }
    return true;
}

bool views_refresh(struct cluster *cluster, struct session *session, struct session *model,
                   enum views_stale stale, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *filled = session_rows(model, &arena, sql_provision_filled_views, NULL, error);
    const PGresult *views =
        filled ? inspect(session, &arena, cluster->map, sql_provision_stale_views,
                         PARAMS(PQgetvalue(filled, 0, 0), stale == STALE_ALL ? "t" : "f"), error)
               : NULL;
    struct script script = {.session = session, .arena = &arena};

    for (int row = 0; row < PQntuples(views); row++)
        script_add(&script, PQgetvalue(views, row, VIEW_NAME), "%s%s", sql_provision_own_settings,
                   PQgetvalue(views, row, VIEW_REFRESH));
    if (script.first)
        cluster_notice(cluster, "refreshing the materialized views of shard \"%s\"",
                       session->shard);
    return views && run_refreshes(cluster, &script, error);
}
