/* The coordinator's and the claims' steps on the router's own connections. */
#include "router/commit/loan.h"

#include <stdlib.h>

#include "router/commit/claims.h"
#include "router/route/request.h"
#include "router/statement/check.h"

/* Runs a statement in the connection's open transaction. */
static PGresult *query(void *connection, const char *sql, int count, const char *const *values,
                       shardring_error **error)
{
    struct exchange exchange = {.connection = connection};

    exchange_send_sql(&exchange, STEP_STATEMENT, sql, count, values);
    exchange_sync(&exchange);
    exchange_wait(&exchange, exchange_deadline(connection));

    PGresult *result = exchange_failed(&exchange) ? NULL : exchange_take_result(&exchange);
    if (!result)
        exchange_fail(&exchange, error);
    exchange_clear(&exchange);
    return result;
}

static PGresult *decide(void *context, struct commit_part *commit, const char *const *values,
                        shardring_error **error)
{
    (void)context;
    return query(((struct loan_part *)commit)->connection, DECIDE_SQL, 2, values, error);
}

static void send_command(void *context, struct commit_part *commit, enum commit_command command,
                         const char *sql)
{
    struct loan_part *part = (struct loan_part *)commit;
    struct connection *connection = part->connection;
    struct exchange *exchange = &part->exchange;

    /* Only the resolver can take the part's role. */
    (void)context;
    part->is_sent = command != COMMAND_FINISH || !commit->role;
    if (!part->is_sent)
        return;

    *exchange = (struct exchange){.connection = connection};
    connection->warned = false;
    if (command == COMMAND_PREPARE) {
        guarded_prepare(exchange, sql, commit->role);
        /* An open transaction keeps a pooler's session. If that were given back, all of them could
         * be taken by those who wait for this part's locks, and none be left to finish it. */
        if (!connection->direct && !commit->role)
            exchange_send_sql(exchange, STEP_BEGIN, "BEGIN", 0, NULL);
    } else if (command == COMMAND_COMMIT) {
        guarded_commit(exchange, part->plan);
    } else {
        if (PQtransactionStatus(connection->postgres) != PQTRANS_IDLE)
            exchange_send_sql(exchange, STEP_BEGIN, "ROLLBACK", 0, NULL);
        exchange_send_sql(exchange, STEP_COMMIT, sql, 0, NULL);
    }
    exchange_sync(exchange);
    if (connection->read_only && !part->plan)
        exchange->commit_pending = false; /* a read is never in doubt */
}

static enum outcome receive(void *context, struct commit_part *commit, shardring_error **error)
{
    struct loan_part *part = (struct loan_part *)commit;
    struct exchange *exchange = &part->exchange;

    (void)context;
    if (!part->is_sent)
        return OUTCOME_FAILED;
    exchange_wait(exchange, exchange_deadline(part->connection));
    commit->warned = part->connection->warned;
    part->listened |= exchange->listened;
    if (!exchange->committed)
        exchange_fail(exchange, error);
    exchange_clear(exchange);
    return exchange->committed        ? OUTCOME_COMMITTED
           : exchange->commit_pending ? OUTCOME_IN_DOUBT
                                      : OUTCOME_FAILED;
}

static const struct commit_calls calls = {decide, send_command, receive};

static bool fire_deferred(const struct loan_part *part, shardring_error **error)
{
    if (part->plan || !part->connection->defers_claims || part->connection->read_only)
        return true;

    PGresult *result = query(part->connection, "SET CONSTRAINTS ALL IMMEDIATE", 0, NULL, error);
    const bool done = result != NULL;
    PQclear(result);
    return done;
}

static bool make_claims(shardring *router, const struct loan_part *parts, size_t count,
                        bool is_atomic, shardring_error **error)
{
    bool any = false;

    for (size_t i = 0; i < count; i++) {
        if (!fire_deferred(&parts[i], error))
            return false;
        any |= parts[i].connection->claims.count > 0 || parts[i].connection->claims.incomplete;
    }
    if (!any)
        return true;

    struct claimant *claimants = calloc(count, sizeof *claimants);
    if (!claimants)
        return fail_no_memory(error);
    for (size_t i = 0; i < count; i++)
        claimants[i] =
            (struct claimant){&parts[i].connection->claims, query, .context = parts[i].connection};

    const bool made = claims_make(router, claimants, count, is_atomic, error);
    free(claimants);
    return made;
}

struct commit_part *loan_commit(shardring *router, struct coordinator *coordinator,
                                struct loan_part *parts, size_t count, shardring_error **error)
{
    coordinator->calls = &calls;
    for (size_t i = 0; i < count; i++)
        coordinator_add(coordinator, &parts[i].commit, parts[i].connection->shard->name);
    if (!make_claims(router, parts, count, coordinator->router != NULL, error))
        return &parts->commit;
    if (task_is_cancelled(connector_task(&router->connector))) {
        request_fail_cancelled(error);
        return &parts->commit;
    }

    struct commit_part *missed = coordinator_commit(coordinator, error);
    for (size_t i = 0; !missed && i < count; i++) {
        if (parts[i].listened) {
            fail_listened(error);
            error_shard(error, parts[i].commit.shard);
            missed = &parts[i].commit;
        }
    }
    return missed;
}

bool loan_commit_one(shardring *router, struct connection *connection, const struct guarded *plan,
                     shardring_error **error)
{
    struct loan_part part = {.connection = connection, .plan = plan};

    return loan_commit(router, &(struct coordinator){0}, &part, 1, error) == NULL;
}
