/* Asking decisions, finishing prepared parts, and sweeping the decisions that are not needed. */
#include "router/route/resolver.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/base/text.h"
#include "router/route/refresh.h"
#include "router/route/second.h"

#define SQLSTATE_NOT_PERMITTED "42501"
#define SQLSTATE_GID_GONE "42704"
#define SQLSTATE_GID_BUSY "55000" /* another session is finishing it */

/* Milliseconds to wait for a decider, which may be alive and slow. */
enum { SHORT_PATIENCE = 20 };

static bool is_true(const PGresult *result, int row, int column)
{
    return *PQgetvalue(result, row, column) == 't';
}

bool resolver_ask(shardring *router, const char *id, int64_t patience, enum decision *decision,
                  shardring_error **error)
{
    enum { COMMITTED, IS_CERTAIN };
    const shardring_statement question = {
        .sql = "SELECT committed, is_certain FROM shardring.outcome($1, $2)",
        .count = 2,
        .values = (const char *[]){id, NUMBER(patience)}};

    /* Its commit may wait for a standby that is down. That must not hold a call on another shard.
     */
    const int64_t time_limit = patience ? patience + router->connector.config->connect_timeout : 0;
    PGresult *answer =
        second_run_within(router, (uint32_t)strtoull(id, NULL, 10), &question, time_limit, error);

    if (!answer)
        return false;
    *decision = is_true(answer, 0, COMMITTED)    ? DECISION_COMMITTED
                : is_true(answer, 0, IS_CERTAIN) ? DECISION_ABORTED
                                                 : DECISION_FORGOTTEN;
    PQclear(answer);
    return true;
}

static bool run(struct connection *connection, const char *sql, const char *value,
                shardring_error **error)
{
    PGresult *result = connection_query(connection, sql, value != NULL, &value, error);
    const bool done = result != NULL;

    PQclear(result);
    return done;
}

/* Until the other session has finished it, the part's writes may not be visible. */
static bool run_when_free(struct connection *connection, const char *command,
                          shardring_error **error)
{
    const int64_t deadline = clock_deadline(connection->config->wait_timeout);

    while (!run(connection, command, NULL, error)) {
        if (!error_has_sqlstate(*error, SQLSTATE_GID_BUSY) || clock_now() >= deadline)
            return false;
        task_sleep(task_running(connection->tasks), clock_deadline(1));
    }
    error_clear(error);
    return true;
}

/* Fails with SQLSTATE_GID_GONE if another session was quicker. */
static bool finish(struct pool *shard, const char *gid, const char *role, bool commit,
                   shardring_error **error)
{
    char command[sizeof "ROLLBACK PREPARED ''" + GID_SIZE];
    struct connection *connection = second_acquire(shard, error);

    if (!connection)
        return false;
    snprintf(command, sizeof command, "%s PREPARED '%s'", commit ? "COMMIT" : "ROLLBACK", gid);

    /* The command must stand alone, so behind a pooler it could not follow a change of role. */
    const bool takes_role = role && connection->direct;
    const bool done =
        (!takes_role ||
         run(connection, "SELECT pg_catalog.set_config('role', $1, false)", role, error)) &&
        run_when_free(connection, command, error);

    connection->dirty |= takes_role;
    pool_release(connection);
    return done;
}

bool resolver_finish(struct pool *shard, const char *gid, const char *role, bool commit,
                     shardring_error **error)
{
    shardring_error *failure = NULL;

    if (!finish(shard, gid, role, commit, &failure) &&
        !error_has_sqlstate(failure, SQLSTATE_GID_GONE))
        return error_pass(error, failure);
    shardring_error_free(failure);
    return true;
}

enum { PART_GID, PART_TRANSACTION, PART_ROLE, PART_MAY_FINISH, PART_IS_OLD };

static void leave_foreign(struct pool *shard, const PGresult *parts, int row,
                          struct resolution *resolution)
{
    resolution->foreign++;
    if (is_true(parts, row, PART_IS_OLD))
        pool_note_foreign_orphan(shard, PQgetvalue(parts, row, PART_GID),
                                 PQgetvalue(parts, row, PART_ROLE));
}

static bool resolve_part(shardring *router, struct pool *shard, const PGresult *parts, int row,
                         struct resolution *resolution, shardring_error **error)
{
    const char *gid = PQgetvalue(parts, row, PART_GID);
    const char *role =
        PQgetisnull(parts, row, PART_ROLE) ? NULL : PQgetvalue(parts, row, PART_ROLE);
    enum decision decision = DECISION_ABORTED;
    shardring_error *failure = NULL;

    if (!is_true(parts, row, PART_MAY_FINISH)) {
        leave_foreign(shard, parts, row, resolution);
        return true;
    }

    /* No decision is swept while a part is prepared, so a forgotten one was never made. */
    const bool is_known = resolver_ask(router, PQgetvalue(parts, row, PART_TRANSACTION),
                                       SHORT_PATIENCE, &decision, &failure);
    const bool is_kept = is_known && resolution->only_commits && decision != DECISION_COMMITTED;

