/* The loop round every routed transaction: which failures are retried, and after doing what. */
#include "router/route/request.h"

#include "router/base/clock.h"
#include "router/login/connect.h"
#include "router/map/token.h"
#include "router/route/refresh.h"
#include "router/statement/check.h"
#include "router/wire/guarded.h"
#include "router/wire/replica.h"

/* Milliseconds between tries at a key that no shard will take. */
enum { LONGEST_PAUSE = 100 };

enum outcome {
    SERVED,
    FAILED,
    REFUSED,     /* by enter(), so nothing ran */
    OUTDATED,    /* a prepared statement is gone, or the schema has changed under it */
    DROPPED,     /* a connection from the pool proved dead before anything ran */
    UNREACHABLE, /* the shard, at this address */
};

/* One call's progress. */
struct journey {
    shardring *router;
    struct request *request;
    bool any_kind; /* the key is only a token of our choosing */
    const struct view *view;
    struct pool *pool;
    struct connection *connection; /* after SERVED, REFUSED and OUTDATED */
    shardring_error *error;

    int64_t deadline; /* for finding the owner; 0 until the first refusal */
    int pause;
    bool reprepared, reconnected, borrowed, asked_replica; /* each is tried once */
};

static bool accepts_kind(const struct view *view, uint32_t kind)
{
    return !view->kinds || (view->kinds & UINT32_C(1) << kind);
}

/* The pool that the request belongs to by the router's present view, if that view can tell. */
static bool look_up(struct journey *journey)
{
    const struct view *view = journey->view = router_view(journey->router);
    const struct request *request = journey->request;
    const struct shard *named = request->shard ? map_shard(view->map, request->shard) : NULL;

    if (named)
        journey->pool = view->pools[named - view->shards];
    else if (!request->shard && (journey->any_kind || accepts_kind(view, request->key.kind)))
        journey->pool = view->pools[ring_lookup(&view->ring, request->key.token)];
    else
        journey->pool = NULL;
    return journey->pool != NULL;
}

/* Such a shard, or a table with such keys, may be new, so the shards have the last word. */
static bool choose_pool(struct journey *journey)
{
    const struct request *request = journey->request;
    const char *kind = key_kind_name(request->key.kind);

    if (!kind && !request->shard && !journey->any_kind) {
        fail(&journey->error, SHARDRING_MISUSE, "the key is of no known kind");
        return error_hint(&journey->error, "Make keys with shardring_key_int, _text or _uuid.");
    }
    if (look_up(journey))
        return true;
    refresh_by_survey(journey->router, journey->view, NULL);
    if (look_up(journey))
        return true;
    if (request->shard) {
        fail(&journey->error, SHARDRING_MISUSE, "there is no shard \"%s\"", request->shard);
        return error_hint(&journey->error, "shardring_shard lists the shards' names.");
    }
    fail(&journey->error, SHARDRING_MISUSE, "no table is sharded by a key of kind %s", kind);
    return error_hint(&journey->error, "Make the key as its column's type: text \"42\" and "
                                       "integer 42 live on different shards.");
}

static void send_request(struct exchange *exchange, const struct request *request, int64_t epoch)
{
    const struct guarded plan = guarded_plan(exchange, request->statement, request->flags, false);

    guarded_send(exchange, &plan, request->shard ? NO_TOKEN : request->key.token, epoch);
    if (plan.begin)
        exchange_sync(exchange);
    else
        exchange_commit(exchange);
    if (is_read_only(request->flags))
        exchange->commit_pending = false; /* there is nothing to be in doubt about */
}

static enum outcome judge(const struct exchange *exchange)
{
    const struct connection *connection = exchange->connection;

    if (exchange->committed)
        return FAILED;
    if (exchange_failed_with(exchange, STEP_ENTER, SQLSTATE_KEY_MOVED))
        return REFUSED;
    if (!connection->broken)
        return exchange_expire_statements(exchange) ? OUTDATED : FAILED;
    if (exchange->commit_pending || exchange->timed_out || exchange->failed.kind >= STEP_STATEMENT)
        return FAILED;
    return connection->reused ? DROPPED : UNREACHABLE;
}

static enum outcome attempt(struct journey *journey)
{
    const struct view *view = journey->view;
    struct request *request = journey->request;
    bool full = false;

    if (request->flags & SHARDRING_REPLICA && once(&journey->asked_replica))
        journey->connection = replica_acquire(journey->pool);
    if (!journey->connection)
        journey->connection = pool_acquire(
            journey->pool, journey->router->connector.config->wait_timeout, &full, &journey->error);
    if (!journey->connection)
        return full ? FAILED : UNREACHABLE;

    struct exchange exchange = {.connection = journey->connection};
    enum outcome outcome = SERVED;

    pool_count(journey->pool, SHARDRING_STATEMENTS);
    send_request(&exchange, request, view->map->epoch);
    exchange_wait(&exchange, exchange_deadline(&exchange));
    if (exchange_served(&exchange)) {
        request->result = exchange_take_result(&exchange);
    } else {
        outcome = judge(&exchange);
        exchange_fail(&exchange, &journey->error);
    }
    exchange_clear(&exchange);
    return outcome;
}

static void let_go(struct journey *journey)
{
    if (journey->connection)
        release_and_keep_up(journey->router, journey->connection);
    journey->connection = NULL;
}

static bool view_has_changed(const struct journey *journey)
{
    return router_view(journey->router) != journey->view;
}

