/* Sending the steps of an exchange, and working out from the answers what became of the
 * transaction. */
#include "router/wire/exchange.h"

#include <endian.h>
#include <string.h>

#include "router/base/input.h"
#include "router/base/text.h"
#include "router/statement/check.h"
#include "router/wire/pool.h"

bool exchange_failed(const struct exchange *exchange)
{
    return exchange->failed.kind != STEP_NONE;
}

bool exchange_served(const struct exchange *exchange)
{
    return (exchange->committed || !exchange_failed(exchange)) && !exchange->listened;
}

void exchange_abandon(struct exchange *exchange)
{
    if (!exchange_failed(exchange) && !exchange->committed)
        exchange->failed = exchange->steps[exchange->answered];
    exchange->connection->broken = true;
}

/* Adds a step, and returns whether to send it. */
static bool add_step(struct exchange *exchange, struct step step)
{
    exchange->steps[exchange->sent++] = step;
    if (exchange->connection->broken)
        exchange_abandon(exchange);
    return !exchange->connection->broken;
}

void exchange_send(struct exchange *exchange, enum step_kind kind, const shardring_statement *query,
                   struct prepared *slot)
{
    PGconn *postgres = exchange->connection->postgres;
    const bool cached = slot && (slot->state == PREPARED_READY || slot->state == PREPARED_SENT);

    if (slot && !cached && add_step(exchange, (struct step){STEP_PREPARE, false, slot})) {
        slot->state = PREPARED_SENT;
        if (!PQsendPrepare(postgres, slot->name, slot->sql, slot->type_count, slot->types))
            exchange_abandon(exchange);
    }
    if (!add_step(exchange, (struct step){kind, cached, slot}))
        return;
    if (!(slot ? PQsendQueryPrepared(postgres, slot->name, query->count, query->values,
                                     query->lengths, query->formats, query->result_format)
               : PQsendQueryParams(postgres, query->sql, query->count, query->types, query->values,
                                   query->lengths, query->formats, query->result_format)))
        exchange_abandon(exchange);
}

void exchange_send_sql(struct exchange *exchange, enum step_kind kind, const char *sql, int count,
                       const char *const *values)
{
    exchange_send(exchange, kind,
                  &(shardring_statement){.sql = sql, .count = count, .values = values}, NULL);
}

void exchange_look(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;

    if (!connection->watches || !pool_take_look(connection->pool))
        return;
    exchange_send_sql(exchange, STEP_LOOK, HAS_ORPHANS_SQL, 0, NULL);
    if (!connection->broken && !PQsendFlushRequest(connection->postgres))
        connection->broken = true;
}

void exchange_send_to_sink(struct exchange *exchange, const shardring_statement *query,
                           struct row_sink *sink)
{
    exchange->sink = sink;
    exchange_send(exchange, STEP_STATEMENT, query, NULL);
    if (!PQsetSingleRowMode(exchange->connection->postgres))
        exchange_abandon(exchange);
}

static void send_sync(struct exchange *exchange, enum step_kind kind)
{
    if (add_step(exchange, (struct step){.kind = kind}) &&
        !PQpipelineSync(exchange->connection->postgres))
        exchange_abandon(exchange);
}

void exchange_sync(struct exchange *exchange)
{
    send_sync(exchange, STEP_SYNC);
}

struct prepared *exchange_reserve(struct exchange *exchange, const shardring_statement *statement,
                                  const struct prepared *guess)
{
    struct connection *connection = exchange->connection;
    struct prepared *slot = connection->prepares
                                ? statement_cache_slot(&connection->statements, statement, guess)
                                : NULL;

    if (slot && slot->state == PREPARED_STALE) {
        char deallocate[sizeof "DEALLOCATE " + sizeof slot->name];

        snprintf(deallocate, sizeof deallocate, "DEALLOCATE %s", slot->name);
        exchange_send_sql(exchange, STEP_DEALLOCATE, deallocate, 0, NULL);
        exchange_sync(exchange);
        slot->state = PREPARED_ABSENT;
    }
    return slot;
}

void exchange_commit(struct exchange *exchange)
{
    exchange->commit_pending = !exchange->connection->broken;
    send_sync(exchange, STEP_COMMITTING_SYNC);
}

static bool has_sqlstate(const PGresult *result, const char *prefix)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

    return sqlstate && strncmp(sqlstate, prefix, strlen(prefix)) == 0;
}

/* An ERROR from the server: not one of libpq's own, and not one that ends the session. */
static bool is_ordinary_error(const PGresult *result)
{
    return text_equal(PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED), "ERROR");
}

/* Neither a pooler, which reports class 08, nor libpq, which reports none, knows how far it got. */
bool exchange_stopped_by_server(const struct exchange *exchange)
{
    const PGresult *failure = exchange->failure;

    return is_ordinary_error(failure) ||
           (has_sqlstate(failure, "") && !has_sqlstate(failure, "08"));
}

/* A server that is stopped in the commit itself may have made it durable first. */
static bool rules_out_commit(const struct exchange *exchange)
{
    const enum step_kind kind = exchange->failed.kind;

    if (is_ordinary_error(exchange->failure) || has_sqlstate(exchange->failure, "25P03"))
        return true;
    return kind != STEP_COMMIT && kind != STEP_COMMITTING_SYNC &&
           exchange_stopped_by_server(exchange);
}

