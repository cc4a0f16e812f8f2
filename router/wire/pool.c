/* Handing out connections in turn, and failing at once while a server is known to be down. */
#include "router/wire/pool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/base/input.h"
#include "router/base/text.h"
#include "router/login/connect.h"

/* Milliseconds. A quicker failure than SLOW_FAILURE is cheap enough for each caller to have. */
enum { SLOW_FAILURE = 100, RETRY_INTERVAL = 1000, LOOK_INTERVAL = 1000 };

/* A place is handed straight to the oldest waiter, so that busy threads cannot starve it. */
struct waiter {
    struct list_link link;
    struct task *task; /* or NULL for a thread, which waits for `wake` */
    pthread_cond_t wake;
    bool served;
    struct connection *connection; /* NULL if the place is empty */
};

static size_t replica_count(const struct pool *pool)
{
    return pool == pool->primary ? pool->shard->replica_count : 0;
}

static void shard_free(struct shard *shard)
{
    if (!shard)
        return;
    for (size_t i = 0; i < shard->replica_count; i++)
        free(shard->replicas[i]);
    free(shard->replicas);
    free(shard->address);
    free(shard->user);
    free(shard);
}

static struct shard *shard_copy(const struct shard *shard, struct shard_record *record)
{
    struct shard *copy = calloc(1, sizeof *copy);
    bool ok =
        copy && text_set(&copy->address, shard->address) && text_set(&copy->user, shard->user);

    for (size_t i = 0; ok && i < shard->replica_count; i++)
        ok = map_add_replica(copy, shard->replicas[i]);
    if (!ok) {
        shard_free(copy);
        return NULL;
    }
    copy->name = record->name;
    return copy;
}

/* A replica's pool, or with NULL the second pool. */
static struct pool *add_to(struct pool *primary, const char *replica)
{
    struct pool *pool = malloc(sizeof *pool);

    if (pool)
        *pool = (struct pool){.connector = primary->connector,
                              .shard = primary->shard,
                              .record = primary->record,
                              .primary = primary,
                              .replica = replica,
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    return pool;
}

struct pool *pool_new(const struct connector *connector, const struct shard *shard,
                      struct shard_record *record)
{
    struct shard *copy = shard_copy(shard, record);
    struct pool *pool =
        copy ? calloc(1, sizeof *pool + shard->replica_count * sizeof(struct pool *)) : NULL;

    if (!pool) {
        shard_free(copy);
        return NULL;
    }
    *pool = (struct pool){.connector = connector,
                          .shard = copy,
                          .record = record,
                          .primary = pool,
                          .lock = PTHREAD_MUTEX_INITIALIZER};

    bool ok = (pool->second = add_to(pool, NULL)) != NULL;
    for (size_t i = 0; ok && i < copy->replica_count; i++)
        ok = (pool->replicas[i] = add_to(pool, copy->replicas[i])) != NULL;
    if (ok)
        return pool;
    pool_free(pool);
    return NULL;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    for (size_t i = 0; i < replica_count(pool); i++)
        pool_free(pool->replicas[i]);
    pool_free(pool->second);
    while (pool->connections) {
        struct connection *connection = pool->connections;

        pool->connections = connection->next;
        connection->broken |= PQtransactionStatus(connection->postgres) == PQTRANS_ACTIVE;
        connection_close(connection);
    }
    shardring_error_free(pool->outage);
    pthread_mutex_destroy(&pool->lock);
    if (pool == pool->primary)
        shard_free(pool->shard);
    free(pool);
}

/* These three are called with the lock held. */
static void wait_as_thread(struct pool *pool, struct waiter *waiter, int64_t deadline)
{
    const struct timespec until = clock_timespec(deadline);
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&waiter->wake, &attributes);
    pthread_condattr_destroy(&attributes);
    for (int problem = 0; !waiter->served && !problem;)
        problem = deadline != NO_DEADLINE
                      ? pthread_cond_timedwait(&waiter->wake, &pool->lock, &until)
                      : pthread_cond_wait(&waiter->wake, &pool->lock);
    pthread_cond_destroy(&waiter->wake);
}

static void wait_as_task(struct pool *pool, const struct waiter *waiter, int64_t deadline)
{
    for (bool in_time = true; !waiter->served && in_time;) {
        pthread_mutex_unlock(&pool->lock);
        in_time = task_pause(waiter->task, deadline);
        pthread_mutex_lock(&pool->lock);
    }
}

static bool wait_for_place(struct pool *pool, int64_t timeout, struct connection **connection)
{
    struct waiter waiter = {.task = connector_task(pool->connector)};

    pool_count(pool, SHARDRING_WAITS);
    list_append(&pool->waiters, &waiter.link, &waiter);
    if (waiter.task)
        wait_as_task(pool, &waiter, clock_deadline(timeout));
    else
        wait_as_thread(pool, &waiter, clock_deadline(timeout));
    list_remove(&pool->waiters, &waiter.link);

    *connection = waiter.connection;
    return waiter.served;
}

