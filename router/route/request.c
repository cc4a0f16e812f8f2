/*
 * The one policy for routed calls: which failures are retried, and what has to happen first.
 *
 *   choose a shard -> CONNECTION -> SOCKET -> SERVED
 *         ^                           | it failed
 *         |                           v
 *         +<------------------- MAP or RELEASE ---> FAILED
 *         |                           v
 *         +<------- TIME <-------- SURVEY --------> FAILED
 *
 * Nothing here waits: a function that needs something returns the state that asks for it.
 */
#include "router/route/request.h"

#include "router/base/clock.h"
#include "router/login/connect.h"
#include "router/statement/check.h"

/* Milliseconds between attempts, while no map is found that the shards accept. */
enum { LONGEST_DELAY = 100 };

/* True only the first time. */
static bool once(bool *done)
{
    return !*done && (*done = true);
}

static bool view_has_changed(const struct request *request)
{
    return view_is_stale(request->router, request->view);
}

/* Choosing a shard */

/* Finds the pool by the router's present view. Returns false if that view has none. */
static bool look_up(struct request *request)
{
    view_release(request->router, request->view);

    const struct view *view = request->view = view_hold(request->router);

    request->pool = NULL;
    if (request->target == TARGET_SHARD) {
        const struct shard *shard = map_shard(view->map, request->shard);

        if (shard)
            request->pool = view->pools[shard - view->shards];
    } else if (request->target == TARGET_ANY || request->target == TARGET_TOKEN ||
               (request->target == TARGET_KEY && router_accepts_key(view, request->key))) {
        request->pool = view->pools[ring_lookup(&view->ring, request->key.token)];
    }
    return request->pool != NULL;
}

static enum request_state ask_for_connection(struct request *request)
{
    return request->flags & SHARDRING_REPLICA && once(&request->retries.replica)
               ? REQUEST_REPLICA
               : REQUEST_CONNECTION;
}

static enum request_state begin_attempt(struct request *request)
{
    if (look_up(request))
        return ask_for_connection(request);
    if (request->target == TARGET_ALL)
        return REQUEST_ATTEMPT;

    /* The shard, or the first table with such keys, may be newer than our map. */
    request->outcome = ATTEMPT_NO_SHARD;
    return REQUEST_SURVEY;
}

static struct vnode nth_vnode(const struct request *request, size_t n)
{
    const struct ring *ring = &request->first_view->ring;

    return ring->vnodes[(request->first_vnode + n) % ring->count];
}

/*
 * Takes a token of a shard that has not been tried. Routing by a token, and not by a name, avoids
 * a shard that is still being filled or was removed: such a shard refuses every token.
 */
static bool choose_another_token(struct request *request)
{
    while (request->vnodes_passed < request->first_view->ring.count) {
        const struct vnode vnode = nth_vnode(request, request->vnodes_passed++);
        size_t first_of_shard = 0;

        while (nth_vnode(request, first_of_shard).shard != vnode.shard)
            first_of_shard++;
        if (first_of_shard + 1 == request->vnodes_passed) {
            request->key.token = vnode.token;
            request->retries = (struct retries){0};
            return true;
        }
    }
    return false;
}

/*
 * Reference writes commit in the map's order, so a later shard may lack one that a reader has seen.
 * Other calls, and reads that may lag anyway, spread the load.
 */
static size_t first_choice(const struct ring *ring, unsigned flags)
{
    size_t first = (size_t)clock_now() % ring->count;

    if (!(flags & READS_REFERENCE) || flags & SHARDRING_REPLICA)
        return first;
    for (size_t i = 0; i < ring->count && ring->vnodes[first].shard > 0; i++)
        if (ring->vnodes[i].shard < ring->vnodes[first].shard)
            first = i;
    return first;
}

static enum request_state start(struct request *request)
{
    if (request->target == TARGET_KEY && !check_key(request->key, &request->error))
        return REQUEST_FAILED;
    if (request->target == TARGET_ANY) {
        request->first_view = view_hold(request->router);
        request->first_vnode = first_choice(&request->first_view->ring, request->flags);
        choose_another_token(request);
    }
    return begin_attempt(request);
}

/* Ending */