static void take_failure(struct exchange *exchange, const struct step *step, PGresult *failure)
{
    const bool ordinary = is_ordinary_error(failure);

    if (exchange_failed(exchange) || (ordinary && step->kind == STEP_DEALLOCATE)) {
        PQclear(failure);
    } else {
        exchange->failure = failure;
        exchange->failed = *step;
        if (rules_out_commit(exchange))
            exchange->commit_pending = false;
        /* Our name is taken, so the cache no longer knows what the server has. */
        if (step->kind == STEP_PREPARE && has_sqlstate(failure, "42P05"))
            step->slot->state = PREPARED_STALE;
        /* A cleaning that fails is not reported, so nobody else would expire these. */
        if (exchange->committed)
            statement_cache_expire(&exchange->connection->statements);
    }
    if (!ordinary)
        exchange_abandon(exchange);
}

/* A value of eight bytes from a result in binary. */
static uint64_t number_in(const PGresult *result, int column)
{
    uint64_t number = 0;

    if (PQgetlength(result, 0, column) == sizeof number)
        memcpy(&number, PQgetvalue(result, 0, column), sizeof number);
    return be64toh(number);
}

static void pass_to_sink(const struct exchange *exchange, shardring_row_callback *callback,
                         const PGresult *result)
{
    struct row_sink *sink = exchange->sink;

    if (callback && !sink->stopped)
        sink->stopped = !callback(sink->context, exchange->connection->shard->name, result);
}

static void take_verdict(struct prepared *subject, const PGresult *verdict)
{
    enum { GUARD, STATELESS, RECHECK };

    if (PQntuples(verdict) == 1 && !PQgetisnull(verdict, 0, GUARD) &&
        text_set(&subject->guard, PQgetvalue(verdict, 0, GUARD)))
        subject->stateless = *PQgetvalue(verdict, 0, STATELESS) == 't' &&
                             (PQgetisnull(verdict, 0, RECHECK) ||
                              text_set(&subject->recheck, PQgetvalue(verdict, 0, RECHECK)));
}

static void take_look(struct pool *pool, const PGresult *look)
{
    enum { HAS_ORPHANS, MAY_PREPARE };

    if (PQntuples(look) != 1)
        return;
    pool->may_prepare = *PQgetvalue(look, 0, MAY_PREPARE) == 't';
    if (*PQgetvalue(look, 0, HAS_ORPHANS) == 't')
        pool_resolve(pool);
    else
        pool->has_foreign_orphan = false;
}

static void take_success(struct exchange *exchange, const struct step *step, PGresult *result)
{
    switch (step->kind) {
    case STEP_ENTER_FANOUT:
    case STEP_STATEMENT:
        if (exchange->sink)
            pass_to_sink(exchange, exchange->sink->end, result);
        exchange->result = result;
        return;
    case STEP_PREPARE:
        step->slot->state = PREPARED_READY;
        break;
    case STEP_ENTER:
        if (PQntuples(result) == 0)
            break; /* nothing has changed since the guard last ran */
        exchange->connection->revision = (int64_t)number_in(result, 0);
        if (exchange->guard)
            exchange->guard->stamp = number_in(result, 1);
        else
            exchange->connection->defers_claims =
                PQnfields(result) > 1 && *PQgetvalue(result, 0, 1);
        break;
    case STEP_LOOK:
        take_look(exchange->connection->pool, result);
        break;
    case STEP_INSPECT:
        take_verdict(exchange->subject, result);
        break;
    case STEP_CLEAN:
        exchange->listened = PQntuples(result) == 1 && *PQgetvalue(result, 0, 0) == 't';
        break;
    case STEP_RECHECK:
    case STEP_COMMIT_CLEANING:
        exchange->connection->dirty = false;
        break;
    case STEP_COMMIT:
    case STEP_COMMITTING_SYNC:
        exchange->commit_pending = false;
        exchange->committed = !exchange_failed(exchange);
        break;
    default:
        break;
    }
    PQclear(result);
}

static void take_answer(struct exchange *exchange, PGresult *result)
{
    const struct step *step = &exchange->steps[exchange->answered];
    const ExecStatusType status = PQresultStatus(result);

    if (status == PGRES_SINGLE_TUPLE && exchange->sink) {
        pass_to_sink(exchange, exchange->sink->row, result);
        PQclear(result);
        return; /* the step has more answers */
    }
    if (step->kind == STEP_PREPARE)
        step->slot->state = PREPARED_ABSENT; /* unless the answer says otherwise */
    if (step->kind == STEP_STATEMENT && status != PGRES_PIPELINE_ABORTED)
        exchange->connection->dirty |= exchange->dirties;
    if (status == PGRES_PIPELINE_ABORTED)
        PQclear(result);
    else if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK ||
             status == PGRES_EMPTY_QUERY || status == PGRES_PIPELINE_SYNC)
        take_success(exchange, step, result);
    else
        take_failure(exchange, step, result);

    /* A deferred constraint's error comes at the Sync, which then still has its own answer. */
    if (status == PGRES_PIPELINE_SYNC ||
        (step->kind != STEP_SYNC && step->kind != STEP_COMMITTING_SYNC))
        exchange->answered++;
}

