/* The traffic of a fan-out: sending to each shard, and taking their answers as they come. */
#include "router/api/fanout_legs.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "router/base/clock.h"
#include "router/base/text.h"
#include "router/statement/check.h"
#include "router/statement/settings.h"
#include "router/wire/guarded.h"
#include "router/wire/probe.h"
#include "schema/sql.h"

/* Milliseconds of unwanted rows that are cheaper to read than a new connection is to make. */
enum { DRAIN_TIME = 50 };

static void hang_up(struct leg *leg)
{
    leg->connection->broken = true;
    leg->busy = false;
}

/* `failure` is NULL if the connection broke without a word. */
static void take_failure(struct leg *leg, const PGresult *failure)
{
    const bool ordinary =
        text_equal(PQresultErrorField(failure, PG_DIAG_SEVERITY_NONLOCALIZED), "ERROR");

    if (!leg->error) {
        fail_postgres(&leg->error, leg->connection->postgres, failure);
        if (!ordinary && !error_has_sqlstate(leg->error, "25P03"))
            error_recode(&leg->error, SHARDRING_UNAVAILABLE);
    }
    if (!ordinary)
        hang_up(leg);
}

static bool send_query(const struct leg *leg, const char *sql, int count, const char *const *values)
{
    return PQsendQueryParams(leg->connection->postgres, sql, count, NULL, values, NULL, NULL, 0);
}

static bool send_clean(const struct leg *leg)
{
    const struct connection *connection = leg->connection;

    return send_query(leg, CLEAN_SQL, 2,
                      (const char *[]){connection->kept, connection->direct ? "t" : "f"});
}

static void finish_sending(struct leg *leg, bool sent)
{
    leg->busy = leg->flushing = true;
    if (!sent || !PQpipelineSync(leg->connection->postgres))
        take_failure(leg, NULL);
}

void leg_open(struct leg *leg, const shardring_statement *statement, const char *tokens,
              int64_t epoch, const char *types, const char *settings)
{
    const char *begin = statement->flags & SHARDRING_SERIALIZABLE
                            ? "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY"
                            : "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    char timeout[sizeof "-9223372036854775808"], epoch_text[sizeof timeout];

    snprintf(timeout, sizeof timeout, "%" PRId64, leg->connection->config->statement_timeout);
    snprintf(epoch_text, sizeof epoch_text, "%" PRId64, epoch);
    leg->connection->dirty = true;
    finish_sending(
        leg, send_query(leg, begin, 0, NULL) && (leg->connection->prepares || send_clean(leg)) &&
                 send_query(leg, sql_router_fanout_limits, 1, (const char *[]){timeout}) &&
                 (!settings || send_query(leg, SETTINGS_SQL, 1, &settings)) &&
                 send_query(leg, "SELECT shardring.fanout($1, $2, $3, $4), shardring.revision()", 4,
                            (const char *[]){tokens, epoch_text, statement->sql, types}));
}

void leg_stream(struct leg *leg, const shardring_statement *statement)
{
    PGconn *postgres = leg->connection->postgres;

    leg->streaming = true;
    leg->connection->revision = strtoll(PQgetvalue(leg->opening, 0, 1), NULL, 10);
    finish_sending(leg,
                   PQsendQueryParams(postgres, PQgetvalue(leg->opening, 0, 0), statement->count,
                                     statement->types, statement->values, statement->lengths,
                                     statement->formats, statement->result_format) &&
                       PQsetSingleRowMode(postgres) && send_query(leg, "ROLLBACK", 0, NULL) &&
                       send_query(leg, begin_statement(SHARDRING_READ_COMMITTED), 0, NULL) &&
                       send_clean(leg) && send_query(leg, "COMMIT", 0, NULL));
}

static void deliver(struct legs *legs, const struct leg *leg, shardring_row_callback *callback,
                    const PGresult *result)
{
    if (callback && !legs->stopped)
        legs->stopped = !callback(legs->sink.context, leg->pool->shard->name, result);
}