static enum request_state succeed(struct request *request)
{
    if (request->on_replica)
        pool_count(request->pool, SHARDRING_REPLICA_READS);
    error_clear(&request->error);
    return REQUEST_SERVED;
}

/* The statement would run for as long anywhere else. */
static bool ran_too_long(const shardring_error *error)
{
    return error_has_sqlstate(error, SQLSTATE_CANCELLED) ||
           error_has_sqlstate(error, SQLSTATE_TRANSACTION_TIMEOUT);
}

static bool another_shard_may_serve(const struct request *request)
{
    const shardring_error *error = request->error;
    const shardring_code code = shardring_error_code(error);

    return code == SHARDRING_UNAVAILABLE || code == SHARDRING_IN_DOUBT ||
           (code == SHARDRING_TIMEOUT && !ran_too_long(error)) ||
           error_has_sqlstate(error, SQLSTATE_NO_CONNECTION) ||
           (request->skip_sqlstate && error_has_sqlstate(error, request->skip_sqlstate));
}

static enum request_state count_failure(const struct request *request)
{
    if (request->pool && !(request->flags & SECOND_POOL))
        pool_count(request->pool, SHARDRING_ERRORS);
    return REQUEST_FAILED;
}

static enum request_state give_up(struct request *request)
{
    if (request->target == TARGET_ANY && another_shard_may_serve(request) &&
        choose_another_token(request))
        return begin_attempt(request);
    return count_failure(request);
}

/* After a survey */

static enum request_state look_up_again(struct request *request)
{
    shardring_error **error = &request->error;

    if (look_up(request))
        return ask_for_connection(request);
    if (request->target == TARGET_ALL && router_accepts_key(request->view, request->key))
        return REQUEST_ATTEMPT;
    if (request->target == TARGET_SHARD) {
        fail(error, SHARDRING_MISUSE, "there is no shard \"%s\"", request->shard);
        error_hint(error, "shardring_shard lists the shards' names.");
    } else {
        fail(error, SHARDRING_MISUSE, "no table is sharded by a key of kind %s",
             key_kind_name(request->key.kind));
        error_hint(error, "Make the key as its column's type: text \"42\" and integer 42 live on "
                          "different shards.");
    }
    return give_up(request);
}

/* A mover publishes the new map soon after a cutover, so it is worth waiting for. */
static enum request_state wait_for_newer_map(struct request *request)
{
    struct retries *retries = &request->retries;

    if (view_has_changed(request))
        return begin_attempt(request);
    if (!retries->deadline)
        retries->deadline = clock_deadline(request->router->connector.config->wait_timeout);
    if (clock_now() < retries->deadline) {
        retries->delay = (int)clock_earlier(2 * retries->delay + 1, LONGEST_DELAY);
        request->until = clock_deadline(retries->delay);
        return REQUEST_TIME;
    }
    if (request->outcome == ATTEMPT_OLD_MAP) {
        fail(&request->error, SHARDRING_UNAVAILABLE, "cannot fetch the newest map");
        return give_up(request);
    }
    fail(&request->error, SHARDRING_UNAVAILABLE,
         "shard \"%s\" refuses %s, and no newer map names another owner",
         request->pool->shard->name,
         request->target == TARGET_ALL ? "some of its keys" : "the key");
    error_hint(&request->error, "See what shardctl status and shardctl verify say.");
    error_shard(&request->error, request->pool->shard->name);
    return give_up(request);
}

static enum request_state connect_again(struct request *request)
{
    const bool login_refused = error_has_sqlstate(request->error, SQLSTATE_LOGIN_REFUSED);

    /* The shard may have been removed, or given a new address. */
    if (view_has_changed(request))
        return begin_attempt(request);
    /* The survey has logged in to another shard, and this one may take the same password. */
    if (login_refused && request->answered && once(&request->retries.password))
        return begin_attempt(request);
    if (!login_refused && !request->answered &&
        shardring_error_code(request->error) != SHARDRING_MISUSE) {
        const char *hint = shardring_error_hint(request->error);

        error_hint(&request->error,
                   "%s%sNo other shard in the catalog answers. Check the servers; if the cluster "
                   "has moved, make a new catalog with shardctl join.",
                   hint, *hint ? " " : "");
    }
    return give_up(request);
}

