/*
 * The demo's application: places orders through libshardring until it gets SIGTERM. It prints each
 * order that was acknowledged on stdout, and its totals on stderr. It knows nothing about moves.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <shardring.h>

enum { REST_MICROSECONDS = 500, STRIDE = 7919 };

static volatile sig_atomic_t stopping;

static void stop(int signal)
{
    stopping = signal;
}

static double milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void report(shardring_error *error)
{
    fprintf(stderr, "writer: %s\n", shardring_error_message(error));
    shardring_error_free(error);
}

static bool place_order(shardring *router, long customer)
{
    char id[24];
    const char *values[] = {id};
    shardring_error *error = NULL;

    snprintf(id, sizeof id, "%ld", customer);
    PGresult *order = shardring_exec(router, shardring_key_int(customer),
                                     "INSERT INTO orders (customer_id, product_id) "
                                     "VALUES ($1, 1 + floor(random() * 100)) RETURNING orders",
                                     1, values, &error);
    if (!order) {
        report(error);
        return false;
    }
    puts(PQgetvalue(order, 0, 0));
    PQclear(order);
    return true;
}

int main(int argc, char **argv)
{
    long customers = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (customers <= 0) {
        fputs("usage: demo-writer CATALOG CUSTOMERS\n", stderr);
        return 2;
    }

    shardring_error *error = NULL;
    shardring *router = shardring_open(argv[1], NULL, &error);
    if (!router) {
        report(error);
        return 1;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGTERM, stop);

    long placed = 0, failed = 0;
    double slowest = 0;
    while (!stopping && failed == 0) {
        double started = milliseconds();

        if (place_order(router, 1 + placed * STRIDE % customers))
            placed++;
        else
            failed++;

        double taken = milliseconds() - started;
        slowest = taken > slowest ? taken : slowest;
        usleep(REST_MICROSECONDS);
    }
    shardring_close(router);
    fprintf(stderr, "%ld orders placed, %ld errors; the slowest took %.0f ms\n", placed, failed,
            slowest);
    return failed > 0;
}
