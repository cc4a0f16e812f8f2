/*
 * Many statements at once: a queue for each shard, sent in convoys, with one loop over them all.
 *
 * A key's statements are all in one queue, in the caller's order, and only a queue's head is ever
 * taken off it. Whatever is out of the ordinary is left to shardring_run(), between passes, when no
 * connection is held: a server that waited for us to read might be holding the turnstile.
 */
#include <stdlib.h>

#include "router/map/token.h"
#include "router/route/refresh.h"
#include "router/statement/check.h"
#include "router/wire/pipeline.h"

/* Milliseconds to wait for a connection while holding another. Longer, two batches deadlock. */
enum { BRIEFLY = 1 };

struct entry {
    struct entry *next;
    bool alone;      /* it cannot go in a convoy */
    bool reprepared; /* which is tried once */
    bool done;
};

/* What has stopped a queue's head. */
enum obstacle { NONE, REFUSED, UNREACHABLE };

struct queue {
    struct pool *pool;
    struct entry *head;
    enum obstacle obstacle;
    struct convoy *convoy; /* while it holds a connection */
    size_t stride;         /* of the next convoy; short after a failure, which wastes the rest */
};

struct batch {
    shardring *router;
    const shardring_statement *statements;
    PGresult **results;
    shardring_error **errors;
    struct entry *entries;
    size_t count, unfinished;
    bool failed;

    /* These have a place for each shard of the view. */
    const struct view *view;
    struct queue *queues;
    struct exchange **awaited;
    struct pollfd *sockets;

    shardring_error *dead_end; /* a key found no owner in this view; others need not wait as long */
};

static const shardring_statement *statement_of(const struct batch *batch, const struct entry *entry)
{
    return &batch->statements[entry - batch->entries];
}

/* Takes the result; `error` stays the caller's. */
static void finish(struct batch *batch, struct entry *entry, PGresult *result,
                   const shardring_error *error)
{
    const ptrdiff_t index = entry - batch->entries;

    batch->results[index] = result;
    if (!result && batch->errors) {
        error_repeat(&batch->errors[index], error);
        error_recode(&batch->errors[index],
                     shardring_error_code(error)); /* doubt outlasts memory */
    }
    batch->failed |= !result;
    batch->unfinished--;
    entry->done = true;
}

static struct entry *pop(struct queue *queue)
{
    struct entry *head = queue->head;

    queue->head = head->next;
    return head;
}

static void fail_head(struct batch *batch, struct queue *queue, const shardring_error *error)
{
    pool_count(queue->pool, SHARDRING_ERRORS);
    finish(batch, pop(queue), NULL, error);
}

static void fail_queue(struct batch *batch, struct queue *queue, const shardring_error *error)
{
    while (queue->head)
        fail_head(batch, queue, error);
}

/* A server may still be running what is in doubt, and a new connection could overtake that. */
static void abandon_queue(struct batch *batch, struct queue *queue)
{
    const char *shard = queue->pool->shard->name;
    shardring_error *error = NULL;

    fail(&error, SHARDRING_UNAVAILABLE,
         "the statement was not sent, since shard \"%s\" left an earlier one unanswered", shard);
    error_shard(&error, shard);
    fail_queue(batch, queue, error);
    shardring_error_free(error);
}

static void free_queues(struct batch *batch)
{
    free(batch->queues);
    free(batch->awaited);
    free(batch->sockets);
    error_clear(&batch->dead_end);
}

static bool may_share_convoy(const struct batch *batch, const shardring_statement *statement)
{
    const uint32_t kind = statement->key.kind;

    return check_statement(batch->router, statement, NULL) &&
           !(statement->flags & SHARDRING_REPLICA) && key_kind_name(kind) &&
           (batch->view->kinds & UINT32_C(1) << kind || !batch->view->kinds);
}

/* Deals the unfinished statements out by the newest view. */
static bool make_queues(struct batch *batch)
{
    const struct view *view = batch->view = router_view(batch->router);
    const size_t shards = view->map->shard_count;

    free_queues(batch);
    batch->queues = calloc(shards, sizeof *batch->queues);
    batch->awaited = calloc(shards, sizeof(struct exchange *));
    batch->sockets = calloc(shards, sizeof *batch->sockets);
    if (!batch->queues || !batch->awaited || !batch->sockets)
        return false;

    for (size_t i = 0; i < shards; i++)
        batch->queues[i] = (struct queue){.pool = view->pools[i], .stride = MAX_CONVOY};
    for (size_t i = batch->count; i-- > 0;) {
        const shardring_statement *statement = &batch->statements[i];
        struct queue *queue = &batch->queues[ring_lookup(&view->ring, statement->key.token)];
        struct entry *entry = &batch->entries[i];

        if (entry->done)
            continue;
        entry->alone = !may_share_convoy(batch, statement);
        entry->next = queue->head;
        queue->head = entry;
    }
    return true;
}