static enum request_state after_survey(struct request *request)
{
    switch (request->outcome) {
    case ATTEMPT_NO_SHARD:
        /* A survey that was cut short does not show that the call is wrong. */
        return request->cancelled ? REQUEST_SURVEY : look_up_again(request);
    case ATTEMPT_REFUSED:
    case ATTEMPT_OLD_MAP:
        return wait_for_newer_map(request);
    case ATTEMPT_DROPPED:
    case ATTEMPT_UNREACHABLE:
        return connect_again(request);
    default:
        return give_up(request);
    }
}

/* After an attempt */

static enum request_state after_release(struct request *request)
{
    const enum request_outcome outcome = request->outcome;

    request->connection = NULL;

    /* The primary may do better than a replica, except at a statement that ran for too long. */
    if (request->on_replica)
        return ran_too_long(request->error) ? give_up(request) : begin_attempt(request);
    if (outcome == ATTEMPT_REFUSED || outcome == ATTEMPT_OLD_MAP)
        return view_has_changed(request) ? begin_attempt(request) : REQUEST_SURVEY;
    if (outcome == ATTEMPT_DROPPED && once(&request->retries.connect))
        return begin_attempt(request);
    if (outcome == ATTEMPT_DROPPED || outcome == ATTEMPT_UNREACHABLE || outcome == ATTEMPT_NO_SHARD)
        return REQUEST_SURVEY;

    /* This call has failed, but a newer map may help the next. */
    return request->lost_connection ? REQUEST_SURVEY : give_up(request);
}

static void log_failure(const struct request *request, shardring_log_level level, const char *what)
{
    connector_log(&request->router->connector, level, request->pool->shard->name, "%s: %s", what,
                  shardring_error_message(request->error));
}

static enum request_state after_attempt(struct request *request, enum request_outcome outcome)
{
    const struct connection *connection = request->connection;

    request->outcome = outcome;
    request->on_replica = connection && connection->pool->replica;
    request->lost_connection = connection && connection->broken;
    if (outcome == ATTEMPT_SERVED)
        return succeed(request);
    if (!connection)
        return after_release(request);

    /* The shard that refuses a key knows where it went, unless that shard has missed a map. */
    if (outcome == ATTEMPT_REFUSED && !request->on_replica) {
        pool_count(request->pool, SHARDRING_REDIRECTS);
        log_failure(request, SHARDRING_LOG_INFO, "redirected");
        return view_has_changed(request) ? REQUEST_RELEASE : REQUEST_MAP;
    }
    /* Keep this connection, since the statements of the others are just as old. */
    if (outcome == ATTEMPT_OLD_STATEMENT && once(&request->retries.prepare))
        return REQUEST_ROLLBACK;
    if (outcome == ATTEMPT_UNCLAIMED && !(request->flags & MAKES_CLAIMS)) {
        router_note_claimer(request->router, request->statement->sql);
        request->flags |= MAKES_CLAIMS;
        return REQUEST_ROLLBACK;
    }
    if (request->lost_connection)
        log_failure(request, SHARDRING_LOG_WARNING, "lost a connection");
    return REQUEST_RELEASE;
}

void request_report(struct request *request, enum request_outcome outcome)
{
    request->state = after_attempt(request, outcome);
}

enum request_outcome request_judge(const struct exchange *exchange)
{
    if (exchange->committed)
        return ATTEMPT_FAILED;
    if (exchange_failed_with(exchange, STEP_ENTER, SQLSTATE_KEY_MOVED) ||
        exchange_failed_with(exchange, STEP_ENTER_MANY, SQLSTATE_KEY_MOVED) ||
        exchange_failed_with(exchange, STEP_ENTER_FANOUT, SQLSTATE_KEY_MOVED))
        return ATTEMPT_REFUSED;
    if (exchange->failed.kind > STEP_STATEMENT && !exchange->connection->broken &&
        exchange_failed_with(exchange, exchange->failed.kind, SQLSTATE_UNCLAIMED))
        return ATTEMPT_UNCLAIMED;
    if (!exchange->connection->broken)
        return exchange_expire_statements(exchange) ? ATTEMPT_OLD_STATEMENT : ATTEMPT_FAILED;
    if (exchange->commit_pending || exchange->timed_out || exchange->failed.kind >= STEP_STATEMENT)
        return ATTEMPT_FAILED;
    return exchange->connection->reused ? ATTEMPT_DROPPED : ATTEMPT_UNREACHABLE;
}