static void take_answer(struct legs *legs, struct leg *leg, PGresult *result)
{
    switch (PQresultStatus(result)) {
    case PGRES_SINGLE_TUPLE:
        deliver(legs, leg, legs->sink.row, result);
        break;
    case PGRES_TUPLES_OK:
        if (leg->streaming) {
            if (once(&leg->ended))
                deliver(legs, leg, legs->sink.end, result);
            break;
        }
        PQclear(leg->opening);
        leg->opening = result;
        return;
    case PGRES_PIPELINE_SYNC:
        leg->busy = false;
        leg->connection->dirty = !leg->ended || leg->error;
        break;
    case PGRES_COMMAND_OK:
    case PGRES_PIPELINE_ABORTED:
        break;
    default:
        take_failure(leg, result);
    }
    PQclear(result);
}

/* All that one read brings is handed on before the next read, which is what bounds the memory. */
static void advance(struct legs *legs, struct leg *leg)
{
    PGconn *postgres = leg->connection->postgres;
    const bool alive = PQconsumeInput(postgres);
    const int unsent = PQflush(postgres);

    leg->flushing = unsent > 0;
    /* One NULL follows each query's answers; two mean that libpq has lost its place. */
    for (int nulls = 0; leg->busy && !PQisBusy(postgres);) {
        PGresult *result = PQgetResult(postgres);

        nulls = result ? 0 : nulls + 1;
        if (result)
            take_answer(legs, leg, result);
        else if (nulls > 1)
            take_failure(leg, NULL);
    }
    if (leg->busy && (!alive || unsent < 0))
        take_failure(leg, NULL);
}

/* Waits for the busy legs, and advances those that are ready. False if none was by the deadline. */
static bool take_turn(struct legs *legs, int64_t deadline)
{
    for (size_t i = 0; i < legs->count; i++) {
        const struct leg *leg = &legs->items[i];

        legs->sockets[i] =
            (struct pollfd){.fd = leg->busy ? PQsocket(leg->connection->postgres) : -1,
                            .events = leg->flushing ? POLLIN | POLLOUT : POLLIN};
    }

    const int ready = poll(legs->sockets, legs->count, clock_remaining(deadline));
    if (ready <= 0)
        return ready < 0 && errno == EINTR;
    for (size_t i = 0; i < legs->count; i++)
        if (legs->sockets[i].revents)
            advance(legs, &legs->items[i]);
    return true;
}

static struct leg *first_busy(const struct legs *legs)
{
    for (size_t i = 0; i < legs->count; i++)
        if (legs->items[i].busy)
            return &legs->items[i];
    return NULL;
}

/* A query that one shard cannot filter may need no filter under the map that another asks for. */
static struct leg *first_failed(const struct legs *legs)
{
    struct leg *unfiltered = NULL;

    for (size_t i = 0; i < legs->count; i++) {
        struct leg *leg = &legs->items[i];

        if (error_has_sqlstate(leg->error, SQLSTATE_UNFILTERED))
            unfiltered = leg;
        else if (leg->error)
            return leg;
    }
    return first_busy(legs) ? NULL : unfiltered;
}

/* After a silence: the leg to give up on, or NULL if the servers are only slow. */
static struct leg *first_late(const struct legs *legs, int64_t deadline, int64_t patience)
{
    for (size_t i = 0; i < legs->count; i++) {
        struct leg *leg = &legs->items[i];

        if (leg->busy && (clock_now() >= deadline || !has_pulse(leg->connection, patience)))
            return leg;
    }
    return NULL;
}

struct leg *legs_wait(struct legs *legs, int64_t deadline)
{
    for (const struct leg *busy;
         !legs->stopped && !first_failed(legs) && (busy = first_busy(legs));) {
        const int64_t patience = busy->connection->config->connect_timeout;
        struct leg *late = take_turn(legs, clock_earlier(deadline, clock_deadline(patience)))
                               ? NULL
                               : first_late(legs, deadline, patience);

        if (late) {
            fail(&late->error, SHARDRING_TIMEOUT, "the server did not answer in time");
            hang_up(late);
        }
    }
    return legs->stopped ? NULL : first_failed(legs);
}

/* PQcancel() would wait for ever on a frozen server. A live one notices that we have hung up. */
void legs_stop(struct legs *legs)
{
    const int64_t deadline = clock_deadline(DRAIN_TIME);

    legs->stopped = true;
    while (first_busy(legs) && clock_now() < deadline && take_turn(legs, deadline))
        continue;
    for (size_t i = 0; i < legs->count; i++)
        if (legs->items[i].busy)
            hang_up(&legs->items[i]);
}
