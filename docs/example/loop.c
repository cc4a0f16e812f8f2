/*
 * The router in a libuv loop. At each tick of a timer, twenty customers get a cent of credit,
 * except those whose last call has not finished. SIGINT ends it.
 */
#include <shardring.h>
#include <signal.h>
#include <stdio.h>
#include <uv.h>

enum { CUSTOMERS = 20, TICK_MS = 50 };

struct customer {
    bool is_waiting;
};

struct server {
    shardring_calls *calls;
    uv_poll_t watcher;
    uv_timer_t timer;
    uv_signal_t interrupt;
    struct customer customers[CUSTOMERS];
    long waiting, paid, failed;
    bool is_stopping;
};

static void note_failure(struct server *server, shardring_error *error)
{
    fprintf(stderr, "%s\n", shardring_error_message(error));
    shardring_error_free(error);
    server->failed++;
}

static void pay(struct server *server, int id, struct customer *customer)
{
    char text[12]; /* the statement is copied, so this need not last */
    const char *values[] = {text};
    const shardring_statement statement = {
        .key = shardring_key_int(id),
        .sql = "UPDATE customers SET credit = credit + 1 WHERE customer_id = $1",
        .count = 1,
        .values = values};
    shardring_error *error = NULL;

    snprintf(text, sizeof text, "%d", id);
    customer->is_waiting = shardring_calls_start(server->calls, &statement, customer, &error);
    if (customer->is_waiting)
        server->waiting++;
    else
        note_failure(server, error);
}

/* The loop ends when it has nothing left to watch. */
static void stop_if_done(struct server *server)
{
    if (server->is_stopping && server->waiting == 0)
        uv_close((uv_handle_t *)&server->watcher, NULL);
}

static void on_tick(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;

    for (int i = 0; i < CUSTOMERS; i++)
        if (!server->customers[i].is_waiting)
            pay(server, i + 1, &server->customers[i]);
}

static void on_readable(uv_poll_t *watcher, int status, int events)
{
    struct server *server = watcher->loop->data;
    void *context;
    PGresult *result;
    shardring_error *error;

    (void)status, (void)events;
    shardring_calls_advance(server->calls);
    while (shardring_calls_collect(server->calls, &context, &result, &error)) {
        struct customer *customer = context;

        customer->is_waiting = false;
        server->waiting--;
        if (result)
            server->paid++;
        else
            note_failure(server, error);
        PQclear(result);
    }
    stop_if_done(server);
}

static void on_interrupt(uv_signal_t *interrupt, int number)
{
    struct server *server = interrupt->loop->data;

    (void)number;
    uv_close((uv_handle_t *)&server->timer, NULL);
    uv_close((uv_handle_t *)interrupt, NULL);
    server->is_stopping = true;
    stop_if_done(server);
}

static void serve(struct server *server, uv_loop_t *loop)
{
    loop->data = server;
    uv_poll_init(loop, &server->watcher, shardring_calls_fd(server->calls));
    uv_poll_start(&server->watcher, UV_READABLE, on_readable);
    uv_timer_init(loop, &server->timer);
    uv_timer_start(&server->timer, on_tick, 0, TICK_MS);
    uv_signal_init(loop, &server->interrupt);
    uv_signal_start(&server->interrupt, on_interrupt, SIGINT);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
}

int main(void)
{
    struct server server = {0};
    shardring_error *error = NULL;
    shardring *router = shardring_open(NULL, NULL, &error);

    if (router && (server.calls = shardring_calls_new(router, &error)))
        serve(&server, uv_default_loop());
    else
        note_failure(&server, error);
    shardring_calls_free(server.calls);
    shardring_close(router);
    printf("%ld paid, %ld failed\n", server.paid, server.failed);
    return server.failed > 0;
}