static bool view_has_changed(const struct batch *batch)
{
    return router_view(batch->router) != batch->view;
}

static bool can_send(const struct queue *queue)
{
    return queue->head && !queue->head->alone && queue->obstacle == NONE;
}

static void send_convoy(const struct batch *batch, struct queue *queue)
{
    const shardring_statement *statements[MAX_CONVOY];
    size_t count = 0;

    for (const struct entry *entry = queue->head; entry && !entry->alone && count < queue->stride;
         entry = entry->next)
        statements[count++] = statement_of(batch, entry);
    convoy_send(queue->convoy, statements, count, batch->view->map->epoch);
}

static void fail_head_in(struct batch *batch, struct queue *queue, const struct exchange *exchange)
{
    shardring_error *error = NULL;

    exchange_fail(exchange, &error);
    fail_head(batch, queue, error);
    shardring_error_free(error);
}

/* The queue's head has failed in this exchange. Either that is final, or it stays at the head. */
static void judge(struct batch *batch, struct queue *queue, const struct exchange *exchange)
{
    const bool lost = exchange->connection->broken;

    if (exchange_failed_with(exchange, STEP_ENTER, SQLSTATE_KEY_MOVED)) {
        pool_count(queue->pool, SHARDRING_REDIRECTS);
        queue->obstacle = REFUSED;
    } else if (!lost && exchange_expire_statements(exchange) && !queue->head->reprepared) {
        queue->head->reprepared = true;
    } else if (lost && convoy_was_stopped(queue->convoy) && !exchange->commit_pending &&
               exchange->failed.kind < STEP_STATEMENT) {
        queue->obstacle = UNREACHABLE;
    } else {
        fail_head_in(batch, queue, exchange);
    }
}

/* Takes what a convoy has settled off the queue. What the server skipped stays there. */
static void unload_convoy(struct batch *batch, struct queue *queue)
{
    struct convoy *convoy = queue->convoy;
    const bool stopped = convoy_was_stopped(convoy);
    size_t served = 0;

    for (size_t i = 0; i < convoy->count; i++) {
        struct exchange *exchange = &convoy->transactions[i];

        if (stopped && exchange > convoy->culprit)
            break;
        pool_count(queue->pool, SHARDRING_STATEMENTS);
        if (exchange->listened)
            fail_head_in(batch, queue, exchange);
        else if (exchange->committed)
            finish(batch, pop(queue), exchange_take_result(exchange), NULL);
        else
            judge(batch, queue, exchange);
        served += exchange->committed;
    }
    if (stopped && convoy->culprit < convoy->transactions)
        queue->obstacle = UNREACHABLE;
    if (!stopped && served < convoy->count)
        abandon_queue(batch, queue);

    const size_t stride = 2 * (convoy->culprit ? served + 1 : queue->stride);
    queue->stride = stride < MAX_CONVOY ? stride : MAX_CONVOY;
    convoy_clear(convoy);
}

static void let_go(const struct batch *batch, struct queue *queue)
{
    struct connection *connection = queue->convoy->connection;

    free(queue->convoy);
    queue->convoy = NULL;
    if (queue->obstacle == REFUSED && !view_has_changed(batch))
        refresh_and_release(batch->router, connection);
    else
        release_and_keep_up(batch->router, connection);
}

/* Keeps a queue going. Returns the exchange that it waits on, or NULL once it has let go. */
static struct exchange *advance(struct batch *batch, struct queue *queue)
{
    while (queue->convoy && convoy_advance(queue->convoy)) {
        struct connection *connection = queue->convoy->connection;

        unload_convoy(batch, queue);
        connection_rollback(connection);
        if (can_send(queue) && !connection->broken)
            send_convoy(batch, queue);
        else
            let_go(batch, queue);
    }
    return queue->convoy ? queue->convoy->current : NULL;
}

