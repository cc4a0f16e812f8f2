/*
 * One client that runs a statement for key after key, and prints its statements a second and its
 * longest wait in milliseconds. It stops after SECONDS, or at SIGTERM. With RATE, it pauses so
 * as to run no more statements a second than that.
 *   bench-client routed|batched CATALOG SQL SECONDS [RATE] < KEYS
 *   bench-client prepared|unprepared DSN SQL SECONDS [RATE] < KEYS
 */
#include <shardring.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/bench/stopwatch.h"

enum { MAX_KEYS = 100 * 1000, BATCH = 100, WARM_UP = 200 };

struct client {
    const char *sql;
    shardring *router;
    PGconn *connection;
    char keys[MAX_KEYS][24];
    size_t key_count, next;
};

static volatile sig_atomic_t stopped;

static void stop(int signal_number)
{
    stopped = signal_number;
}

static _Noreturn void give_up(const char *message)
{
    fprintf(stderr, "bench-client: %s\n", message);
    _Exit(1);
}

static const char *next_key(struct client *client)
{
    return client->keys[client->next++ % client->key_count];
}

/* A statement that found no row would be quick for the wrong reason. */
static int check(PGresult *result, const shardring_error *error)
{
    if (strcmp(PQcmdTuples(result), "1") != 0)
        give_up(error ? shardring_error_message(error) : "a statement did not find its one row");
    PQclear(result);
    return 1;
}

static int run_routed(struct client *client)
{
    const char *key = next_key(client);
    shardring_error *error = NULL;
    PGresult *result = shardring_exec(client->router, shardring_key_int(strtoll(key, NULL, 10)),
                                      client->sql, 1, &key, &error);

    return check(result, error);
}

static int run_batched(struct client *client)
{
    const char *keys[BATCH];
    shardring_statement statements[BATCH];
    PGresult *results[BATCH];

    for (size_t i = 0; i < BATCH; i++) {
        keys[i] = next_key(client);
        statements[i] = (shardring_statement){.key = shardring_key_int(strtoll(keys[i], NULL, 10)),
                                              .sql = client->sql,
                                              .count = 1,
                                              .values = &keys[i]};
    }
    if (!shardring_batch(client->router, statements, BATCH, results, NULL))
        give_up("a batch failed");
    for (size_t i = 0; i < BATCH; i++)
        check(results[i], NULL);
    return BATCH;
}

static int run_prepared(struct client *client)
{
    const char *key = next_key(client);

    return check(PQexecPrepared(client->connection, "work", 1, &key, NULL, NULL, 0), NULL);
}

static int run_unprepared(struct client *client)
{
    const char *key = next_key(client);

    return check(PQexecParams(client->connection, client->sql, 1, NULL, &key, NULL, NULL, 0), NULL);
}

typedef int way(struct client *client);

static way *open_way(struct client *client, const char *name, const char *place)
{
    shardring_error *error = NULL;

    if (strcmp(name, "routed") == 0 || strcmp(name, "batched") == 0) {
        client->router = shardring_open(place, NULL, &error);
        if (!client->router)
            give_up(shardring_error_message(error));
        return strcmp(name, "routed") == 0 ? run_routed : run_batched;
    }
    client->connection = PQconnectdb(place);
    if (PQstatus(client->connection) != CONNECTION_OK)
        give_up(PQerrorMessage(client->connection));
    if (strcmp(name, "unprepared") == 0)
        return run_unprepared;
    PQclear(PQprepare(client->connection, "work", client->sql, 1, NULL));
    return run_prepared;
}

int main(int count, char **words)
{
    static struct client client;

    while (client.key_count < MAX_KEYS && scanf("%23s", client.keys[client.key_count]) == 1)
        client.key_count++;
    if (count < 5 || count > 6 || client.key_count == 0)
        return 2;
    client.sql = words[3];
    client.next = (size_t)getpid() * 7919; /* away from other clients' keys */
    signal(SIGTERM, stop);

    way *const run = open_way(&client, words[1], words[2]);
    for (int done = 0; done < WARM_UP;)
        done += run(&client);

    const double began = seconds_now(), end = began + strtod(words[4], NULL);
    const double interval = count == 6 ? 1 / strtod(words[5], NULL) : 0;
    double now = began, longest = 0, statements = 0;
    while (now < end && !stopped) {
        const double before = now;

        statements += run(&client);
        now = seconds_now();
        longest = now - before > longest ? now - before : longest;
        if (now < before + interval) {
            usleep((useconds_t)((before + interval - now) * 1e6));
            now = seconds_now();
        }
    }
    printf("%f %f\n", statements / (now - began), longest * 1000);
    shardring_close(client.router);
    PQfinish(client.connection);
    return 0;
}
