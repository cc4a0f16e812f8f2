/* One write to the reference tables: lock every shard, run it on the first, apply it on the rest.
 */
#include "router/api/reference.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/route/refresh.h"
#include "router/statement/check.h"
#include "router/statement/settings.h"

enum { BINARY = 1, RETRY_PAUSE = 10 /* milliseconds */ };

/* A shard that takes part, with a transaction that holds its reference lock. */
struct party {
    const char *shard;
    PGconn *connection; /* NULL once the transaction has ended */
    PGresult *standing;
};

struct round {
    shardring *router;
    const struct view *view;
    struct party *parties;
    size_t count;
    shardring_error *error;
};

enum outcome { READY, AGAIN, FAILED };

static PGresult *checked(PGconn *connection, PGresult *result, shardring_error **error)
{
    if (PQresultStatus(result) == PGRES_TUPLES_OK || PQresultStatus(result) == PGRES_COMMAND_OK)
        return result;
    if (!result && PQstatus(connection) == CONNECTION_OK)
        fail_no_memory(error);
    else
        fail_postgres(error, connection, result);
    PQclear(result);
    return NULL;
}

/* `write` is NULL, or holds the value of $1. */
static PGresult *ask(struct round *round, const struct party *party, const char *sql,
                     const PGresult *write, int format)
{
    const char *value = write ? PQgetvalue(write, 0, 0) : NULL;
    const int length = write ? PQgetlength(write, 0, 0) : 0;
    PGresult *result = checked(party->connection,
                               PQexecParams(party->connection, sql, write != NULL, NULL, &value,
                                            &length, &(int){BINARY}, format),
                               &round->error);

    if (!result)
        error_shard(&round->error, party->shard);
    return result;
}

static bool tell(struct round *round, const struct party *party, const char *sql,
                 const PGresult *write)
{
    PGresult *result = ask(round, party, sql, write, 0);
    const bool done = result != NULL;

    PQclear(result);
    return done;
}

static int64_t standing(const struct party *party, int column)
{
    return strtoll(PQgetvalue(party->standing, 0, column), NULL, 10);
}

