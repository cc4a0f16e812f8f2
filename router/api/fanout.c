/* Reading from all shards by one map: every shard agrees to it before any is asked for a row. */
#include "router/api/fanout.h"

#include <stdlib.h>
#include <string.h>

#include "router/api/fanout_legs.h"
#include "router/base/clock.h"
#include "router/login/connect.h"
#include "router/route/refresh.h"
#include "router/statement/check.h"
#include "router/statement/settings.h"
#include "router/wire/exchange.h"

/* Milliseconds between tries at a map that some shard will not take. */
enum { PAUSE = 20 };

/* One call's progress. */
struct fanout {
    shardring *router;
    const shardring_statement *statement;
    char *types, *settings; /* as SQL arrays; the latter may be NULL */
    const struct view *view;
    struct legs legs; /* one for each of the view's shards */
    shardring_error *error;

    int64_t deadline;           /* for finding a map that all agree to; 0 until the first refusal */
    bool full;                  /* a pool had no connection to spare */
    bool reconnected, borrowed; /* each is tried once */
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

static bool make_legs(struct fanout *fanout)
{
    const struct view *view = fanout->view = router_view(fanout->router);
    struct legs *legs = &fanout->legs;

    legs->items = calloc(view->map->shard_count, sizeof *legs->items);
    legs->sockets = calloc(view->map->shard_count, sizeof *legs->sockets);
    legs->stopped = false;
    if (!legs->items || !legs->sockets)
        return fail_no_memory(&fanout->error);
    for (; legs->count < view->map->shard_count; legs->count++)
        legs->items[legs->count].pool = view->pools[legs->count];
    return true;
}

static void release_legs(struct fanout *fanout)
{
    struct legs *legs = &fanout->legs;

    legs_stop(legs);
    for (size_t i = 0; i < legs->count; i++) {
        if (legs->items[i].connection)
            release_and_keep_up(fanout->router, legs->items[i].connection);
        PQclear(legs->items[i].opening);
        shardring_error_free(legs->items[i].error);
    }
    free(legs->items);
    free(legs->sockets);
    *legs = (struct legs){.sink = legs->sink};
}

static int64_t statement_deadline(const struct leg *leg)
{
    return exchange_deadline(&(struct exchange){.connection = leg->connection});
}

/*
 * Takes connections in the map's order, so that no two calls wait for each other. A shard that owns
 * nothing is left out: it may have no tables yet. Returns the leg that failed, if any.
 */
static struct leg *connect_legs(struct fanout *fanout)
{
    const int64_t patience = fanout->router->connector.config->wait_timeout;

    for (uint32_t i = 0; i < fanout->legs.count; i++) {
        struct leg *leg = &fanout->legs.items[i];

        if (ring_share(&fanout->view->ring, i) == 0)
            continue;
        leg->connection = pool_acquire(leg->pool, patience, &fanout->full, &leg->error);
        if (!leg->connection)
            return leg;
    }
    return NULL;
}

static bool open_leg(const struct fanout *fanout, uint32_t shard)
{
    struct leg *leg = &fanout->legs.items[shard];
    struct ranges ranges = {0};
    char *tokens = ring_ranges(&fanout->view->ring, shard, &ranges) ? ranges_format(&ranges) : NULL;
    const bool sent = tokens != NULL;

    if (sent) {
        pool_count(leg->pool, SHARDRING_STATEMENTS);
        leg_open(leg, fanout->statement, tokens, fanout->view->map->epoch, fanout->types,
                 fanout->settings);
    }
    free(tokens);
    ranges_free(&ranges);
    return sent || fail_no_memory(&leg->error);
}

static struct leg *open_legs(struct fanout *fanout)
{
    int64_t deadline = NO_DEADLINE;

    for (uint32_t i = 0; i < fanout->legs.count; i++) {
        struct leg *leg = &fanout->legs.items[i];

        if (!leg->connection)
            continue;
        if (!open_leg(fanout, i))
            return leg;
        deadline = statement_deadline(leg);

        /* A pooler hands out its own connections at BEGIN, so those must be taken in order too. */
        struct leg *failed = leg->connection->prepares ? NULL : legs_wait(&fanout->legs, deadline);
        if (failed && !error_has_sqlstate(failed->error, SQLSTATE_UNFILTERED))
            return failed;
    }
    return legs_wait(&fanout->legs, deadline);
}

static struct leg *stream_legs(struct fanout *fanout)
{
    int64_t deadline = NO_DEADLINE;

