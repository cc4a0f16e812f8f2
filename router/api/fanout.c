/*
 * Reading from all shards by one map.
 *
 * Each shard's part has two exchanges. The first opens a transaction, in which the shard accepts
 * the map and says what SQL to run. The second runs that SQL, and passes its rows on. No second
 * exchange starts until every first has succeeded, so an attempt that is repeated has given no row.
 */
#include "router/api/fanout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/route/driver.h"
#include "router/route/refresh.h"
#include "router/statement/check.h"
#include "router/statement/settings.h"
#include "router/wire/guarded.h"
#include "schema/sql.h"

/* Milliseconds of unwanted rows that are cheaper to read than a new connection is to make. */
enum { DRAIN_TIME = 50 };

static const char open_sql[] = "SELECT shardring.fanout($1, $2, $3, $4), shardring.revision()";
static const char open_merge_sql[] =
    "SELECT part, shardring.revision(), columns, parameters"
    "  FROM shardring.merge_part(shardring.fanout($1, $2, $3, $4), $4)";

struct fanout {
    struct request request;
    const shardring_statement *statement;
    char *types, *settings; /* as SQL arrays; the latter may be NULL */
    struct row_sink sink;
    shardring_row_callback *opened; /* or NULL */

    /* These have a place for each shard of the request's view. */
    size_t count;
    struct exchange *parts; /* one without a connection is left out */
    struct exchange **awaited;
    struct pollfd *sockets;
};

static char *format_types(const shardring_statement *statement)
{
    char *array = malloc((size_t)statement->count * sizeof "4294967295" + sizeof "{}");

    if (!array)
        return NULL;

    char *end = stpcpy(array, "{");
    for (int i = 0; i < statement->count; i++)
        end += sprintf(end, "%s%u", i ? "," : "", statement->types ? statement->types[i] : 0);
    stpcpy(end, "}");
    return array;
}

/* Sending */

static void send_opening(const struct fanout *fanout, struct exchange *part, const char *tokens)
{
    struct connection *connection = part->connection;
    const unsigned isolation = fanout->statement->flags & SHARDRING_SERIALIZABLE
                                   ? SHARDRING_SERIALIZABLE
                                   : SHARDRING_REPEATABLE_READ;
    char timeout[sizeof "-9223372036854775808"], epoch[sizeof timeout];

    snprintf(timeout, sizeof timeout, "%" PRId64, connection->config->statement_timeout);
    snprintf(epoch, sizeof epoch, "%" PRId64, fanout->request.view->map->epoch);
    pool_count(connection->pool, SHARDRING_STATEMENTS);
    connection->dirty = true;

    exchange_send_sql(part, STEP_BEGIN, begin_statement(isolation | SHARDRING_READ_ONLY), 0, NULL);
    if (!connection->prepares) /* a pooler's session may come from any client */
        exchange_send_sql(part, STEP_SETTINGS, CLEAN_SQL, 2,
                          (const char *[]){connection->kept, connection->direct ? "t" : "f"});
    exchange_look(part);
    exchange_send_sql(part, STEP_SETTINGS, sql_router_fanout_limits, 1, (const char *[]){timeout});
    if (fanout->settings)
        exchange_send_sql(part, STEP_SETTINGS, SETTINGS_SQL, 1, (const char *[]){fanout->settings});
    exchange_send_sql(part, STEP_ENTER_FANOUT, fanout->opened ? open_merge_sql : open_sql, 4,
                      (const char *[]){tokens, epoch, fanout->statement->sql, fanout->types});
    exchange_sync(part);
    exchange_set_deadline(part, exchange_deadline(connection));
}

static bool open_part(const struct fanout *fanout, uint32_t shard)
{
    struct ranges ranges = {0};
    char *tokens =
        ring_ranges(&fanout->request.view->ring, shard, &ranges) ? ranges_format(&ranges) : NULL;

    ranges_free(&ranges);
    if (!tokens)
        return false;
    send_opening(fanout, &fanout->parts[shard], tokens);
    free(tokens);
    return true;
}

static void send_query(struct fanout *fanout, struct exchange *part)
{
    PGresult *opening = exchange_take_result(part);
    shardring_statement query = *fanout->statement;

    query.sql = PQgetvalue(opening, 0, OPENING_SQL);
    part->connection->revision = strtoll(PQgetvalue(opening, 0, OPENING_REVISION), NULL, 10);
    if (fanout->opened && !fanout->sink.stopped)
        fanout->sink.stopped =
            !fanout->opened(fanout->sink.context, part->connection->shard->name, opening);

    *part = (struct exchange){.connection = part->connection};
    exchange_send_to_sink(part, &query, &fanout->sink);
    exchange_send_sql(part, STEP_CLEAN, "ROLLBACK", 0, NULL);
    guarded_clean(part);
    exchange_sync(part);
    exchange_set_deadline(part, exchange_deadline(part->connection));
    PQclear(opening);
}

/* Waiting */

/* Lists the parts that still expect answers, and returns whether there are any. */
static bool list_awaited(struct fanout *fanout)
{
    bool any = false;

    for (size_t i = 0; i < fanout->count; i++) {
        struct exchange *part = &fanout->parts[i];

        fanout->awaited[i] = part->connection && !exchange_flush(part) ? part : NULL;
        any |= fanout->awaited[i] != NULL;
    }
    return any;
}

/*
 * Takes answers until all have come, a part has failed, or the sink has stopped. Returns the part
 * that failed, if any.
 */
