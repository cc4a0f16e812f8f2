/* Asking and telling a shard which tokens it owns, and of which it holds stray rows. */
#include "migrations/move_parts.h"

#include <string.h>

#include "schema/sql.h"

bool ownership_assign(struct session *session, const char *tokens, const char *set,
                      shardring_error **error)
{
    return session_run(session, "CALL shardring.assign($1, $2)", PARAMS(tokens, set), error);
}

const char *ownership_of(struct session *session, const char *tokens, shardring_error **error)
{
    const PGresult *row = session_query(session, sql_move_ownership, PARAMS(tokens), error);

    if (!row || !PQgetisnull(row, 0, 0))
        return row ? PQgetvalue(row, 0, 0) : NULL;
    fail(error, SHARDRING_MISUSE, "shard \"%s\" owns only part of a move's ranges", session->shard);
    error_hint(error, "Run `shardctl verify`. Has the shard been restored from a backup?");
    return NULL;
}

/*
 * Of a source that claims the ranges. Going on and going back would both empty the target, which
 * has taken writes since the cutover; so only giving that target up may pass.
 */
static bool check_cutover_not_forgotten(struct move *move, shardring_error **error)
{
    struct cluster *cluster = move->cluster;
    const struct change_move *plan = move->plan;

    pthread_mutex_lock(&cluster->mutex);
    const uint32_t owner = ring_lookup(cluster->map->ring, plan->ranges.items[0].first);
    const bool handed_over = strcmp(cluster->map->shards[owner].name, plan->target) == 0;
    pthread_mutex_unlock(&cluster->mutex);

    if (!handed_over ||
        json_object_get(json_object_get(move->crew->change->plan, "lost"), plan->target))
        return true;
    fail(error, SHARDRING_MISUSE, "shard \"%s\" has forgotten its cutover to \"%s\"", plan->source,
         plan->target);
    error_detail(error, "The ring gives the ranges to the target, and the source still claims "
                        "them, as after a failover. The target's rows have not been deleted.");
    return error_hint(error, "Bring back the source's former primary.");
}

const char *ownership_ask_source(struct move *move, shardring_error **error)
{
    /* The COMMIT of a mover that is gone may still be in flight. It holds the turnstile. */
    if (!session_run(move->source, "BEGIN; LOCK shardring.turnstile IN ACCESS SHARE MODE", NULL,
                     error))
        return NULL;

    const char *set = ownership_of(move->source, move->plan->tokens, error);
    return set && (!*set || check_cutover_not_forgotten(move, error)) ? set : NULL;
}

bool strays_add(struct session *session, const struct change_move *plan, shardring_error **error)
{
    return session_run(session,
                       "INSERT INTO shardring.strays VALUES ($1, $2) ON CONFLICT DO NOTHING",
                       PARAMS(plan->name, plan->tokens), error);
}

bool move_forget(struct session *session, const struct change_move *plan, shardring_error **error)
{
    return session_run(session,
                       "WITH copies AS (DELETE FROM shardring.copies WHERE move = $1),"
                       "     arrivals AS (DELETE FROM shardring.arrivals WHERE move = $1)"
                       "DELETE FROM shardring.strays WHERE move = $1",
                       PARAMS(plan->name), error);
}