    if (is_known && !is_kept &&
        finish(shard, gid, role, decision == DECISION_COMMITTED, &failure)) {
        ++*(decision == DECISION_COMMITTED ? &resolution->committed : &resolution->rolled_back);
        connector_log(&router->connector, SHARDRING_LOG_INFO, shard->shard->name,
                      "%s the prepared transaction %s",
                      decision == DECISION_COMMITTED ? "committed" : "rolled back", gid);
    } else if (is_kept || error_has_sqlstate(failure, SQLSTATE_LOCK_TIMEOUT)) {
        resolution->undecided++;
    } else if (error_has_sqlstate(failure, SQLSTATE_NOT_PERMITTED)) {
        leave_foreign(shard, parts, row, resolution);
    } else if (!error_has_sqlstate(failure, SQLSTATE_GID_GONE)) {
        error_context(&failure, "cannot finish the prepared transaction %s", gid);
        return error_pass(error, failure);
    }
    shardring_error_free(failure);
    return true;
}

bool resolver_run(shardring *router, struct pool *shard, struct resolution *resolution,
                  shardring_error **error)
{
    PGresult *parts = second_query(
        shard,
        "SELECT gid, transaction, needs_role, may_finish, age OPERATOR(pg_catalog.>) '1s' "
        "FROM shardring.prepared_parts()",
        0, NULL, error);
    const size_t foreign = resolution->foreign;
    bool ok = parts != NULL;

    for (int row = 0; row < PQntuples(parts); row++)
        ok &= resolve_part(router, shard, parts, row, resolution, error);
    if (parts && resolution->foreign == foreign)
        shard->has_foreign_orphan = false;
    PQclear(parts);
    return ok;
}

void resolver_attend(shardring *router, struct pool *shard)
{
    shardring_error *error = NULL;

    if (!resolver_run(router, shard, &(struct resolution){0}, &error))
        connector_log(&router->connector, SHARDRING_LOG_WARNING, shard->shard->name, "%s",
                      shardring_error_message(error));
    shardring_error_free(error);
}

/* A new shard owns nothing until it has its schema, and so it has no parts either. */
static bool is_unfilled(const struct view *view, uint32_t shard, const shardring_error *error)
{
    return shardring_error_code(error) == SHARDRING_MISUSE && ring_share(&view->ring, shard) == 0;
}

/* Adds a shard's gids to `names`. Fails if that shard knows of a map with perhaps more shards. */
static bool add_gids(const struct view *view, uint32_t shard, char **names, shardring_error **error)
{
    enum { GIDS, REVISION };
    shardring_error *failure = NULL;
    PGresult *row =
        second_query(view->pools[shard], "SELECT shardring.durable_gids(), shardring.revision()", 0,
                     NULL, &failure);

    if (row && strtoll(PQgetvalue(row, 0, REVISION), NULL, 10) > view->map->revision) {
        fail(&failure, SHARDRING_UNAVAILABLE, "the map changed while decisions were being swept");
    } else if (row) {
        char *all = text_format("%s %s", *names ? *names : "", PQgetvalue(row, 0, GIDS));

        free(*names);
        if (!(*names = all))
            fail_no_memory(&failure);
    } else if (is_unfilled(view, shard, failure)) {
        error_clear(&failure);
    }
    PQclear(row);
    return !failure || error_pass(error, failure);
}

static bool delete_unneeded(shardring *router, struct pool *shard, const char *ids, size_t *swept,
                            shardring_error **error)
{
    const struct view *view = view_hold(router);
    char *gids = NULL;
    bool ok = true;

    for (uint32_t i = 0; ok && i < view->map->shard_count; i++)
        ok = add_gids(view, i, &gids, error);
    view_release(router, view);

    PGresult *count = ok ? second_query(shard, "SELECT shardring.sweep_decisions($1, $2)", 2,
                                        (const char *[]){ids, gids}, error)
                         : NULL;
    ok = count != NULL;
    if (ok)
        *swept += strtoull(PQgetvalue(count, 0, 0), NULL, 10);
    PQclear(count);
    free(gids);
    return ok;
}

/* Read the decisions first: by then each has had all its parts prepared, so none is missed. */
bool resolver_sweep(shardring *router, struct pool *shard, size_t *swept, shardring_error **error)
{
    PGresult *old = second_query(shard, "SELECT shardring.old_decisions()", 0, NULL, error);
    const bool ok = old && (PQgetisnull(old, 0, 0) ||
                            delete_unneeded(router, shard, PQgetvalue(old, 0, 0), swept, error));

    PQclear(old);
    return ok;
}

bool resolver_sweep_whole(shardring *router, struct pool *shard, size_t *swept,
                          shardring_error **error)
{
    size_t before = 0;

    do {
        before = *swept;
        if (!resolver_sweep(router, shard, swept, error))
            return false;
    } while (*swept > before);
    return true;
}

bool resolver_run_everywhere(shardring *router, struct resolution *resolution,
                             shardring_error **error)
{
    router_claim(router);

    const struct view *known = view_hold(router);
    refresh_by_survey(router, known, NULL);
    view_release(router, known);

    const struct view *view = view_hold(router);
    bool ok = true;
    for (uint32_t i = 0; i < view->map->shard_count; i++) {
        shardring_error *failure = NULL;

        if (!resolver_run(router, view->pools[i], resolution, &failure) &&
            !is_unfilled(view, i, failure))
            ok = error_pass(error, failure);
        else
            shardring_error_free(failure);
    }
    view_release(router, view);
    return ok;
}

bool resolver_run_all(shardring *router, struct resolution *resolution, shardring_error **error)
{
    if (!resolver_run_everywhere(router, resolution, error))
        return false;

    /* A sweep that fails leaves nothing undone that matters: the next one will do. */
    const struct view *view = view_hold(router);
    for (uint32_t i = 0; i < view->map->shard_count; i++)
        (void)!resolver_sweep_whole(router, view->pools[i], &resolution->swept, NULL);
    view_release(router, view);
    return true;
}
