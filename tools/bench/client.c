/*
 * One client that runs a statement for key after key, and prints its statements a second and its
 * longest wait in milliseconds. It stops after SECONDS, or at SIGTERM. With RATE, it pauses so
 * as to run no more statements a second than that.
 *   bench-client routed|batched CATALOG SQL SECONDS [RATE] < KEYS
 *   bench-client prepared|unprepared DSN SQL SECONDS [RATE] < KEYS
 * Four more ways take a catalog. `fresh` gives the statement a new text as $2, and `find` looks up
 * each key as a value of the index SQL. `atomic` and `apart` run the statement for two keys, in one
 * transaction or in two.
 *
 * Two ways run a query that has no key, and print its last answer after the figures.
 *   bench-client query DSN SQL SECONDS
 *   bench-client merge CATALOG 'FIRST; SECOND' SECONDS
 */
#include <shardring.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/bench/stopwatch.h"

enum { KEY_SIZE = 24, MAX_KEYS = 100 * 1000, BATCH = 100, WARM_UP = 200 };

/* A query's warm-up ends at either limit. PL/pgSQL plans a statement afresh five times. */
enum { QUERY_WARM_UP = 7, QUERY_WARM_UP_MS = 300 };

struct client {
    const char *sql, *second_sql;
    shardring *router;
    PGconn *connection;
    PGresult *answer;
    char keys[MAX_KEYS][KEY_SIZE];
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
    if (client->key_count == 0)
        give_up("there are no keys");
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

static shardring_key key_of(const char *text)
{
    return shardring_key_int(strtoll(text, NULL, 10));
}

static int exec(const struct client *client, int count, const char *const *values)
{
    shardring_error *error = NULL;
    PGresult *result =
        shardring_exec(client->router, key_of(values[0]), client->sql, count, values, &error);

    return check(result, error);
}

static int run_routed(struct client *client)
{
    return exec(client, 1, (const char *[]){next_key(client)});
}

static int run_fresh(struct client *client)
{
    char text[2 * KEY_SIZE];

    snprintf(text, sizeof text, "%zu@%d.example", client->next, getpid());
    return exec(client, 2, (const char *[]){next_key(client), text});
}

static int run_find(struct client *client)
{
    const char *value = next_key(client);
    shardring_error *error = NULL;
    shardring_key key;
    bool found = false;

    if (!shardring_find(client->router, client->sql, 1, &value, &key, &found, &error) || !found)
        give_up(error ? shardring_error_message(error) : "a value was not found");
    return 1;
}

static void run_on(const struct client *client, PGconn *connection, const char *key)
{
    check(PQexecParams(connection, client->sql, 1, NULL, &key, NULL, NULL, 0), NULL);
}

static int run_atomic(struct client *client)
{
    const char *one = next_key(client), *other = next_key(client);
    const shardring_key keys[] = {key_of(one), key_of(other)};
    shardring_error *error = NULL;
    shardring_transaction *both = shardring_begin_many(client->router, keys, 2, 0, &error);

    if (!both)
        give_up(shardring_error_message(error));
    if (shardring_connection(both, keys[0]) == shardring_connection(both, keys[1]))
        give_up("two keys in a row are on one shard");
    run_on(client, shardring_connection(both, keys[0]), one);
    run_on(client, shardring_connection(both, keys[1]), other);
    if (!shardring_commit_many(client->router, both, &error))
        give_up(shardring_error_message(error));
    return 1;
}

static int run_apart(struct client *client)
{
    for (int i = 0; i < 2; i++) {
        const char *key = next_key(client);
        shardring_error *error = NULL;
        PGconn *connection = shardring_begin(client->router, key_of(key), 0, &error);

        if (connection)
            run_on(client, connection, key);
        if (!connection || !shardring_commit(client->router, connection, &error))
            give_up(shardring_error_message(error));
    }
    return 1;
}

static int run_batched(struct client *client)
{
    const char *keys[BATCH];
    shardring_statement statements[BATCH];
    PGresult *results[BATCH];

    for (size_t i = 0; i < BATCH; i++) {
        keys[i] = next_key(client);
        statements[i] = (shardring_statement){
            .key = key_of(keys[i]), .sql = client->sql, .count = 1, .values = &keys[i]};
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

static int keep_answer(struct client *client, PGresult *answer)
{
    if (PQresultStatus(answer) != PGRES_TUPLES_OK)
        give_up(PQresultErrorMessage(answer));
    PQclear(client->answer);
    client->answer = answer;
    return 1;
}

static int run_query(struct client *client)
{
    return keep_answer(client, PQexec(client->connection, client->sql));
}

static int run_merge(struct client *client)
{
    const shardring_statement first = {.sql = client->sql};
    shardring_error *error = NULL;
    PGresult *answer = shardring_merge(client->router, &first, client->second_sql, &error);

    if (!answer)
        give_up(shardring_error_message(error));
    return keep_answer(client, answer);
}

static void print_answer(const PGresult *answer)
{
    for (int row = 0; row < PQntuples(answer); row++)
        for (int column = 0; column < PQnfields(answer); column++)
            printf("%s%c", PQgetvalue(answer, row, column),
                   column + 1 < PQnfields(answer) ? '|' : '\n');
}

typedef int way(struct client *client);

static way *open_way(struct client *client, const char *name, const char *place)
{
    static const struct {
        const char *name;
        way *run;
    } routed[] = {{"routed", run_routed}, {"batched", run_batched}, {"fresh", run_fresh},
                  {"find", run_find},     {"atomic", run_atomic},   {"apart", run_apart},
                  {"merge", run_merge}};
    shardring_error *error = NULL;

    for (size_t i = 0; i < sizeof routed / sizeof *routed; i++) {
        if (strcmp(name, routed[i].name) != 0)
            continue;
        if (!(client->router = shardring_open(place, NULL, &error)))
            give_up(shardring_error_message(error));
        return routed[i].run;
    }
    client->connection = PQconnectdb(place);
    if (PQstatus(client->connection) != CONNECTION_OK)
        give_up(PQerrorMessage(client->connection));
    if (strcmp(name, "unprepared") == 0)
        return run_unprepared;
    if (strcmp(name, "query") == 0)
        return run_query;
    PQclear(PQprepare(client->connection, "work", client->sql, 1, NULL));
    return run_prepared;
}

static void warm_up(struct client *client, way *run)
{
    const double end = seconds_now() + QUERY_WARM_UP_MS / 1e3;

    for (int done = 0; done < WARM_UP;) {
        done += run(client);
        if (client->answer && (done == QUERY_WARM_UP || seconds_now() > end))
            return;
    }
}

int main(int count, char **words)
{
    static struct client client;

    while (client.key_count < MAX_KEYS && scanf("%23s", client.keys[client.key_count]) == 1)
        client.key_count++;
    if (count < 5 || count > 6)
        return 2;
    client.sql = strcmp(words[1], "merge") == 0 ? strsep(&words[3], ";") : words[3];
    client.second_sql = words[3];
    client.next = (size_t)getpid() * 7919; /* away from other clients' keys */
    signal(SIGTERM, stop);

    way *const run = open_way(&client, words[1], words[2]);
    warm_up(&client, run);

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
    print_answer(client.answer);
    PQclear(client.answer);
    shardring_close(client.router);
    PQfinish(client.connection);
    return 0;
}
