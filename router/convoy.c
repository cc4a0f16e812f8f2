/* Lining transactions up on one connection, and sharing the answers out among them. */
#include "router/convoy.h"

#include <stdlib.h>
#include <string.h>

#include "router/call.h"

/* libpq copies what it is to send, and all that it has is in doubt if the connection is lost. */
enum { ENOUGH_BYTES = 1 << 20 };

enum { STEPS_TO_MAKE_ROOM = 2 };

struct slots {
    struct prepared *begin, *statement, *commit;
};

struct convoy *convoy_new(struct connection *connection, size_t capacity)
{
    const size_t reservations = 2 * capacity + 2;
    const size_t exchanges = reservations * STEPS_TO_MAKE_ROOM / MAX_STEPS + 1 + capacity + 1;
    struct convoy *convoy = malloc(sizeof *convoy + exchanges * sizeof(struct exchange));

    if (convoy)
        *convoy = (struct convoy){.connection = connection, .end = convoy->exchanges};
    return convoy;
}

static struct exchange *add_exchange(struct convoy *convoy)
{
    *convoy->end = (struct exchange){.connection = convoy->connection};
    return convoy->end++;
}

static struct prepared *reserve(struct convoy *convoy, const shardring_statement *statement)
{
    if (convoy->end[-1].sent + STEPS_TO_MAKE_ROOM > MAX_STEPS)
        add_exchange(convoy);
    return exchange_reserve(convoy->end - 1, statement);
}

/* A utility statement might be a DEALLOCATE ALL, so its COMMIT is not a prepared one. */
static struct slots reserve_slots(struct convoy *convoy, const shardring_statement *statement)
{
    const shardring_statement begin = {.sql = begin_statement(statement->flags)};
    struct slots slots = {.begin = reserve(convoy, &begin)};

    if (statement_kind(statement->sql) == STATEMENT_PLAIN) {
        slots.statement = reserve(convoy, statement);
        slots.commit = reserve(convoy, &(shardring_statement){.sql = "COMMIT"});
    }
    return slots;
}

static size_t size_of(const shardring_statement *statement)
{
    size_t size = strlen(statement->sql);

    for (int i = 0; i < statement->count; i++)
        if (statement->values[i])
            size += statement->formats && statement->formats[i] ? (size_t)statement->lengths[i]
                                                                : strlen(statement->values[i]);
    return size;
}

void convoy_send(struct convoy *convoy, const shardring_statement *const *statements, size_t count,
                 int64_t epoch)
{
    struct slots slots[MAX_CONVOY];
    size_t taken = 0;

    /* Making room takes Syncs, and one between two transactions would end the skipping. */
    struct prepared *enter = exchange_reserve_enter(add_exchange(convoy));
    for (size_t bytes = 0; taken < count && bytes < ENOUGH_BYTES; taken++) {
        slots[taken] = reserve_slots(convoy, statements[taken]);
        bytes += size_of(statements[taken]);
    }

    convoy->transactions = convoy->end;
    convoy->count = taken;
    for (size_t i = 0; i < taken; i++) {
        struct exchange *exchange = add_exchange(convoy);

        exchange_begin(exchange, begin_statement(statements[i]->flags), slots[i].begin);
        exchange_guard(exchange, statements[i]->key.token, epoch, enter);
        exchange_statement(exchange, statements[i], slots[i].statement);
        exchange_end(exchange, slots[i].commit);
    }
    exchange_sync(add_exchange(convoy));

    /* The server may keep every answer until the Sync, so the first may take as long as all. */
    const int64_t timeout = convoy->connection->config->statement_timeout;
    convoy->current = convoy->exchanges;
    exchange_set_deadline(convoy->current,
                          exchange_deadline(convoy->current) + timeout * ((int64_t)taken - 1));
}

bool convoy_advance(struct convoy *convoy)
{
    while (convoy->current && exchange_flush(convoy->current)) {
        const struct exchange *over = convoy->current++;

        if (!convoy->culprit && exchange_failed(over))
            convoy->culprit = over;
        if (convoy->current == convoy->end) {
            convoy->current = NULL;
        } else {
            convoy->current->timed_out = over->timed_out;
            exchange_set_deadline(convoy->current, over->deadline);
        }
    }
    return !convoy->current;
}

bool convoy_was_stopped(const struct convoy *convoy)
{
    return convoy->culprit && exchange_stopped_by_server(convoy->culprit);
}

void convoy_clear(struct convoy *convoy)
{
    while (convoy->end > convoy->exchanges)
        exchange_clear(--convoy->end);
    convoy->culprit = NULL;
}
