/* Lining transactions up on one connection, and sharing the answers out among them. */
#include "router/wire/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "router/wire/guarded.h"

/* libpq copies what it is to send, and all that it has is in doubt if the connection is lost. */
enum { ENOUGH_BYTES = 1 << 20 };

struct convoy *convoy_new(struct connection *connection, size_t capacity)
{
    const size_t steps_for_room = 2 * (2 * capacity + OWN_STATEMENTS);
    const size_t exchanges = steps_for_room / (MAX_STEPS - STEPS_TO_MAKE_ROOM) + 1 + capacity + 1;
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
    struct guarded plans[MAX_CONVOY];
    size_t taken = 0;

    /* Making room takes Syncs, and one between two transactions would end the skipping. */
    add_exchange(convoy);
    for (size_t bytes = 0; taken < count && bytes < ENOUGH_BYTES; taken++) {
        if (convoy->end[-1].sent + STEPS_TO_MAKE_ROOM > MAX_STEPS)
            add_exchange(convoy);
        plans[taken] =
            guarded_plan(convoy->end - 1, statements[taken], statements[taken]->flags, true);
        bytes += size_of(statements[taken]);
    }

    convoy->transactions = convoy->end;
    convoy->count = taken;
    for (size_t i = 0; i < taken; i++)
        guarded_send(add_exchange(convoy), &plans[i], statements[i]->key.token, epoch);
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
