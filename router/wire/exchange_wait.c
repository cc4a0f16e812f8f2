/* Waiting for exchanges, and giving up on those that are late or whose connection is dead. */
#include <errno.h>

#include "router/base/clock.h"
#include "router/base/input.h"
#include "router/wire/exchange.h"
#include "router/wire/pool.h"

/* Milliseconds that a server has to report its own statement_timeout. */
enum { GRACE = 1000 };

/* Milliseconds of silence after which a statement may be waiting for an orphan. */
enum { SUSPECT_SILENCE = 500 };

/* A pooler may have no connection free for the look, so there it waits for the silence limit. */
static void schedule_look(struct exchange *exchange)
{
    const struct connection *connection = exchange->connection;

    exchange->next_look =
        clock_deadline(connection->watches && connection->direct ? SUSPECT_SILENCE : 0);
}

/* By a short probe, whose finding is ignored, so that a silent server makes no limit longer. */
static void look_if_due(struct exchange *exchange, int64_t now)
{
    const int64_t left = clock_earlier(exchange->deadline, exchange->silence_limit) - now;

    if (now < exchange->next_look)
        return;
    if (pool_take_look(exchange->connection->pool))
        connection_probe(exchange->connection, clock_earlier(left, SUSPECT_SILENCE));
    schedule_look(exchange);
}

static void restart_silence_limit(struct exchange *exchange)
{
    schedule_look(exchange);
    exchange->silence_limit = clock_deadline(exchange->connection->config->connect_timeout);
    exchange->found_idle = false;
}

static void schedule_read(struct exchange *exchange)
{
    exchange->next_read =
        clock_deadline(input_is_encrypted(exchange->connection->postgres) ? INPUT_INTERVAL : 0);
}

void exchange_set_deadline(struct exchange *exchange, int64_t deadline)
{
    exchange->deadline = deadline;
    restart_silence_limit(exchange);
    schedule_read(exchange);
}

/* One probe that finds the session idle is not enough, for its answer may be on the way. */
static bool is_dead(struct exchange *exchange, int64_t now)
{
    const struct connection *connection = exchange->connection;
    const enum probe_finding finding = connection_probe(
        connection, clock_earlier(exchange->deadline - now, connection->config->connect_timeout));
    const bool dead = finding == PROBE_SILENT || (finding == PROBE_IDLE && exchange->found_idle);

    restart_silence_limit(exchange);
    exchange->found_idle = finding == PROBE_IDLE;
    return dead && !input_is_waiting(connection->postgres);
}

static void give_up_if_late(struct exchange *exchange, int64_t now)
{
    exchange->timed_out =
        now >= exchange->deadline || (now >= exchange->silence_limit && is_dead(exchange, now));
    if (exchange->timed_out)
        exchange_abandon(exchange);
    else
        look_if_due(exchange, now);
}

void exchange_poll(struct exchange *const *exchanges, struct pollfd *sockets, size_t count)
{
    int64_t wake = NO_DEADLINE;
    struct task *task = NULL;

    for (size_t i = 0; i < count; i++) {
        struct exchange *exchange = exchanges[i];

        sockets[i] = (struct pollfd){.fd = -1};
        if (!exchange)
            continue;
        if (exchange_flush(exchange))
            return;
        task = task_running(exchange->connection->tasks);
        sockets[i].fd = PQsocket(exchange->connection->postgres);
        sockets[i].events = exchange->flushing ? POLLIN | POLLOUT : POLLIN;
        wake = clock_earlier(wake, clock_earlier(exchange->deadline, exchange->silence_limit));
        wake = clock_earlier(wake, clock_earlier(exchange->next_read, exchange->next_look));
    }

    const bool failed = task_poll(task, sockets, count, wake) < 0 && errno != EINTR;
    const int64_t now = clock_now();

    for (size_t i = 0; i < count; i++) {
        struct exchange *exchange = exchanges[i];

        if (!exchange)
            continue;
        if (failed) {
            exchange_abandon(exchange);
            continue;
        }
        if (sockets[i].revents)
            restart_silence_limit(exchange);
        if (sockets[i].revents || now >= exchange->next_read) {
            schedule_read(exchange);
            if (exchange_advance(exchange))
                continue;
        }
        /* While rows keep coming for a sink, a delay may be the sink's own. */
        if (!sockets[i].revents || !exchange->sink)
            give_up_if_late(exchange, now);
    }
}

void exchange_wait(struct exchange *exchange, int64_t deadline)
{
    struct pollfd socket;

    exchange_set_deadline(exchange, deadline);
    while (!exchange_flush(exchange))
        exchange_poll(&exchange, &socket, 1);
}

/* The server does the cancelling: PQcancel() would wait for ever on one that is frozen. */
int64_t exchange_deadline(const struct connection *connection)
{
    const int64_t timeout = connection->config->statement_timeout;

    return clock_deadline(timeout ? timeout + GRACE : 0);
}
