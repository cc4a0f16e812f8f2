/* Sending a pipeline, and working out from its answers what became of the transaction. */
#include "router/exchange.h"

#include <endian.h>
#include <string.h>

#include "router/text.h"

enum { TEXT_FORMAT, BINARY_FORMAT };

bool exchange_failed(const struct exchange *exchange)
{
    return exchange->failed.kind != STEP_NONE;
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

static void send_query(struct exchange *exchange, enum step_kind kind,
                       const shardring_statement *query, struct prepared *slot)
{
    PGconn *postgres = exchange->connection->postgres;
    const bool cached = slot && (slot->state == PREPARED_READY || slot->state == PREPARED_SENT);

    if (slot && !cached && add_step(exchange, (struct step){STEP_PREPARE, slot, false})) {
        slot->state = PREPARED_SENT;
        if (!PQsendPrepare(postgres, slot->name, slot->sql, slot->type_count, slot->types))
            exchange_abandon(exchange);
    }
    if (!add_step(exchange, (struct step){kind, slot, cached}))
        return;
    if (!(slot ? PQsendQueryPrepared(postgres, slot->name, query->count, query->values,
                                     query->lengths, query->formats, query->result_format)
               : PQsendQueryParams(postgres, query->sql, query->count, query->types, query->values,
                                   query->lengths, query->formats, query->result_format)))
        exchange_abandon(exchange);
}

static void send_command(struct exchange *exchange, enum step_kind kind, const char *sql,
                         struct prepared *slot)
{
    send_query(exchange, kind, &(shardring_statement){.sql = sql}, slot);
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

struct prepared *exchange_reserve(struct exchange *exchange, const shardring_statement *statement)
{
    struct connection *connection = exchange->connection;
    struct prepared *slot =
        connection->prepares ? statement_cache_slot(&connection->statements, statement) : NULL;

    if (slot && slot->state == PREPARED_STALE) {
        char deallocate[sizeof "DEALLOCATE " + sizeof slot->name];

        snprintf(deallocate, sizeof deallocate, "DEALLOCATE %s", slot->name);
        send_command(exchange, STEP_DEALLOCATE, deallocate, NULL);
        exchange_sync(exchange);
        slot->state = PREPARED_ABSENT;
    }
    return slot;
}

/* Behind a pooler the timeout has to be set in each transaction. */
static shardring_statement enter_statement(const struct connection *connection)
{
    if (connection->prepares || !connection->config->statement_timeout)
        return (shardring_statement){.sql = "SELECT shardring.enter($1, $2)", .count = 2};
    return (shardring_statement){
        .sql = "SELECT shardring.enter($1, $2), "
               "pg_catalog.set_config('statement_timeout', $3::int8::text, true)",
        .count = 3};
}

struct prepared *exchange_reserve_enter(struct exchange *exchange)
{
    const shardring_statement enter = enter_statement(exchange->connection);

    return exchange_reserve(exchange, &enter);
}

void exchange_begin(struct exchange *exchange, const char *begin, struct prepared *slot)
{
    send_command(exchange, STEP_BEGIN, begin, slot);
}

void exchange_guard(struct exchange *exchange, int64_t token, int64_t epoch, struct prepared *slot)
{
    static const int lengths[] = {sizeof(uint64_t), sizeof(uint64_t), sizeof(uint64_t)};
    static const int formats[] = {BINARY_FORMAT, BINARY_FORMAT, BINARY_FORMAT};
    const uint64_t numbers[] = {htobe64((uint64_t)token), htobe64((uint64_t)epoch),
                                htobe64((uint64_t)exchange->connection->config->statement_timeout)};
    const char *const values[] = {(const char *)&numbers[0], (const char *)&numbers[1],
                                  (const char *)&numbers[2]};
    shardring_statement enter = enter_statement(exchange->connection);

    enter.values = values;
    enter.lengths = lengths;
    enter.formats = formats;
    enter.result_format = BINARY_FORMAT;
    send_query(exchange, STEP_ENTER, &enter, slot);
}

void exchange_enter(struct exchange *exchange, const char *begin, int64_t token, int64_t epoch)
{
    struct prepared *slot = exchange_reserve_enter(exchange);

    if (begin)
        exchange_begin(exchange, begin, NULL);
    exchange_guard(exchange, token, epoch, slot);
}

void exchange_statement(struct exchange *exchange, const shardring_statement *statement,
                        struct prepared *slot)
{
    send_query(exchange, STEP_STATEMENT, statement, slot);
}

void exchange_end(struct exchange *exchange, struct prepared *slot)
{
    exchange->commit_pending = !exchange->connection->broken;
    send_command(exchange, STEP_COMMIT, "COMMIT", slot);
}

void exchange_commit(struct exchange *exchange, bool explicit)
{
    if (explicit)
        exchange_end(exchange, NULL);
    else
        exchange->commit_pending = !exchange->connection->broken;
    send_sync(exchange, explicit ? STEP_SYNC : STEP_COMMITTING_SYNC);
}

static bool has_sqlstate(const PGresult *result, const char *prefix)
{
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

    return sqlstate && strncmp(sqlstate, prefix, strlen(prefix)) == 0;
}

/* Neither libpq's own complaint nor the server's last word. */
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

    if (exchange_failed(exchange) || exchange->committed ||
        (ordinary && step->kind == STEP_DEALLOCATE)) {
        PQclear(failure);
    } else {
        exchange->failure = failure;
        exchange->failed = *step;
        if (rules_out_commit(exchange))
            exchange->commit_pending = false;
        /* Our name is taken, so the cache no longer knows what the server has. */
        if (step->kind == STEP_PREPARE && has_sqlstate(failure, "42P05"))
            step->slot->state = PREPARED_STALE;
    }
    if (!ordinary)
        exchange_abandon(exchange);
}

static void take_success(struct exchange *exchange, const struct step *step, PGresult *result)
{
    uint64_t revision = 0;

    switch (step->kind) {
    case STEP_STATEMENT:
        exchange->result = result;
        return;
    case STEP_PREPARE:
        step->slot->state = PREPARED_READY;
        break;
    case STEP_ENTER:
        if (PQntuples(result) == 1 && PQgetlength(result, 0, 0) == sizeof revision)
            memcpy(&revision, PQgetvalue(result, 0, 0), sizeof revision);
        exchange->connection->revision = (int64_t)be64toh(revision);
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

    if (step->kind == STEP_PREPARE)
        step->slot->state = PREPARED_ABSENT; /* unless the answer says otherwise */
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

struct pollfd exchange_events(const struct exchange *exchange)
{
    return (struct pollfd){.fd = PQsocket(exchange->connection->postgres),
                           .events = exchange->flushing ? POLLIN | POLLOUT : POLLIN};
}

/* Takes the answers that libpq has already read. One NULL follows each; two mean that it is lost.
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
    const bool alive = PQconsumeInput(exchange->connection->postgres);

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
    /* A result of another type, or a parameter that keeps the type that it was first given. */
    static const char *const schema_changes[] = {"0A000", "42", "22"};
    const struct step *step = &exchange->failed;

    if (exchange_failed_with(exchange, STEP_PREPARE, "42P05") ||
        (step->cached && exchange_failed_with(exchange, step->kind, "26000"))) {
        statement_cache_distrust(&exchange->connection->statements); /* after DEALLOCATE ALL */
        return true;
    }
    for (size_t i = 0; step->cached && i < LENGTH(schema_changes); i++) {
        if (exchange_failed_with(exchange, step->kind, schema_changes[i])) {
            step->slot->state = PREPARED_STALE;
            return true;
        }
    }
    return false;
}

bool exchange_fail(const struct exchange *exchange, shardring_error **error)
{
    const struct connection *connection = exchange->connection;

    if (exchange->timed_out && !exchange->failure) {
        fail(error, SHARDRING_TIMEOUT, "the server did not answer in time");
    } else {
        fail_postgres(error, connection->postgres, exchange->failure);
        if (!is_ordinary_error(exchange->failure) && !has_sqlstate(exchange->failure, "25P03"))
            error_recode(error, SHARDRING_UNAVAILABLE);
    }
    if (exchange->commit_pending) {
        error_recode(error, SHARDRING_IN_DOUBT);
        error_context(error, "the transaction may or may not have committed");
        error_hint(error, "Look for its effects before you repeat it.");
    }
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