static bool has_word(const char *words, const char *word)
{
    const size_t length = strlen(word);

    for (const char *at = words; (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

/* A joining shard takes part once the members say that it has its copy of the tables. */
static bool takes_part(const struct round *round, uint32_t index)
{
    const struct shard *shard = &round->view->shards[index];

    for (size_t i = 0; i < round->count; i++)
        if (has_word(PQgetvalue(round->parties[i].standing, 0, STANDING_FOLLOWERS), shard->name))
            return true;
    return shard->weight > 0 || ring_share(&round->view->ring, index) > 0;
}

static bool enlist(struct round *round, struct party *party)
{
    char limit[sizeof "SET LOCAL lock_timeout = -9223372036854775808"];

    /* No server can see a deadlock that spans shards. */
    snprintf(limit, sizeof limit, "SET LOCAL lock_timeout = %" PRId64,
             round->router->connector.config->wait_timeout);
    party->connection =
        shardring_begin_on(round->router, party->shard, SHARDRING_READ_COMMITTED, &round->error);
    return party->connection && tell(round, party, limit, NULL) &&
           (party->standing = ask(round, party, REFERENCE_ENTER, NULL, 0));
}

/* In the map's order, which every writer follows. */
static enum outcome lock_all(struct round *round)
{
    const struct map *map = round->view->map;

    if (!(round->parties = calloc(map->shard_count, sizeof *round->parties))) {
        fail_no_memory(&round->error);
        return FAILED;
    }
    for (uint32_t i = 0; i < map->shard_count; i++) {
        if (!takes_part(round, i))
            continue;

        struct party *party = &round->parties[round->count++];
        party->shard = map->shards[i].name;
        if (!enlist(round, party))
            return router_view(round->router) == round->view ? FAILED : AGAIN;
        if (standing(party, STANDING_REVISION) > map->revision)
            return AGAIN;
    }
    return READY;
}

static void unlock_all(struct round *round)
{
    for (size_t i = 0; i < round->count; i++) {
        shardring_rollback(round->router, round->parties[i].connection);
        PQclear(round->parties[i].standing);
    }
    free(round->parties);
    round->parties = NULL;
    round->count = 0;
}

static bool apply(struct round *round, const struct party *party, const PGresult *write)
{
    return tell(round, party, "SELECT shardring.reference_apply($1)", write) ||
           error_context(&round->error, "on shard \"%s\"", party->shard);
}

static bool commit(struct round *round, struct party *party)
{
    PGconn *connection = party->connection;

    party->connection = NULL;
    return shardring_commit(round->router, connection, &round->error);
}

bool reference_in_step(const PGresult *ahead, const PGresult *other, const char *shard,
                       bool *behind, shardring_error **error)
{
    const int64_t lag = strtoll(PQgetvalue(ahead, 0, STANDING_SERIAL), NULL, 10) -
                        strtoll(PQgetvalue(other, 0, STANDING_SERIAL), NULL, 10);

    *behind = lag == 1;
    if (*behind || strcmp(PQgetvalue(ahead, 0, STANDING_SIGNATURE),
                          PQgetvalue(other, 0, STANDING_SIGNATURE)) == 0)
        return true;
    fail(error, SHARDRING_MISUSE, "shard \"%s\" has not had the same reference writes as the rest",
         shard);
    error_detail(error, "It has had %s, and another shard %s, as after a restore from a backup.",
                 PQgetvalue(other, 0, STANDING_SERIAL), PQgetvalue(ahead, 0, STANDING_SERIAL));
    error_hint(error, "Copy the reference tables and shardring.reference to it from another "
                      "shard, as docs/reference-tables.md shows.");
    return error_shard(error, shard);
}

/* Any shard that has the last write can supply it, so it outlives the first. */
static enum outcome finish_last(struct round *round)
{
    const struct party *ahead = round->parties;
    enum outcome outcome = READY;
    PGresult *write = NULL;

    for (size_t i = 1; i < round->count; i++)
        if (standing(&round->parties[i], STANDING_SERIAL) > standing(ahead, STANDING_SERIAL))
            ahead = &round->parties[i];
    for (size_t i = 0; outcome != FAILED && i < round->count; i++) {
        struct party *party = &round->parties[i];
        bool behind = false;

        if (!reference_in_step(ahead->standing, party->standing, party->shard, &behind,
                               &round->error))
            outcome = FAILED;
        if (!behind)
            continue;
        if (!write)
            write = ask(round, ahead, "SELECT shardring.reference_last()", NULL, BINARY);
        outcome = write && apply(round, party, write) && commit(round, party) ? AGAIN : FAILED;
        if (outcome == FAILED)
            error_context(&round->error, "cannot finish an earlier reference write");
    }
    /* The doubt is not about the caller's statement, which has not run. */
    if (shardring_error_code(round->error) == SHARDRING_IN_DOUBT)
        error_recode(&round->error, SHARDRING_UNAVAILABLE);
    PQclear(write);
    return outcome;
}

/* Ends with every shard locked and up to date, by a map that none of them knows to be old. */
static bool gather(struct round *round)
{
    int64_t deadline = 0;

    for (;;) {
        round->view = router_view(round->router);

        enum outcome outcome = lock_all(round);
        if (outcome == READY)
            outcome = finish_last(round);
        if (outcome != AGAIN)
            return outcome == READY;

        unlock_all(round); /* which fetches a newer map that a shard has spoken of */
        error_clear(&round->error);
        if (!deadline) {
            deadline = clock_deadline(round->router->connector.config->wait_timeout);
        } else if (router_view(round->router) == round->view) {
            if (clock_now() >= deadline)
                return fail(&round->error, SHARDRING_UNAVAILABLE, "cannot fetch the newest map");
            poll(NULL, 0, RETRY_PAUSE);
            refresh_by_survey(round->router, round->view, NULL);
        }
    }
}

/* Runs the work on the first shard, and returns the signed write. */
static PGresult *capture(struct round *round, reference_work *work, void *context)
{
    const struct party *first = round->parties;

    if (!tell(round, first, "SELECT shardring.reference_capture()", NULL))
        return NULL;
    if (!work(context, first->connection, &round->error)) {
        error_shard(&round->error, first->shard);
        return NULL;
    }
    if (PQtransactionStatus(first->connection) == PQTRANS_IDLE) {
        fail(&round->error, SHARDRING_MISUSE, "a reference write cannot end its own transaction");
        return NULL;
    }
    /* Deferred triggers may write too. */
    return tell(round, first, "SET CONSTRAINTS ALL IMMEDIATE", NULL)
               ? ask(round, first, "SELECT shardring.reference_sign()", NULL, BINARY)
               : NULL;
}

/* The first commit is the one that counts: from then on, the write can only be finished. */
static bool spread(struct round *round, const PGresult *write)
{
    const size_t count = PQgetisnull(write, 0, 0) ? 1 : round->count;

    for (size_t i = 1; i < count; i++)
        if (!apply(round, &round->parties[i], write))
            return false;

    const bool clean = commit(round, round->parties);
    if (!clean && !error_has_sqlstate(round->error, SQLSTATE_LISTENED)) /* which has committed */
        return false;

    const char *missed = NULL;
    for (size_t i = 1; i < count; i++)
        if (!commit(round, &round->parties[i]))
            missed = round->parties[i].shard;
    if (!missed)
        return clean;
    error_context(&round->error, "the reference write is committed, but shard \"%s\" may lack it",
                  missed);
    error_hint(
        &round->error,
        "Do not repeat it. The next reference write finishes it, as does `shardctl resume`.");
    return error_recode(&round->error, SHARDRING_IN_DOUBT);
}

bool reference_write(shardring *router, reference_work *work, void *context,
                     shardring_error **error)
{
    struct round round = {.router = router};
    PGresult *write = gather(&round) ? capture(&round, work, context) : NULL;
    const bool done = write && spread(&round, write);

    PQclear(write);
    unlock_all(&round);
    if (error_has_sqlstate(round.error, "55P03") &&
        shardring_error_code(round.error) == SHARDRING_SQL)
        error_recode(&round.error, SHARDRING_TIMEOUT);
    return done || error_pass(error, round.error);
}

struct call {
    const shardring_statement *statement;
    PGresult *result;
};

static bool run_statement(void *context, PGconn *connection, shardring_error **error)
{
    struct call *call = context;
    const shardring_statement *statement = call->statement;

    if (!settings_apply(connection, statement->settings, error))
        return false;
    call->result = checked(connection,
                           PQexecParams(connection, statement->sql, statement->count,
                                        statement->types, statement->values, statement->lengths,
                                        statement->formats, statement->result_format),
                           error);
    return call->result != NULL;
}

PGresult *shardring_write_reference(shardring *router, const shardring_statement *statement,
                                    shardring_error **error)
{
    struct call call = {statement, NULL};

    if (!check_statement(router, statement, error))
        return NULL;
    if (statement->flags & ~(unsigned)SHARDRING_READ_COMMITTED)
        fail(error, SHARDRING_MISUSE, "a reference write takes no flag but READ_COMMITTED");
    else if (reference_write(router, run_statement, &call, error))
        return call.result;
    PQclear(call.result);
    return NULL;
}
