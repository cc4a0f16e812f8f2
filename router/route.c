/* The loop round every routed transaction: which failures are retried, and after doing what. */
#include "router/route.h"

#include "router/clock.h"
#include "router/dial.h"
#include "router/refresh.h"
#include "router/token.h"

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
    const struct view *view;
    struct pool *pool;
    struct connection *connection; /* after SERVED, REFUSED and OUTDATED */
    shardring_error *error;

    int64_t deadline; /* for finding the owner; 0 until the first refusal */
    int pause;
    bool reprepared, reconnected, borrowed; /* each is tried once */
};

static bool accepts_kind(const struct view *view, uint32_t kind)
{
    return !view->kinds || (view->kinds & UINT32_C(1) << kind);
}

/* A table with such keys may have been added since, so the shards have the last word. */
static bool choose_view(struct journey *journey)
{
    const uint32_t kind = journey->request->key.kind;

    if (!key_kind_name(kind)) {
        fail(&journey->error, SHARDRING_MISUSE, "the key is of no known kind");
        return error_hint(&journey->error, "Make keys with shardring_key_int, _text or _uuid.");
    }
    journey->view = router_view(journey->router);
    if (!accepts_kind(journey->view, kind)) {
        refresh_by_survey(journey->router, journey->view, NULL);
        journey->view = router_view(journey->router);
    }
    if (accepts_kind(journey->view, kind))
        return true;
    fail(&journey->error, SHARDRING_MISUSE, "no table is sharded by a key of kind %s",
         key_kind_name(kind));
    return error_hint(&journey->error, "Make the key as its column's type: text \"42\" and "
                                       "integer 42 live on different shards.");
}

static void send_request(struct exchange *exchange, const struct request *request, int64_t epoch)
{
    const bool plain = request->sql && !request->begin;
    struct prepared *slot = plain ? exchange_reserve(exchange, request->sql) : NULL;

    exchange_enter(exchange, request->begin, request->key.token, epoch);
    if (request->sql)
        exchange_statement(exchange, request->sql, request->count, request->values, slot);
    /* After a failure the server skips to the next Sync, and would skip the COMMIT too. */
    if (request->begin)
        exchange_sync(exchange);
    if (request->sql)
        exchange_commit(exchange, request->begin != NULL);
}

/* Marks what has to be prepared afresh, if that might cure the failure. */
static bool expire_statements(const struct exchange *exchange)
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

static enum outcome judge(const struct exchange *exchange)
{
    const struct connection *connection = exchange->connection;

    if (exchange_failed_with(exchange, STEP_ENTER, SQLSTATE_KEY_MOVED))
        return REFUSED;
    if (!connection->broken)
        return expire_statements(exchange) ? OUTDATED : FAILED;
    if (exchange->commit_pending || exchange->timed_out || exchange->failed.kind >= STEP_STATEMENT)
        return FAILED;
    return connection->reused ? DROPPED : UNREACHABLE;
}

static enum outcome attempt(struct journey *journey)
{
    const struct view *view = journey->view;
    struct request *request = journey->request;
    bool full = false;

    journey->pool = view->pools[ring_lookup(&view->ring, request->key.token)];
    if (!journey->connection)
        journey->connection = pool_acquire(
            journey->pool, journey->router->connector.config->wait_timeout, &full, &journey->error);
    if (!journey->connection)
        return full ? FAILED : UNREACHABLE;

    struct exchange exchange = {.connection = journey->connection};
    enum outcome outcome = SERVED;

    send_request(&exchange, request, view->map->epoch);
    exchange_wait(&exchange, exchange_deadline(&exchange));
    if (!exchange_failed(&exchange)) {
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

static bool once(bool *done)
{
    return !*done && (*done = true);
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
    if (outcome == REFUSED)
        return follow_key(journey);
    if (outcome == OUTDATED && once(&journey->reprepared)) {
        connection_rollback(journey->connection);
        return true; /* on the same connection, since the others' statements are as old */
    }

    const bool lost = journey->connection && journey->connection->broken;
    let_go(journey);
    if (outcome == DROPPED && once(&journey->reconnected))
        return true;
    if (outcome == DROPPED || outcome == UNREACHABLE)
        return find_another_way(journey);
    if (lost) /* for the next call's sake */
        refresh_by_survey(journey->router, journey->view, journey->pool);
    return false;
}

struct connection *route(shardring *router, struct request *request, shardring_error **error)
{
    struct journey journey = {.router = router, .request = request};

    router_claim(router);
    while (journey.connection || choose_view(&journey)) {
        const enum outcome outcome = attempt(&journey);

        if (outcome == SERVED) {
            shardring_error_free(journey.error);
            return journey.connection;
        }
        if (!recover(&journey, outcome))
            break;
    }
    error_pass(error, journey.error);
    return NULL;
}