    for (size_t i = 0; i < fanout->legs.count; i++) {
        struct leg *leg = &fanout->legs.items[i];

        if (leg->connection) {
            leg_stream(leg, fanout->statement);
            deadline = statement_deadline(leg);
        }
    }
    return legs_wait(&fanout->legs, deadline);
}

static bool view_has_changed(const struct fanout *fanout)
{
    return router_view(fanout->router) != fanout->view;
}

/* The shard that refuses our map has a newer one, unless it is the one that has missed a map. */
static bool follow_ring(struct fanout *fanout, struct leg *leg)
{
    shardring *router = fanout->router;
    struct pool *pool = leg->pool;

    pool_count(pool, SHARDRING_REDIRECTS);
    connector_log(&router->connector, SHARDRING_LOG_INFO, pool->shard->name, "redirected: %s",
                  shardring_error_message(fanout->error));
    legs_stop(&fanout->legs);
    if (!view_has_changed(fanout)) {
        refresh_and_release(router, leg->connection);
        leg->connection = NULL;
    }
    release_legs(fanout);
    if (!view_has_changed(fanout))
        refresh_by_survey(router, fanout->view, pool);
    if (view_has_changed(fanout))
        return true;

    if (!fanout->deadline)
        fanout->deadline = clock_deadline(router->connector.config->wait_timeout);
    if (clock_now() < fanout->deadline) {
        poll(NULL, 0, PAUSE);
        return true;
    }
    fail(&fanout->error, SHARDRING_UNAVAILABLE,
         "shard \"%s\" refuses some of its keys, and no newer map names another owner",
         pool->shard->name);
    return error_hint(&fanout->error, "See what shardctl status and shardctl verify say.");
}

/* Takes over a leg's failure, and returns whether to start again. Never once rows may be out. */
static bool recover(struct fanout *fanout, struct leg *leg)
{
    shardring *router = fanout->router;
    const struct pool *pool = leg->pool;
    const bool connected = leg->connection != NULL, early = !leg->streaming;
    const bool lost = connected && leg->connection->broken;
    const bool dropped = lost && leg->connection->reused;

    error_pass(&fanout->error, leg->error);
    leg->error = NULL;
    if (early && connected && error_has_sqlstate(fanout->error, SQLSTATE_KEY_MOVED))
        return follow_ring(fanout, leg);

    release_legs(fanout);
    if (connected ? !lost : fanout->full)
        return false;
    if (lost)
        connector_log(&router->connector, SHARDRING_LOG_WARNING, pool->shard->name,
                      "lost a connection: %s", shardring_error_message(fanout->error));

    const bool harmless = early && shardring_error_code(fanout->error) != SHARDRING_TIMEOUT;
    if (harmless && dropped && once(&fanout->reconnected))
        return true;

    /* The shard may be gone or elsewhere. Or the survey's logins may leave a password to borrow. */
    const bool answered = refresh_by_survey(router, fanout->view, pool);
    return harmless && (view_has_changed(fanout) ||
                        (answered && error_has_sqlstate(fanout->error, SQLSTATE_LOGIN_REFUSED) &&
                         once(&fanout->borrowed)));
}

static bool run(struct fanout *fanout)
{
    while (make_legs(fanout)) {
        struct leg *failed = connect_legs(fanout);

        if (!failed)
            failed = open_legs(fanout);
        if (!failed)
            failed = stream_legs(fanout);
        if (!failed)
            return true;

        struct pool *pool = failed->pool;
        if (!recover(fanout, failed)) {
            pool_count(pool, SHARDRING_ERRORS);
            return error_shard(&fanout->error, pool->shard->name);
        }
    }
    return false;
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

    struct fanout fanout = {.router = router,
                            .statement = statement,
                            .types = format_types(statement),
                            .settings =
                                statement->settings ? settings_format(statement->settings) : NULL,
                            .legs.sink = sink};
    const bool formatted = fanout.types && (fanout.settings || !statement->settings);

    router_claim(router);
    const bool done = formatted ? run(&fanout) : fail_no_memory(&fanout.error);
    release_legs(&fanout);
    free(fanout.types);
    free(fanout.settings);
    error_pass(done ? NULL : error, fanout.error);
    return done;
}

bool shardring_fanout(shardring *router, const shardring_statement *statement,
                      shardring_row_callback *row, void *context, shardring_error **error)
{
    return fanout_run(router, statement, (struct fanout_sink){.row = row, .context = context},
                      error);
}