static bool is_over(const struct exchange *exchange)
{
    return exchange->answered == exchange->sent || exchange->connection->broken;
}

/*
 * Takes all the answers that libpq has read, so that rows for a sink never pile up in memory. One
 * NULL follows each step's answers. Two mean that libpq expects no more, although we do.
 */
static void take_answers(struct exchange *exchange)
{
    PGconn *postgres = exchange->connection->postgres;

    for (int nulls = 0; !is_over(exchange) && !PQisBusy(postgres);) {
        PGresult *result = PQgetResult(postgres);

        nulls = result ? 0 : nulls + 1;
        if (result)
            take_answer(exchange, result);
        else if (nulls > 1)
            exchange_abandon(exchange);
    }
}

/* Sending may read too, so that answers can be waiting with nothing left for poll() to see. */
bool exchange_flush(struct exchange *exchange)
{
    const int unsent = is_over(exchange) ? 0 : PQflush(exchange->connection->postgres);

    exchange->flushing = unsent > 0;
    take_answers(exchange);
    if ((unsent < 0 || exchange->connection->broken) && exchange->answered < exchange->sent)
        exchange_abandon(exchange);
    return is_over(exchange);
}

bool exchange_advance(struct exchange *exchange)
{
    const bool alive = input_read(exchange->connection->postgres);

    if (!exchange_flush(exchange) && !alive)
        exchange_abandon(exchange);
    return is_over(exchange);
}

bool exchange_failed_with(const struct exchange *exchange, enum step_kind kind, const char *prefix)
{
    return exchange->failed.kind == kind && has_sqlstate(exchange->failure, prefix);
}

bool exchange_expire_statements(const struct exchange *exchange)
{
    /* The guard's refusal or a result of another type, a name that is gone, or a wrong type. */
    static const char *const schema_changes[] = {"0A000", "3F000", "42", "22"};
    const struct step *step = &exchange->failed;

    if (step->kind == STEP_INSPECT)
        return true; /* the next run does without */
    if (exchange_failed_with(exchange, STEP_PREPARE, "42P05") ||
        (step->cached && exchange_failed_with(exchange, step->kind, "26000"))) {
        statement_cache_expire(&exchange->connection->statements); /* after DEALLOCATE ALL */
        return true;
    }

    /* The inspection cannot have seen a relation that the statement did not find. */
    if (exchange->subject && !step->cached && exchange_failed_with(exchange, STEP_STATEMENT, "42"))
        prepared_expire(exchange->subject);

    const bool at_guard =
        step->kind == STEP_RECHECK || (exchange->guard && step->slot == exchange->guard);
    const bool at_statement = step->cached && step->kind == STEP_STATEMENT;
    for (size_t i = 0; (at_guard || at_statement) && i < LENGTH(schema_changes); i++) {
        if (exchange_failed_with(exchange, step->kind, schema_changes[i])) {
            prepared_expire(exchange->subject);
            return true;
        }
    }
    return false;
}

/* Whether it may have waited for a pooler's connection that the caller's own transaction has. */
static bool shares_pooler(const struct connection *connection)
{
    const struct pool *pool = connection->pool;

    return pool && pool == pool->primary->second && !connection->direct &&
           !connection->config->second_pool_suffix;
}

bool exchange_fail(const struct exchange *exchange, shardring_error **error)
{
    const struct connection *connection = exchange->connection;

    if (exchange->listened) {
        fail_listened(error);
    } else if (exchange->timed_out && !exchange->failure) {
        fail(error, SHARDRING_TIMEOUT, "the server did not answer in time");
        if (shares_pooler(connection))
            error_hint(error, "Behind a pooler, transactions can wait for each other's "
                              "connections. Give it a second pool, and set second_pool_suffix.");
    } else if (task_is_cancelled(task_running(connection->tasks)) && !exchange->failure) {
        fail(error, SHARDRING_TIMEOUT, "the call was cancelled");
    } else {
        fail_postgres(error, connection->postgres, exchange->failure);
        if (!is_ordinary_error(exchange->failure) && !has_sqlstate(exchange->failure, "25P03") &&
            !has_sqlstate(exchange->failure, SQLSTATE_TRANSACTION_TIMEOUT))
            error_recode(error, SHARDRING_UNAVAILABLE);
    }
    if (exchange->commit_pending) {
        error_recode(error, SHARDRING_IN_DOUBT);
        error_context(error, "the transaction may or may not have committed");
        error_hint(error, "Look for its effects before you repeat it.");
    }
    pool_explain_wait(connection->pool, error);
    return error_shard(error, connection->shard->name);
}

PGresult *exchange_take_result(struct exchange *exchange)
{
    PGresult *result = exchange->result;

    exchange->result = NULL;
    return result;
}

void exchange_clear(struct exchange *exchange)
{
    PQclear(exchange->result);
    PQclear(exchange->failure);
}