/* The shard that refuses a key knows where it went, unless this shard has missed a map. */
static bool follow_key(struct journey *journey)
{
    shardring *router = journey->router;

    pool_count(journey->pool, SHARDRING_REDIRECTS);
    connector_log(&router->connector, SHARDRING_LOG_INFO, journey->pool->shard->name,
                  "redirected: %s", shardring_error_message(journey->error));
    if (view_has_changed(journey))
        pool_release(journey->connection);
    else
        refresh_and_release(router, journey->connection);
    journey->connection = NULL;
    if (!view_has_changed(journey))
        refresh_by_survey(router, journey->view, journey->pool);
    if (view_has_changed(journey))
        return true;

    if (!journey->deadline)
        journey->deadline = clock_deadline(router->connector.config->wait_timeout);
    if (clock_now() < journey->deadline) {
        journey->pause =
            journey->pause < LONGEST_PAUSE / 2 ? journey->pause * 2 + 1 : LONGEST_PAUSE;
        poll(NULL, 0, journey->pause);
        return true;
    }
    fail(&journey->error, SHARDRING_UNAVAILABLE,
         "shard \"%s\" refuses the key, and no newer map names another owner",
         journey->pool->shard->name);
    error_hint(&journey->error, "See what shardctl status and shardctl verify say.");
    return error_shard(&journey->error, journey->pool->shard->name);
}

/* The shard may have been removed or given a new address while this router was not looking. */
static bool find_another_way(struct journey *journey)
{
    const bool refused = error_has_sqlstate(journey->error, SQLSTATE_LOGIN_REFUSED);
    /* The survey logs in elsewhere, which may leave a password to borrow. */
    const bool borrowing = refused && once(&journey->borrowed);
    const bool answered = refresh_by_survey(journey->router, journey->view, journey->pool);

    if (view_has_changed(journey) || (borrowing && answered))
        return true;
    if (!answered && !refused) {
        const char *hint = shardring_error_hint(journey->error);

        error_hint(&journey->error,
                   "%s%sNo other shard in the catalog answers. Check the servers; if the cluster "
                   "has moved, make a new catalog with shardctl join.",
                   hint, *hint ? " " : "");
    }
    return false;
}

/* Returns whether to try again. */
static bool recover(struct journey *journey, enum outcome outcome)
{
    const bool on_replica = journey->connection && journey->connection->pool->replica;

    if (outcome == REFUSED && !on_replica)
        return follow_key(journey);
    if (outcome == OUTDATED && once(&journey->reprepared)) {
        connection_rollback(journey->connection);
        return true; /* on the same connection, since the others' statements are as old */
    }

    const bool lost = journey->connection && journey->connection->broken;
    let_go(journey);
    if (lost)
        connector_log(&journey->router->connector, SHARDRING_LOG_WARNING,
                      journey->pool->shard->name, "lost a connection: %s",
                      shardring_error_message(journey->error));
    if (on_replica) /* the primary may do better, except at a statement that ran for too long */
        return !error_has_sqlstate(journey->error, "57014");
    if (outcome == DROPPED && once(&journey->reconnected))
        return true;
    if (outcome == DROPPED || outcome == UNREACHABLE)
        return find_another_way(journey);
    if (lost) /* for the next call's sake */
        refresh_by_survey(journey->router, journey->view, journey->pool);
    return false;
}

/* Leaves the connection that served the request in the journey, or else the error. */
static bool travel(struct journey *journey)
{
    while (journey->connection || choose_pool(journey)) {
        const enum outcome outcome = attempt(journey);

        if (outcome == SERVED)
            return true;
        if (!recover(journey, outcome))
            break;
    }
    return false;
}

static struct connection *arrive(struct journey *journey, shardring_error **error)
{
    if (!journey->connection) {
        if (journey->pool)
            pool_count(journey->pool, SHARDRING_ERRORS);
        error_pass(error, journey->error);
        return NULL;
    }
    if (journey->connection->pool->replica)
        pool_count(journey->pool, SHARDRING_REPLICA_READS);
    shardring_error_free(journey->error);
    return journey->connection;
}

struct connection *route(shardring *router, struct request *request, shardring_error **error)
{
    struct journey journey = {.router = router, .request = request};

    router_claim(router);
    travel(&journey);
    return arrive(&journey, error);
}

static bool another_shard_might_do(const shardring_error *error, const char *sqlstate)
{
    const shardring_code code = shardring_error_code(error);

    return code == SHARDRING_UNAVAILABLE || code == SHARDRING_IN_DOUBT ||
           (code == SHARDRING_TIMEOUT && !error_has_sqlstate(error, "57014")) ||
           (sqlstate && error_has_sqlstate(error, sqlstate));
}

/*
 * Asks each shard in turn, by routing one of its tokens: a shard that admits a token is neither
 * still being filled nor removed. The clock picks the first, to spread the load.
 */
struct connection *route_anywhere(shardring *router, struct request *request, const char *sqlstate,
                                  shardring_error **error)
{
    const struct ring *ring = &router_view(router)->ring;
    const size_t first = (size_t)clock_now() % ring->count;
    struct journey journey = {0};
    bool asked[MAX_SHARDS] = {false};

    router_claim(router);
    for (size_t i = 0; i < ring->count; i++) {
        const struct vnode vnode = ring->vnodes[(first + i) % ring->count];

        if (!once(&asked[vnode.shard]))
            continue;
        shardring_error_free(journey.error);
        request->key.token = vnode.token;
        journey = (struct journey){.router = router, .request = request, .any_kind = true};
        if (travel(&journey) || !another_shard_might_do(journey.error, sqlstate))
            break;
    }
    return arrive(&journey, error);
}