static struct exchange *wait_for_parts(struct fanout *fanout)
{
    for (;;) {
        const bool waiting = list_awaited(fanout);

        if (fanout->sink.stopped)
            return NULL;
        for (size_t i = 0; i < fanout->count; i++)
            if (exchange_failed(&fanout->parts[i]))
                return &fanout->parts[i];
        if (!waiting)
            return NULL;
        exchange_poll(fanout->awaited, fanout->sockets, fanout->count);
    }
}

/*
 * Reads unwanted answers for a moment, and then breaks the connections that expect more. A live
 * server notices that. PQcancel() would wait for ever on a frozen one.
 */
static void stop_parts(struct fanout *fanout)
{
    const int64_t deadline = clock_deadline(DRAIN_TIME);

    fanout->sink.stopped = true;
    for (size_t i = 0; i < fanout->count; i++)
        if (fanout->parts[i].connection)
            exchange_set_deadline(&fanout->parts[i], deadline);
    while (list_awaited(fanout) && clock_now() < deadline)
        exchange_poll(fanout->awaited, fanout->sockets, fanout->count);
    for (size_t i = 0; i < fanout->count; i++)
        if (fanout->awaited[i])
            exchange_abandon(fanout->awaited[i]);
}

/* An attempt */

static bool make_parts(struct fanout *fanout)
{
    const size_t count = fanout->request.view->map->shard_count;

    fanout->sink.stopped = false;
    fanout->parts = calloc(count, sizeof *fanout->parts);
    fanout->awaited = calloc(count, sizeof(struct exchange *));
    fanout->sockets = calloc(count, sizeof *fanout->sockets);
    fanout->count = fanout->parts && fanout->awaited && fanout->sockets ? count : 0;
    return fanout->count > 0;
}

/* Releases every connection but the one that the request has taken over. */
static void free_parts(struct fanout *fanout)
{
    stop_parts(fanout);
    for (size_t i = 0; i < fanout->count; i++) {
        struct connection *connection = fanout->parts[i].connection;

        exchange_clear(&fanout->parts[i]);
        if (connection && connection != fanout->request.connection)
            refresh_release(fanout->request.router, connection);
    }
    free(fanout->parts);
    free(fanout->awaited);
    free(fanout->sockets);
}

static enum request_outcome blame(struct request *request, const struct exchange *part)
{
    request->connection = part->connection;
    request->pool = part->connection->pool;
    exchange_fail(part, &request->error);
    return request_judge(part);
}

static enum request_outcome no_memory(struct request *request)
{
    fail_no_memory(&request->error);
    return ATTEMPT_FAILED;
}

static enum request_outcome attempt(struct fanout *fanout)
{
    struct request *request = &fanout->request;
    const int64_t timeout = request->router->connector.config->wait_timeout;
    const struct exchange *failed = NULL;

    if (!make_parts(fanout))
        return no_memory(request);

    /* Take the connections in the map's order, so that no two calls wait for each other. */
    for (uint32_t i = 0; i < fanout->count; i++) {
        if (ring_share(&request->view->ring, i) == 0)
            continue; /* a shard that owns nothing may have no tables yet */
        request->pool = request->view->pools[i];
        fanout->parts[i].connection =
            pool_acquire(request->pool, timeout, &request->pool_full, &request->error);
        if (!fanout->parts[i].connection)
            return request->pool_full ? ATTEMPT_FAILED : ATTEMPT_UNREACHABLE;
    }

    /* A pooler hands out its own connections at BEGIN, so behind one, open the parts in order. */
    for (uint32_t i = 0; i < fanout->count; i++) {
        if (!fanout->parts[i].connection)
            continue;
        request->pool = request->view->pools[i];
        if (!open_part(fanout, i))
            return no_memory(request);
        if (!fanout->parts[i].connection->prepares && (failed = wait_for_parts(fanout)))
            return blame(request, failed);
    }
    if ((failed = wait_for_parts(fanout)))
        return blame(request, failed);

    /* Every shard has accepted the map, so each row now belongs to exactly one part. */
    for (size_t i = 0; i < fanout->count; i++)
        if (fanout->parts[i].connection)
            send_query(fanout, &fanout->parts[i]);
    failed = wait_for_parts(fanout);
    return failed ? blame(request, failed) : ATTEMPT_SERVED;
}

bool fanout_run(shardring *router, const shardring_statement *statement, struct fanout_sink sink,
                shardring_error **error)
{
    if (!check_statement(router, statement, error))
        return false;
    if (!sink.row)
        return fail(error, SHARDRING_MISUSE, "the row callback is NULL");
    if (statement_kind(statement->sql) != STATEMENT_PLAIN) {
        fail(error, SHARDRING_MISUSE, "a fan-out runs only queries");
        return error_hint(error, "Run other statements on each shard, with shardring_begin_on.");
    }

    struct fanout fanout = {
        .request = {.router = router, .target = TARGET_ALL},
        .statement = statement,
        .types = format_types(statement),
        .settings = statement->settings ? settings_format(statement->settings) : NULL,
        .sink = {.row = sink.row, .end = sink.end, .context = sink.context},
        .opened = sink.opened,
    };

    if (!fanout.types || (statement->settings && !fanout.settings))
        request_report(&fanout.request, no_memory(&fanout.request));
    while (driver_run(&fanout.request) == REQUEST_ATTEMPT) {
        request_report(&fanout.request, attempt(&fanout));
        free_parts(&fanout);
    }
    free(fanout.types);
    free(fanout.settings);

    const bool served = driver_finish(&fanout.request, error);
    request_end(&fanout.request);
    return served;
}

bool shardring_fanout(shardring *router, const shardring_statement *statement,
                      shardring_row_callback *row, void *context, shardring_error **error)
{
    return fanout_run(router, statement, (struct fanout_sink){.row = row, .context = context},
                      error);
}