/* A place is the right to one connection. It may come with one that is open already. */
static bool take_place(struct pool *pool, int64_t timeout, struct connection **connection)
{
    bool taken = true;

    pthread_mutex_lock(&pool->lock);
    *connection = pool->idle;
    if (pool->idle)
        pool->idle = pool->idle->next_idle;
    else if (pool->places_taken < pool->connector->config->pool_size)
        pool->places_taken++;
    else
        taken = wait_for_place(pool, timeout, connection);
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

/* Returns false, having done nothing, if the pool is retired and will not keep the connection. */
static bool leave_place(struct pool *pool, struct connection *connection)
{
    bool left = true;

    pthread_mutex_lock(&pool->lock);
    struct waiter *waiter = list_first(&pool->waiters);
    while (waiter && waiter->served)
        waiter = list_next(&waiter->link);

    if (waiter) {
        waiter->served = true;
        waiter->connection = connection;
        if (waiter->task)
            task_wake(waiter->task);
        else
            pthread_cond_signal(&waiter->wake);
    } else if (!connection) {
        pool->places_taken--;
    } else if (pool->retired) {
        left = false;
    } else {
        connection->next_idle = pool->idle;
        pool->idle = connection;
    }
    pthread_mutex_unlock(&pool->lock);
    return left;
}

/* The caller keeps its place. */
static void discard(struct pool *pool, struct connection *connection)
{
    pthread_mutex_lock(&pool->lock);
    struct connection **link = &pool->connections;
    while (*link != connection)
        link = &(*link)->next;
    *link = connection->next;
    pthread_mutex_unlock(&pool->lock);
    connection_close(connection);
}

static bool may_connect(struct pool *pool, shardring_error **error)
{
    pthread_mutex_lock(&pool->lock);
    const bool allowed = !pool->outage || clock_now() >= pool->next_retry;
    if (!allowed)
        error_repeat(error, pool->outage);
    else if (pool->outage)
        pool->next_retry = NO_DEADLINE; /* until this login has ended */
    pthread_mutex_unlock(&pool->lock);
    return allowed;
}

static struct connection *fill_place(struct pool *pool, shardring_error **error)
{
    if (!may_connect(pool, error))
        return NULL;

    const int64_t start = clock_now();
    shardring_error *cause = NULL;
    struct connection *connection = connection_open(pool, &cause);
    const int64_t now = clock_now();

    /* No statement has been sent, so a login that timed out is just one more that failed. */
    if (shardring_error_code(cause) == SHARDRING_TIMEOUT)
        error_recode(&cause, SHARDRING_UNAVAILABLE);

    /* A login that was cut short shows neither that the server is up, nor that it is down. */
    const bool cut_short = !connection && task_is_cancelled(connector_task(pool->connector));

    pthread_mutex_lock(&pool->lock);
    if (!cut_short)
        error_clear(&pool->outage);
    if (connection) {
        connection->next = pool->connections;
        pool->connections = connection;
    } else if (cut_short) {
        pool->next_retry = now;
    } else if (now - start >= SLOW_FAILURE &&
               shardring_error_code(cause) == SHARDRING_UNAVAILABLE &&
               !error_has_sqlstate(cause, SQLSTATE_LOGIN_REFUSED)) {
        error_repeat(&pool->outage, cause);
        pool->next_retry = now + (now - start < RETRY_INTERVAL ? now - start : RETRY_INTERVAL);
    }
    pthread_mutex_unlock(&pool->lock);

    if (!connection) {
        connector_log(pool->connector, SHARDRING_LOG_WARNING, pool->shard->name, "%s%s",
                      pool->replica ? "replica: " : "", shardring_error_message(cause));
        error_pass(error, cause);
    }
    return connection;
}

/* A cancelled call does so. Otherwise each one in a queue would start a login, and drop it. */
static void pass_place_on(struct pool *pool, struct connection *connection)
{
    if (connection)
        pool_release(connection);
    else
        leave_place(pool, NULL);
}

struct connection *pool_acquire_for_map(struct pool *pool, int64_t timeout, bool *full,
                                        shardring_error **error)
{
    struct connection *connection = NULL;

    *full = !take_place(pool, timeout, &connection);
    if (!*full && task_is_cancelled(connector_task(pool->connector))) {
        pass_place_on(pool, connection);
        *full = true;
    }
    if (*full) {
        fail(error, SHARDRING_TIMEOUT, "no connection to shard \"%s\" came free in %" PRId64 " ms",
             pool->shard->name, timeout);
        error_hint(error, "End each transaction that you begin, or raise pool_size.");
        pool_explain_wait(pool, error);
        error_shard(error, pool->shard->name);
        return NULL;
    }
    /* Input on an idle connection means that the server closed it. A commit would be in doubt. */
    if (connection && input_is_waiting(connection->postgres)) {
        discard(pool, connection);
        connection = NULL;
    }
    if (!connection)
        connection = fill_place(pool, error);
    if (!connection)
        leave_place(pool, NULL);
    return connection;
}

struct connection *pool_acquire(struct pool *pool, int64_t timeout, bool *full,
                                shardring_error **error)
{
    struct connection *connection = pool_acquire_for_map(pool, timeout, full, error);

    /* A process that has been restarted first clears up after itself. */
    if (connection && connection->saw_prepared) {
        connection->saw_prepared = false;
        pool_resolve(pool);
    }
    if (!connection || !connection->outdated)
        return connection;
    pool->outdated = true;
    pool_release(connection);
    fail(error, SHARDRING_MISUSE, "shard \"%s\" was set up by an older version of shardring",
         pool->shard->name);
    error_hint(error, "Run shardctl upgrade.");
    error_shard(error, pool->shard->name);
    return NULL;
}

void pool_release(struct connection *connection)
{
    struct pool *pool = connection->pool;

    connection_rollback(connection);
    connection->reused = true;
    if (connection->broken || connection->outdated || !leave_place(pool, connection)) {
        discard(pool, connection);
        leave_place(pool, NULL);
    }
}

bool pool_has_outage(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    const bool down = pool->outage != NULL;
    pthread_mutex_unlock(&pool->lock);
    return down;
}

static bool take_turn(_Atomic int64_t *next, int64_t interval)
{
    const int64_t now = clock_now();
    int64_t due = atomic_load(next);

    return now >= due && atomic_compare_exchange_strong(next, &due, now + interval);
}

bool pool_take_look(struct pool *pool)
{
    return take_turn(&pool->next_look, LOOK_INTERVAL);
}

#define FOREIGN_ORPHAN_FIX "Run `shardctl resolve`, or a router of that role."

void pool_note_foreign_orphan(struct pool *pool, const char *gid, const char *role)
{
    enum { WARNING_INTERVAL = 60000 };

    pool->has_foreign_orphan = true;
    if (take_turn(&pool->next_warning, WARNING_INTERVAL))
        connector_log(pool->connector, SHARDRING_LOG_WARNING, pool->shard->name,
                      "cannot finish the prepared transaction %s of role \"%s\", which keeps its "
                      "locks. " FOREIGN_ORPHAN_FIX,
                      gid, role);
}

void pool_explain_wait(const struct pool *pool, shardring_error **error)
{
    if (error && pool && pool->primary->has_foreign_orphan &&
        (shardring_error_code(*error) == SHARDRING_TIMEOUT ||
         error_has_sqlstate(*error, SQLSTATE_LOCK_TIMEOUT) ||
         error_has_sqlstate(*error, SQLSTATE_CANCELLED)) &&
        !strstr(shardring_error_hint(*error), FOREIGN_ORPHAN_FIX))
        error_add_hint(error, "Another role has left a prepared transaction on that shard, which "
                              "keeps its locks. " FOREIGN_ORPHAN_FIX);
}

void pool_retire(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct connection *idle = pool->idle;
    pool->idle = NULL;
    pool->retired = true;
    pthread_mutex_unlock(&pool->lock);

    while (idle) {
        struct connection *next = idle->next_idle;

        discard(pool, idle);
        leave_place(pool, NULL);
        idle = next;
    }
    for (size_t i = 0; i < replica_count(pool); i++)
        pool_retire(pool->replicas[i]);
    if (pool->second)
        pool_retire(pool->second);
}

/*
 * What another of the parent's threads was working on at the fork may be half changed. It is
 * leaked rather than freed: a connection in use, or the whole pool's if the lock was held.
 */
void pool_after_fork(struct pool *pool)
{
    if (pthread_mutex_trylock(&pool->lock) == 0) {
        for (struct connection *each = pool->connections; each; each = each->next)
            each->broken = !connection_disown(each);
        while (pool->idle) {
            struct connection *idle = pool->idle;

            pool->idle = idle->next_idle;
            if (!idle->broken)
                connection_close(idle);
        }
        shardring_error_free(pool->outage);
        pthread_mutex_unlock(&pool->lock);
    }
    *pool = (struct pool){.connector = pool->connector,
                          .shard = pool->shard,
                          .record = pool->record,
                          .views = pool->views,
                          .next = pool->next,
                          .primary = pool->primary,
                          .second = pool->second,
                          .replica = pool->replica,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .retired = pool->retired};
    for (size_t i = 0; i < replica_count(pool); i++)
        pool_after_fork(pool->replicas[i]);
    if (pool->second)
        pool_after_fork(pool->second);
}