/* A queue whose pool is full waits for a later pass, if the batch holds another connection. */
static bool acquire(struct batch *batch, struct queue *queue, bool holding)
{
    const int64_t patience = holding ? BRIEFLY : batch->router->connector.config->wait_timeout;
    shardring_error *error = NULL;
    bool full = false;
    struct connection *connection = pool_acquire(queue->pool, patience, &full, &error);

    if (connection) {
        queue->convoy =
            convoy_new(connection, batch->unfinished < MAX_CONVOY ? batch->unfinished : MAX_CONVOY);
        if (queue->convoy)
            return true;
        pool_release(connection);
        fail_no_memory(&error);
    }
    if (!connection && !full)
        queue->obstacle = UNREACHABLE;
    else if (connection || !holding)
        fail_queue(batch, queue, error);
    shardring_error_free(error);
    return false;
}

/* Runs every queue as far as convoys can take it. */
static void run_pass(struct batch *batch)
{
    const size_t shards = batch->view->map->shard_count;
    bool holding = false;

    for (size_t i = 0; i < shards; i++)
        if (can_send(&batch->queues[i]))
            holding |= acquire(batch, &batch->queues[i], holding);
    for (size_t i = 0; i < shards; i++) {
        if (batch->queues[i].convoy) {
            send_convoy(batch, &batch->queues[i]);
            batch->awaited[i] = batch->queues[i].convoy->current;
        }
    }
    while (holding) {
        exchange_poll(batch->awaited, batch->sockets, shards);
        holding = false;
        for (size_t i = 0; i < shards; i++) {
            batch->awaited[i] = advance(batch, &batch->queues[i]);
            holding |= batch->awaited[i] != NULL;
        }
    }
}

/* Runs a queue's head by itself. If the obstacle stays, those behind it are spared the wait. */
static void run_alone(struct batch *batch, struct queue *queue)
{
    const enum obstacle obstacle = queue->obstacle;

    queue->obstacle = NONE;
    if (obstacle == REFUSED && batch->dead_end) {
        fail_head(batch, queue, batch->dead_end);
        return;
    }

    shardring_error *error = NULL;
    PGresult *result = shardring_run(batch->router, statement_of(batch, queue->head), &error);
    const shardring_code code = result ? SHARDRING_OK : shardring_error_code(error);
    const bool stuck =
        !view_has_changed(batch) && (code == SHARDRING_UNAVAILABLE || code == SHARDRING_MISUSE);

    finish(batch, pop(queue), result, error);
    if (code == SHARDRING_IN_DOUBT && obstacle != NONE)
        abandon_queue(batch, queue);
    else if (stuck && obstacle == UNREACHABLE)
        fail_queue(batch, queue, error);
    else if (stuck && obstacle == REFUSED)
        error_repeat(&batch->dead_end, error);
    shardring_error_free(error);
}

static bool run_queues(struct batch *batch)
{
    while (batch->unfinished > 0) {
        if ((!batch->view || view_has_changed(batch)) && !make_queues(batch))
            return false;
        run_pass(batch);
        for (size_t i = 0; i < batch->view->map->shard_count; i++) {
            struct queue *queue = &batch->queues[i];

            while (queue->head && !can_send(queue) && !view_has_changed(batch))
                run_alone(batch, queue);
        }
    }
    return true;
}

bool shardring_batch(shardring *router, const shardring_statement *statements, size_t count,
                     PGresult **results, shardring_error **errors)
{
    struct batch batch = {.router = router,
                          .statements = statements,
                          .results = results,
                          .errors = errors,
                          .count = count,
                          .unfinished = count};
    shardring_error *error = NULL;

    if (count == 0)
        return true;
    for (size_t i = 0; i < count; i++) {
        if (results)
            results[i] = NULL;
        if (errors)
            errors[i] = NULL;
    }
    if (router && statements && results) {
        router_claim(router);
        batch.entries = calloc(count, sizeof *batch.entries);
        if (!batch.entries || !run_queues(&batch))
            fail_no_memory(&error);
    } else {
        fail(&error, SHARDRING_MISUSE, "the router, the statements or the results are NULL");
    }
    for (size_t i = 0; error && errors && i < count; i++)
        if (!batch.entries || !batch.entries[i].done)
            error_repeat(&errors[i], error);

    shardring_error_free(error);
    free_queues(&batch);
    free(batch.entries);
    return batch.unfinished == 0 && !batch.failed;
}