/* An attempt on one shard */

/* A pooler may keep it waiting for a connection that the caller's own transaction has. */
static enum request_state send_second(struct request *request)
{
    const struct config *config = request->router->connector.config;

    request->connection->warned = false;
    guarded_send_second(&request->exchange, request->statement, request->key.token,
                        request->view->map->epoch);
    request->until = config->wait_timeout && !request->connection->direct
                         ? clock_deadline(2 * config->wait_timeout)
                         : exchange_deadline(request->connection);
    request->until = clock_earlier(request->until, clock_deadline(request->time_limit));
    return REQUEST_SOCKET;
}

static enum request_state send_exchange(struct request *request)
{
    struct exchange *exchange = &request->exchange;

    if (request->cancelled) {
        request_fail_cancelled(&request->error);
        return after_attempt(request, ATTEMPT_FAILED);
    }
    *exchange = (struct exchange){.connection = request->connection};
    if (request->flags & SECOND_POOL)
        return send_second(request);
    pool_count(request->pool, SHARDRING_STATEMENTS);

    request->plan = guarded_plan(exchange, request->statement, request->flags, false);
    guarded_send(exchange, &request->plan,
                 request->target == TARGET_SHARD ? NO_TOKEN : request->key.token,
                 request->view->map->epoch);
    if (request->plan.begin)
        exchange_sync(exchange);
    else
        exchange_commit(exchange);
    if (is_read_only(request->flags))
        exchange->commit_pending = false; /* a read is never in doubt */
    request->until = exchange_deadline(request->connection);
    return REQUEST_SOCKET;
}

static enum request_state after_exchange(struct request *request)
{
    struct exchange *exchange = &request->exchange;
    enum request_outcome outcome = ATTEMPT_SERVED;

    if (exchange_served(exchange)) {
        request->result = exchange_take_result(exchange);
    } else {
        outcome = request_judge(exchange);
        exchange_fail(exchange, &request->error);
    }
    exchange_clear(exchange);
    return after_attempt(request, outcome);
}

static enum request_state next_state(struct request *request)
{
    switch (request->state) {
    case REQUEST_NEW:
        return start(request);
    case REQUEST_REPLICA:
        return request->connection ? send_exchange(request) : REQUEST_CONNECTION;
    case REQUEST_CONNECTION:
        if (request->connection)
            return send_exchange(request);
        return after_attempt(request, request->pool_full ? ATTEMPT_FAILED : ATTEMPT_UNREACHABLE);
    case REQUEST_SOCKET:
        return after_exchange(request);
    case REQUEST_ROLLBACK:
        return send_exchange(request);
    case REQUEST_RELEASE:
    case REQUEST_MAP:
        return after_release(request);
    case REQUEST_SURVEY:
        return after_survey(request);
    case REQUEST_TIME:
        return begin_attempt(request);
    default:
        return request->state;
    }
}

void request_fail_cancelled(shardring_error **error)
{
    fail(error, SHARDRING_TIMEOUT, "the call was cancelled");
    error_sqlstate(error, SQLSTATE_CANCELLED);
}

/* A cancelled request gives its connection back, and then stops. */
static enum request_state unless_cancelled(struct request *request, enum request_state state)
{
    if (!request->cancelled || request->connection || state >= REQUEST_ATTEMPT)
        return state;
    /* The error of an attempt that may have run says whether it is in doubt. */
    if (request->outcome != ATTEMPT_FAILED)
        request_fail_cancelled(&request->error);
    return count_failure(request);
}

void request_advance(struct request *request)
{
    request->state = unless_cancelled(request, next_state(request));
}

void request_end(struct request *request)
{
    view_release(request->router, request->view);
    view_release(request->router, request->first_view);
    request->view = request->first_view = NULL;
}
