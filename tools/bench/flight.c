/*
 * Keeps 64 statements in flight on one router, and prints how many finish in a second. They come
 * from one thread through a set of calls, or from 64 threads that block.
 *   bench-flight loop|threads CATALOG SQL SECONDS < KEYS
 */
#include <poll.h>
#include <pthread.h>
#include <shardring.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/stopwatch.h"

enum { KEY_SIZE = 24, MAX_KEYS = 100 * 1000, IN_FLIGHT = 64 };

/* Seconds, for the logins. */
static const double warm_up = 0.4;

struct flight {
    shardring *router;
    const char *sql;
    char keys[MAX_KEYS][KEY_SIZE];
    const char *values[MAX_KEYS];
    size_t key_count;
    double begin, end;
    _Atomic size_t started, counted;
};

static _Noreturn void give_up(const char *message)
{
    fprintf(stderr, "bench-flight: %s\n", message);
    _Exit(1);
}

static shardring_statement next_statement(struct flight *flight)
{
    const char *const *key = &flight->values[flight->started++ % flight->key_count];

    return (shardring_statement){.key = shardring_key_int(strtoll(*key, NULL, 10)),
                                 .sql = flight->sql,
                                 .count = 1,
                                 .values = key};
}

/* Returns whether there is time for another. */
static bool count(struct flight *flight, PGresult *result, const shardring_error *error)
{
    const double now = seconds_now();

    if (PQntuples(result) != 1)
        give_up(error ? shardring_error_message(error) : "a statement did not find its one row");
    PQclear(result);
    flight->counted += now >= flight->begin && now < flight->end;
    return now < flight->end;
}

static void *block(void *argument)
{
    struct flight *flight = argument;

    for (bool more = true; more;) {
        const shardring_statement statement = next_statement(flight);
        shardring_error *error = NULL;
        PGresult *result = shardring_run(flight->router, &statement, &error);

        more = count(flight, result, error);
    }
    return NULL;
}

static void run_threads(struct flight *flight)
{
    pthread_t threads[IN_FLIGHT];

    for (size_t i = 0; i < IN_FLIGHT; i++)
        if (pthread_create(&threads[i], NULL, block, flight) != 0)
            give_up("cannot start a thread");
    for (size_t i = 0; i < IN_FLIGHT; i++)
        pthread_join(threads[i], NULL);
}

static void run_loop(struct flight *flight)
{
    shardring_error *error = NULL;
    shardring_calls *calls = shardring_calls_new(flight->router, &error);
    struct pollfd ready = {.fd = shardring_calls_fd(calls), .events = POLLIN};
    size_t running = 0;

    if (!calls)
        give_up(shardring_error_message(error));
    for (bool more = true; more;) {
        for (; running < IN_FLIGHT; running++) {
            const shardring_statement statement = next_statement(flight);

            if (!shardring_calls_start(calls, &statement, NULL, &error))
                give_up(shardring_error_message(error));
        }
        poll(&ready, 1, -1);
        shardring_calls_advance(calls);
        for (PGresult *result; shardring_calls_collect(calls, NULL, &result, &error); running--)
            more = count(flight, result, error);
    }
    shardring_calls_free(calls);
}

int main(int word_count, char **words)
{
    static struct flight flight;
    shardring_error *error = NULL;

    for (size_t i = 0; i < MAX_KEYS && scanf("%23s", flight.keys[i]) == 1; i++)
        flight.values[flight.key_count++] = flight.keys[i];
    if (word_count != 5 || flight.key_count == 0)
        return 2;
    if (!(flight.router = shardring_open(words[2], NULL, &error)))
        give_up(shardring_error_message(error));
    flight.sql = words[3];
    flight.begin = seconds_now() + warm_up;
    flight.end = flight.begin + strtod(words[4], NULL);
    (strcmp(words[1], "loop") == 0 ? run_loop : run_threads)(&flight);
    printf("%f\n", (double)flight.counted / (flight.end - flight.begin));
    shardring_close(flight.router);
    return 0;
}
